"""All counters of one server or partition, changed only by applying journal entries in order."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import trio

from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.replies import SettingsReply
from footfall_server.counters.export_chunk import Chunk
from footfall_server.counters.kinds import create_counter
from footfall_server.counters.request_errors import make_missing_counter_error
from footfall_server.counters.settings import Settings
from footfall_server.engine.callbacks import Done, await_callback, ignore_result, log_internal_error
from footfall_server.engine.counter_lock import CounterLock, LockScheduler
from footfall_server.engine.counter_registry import CounterRegistry, account_memory
from footfall_server.engine.executor import Execution, execute_requests, release_requests, transfer_requests
from footfall_server.engine.format_1_writes import replay_write
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_runner import MergeJob, resume_request, run_table
from footfall_server.native import work_budget
from footfall_server.native.work_budget import UNLIMITED_NS, WorkBudgetExceeded, get_budget, run_uninterrupted
from footfall_server.structures.id_table import State

_FREED_ON_LOOP_BYTES_MAX = 16 * 1024 * 1024  # returning this much to the operating system takes a millisecond
_RESUME_NS = 10_000


@dataclass(slots=True, eq=False)
class RegistryEntry:
    managed: ManagedCounter
    lock: CounterLock


class StateMachine:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.scheduler = LockScheduler(nursery)
        self.counters: dict[str, RegistryEntry] = {}
        self._counters_by_address: dict[int, RegistryEntry] = {}
        self.registry = CounterRegistry()
        self._execution, self._budget = Execution(self.registry), get_budget()
        self.position = 0  # of the last entry applied, or queued at its counters' locks
        # Of the last `forget` or `drop`, whose data is stored until the next snapshot.
        self.erased_position = 0
        self.clear_count = 0  # a replica clears its state to load a snapshot, which may lack any data

    @property
    def memory_bytes(self) -> int:
        return self.registry.memory_bytes

    def observe_time(self, now: int) -> None:
        """For a query that does not come in a table."""
        self._execution.now = max(self._execution.now, now)

    def get_entry(self, name: str) -> RegistryEntry:
        try:
            return self.counters[name]
        except KeyError:
            raise make_missing_counter_error(name) from None

    def apply(self, entry: JournalEntry | RequestTable, position: int, done: Done = ignore_result) -> None:
        """`done` is for a JournalEntry. A table reports through its `on_progress`."""
        self.position = position
        if isinstance(entry, RequestTable):
            entry.position = position
            self.execute(entry)
            return
        target = self.counters.get(entry.counter)
        if entry.method in ("forget", "drop"):
            self.erased_position = position
        if entry.method == "goodbye":
            self._remove_sender(entry.arguments["sender"].encode(), position)
            done(None)
        elif target and position <= target.managed.restored_position:
            done(None)
        elif entry.method == "create":
            done(self._create(entry))
        elif target is None:
            done(make_missing_counter_error(entry.counter))
        elif entry.method == "drop":
            self._drop(target)
            done(None)
        else:
            self._change(target, _prepare_change(target.managed, entry), done)

    def execute(self, table: RequestTable, *, skips_waiting: bool = False) -> None:
        """Executes what one step's budget covers of `table`, and queues the rest at the counters' locks."""
        execution, budget, index = self._execution, self._budget, 0
        # Queries that skip the commit overtake earlier ones. Their time must not run backwards, or counts that are
        # kept up to date would have to be made again.
        execution.now = max(execution.now, table.batch.stamp)
        execution.skips_waiting, budget.remaining_ns = skips_waiting, work_budget.STEP_NS_MAX
        try:
            while (index := execute_requests(execution, table, index, budget)) >= 0:
                self._resume(table, index)
        finally:
            budget.remaining_ns = UNLIMITED_NS
        table.is_applied = not skips_waiting
        table.on_progress(table)

    def _resume(self, table: RequestTable, index: int) -> None:
        target = self.counters.get(table.get_counter_name(index).decode(errors="surrogateescape"))
        if target is None or table.requests["error"][index]:
            resume_request(target.managed if target else None, table, index)
            return
        try:
            if target.managed.is_locked:
                raise WorkBudgetExceeded
            resume_request(target.managed, table, index, self._execution.now)
            self._budget.remaining_ns = max(self._budget.remaining_ns - _RESUME_NS, 0)
            self._record_change(target)
        except WorkBudgetExceeded:
            self._defer_requests(target, table, index)
        except Exception:
            table.fail_request(index, log_internal_error())

    def _defer_requests(self, target: RegistryEntry, table: RequestTable, index: int) -> None:
        owner = index + 1  # no other job of this table starts there
        transfer_requests(self._execution, table, index, owner)

        def finish(error: FootfallError | None) -> None:
            if error:
                requests = table.requests[: table.request_count]
                for failed in np.flatnonzero((requests["owner"] == owner) & ~requests["is_done"]).tolist():
                    table.fail_request(failed, error)
            release_requests(table, owner)
            self._record_change(target)
            table.on_progress(table)

        target.lock.enqueue(partial(run_table, target.managed, table, self._execution.now, owner), finish)

    def _record_change(self, target: RegistryEntry) -> None:
        if self.counters.get(target.managed.name) is target:
            account_memory(self.registry, target.managed)
            if target.managed.has_unreported_erasure:
                target.managed.has_unreported_erasure, self.erased_position = False, self.position

    def _change(self, target: RegistryEntry, work: Callable[[], object], done: Done = ignore_result) -> None:
        def finish(result: object) -> None:
            self._record_change(target)
            done(result)

        target.lock.run(work, finish)

    def recreate(self, name: str, settings: Settings) -> SettingsReply | RefusedError:
        """Returns the answer to creating a counter that exists."""
        existing = self.counters[name].managed.counter.settings
        reply = existing.to_reply()
        if not (conflicts := existing.find_conflicts(settings)):
            return reply
        differences = ", ".join(f"{key}={value}" for key, value in reply.items() if key in conflicts)
        message = f"counter {name!r} exists with {differences}; give the same settings, or alter or drop it"
        return RefusedError(ErrorCode.CONFLICT, message)

    def _create(self, entry: JournalEntry) -> SettingsReply | RefusedError:
        settings, counters_max = Settings(**entry.arguments["settings"]), entry.arguments["counters_max"]
        if entry.counter in self.counters:
            return self.recreate(entry.counter, settings)
        if len(self.counters) >= counters_max:
            message = f"there are {counters_max:,} counters; drop one or raise --counters-max"
            return RefusedError(ErrorCode.TOO_LARGE, message)
        self.restore(ManagedCounter(entry.counter, create_counter(settings, entry.stamp)), 0)
        return settings.to_reply()

    def restore(self, managed: ManagedCounter, position: int) -> None:
        """Adds a counter that has the entries up to `position`."""
        managed.restored_position = position
        target = RegistryEntry(managed, CounterLock(managed, self.scheduler))
        self.counters[managed.name] = self._counters_by_address[managed.address] = target
        self.registry.add(managed)

    def _drop(self, target: RegistryEntry) -> None:
        del self.counters[target.managed.name], self._counters_by_address[target.managed.address]
        self.registry.remove(target.managed)
        if target.managed.memory_bytes > _FREED_ON_LOOP_BYTES_MAX:
            self.scheduler.nursery.start_soon(trio.to_thread.run_sync, [target].clear)

    def _remove_sender(self, sender: bytes, position: int) -> None:
        for address in self.registry.find_counters_of_sender(sender).tolist():
            target = self._counters_by_address[address]
            if position > target.managed.restored_position:
                self._change(target, partial(target.managed.remove_sender, sender))

    def sweep(self, target: RegistryEntry, settled_time: int, *, eager: bool) -> None:
        """Frees what has expired. No entry that is yet to be applied may have a stamp before `settled_time`."""
        managed = target.managed
        if not managed.is_locked:
            managed.counter.advance(settled_time)
            if managed.is_sweep_due(settled_time, eager=eager):
                self._change(target, partial(managed.sweep, settled_time, eager=eager))

    async def wait_until_applied(self) -> None:
        """Waits until every entry so far has been applied."""
        for target in [target for target in self.counters.values() if target.managed.is_locked]:
            await await_callback(partial(target.lock.run, lambda: None))

    async def clear(self) -> None:
        await self.wait_until_applied()
        self.clear_count += 1
        for target in list(self.counters.values()):
            self._drop(target)

    async def dump_counter(self, target: RegistryEntry) -> tuple[State, int]:
        """Returns a copy of the counter, with the position that it was taken at, and its revision then."""
        managed, position = target.managed, self.position

        def dump() -> tuple[State, int]:
            if managed.has_forgotten:
                managed.sweep(0, thorough=True)
                managed.has_forgotten = False
            return managed.dump() | {"position": position}, managed.revision

        result: tuple[State, int] = await await_callback(partial(self._change, target, dump))
        return result

    async def dump_counters(self) -> AsyncGenerator[State]:
        """Together with the entries after the position at which this began, the copies give the whole state."""
        for name in list(self.counters):
            if target := self.counters.get(name):
                yield (await self.dump_counter(target))[0]


def _prepare_change(managed: ManagedCounter, entry: JournalEntry) -> Callable[[], object]:
    if entry.batch is None:
        return partial(managed.alter, entry.stamp, **entry.arguments)
    if entry.method != "merge":
        return partial(run_uninterrupted, 200 * entry.batch.length, partial(replay_write, managed, entry))
    arguments = dict(entry.arguments)
    entry.batch.stamp, entry.batch.memory_level = entry.stamp, arguments.pop("memory_level", 0)
    return MergeJob(managed, Chunk(entry.batch, **arguments))
