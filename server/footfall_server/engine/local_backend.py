"""One machine's counters: admits writes to the journal, answers queries, and frees what has expired."""

import collections
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import RefusedError
from footfall_server.counters import event_status
from footfall_server.counters.event_batch import MEMORY_AVAILABLE, MEMORY_EXHAUSTED, MEMORY_RESERVED
from footfall_server.counters.request import METHODS
from footfall_server.counters.settings import Settings
from footfall_server.engine import table_runner
from footfall_server.engine.callbacks import Done, IsAbandoned
from footfall_server.engine.clock import Clock
from footfall_server.engine.journal import Journal
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.state_machine import StateMachine
from footfall_server.limits import Limits

SWEEP_SECONDS = 1

_SWEEPS_PER_STEP = 50
# One in this many parts of the memory cap is kept for known ids, and senders may take as much.
_RESERVE_SHARE = 8


def _forward_to_counter(name: str) -> Callable[..., object]:
    return lambda managed, *arguments, **named: getattr(managed.counter, name)(*arguments, **named)


# Each takes the counter, the server's time and the method's other arguments.
_QUERIES: dict[str, Callable[..., object]] = {
    "count": table_runner.query_count,
    "stats": table_runner.query_stats,
    "last_seen": table_runner.query_last_seen,
    "online": table_runner.query_online,
    "info": ManagedCounter.get_info,
    "users": _forward_to_counter("list_users"),
    "series": _forward_to_counter("compute_series"),
    "peak": _forward_to_counter("compute_peak"),
    "samples": _forward_to_counter("read_samples"),  # of a `fixed` partition, for the cluster
    "retention": _forward_to_counter("compute_retention"),
    "events": _forward_to_counter("list_events"),
    "top": _forward_to_counter("list_top_keys"),
    "export": _forward_to_counter("export"),
}


def get_memory_level(memory_bytes: int, limits: Limits) -> int:
    cap = limits.memory_bytes_max
    if memory_bytes < cap - cap // _RESERVE_SHARE:
        return MEMORY_AVAILABLE
    return MEMORY_RESERVED if memory_bytes < cap else MEMORY_EXHAUSTED


class LocalBackend:
    is_ordered, table_methods = True, frozenset(METHODS) - {"merge"}
    state: StateMachine

    def __init__(self, journal: Journal, clock: Clock, limits: Limits) -> None:
        self._journal, self._clock, self._limits = journal, clock, limits
        self.commit_signal = journal.commit_signal
        self._sender_bytes_max = limits.memory_bytes_max // _RESERVE_SHARE
        self._unapplied_changes: collections.Counter[str] = collections.Counter()  # by counter

    @property
    def needs_scheduler(self) -> bool:
        return self.state.scheduler.held_count > 0

    @property
    def is_sender_memory_full(self) -> bool:
        return self.state.registry.sender_bytes > self._sender_bytes_max

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            self.state = StateMachine(nursery)
            await nursery.start(self._journal.run, self.state)
            task_status.started()
            while True:
                await trio.sleep(SWEEP_SECONDS)
                await self.sweep()

    async def sweep(self) -> None:
        for index, target in enumerate(list(self.state.counters.values())):
            revision, settled_time = (
                target.managed.revision,
                self._journal.get_settled_time(self._clock.now()),
            )
            self.state.sweep(target, settled_time, eager=self._get_memory_level() != MEMORY_AVAILABLE)
            if (
                index % _SWEEPS_PER_STEP == 0
                or target.managed.is_locked
                or target.managed.revision != revision
            ):
                await trio.lowlevel.checkpoint()

    def _get_memory_level(self) -> int:
        return get_memory_level(self.state.registry.memory_bytes, self._limits)

    def admit(self, entry: JournalEntry | RequestTable) -> None:
        """Stores in `entry` what the memory cap allows it, so that a replay decides the same."""
        if isinstance(entry, RequestTable):
            self.admit_table(entry)
        elif entry.method == "merge":
            entry.arguments["memory_level"] = self._get_memory_level()

    def admit_table(self, table: RequestTable) -> None:
        table.batch.memory_level, table.is_sender_memory_full = (
            self._get_memory_level(),
            self.is_sender_memory_full,
        )

    def execute(self, table: RequestTable) -> None:
        if not table.waiting_count:
            self.state.execute(table)
            return
        self.admit_table(table)
        self._journal.append(table)
        if self.commit_signal and table.waiting_count < table.request_count:
            self.state.execute(table, skips_waiting=True)

    def write(self, entry: JournalEntry, done: Done) -> None:
        name, entry.stamp = entry.counter, self._clock.now()
        if name not in self._unapplied_changes and entry.method != "goodbye":
            if entry.method != "create":
                self.state.get_entry(name)
            elif name in self.state.counters:
                done(self.state.recreate(name, Settings(**entry.arguments["settings"])))
                return
        if (
            entry.method == "create"
            and name not in self.state.counters
            and self._get_memory_level() != MEMORY_AVAILABLE
        ):
            raise RefusedError(*event_status.REFUSALS[event_status.NO_MEMORY])

        def finish(result: object) -> None:
            self._unapplied_changes[name] -= 1
            if not self._unapplied_changes[name]:
                del self._unapplied_changes[name]
            done(result)

        self.admit(entry)
        self._unapplied_changes[name] += 1
        self._journal.append(entry, finish)

    def query(
        self, method: str, arguments: dict[str, Any], done: Done, is_abandoned: IsAbandoned | None = None
    ) -> None:
        if method == "counters":
            counters = sorted(self.state.counters.items())
            done([{"name": name, **target.managed.counter.settings.to_reply()} for name, target in counters])
            return
        target = self.state.get_entry(arguments.pop("counter"))
        if (
            method in COMMANDS
            and (kind := target.managed.counter.settings.kind) not in COMMANDS[method].kinds
        ):
            raise COMMANDS[method].make_unsupported_error(kind)
        self.state.observe_time(now := self._clock.now())
        target.lock.run(partial(_QUERIES[method], target.managed, now, **arguments), done, is_abandoned)

    def get_local_states(self) -> list[StateMachine]:
        return [self.state]

    def is_locked(self, counter: str) -> bool:
        return counter in self.state.counters and self.state.counters[counter].managed.is_locked

    def get_metrics(self) -> dict[str, Any]:
        return {
            "counters": len(self.state.counters),
            "memory_bytes": self.state.memory_bytes,
            "storage": self._journal.status,
        }
