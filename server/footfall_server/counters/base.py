"""What every kind of counter shares: keys, time, sweeps, snapshots and the queries that run in Python.

A query's first argument is the server's time; the rest are the method's arguments, in microseconds. The methods of
the request table are compiled functions beside each kind's class, which `kinds` dispatches to.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import msgpack
import numpy as np

from footfall_protocol.commands import COMMANDS, KINDS
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import encode
from footfall_protocol.ids import ID_RULE, Id, format_id
from footfall_protocol.replies import ExportReply
from footfall_protocol.times import NEVER, to_seconds
from footfall_server.counters.column_decoder import convert_ids
from footfall_server.counters.export_chunk import EVENTS_FORMAT, Chunk, make_damaged_chunk_error
from footfall_server.counters.group_cache import GroupCache
from footfall_server.counters.key_table import KeyTable
from footfall_server.counters.pagination import Paginator
from footfall_server.counters.period_cache import CALENDAR_ARGUMENTS, NO_PERIODS, PERIODS_MAX, PeriodCache
from footfall_server.counters.request import MERGE, METHODS, TAGS_UNSUPPORTED
from footfall_server.counters.request_errors import make_request_error
from footfall_server.counters.settings import Settings
from footfall_server.counters.tags.index import Grouping, TagFilter, index_new_keys, select_keys
from footfall_server.counters.tags.ranking import check_reply_size, rank_groups
from footfall_server.counters.time_policy import TimePolicy, TimeRange, advance_wall_clock, get_horizon
from footfall_server.native.allocation import allocate, round_up_capacity
from footfall_server.native.arrays import I32, I64, U8, Mask
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import (
    STOPPED,
    WorkBudget,
    check_budget,
    get_budget,
    raise_if_exceeded,
    run_uninterrupted,
)
from footfall_server.structures.id_column import SIGNED, IdColumn
from footfall_server.structures.id_table import State
from footfall_server.structures.top_k import match_prefix, rank_keys, select_top_keys

type Keys = Sequence[object] | None
type Where = TagFilter | None

TOP_DEFAULT = 10

_SWEEPS_PER_WINDOW = 4
_SWEEP_CHECK_EVENTS = 50_000


class Serializable(Protocol):
    def dump(self) -> State: ...
    def load(self, state: State) -> None: ...


class Growable(Protocol):
    def grow(self) -> None:
        """Provides the capacity that a kernel has stopped for, if any."""


@struct
class Counter(Struct):
    kind: int
    method_mask: int  # a bit for each method of the request table that it supports
    policy: TimePolicy
    keys: KeyTable
    periods: PeriodCache
    group_cache: GroupCache
    change_time: int  # a strictly rising time that marks writes, for `export`
    events_before_sweep: int  # an event clock can pass many windows between two periodic sweeps
    memory_bytes: int  # as last measured
    # A scratch bitset, which is all zero between calls.
    seen: I64
    needed_seen_bits: int

    def __init__(self, settings: Settings, server_time: int, keys: KeyTable | None = None) -> None:
        self.kind, self.change_time = KINDS.index(settings.kind), server_time
        self.method_mask = sum(
            1 << index for index, name in enumerate(METHODS) if settings.kind in COMMANDS[name].kinds
        )
        self.policy, self.keys = TimePolicy(settings, server_time), keys or KeyTable(settings.max_keys)
        self.seen, self.events_before_sweep = np.zeros(0, np.int64), _SWEEP_CHECK_EVENTS
        self.periods, self.group_cache = NO_PERIODS, GroupCache(has_group_rows=not settings.spec.is_ordered)
        self._paginator = Paginator(self.policy)
        self._swept_horizon = self.policy.horizon

    @property
    def settings(self) -> Settings:
        return self.policy.settings

    def _get_stored_parts(self) -> dict[str, Serializable]:
        """Returns all that a snapshot holds besides the time policy, by stored key."""
        raise NotImplementedError

    def _get_growable_parts(self) -> Sequence[Growable]:
        raise NotImplementedError

    def grow(self) -> None:
        """Does what a kernel has stopped for: it adds capacity, or frees what has expired."""
        for part in self._get_growable_parts():
            part.grow()
        self.group_cache.grow(self.keys.size, self.memory_bytes)
        if self.needed_seen_bits > 64 * len(self.seen):
            self.seen = allocate(round_up_capacity(self.needed_seen_bits // 64 + 1), np.int64)
        if self.events_before_sweep < 0:
            if self.is_sweep_due():
                self.sweep()
            self.events_before_sweep = max(self.events_before_sweep, _SWEEP_CHECK_EVENTS)

    def run_kernel(self, function: Callable[..., int], *arguments: object) -> int:
        """Calls `function(self, *arguments, budget)` until it does not stop."""
        budget = get_budget()
        while (result := function(self, *arguments, budget)) == STOPPED:
            raise_if_exceeded(budget)
            self.grow()
        return result

    def alter(self, settings: Settings, stamp: int) -> None:
        self.policy.alter(settings, stamp)

    def prepare_merge(self, chunk: Chunk) -> int:
        """Checks `chunk`, and returns the method that applies its rows."""
        chunk.check_compatible(self.settings)
        if chunk.format != EVENTS_FORMAT:
            raise make_damaged_chunk_error()
        return MERGE

    def forget(self, ids: IdColumn, role: str) -> Mask:
        """Erases `ids`. Returns a mask of those that were there. `role` is one of its kind's."""
        check_budget(100 * len(ids.words))
        was_live: Mask = getattr(self, f"_forget_{role}s")(ids)
        self._paginator.drop_listings()
        return was_live

    def _expire_keys(self, ids: IdColumn) -> tuple[I32, Mask]:
        self.keys.queue.reset()
        return self.keys.expire_ids(ids, self.policy.horizon)

    def list_top_keys(
        self,
        server_time: int,
        limit: int = TOP_DEFAULT,
        prefix: str = "",
        as_strings: bool = False,
        where: Where = None,
        by: str | Sequence[str] | None = None,
        **when: Any,
    ) -> Sequence[tuple[Id | tuple[str, ...], int]]:
        time_range, key_slots = self.policy.resolve(server_time, **when), self._find_key_slots(None, where)
        if by is not None:
            self._check_tags_supported()
            self.run_kernel(_update_tag_index)
            index = self.keys.tag_index
            grouping = index.group_keys([by] if isinstance(by, str) else by, key_slots, self.keys.size)
            if not len(grouping.terms):
                return []
            counts = self._count_each_group(time_range, grouping)
            rows = rank_groups(index, grouping, counts, limit, prefix)
            return [(values[0], count) for values, count in rows] if isinstance(by, str) else rows
        check_budget(20 * self.keys.size + 500 * min(limit, self.keys.size))
        key_mask = self.keys.get_live_mask(time_range.start)
        if key_slots is not None:
            key_mask &= np.isin(np.arange(len(key_mask)), key_slots, kind="table")
        if prefix:
            key_mask &= match_prefix(self.keys.ids, prefix.encode())
        counts = self._count_each_key(time_range, key_mask)
        slots = select_top_keys(self.keys.ids, counts, limit)
        keys = self.keys.take(slots)
        check_reply_size(len(slots), int(keys.get_text_lengths().sum()), limit)
        names = list(map(format_id, keys.to_list())) if as_strings else keys.to_list()
        return rank_keys(list(zip(names, counts[slots].tolist(), strict=True)), limit)

    def _count_each_key(self, time_range: TimeRange, key_mask: Mask) -> I64:
        """Returns the counts by key slot, with 0 outside `key_mask`."""
        raise NotImplementedError

    def _count_each_group(self, time_range: TimeRange, grouping: Grouping) -> I64:
        """Returns the distinct users of each group of keys."""
        raise NotImplementedError

    def export(self, server_time: int, since: int = NEVER, cursor: str | None = None) -> ExportReply:
        chunk, cursor = self._export_chunk(get_horizon(self.policy, server_time), since, cursor)
        return {"chunk": chunk, "cursor": cursor, "as_of": to_seconds(self.change_time + 1)}

    def _export_chunk(self, horizon: int, since: int, cursor: str | None) -> tuple[bytes, str | None]:
        """Returns a chunk of what has changed from `since` on, and the cursor of the next."""
        raise NotImplementedError

    def _find_key_slots(self, keys: Keys, where: Where = None) -> I32 | None:
        """Returns the slots of the keys that are among `keys` and match `where`, ascending; None for everyone."""
        selected = None if where is None else self._select_keys(where)
        if keys is None:
            return selected
        column = convert_ids(keys)
        if (column.forms < SIGNED).any():
            raise RefusedError(ErrorCode.BAD_ID, ID_RULE)
        slots = self.keys.find(column)
        slots = np.unique(slots[slots >= 0])
        return slots if selected is None else slots[np.isin(slots, selected)]

    def _check_tags_supported(self) -> None:
        if not self.settings.spec.has_tags:
            raise make_request_error(TAGS_UNSUPPORTED, 0, self.settings)

    def _select_keys(self, where: TagFilter) -> I32:
        self._check_tags_supported()
        check_budget(10_000 + 100 * sum(map(len, where.values())))
        count = self.run_kernel(_select_tagged_keys, np.frombuffer(encode(where) + bytes(8), np.uint8))
        return np.sort(self.keys.tag_index.selection[:count])

    def resolve_period(self, period: U8, server_time: int) -> tuple[int, int]:
        """Returns the `since` and `until` of a request's `period`, and caches them."""
        check_budget(100_000)
        named = dict(zip(CALENDAR_ARGUMENTS, msgpack.unpackb(period, raw=True), strict=True))
        calendar = COMMANDS["count"].bind(["-", named])
        del calendar["counter"]
        bounds = self.policy.convert_calendar(server_time, **calendar)
        today = self.policy.get_timeline(server_time, calendar["tz"]).get_today()
        if self.periods is NO_PERIODS or self.periods.size >= PERIODS_MAX:
            self.periods = PeriodCache()
        self.periods.add(period, bounds["since"], bounds["until"], today)
        return bounds["since"], bounds["until"]

    def get_extra_info(self, server_time: int) -> dict[str, Any]:
        """Returns the fields of `info` that only this kind has."""
        return {}

    # Maintenance. None of it changes an answer.

    def advance(self, server_time: int) -> None:
        """No write will come with an earlier stamp than `server_time`."""
        advance_wall_clock(self.policy, server_time)
        self.change_time = max(self.change_time, server_time)

    def _get_newest_stored_time(self) -> int:
        return self.policy.newest

    def is_sweep_due(self, *, eager: bool = False) -> bool:
        """A sweep reads all of the state, so it waits until a good part of that can have expired."""
        horizon, newest = self.policy.horizon, self._get_newest_stored_time()
        if horizon == self._swept_horizon or newest < self._swept_horizon:
            return False
        interval = self.policy.retention // _SWEEPS_PER_WINDOW
        return eager or newest < horizon or horizon - self._swept_horizon >= interval

    def sweep(self, *, thorough: bool = False) -> None:
        """Frees what is behind the horizon. After a thorough sweep no trace of a forgotten id is left."""
        run_uninterrupted(
            100_000 + 2 * self.memory_bytes, partial(self._sweep, self.policy.horizon, thorough)
        )
        self.group_cache.clear()
        self._paginator.drop_listings()
        self._swept_horizon, self.seen, self.needed_seen_bits = self.policy.horizon, np.zeros(0, np.int64), 0
        self.events_before_sweep = self.memory_bytes // 32 + _SWEEP_CHECK_EVENTS

    def _sweep(self, horizon: int, thorough: bool) -> None:
        raise NotImplementedError

    def dump(self) -> State:
        """Returns a copy of the state."""
        check_budget(self.memory_bytes)
        parts: dict[str, Any] = {key: part.dump() for key, part in self._get_stored_parts().items()}
        return parts | {
            "settings": self.settings.dump(),
            "timeline": self.policy.dump(),
            "changed": self.change_time,
        }

    def load(self, state: State) -> None:
        self.policy.load(state["timeline"])
        for key, part in self._get_stored_parts().items():
            part.load(state[key])
        self.change_time = state["changed"]


@kernel
def _update_tag_index(counter: Counter, budget: WorkBudget) -> int:
    return 0 if index_new_keys(counter.keys.tag_index, counter.keys, budget) else STOPPED


@kernel
def _select_tagged_keys(counter: Counter, where: U8, budget: WorkBudget) -> int:
    return select_keys(counter.keys.tag_index, counter.keys, where, 0, len(where), budget)


@inline
def reserve_seen_bits(counter: Counter, bit_count: int) -> bool:
    """Returns False if the caller has to stop until `counter.seen` has grown."""
    counter.needed_seen_bits = max(counter.needed_seen_bits, bit_count + 1)
    return bit_count < 64 * len(counter.seen)
