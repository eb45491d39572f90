"""A counter with what the server keeps beside it: its senders, its totals and its lock state."""

import collections
from typing import Any, cast

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import CounterInfo, SettingsReply
from footfall_protocol.times import AHEAD_SECONDS_MAX, NEVER, SECOND_US, to_seconds
from footfall_server.counters import event_status
from footfall_server.counters.base import Counter
from footfall_server.counters.kinds import load_counter, measure_memory
from footfall_server.counters.time_policy import (
    advance_clock,
    format_optional_time,
    get_data_since,
    get_horizon,
    get_now,
)
from footfall_server.engine.deduplication import DeduplicationTable, get_sender_bytes
from footfall_server.native.arrays import I64
from footfall_server.native.jit import kernel
from footfall_server.native.structs import Struct, define_cast, struct
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.id_table import State

_OVERHEAD_BYTES = 24 * 1024  # an empty counter's objects


@struct
class ManagedCounter(Struct):
    counter: Counter
    senders: DeduplicationTable
    accepted_count: int
    refused_counts: I64  # by status
    revision: int  # rises with every change to what a snapshot holds
    restored_position: int  # its snapshot has the journal entries up to here
    is_locked: bool
    next_changed_address: int  # chains the counters whose memory the executor has yet to measure
    # As last added to the totals of all counters.
    memory_bytes: int
    sender_bytes: int

    def __init__(self, name: str, counter: Counter) -> None:
        self.name, self.counter, self.senders = name, counter, DeduplicationTable()
        self.refused_counts = np.zeros(event_status.STATUS_COUNT, np.int64)
        self._restored_refusals: dict[str, int] = {}  # by code
        self.has_forgotten = False  # since its last thorough sweep
        self.has_unreported_erasure = False

    def grow(self) -> None:
        self.counter.grow()
        self.senders.grow()

    def alter(self, stamp: int, now: int | None = None, **given: Any) -> SettingsReply:
        counter, settings = self.counter, self.counter.settings.alter(**given)
        if now is not None and (settings.clock != "event" or now > stamp + AHEAD_SECONDS_MAX * SECOND_US):
            raise RefusedError(
                ErrorCode.BAD_REQUEST,
                f"`now` {to_seconds(now)} needs a counter with clock=event, and a time that is not in the future",
            )
        counter.alter(settings, stamp)
        if now is not None:
            advance_clock(counter.policy, now)
        self.revision += 1
        return settings.to_reply()

    def remove_sender(self, name: bytes) -> None:
        self.senders.remove(name)
        self.revision += 1

    def is_sweep_due(self, settled_time: int, *, eager: bool) -> bool:
        return self.counter.is_sweep_due(eager=eager) or self.senders.is_sweep_due(settled_time)

    def sweep(self, settled_time: int, *, eager: bool = False, thorough: bool = False) -> None:
        size = measure_managed_memory(self)
        if self.senders.is_sweep_due(settled_time):
            self.senders.sweep(settled_time)
        if is_swept := thorough or self.counter.is_sweep_due(eager=eager):
            self.counter.sweep(thorough=thorough)
        self.revision += is_swept or measure_managed_memory(self) != size

    def get_info(self, server_time: int) -> CounterInfo:
        counter, policy = self.counter, self.counter.policy
        check_budget(counter.keys.size)
        has_time, horizon = policy.clock != NEVER, get_horizon(policy, server_time)
        metrics = {
            "name": self.name,
            "now": to_seconds(get_now(policy, server_time)) if has_time else None,
            "horizon": to_seconds(horizon) if has_time else None,
            "data_since": format_optional_time(get_data_since(policy, server_time)),
            "keys": int(np.count_nonzero(counter.keys.get_live_mask(horizon))),
            "memory_bytes": measure_managed_memory(self),
            "accepted": self.accepted_count,
            "refused": count_by_code(self.refused_counts, self._restored_refusals),
        }
        return cast(
            CounterInfo, {**counter.settings.to_reply(), **metrics, **counter.get_extra_info(server_time)}
        )

    def dump(self) -> State:
        check_budget(50_000 + self.sender_bytes)
        return {
            "name": self.name,
            "counter": self.counter.dump(),
            "senders": self.senders.dump(),
            "accepted": self.accepted_count,
            "refused": count_by_code(self.refused_counts, self._restored_refusals),
        }

    @classmethod
    def load(cls, state: State) -> ManagedCounter:
        managed = cls(state["name"], load_counter(state["counter"]))
        managed.senders.load(state["senders"])
        managed.accepted_count, managed._restored_refusals = state["accepted"], state["refused"]
        return managed


as_managed_counter = define_cast(ManagedCounter)


def count_by_code(counts_by_status: I64, initial_counts: dict[str, int]) -> dict[str, int]:
    counts = collections.Counter(initial_counts)
    for status in np.flatnonzero(counts_by_status).tolist():
        counts[event_status.REFUSALS[status][0].value] += int(counts_by_status[status])
    return dict(counts)


@kernel
def measure_managed_memory(managed: ManagedCounter) -> int:
    return _OVERHEAD_BYTES + measure_memory(managed.counter) + get_sender_bytes(managed.senders)
