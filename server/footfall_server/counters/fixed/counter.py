"""`fixed`: exact distinct users over one window, with presence."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from footfall_protocol.replies import PeakReply, UsersReply
from footfall_protocol.times import FOREVER, NEVER, to_seconds
from footfall_server.counters.base import Growable, Serializable
from footfall_server.counters.export_chunk import (
    CHUNK_ROWS_MAX,
    EVENTS_FORMAT,
    LEAVES_FORMAT,
    Chunk,
    count_fitting_rows,
    take_keys,
    write_chunk,
)
from footfall_server.counters.fixed import history_series, queries
from footfall_server.counters.fixed import state as compiled
from footfall_server.counters.fixed.group_counts import count_fixed_groups
from footfall_server.counters.fixed.history import SAMPLE_US, History
from footfall_server.counters.fixed.history_series import Samples
from footfall_server.counters.fixed.key_membership import KeyMembership
from footfall_server.counters.fixed.state import WRITE_LOG_LENGTH, FixedState, UserTable
from footfall_server.counters.fixed.tagged_leaves import LeaveShapes, add_shapes
from footfall_server.counters.fixed.timestamp_index import TimestampIndex
from footfall_server.counters.pagination import make_expired_cursor_error
from footfall_server.counters.request import LEAVE, MERGE
from footfall_server.counters.settings import Settings
from footfall_server.counters.tags.index import Grouping
from footfall_server.counters.time_policy import TimeRange, advance_wall_clock
from footfall_server.native.allocation import allocate
from footfall_server.native.arrays import I32, I64, Array, Mask
from footfall_server.native.work_budget import check_budget, run_uninterrupted
from footfall_server.structures.expiring_id_table import ExpiringPairTable
from footfall_server.structures.id_column import AS_STR, FAMILY_MASK, TEXT, IdColumn
from footfall_server.structures.id_table import IdTable, State

_EXPORT_SCAN_ROWS = 20 * CHUNK_ROWS_MAX
_USERS_PART, _PAIRS_PART, _LEAVES_PART = range(3)  # of an export
_SPARE_TICKS = 10_000


class FixedCounter(FixedState):
    def __init__(self, settings: Settings, server_time: int) -> None:
        super().__init__(settings, server_time)
        self.users, self.timestamps, self.pairs = (
            UserTable(),
            TimestampIndex(),
            KeyMembership(self.group_cache.log),
        )
        self.leaves, self.newest_leave = ExpiringPairTable(), NEVER
        self.write_log = np.empty(2 * WRITE_LOG_LENGTH, np.int64)
        self.leave_shapes, self._leave_sweep_count = LeaveShapes(), 0
        self.history = History(self.policy)

    def _get_stored_parts(self) -> dict[str, Serializable]:
        parts: dict[str, Serializable] = {"keys": self.keys, "users": self.users, "ticks": self.timestamps}
        return parts | {"presence": self.pairs, "left": self.leaves}

    def _get_growable_parts(self) -> Sequence[Growable]:
        return self.keys, self.users, self.pairs, self.leaves, self.timestamps.queue

    def _get_newest_stored_time(self) -> int:
        return max(self.policy.newest, self.newest_leave)

    def grow(self) -> None:
        if self.timestamps.is_full:
            tick_count, holder_count = self.timestamps.size, self.users.size + self.pairs.size
            check_budget(10 * tick_count)
            if tick_count > holder_count + holder_count // 4 + _SPARE_TICKS:
                self._compact_ticks(holder_count // 2 + _SPARE_TICKS)
            else:
                self.timestamps.reserve(7 * tick_count if tick_count < _SPARE_TICKS else tick_count)
        self.history.grow(self.policy.clock)
        super().grow()

    def _take_due_samples(self) -> None:
        self.history.sample_until(self.timestamps, self.policy.clock)

    def alter(self, settings: Settings, stamp: int) -> None:
        history, policy = self.history, self.policy
        advance_wall_clock(policy, stamp)
        self._take_due_samples()
        horizon = history.get_horizon(policy.clock)
        if policy.newest != NEVER and policy.data_start_time <= horizon:
            history.horizon_min = horizon
        if not history.length and policy.clock != NEVER:
            history.next_sample = max(history.next_sample, -(-policy.clock // SAMPLE_US))
        super().alter(settings, stamp)
        if policy.newest == NEVER:  # an event clock may start before the samples that have been taken
            self.history = History(policy)
        self.history.configure(policy)

    def forget(self, ids: IdColumn, role: str) -> Mask:
        self._take_due_samples()
        return super().forget(ids, role)

    def read_samples(self, server_time: int, **arguments: Any) -> Samples:
        return history_series.read_samples(self, server_time, **arguments)

    def compute_series(self, server_time: int, **arguments: Any) -> list[tuple[float, int]]:
        return history_series.build_series([self.read_samples(server_time, **arguments)])

    def compute_peak(self, server_time: int, **arguments: Any) -> PeakReply:
        return history_series.find_peak([self.read_samples(server_time, is_peak=True, **arguments)])

    def get_extra_info(self, server_time: int) -> dict[str, Any]:
        history, start_time = self.history, self.policy.data_start_time
        if start_time == FOREVER or not history.length:
            return {"history_since": None}
        horizon = history.get_horizon(history_series.get_sample_clock(self, server_time))
        since = max(start_time, history.start_time, horizon + 1)
        return {"history_since": to_seconds(since + -since % SAMPLE_US)}

    def _compact_ticks(self, spare_count: int) -> None:
        self._take_due_samples()
        user_ticks, pair_ticks = self.users.ticks[: self.users.size], self.pairs.ticks[: self.pairs.size]
        self.timestamps.compact(user_ticks, pair_ticks, self.policy.horizon, spare_count)
        self.pairs.queue.reset()

    def prepare_merge(self, chunk: Chunk) -> int:
        chunk.check_compatible(self.settings)
        return LEAVE if chunk.format == LEAVES_FORMAT else MERGE

    def _forget_users(self, ids: IdColumn) -> Mask:
        slots = self.users.find(ids)
        was_live = (slots >= 0) & (self.timestamps.times[self.users.ticks[slots]] >= self.policy.horizon)
        self._forget_leaves(ids, 0)
        link_count = self.pairs.size if self.pairs.has_pairs(slots[slots >= 0]).any() else 0
        run_uninterrupted(30 * link_count, partial(self.run_kernel, compiled.remove_users, slots[slots >= 0]))
        return was_live

    def _forget_keys(self, ids: IdColumn) -> Mask:
        check_budget(20 * self.pairs.size)
        self._forget_leaves(ids, 1)
        user_slots, key_slots = self.pairs.split_pairs(slice(None))
        slots = self.keys.find(ids)
        pairs = np.flatnonzero(np.isin(key_slots, slots[slots >= 0])).astype(np.int32)
        remove = partial(self.run_kernel, compiled.remove_keys_of_pairs, pairs, user_slots[pairs])
        run_uninterrupted(30 * self.pairs.size, remove)
        return self._expire_keys(ids)[1]

    def _forget_leaves(self, ids: IdColumn, part: int) -> None:
        """Erases the leaves whose user (`part` 0) or key (`part` 1) is among `ids`."""
        if self.leaves.size:
            check_budget(30 * self.leaves.size)
            forgotten = IdTable()
            forgotten.insert(ids)
            is_forgotten = forgotten.find(self.leaves.split_pairs(slice(None))[part]) >= 0
            self.leaves.newest[: self.leaves.size][is_forgotten] = NEVER

    def _count_each_key(self, time_range: TimeRange, key_mask: Mask) -> I64:
        self.run_kernel(queries.update_key_counts, time_range.start)
        counts = np.take(self.pairs.live_counts, np.arange(len(key_mask)) + 1, mode="clip") * key_mask
        return counts.astype(np.int64)

    def _count_each_group(self, time_range: TimeRange, grouping: Grouping) -> I64:
        counts = np.zeros(len(grouping.terms), np.int64)
        self.run_kernel(count_fixed_groups, grouping.key_slots, grouping.key_groups, time_range.start, counts)
        self.group_cache.release_scratch()
        return counts

    def list_users(self, server_time: int, **arguments: Any) -> UsersReply:
        return self._paginator.list_page(self, self.users, server_time, **arguments)

    def _mark_users(self, time_range: TimeRange, key_slots: I32 | None) -> I64:
        bits = allocate(self.users.size // 64 + 1, np.int64)
        if key_slots is None:
            check_budget(4 * self.users.size)
            queries.mark_all_users(self, time_range.start, bits)
        else:
            self.run_kernel(queries.mark_users_in_keys, key_slots, time_range.start, bits)
        return bits

    def _export_chunk(self, horizon: int, since: int, cursor: str | None) -> tuple[bytes, str | None]:
        """The users who have no pairs, then the pairs, then the leaves. The cursor has the part, and an index."""
        generations = (0, self.pairs.sweep_count, self._leave_sweep_count)
        sizes = (self.users.size, self.pairs.size, self.leaves.size)
        part, first, generation = map(abs, self._paginator.parse_cursor(cursor, 3)) if cursor else (0, 0, 0)
        if part > _LEAVES_PART or (first and generation != generations[part]):
            raise make_expired_cursor_error()
        check_budget(500 * min(sizes[part], CHUNK_ROWS_MAX))
        change_times, oldest_times = self.write_log[: self.write_log_size].reshape(-1, 2).T
        start = max(horizon, int(oldest_times[change_times >= since].min(initial=FOREVER)))
        scanned = slice(min(first, sizes[part]), min(first + _EXPORT_SCAN_ROWS, sizes[part]))
        times = self._get_export_times(part, scanned)
        rows = np.flatnonzero(times >= start)[: CHUNK_ROWS_MAX + 1]
        ids, keys = self._get_export_ids(part, rows + scanned.start)
        sent = slice(count_fitting_rows(ids, keys))
        chunk_format = LEAVES_FORMAT if part == _LEAVES_PART and len(rows) else EVENTS_FORMAT
        chunk = write_chunk(
            self.settings, ids.take(sent), times[rows[sent]], keys.take(sent), chunk_format=chunk_format
        )
        first = scanned.start + int(rows[sent.stop]) if sent.stop < len(rows) else scanned.stop
        while part <= _LEAVES_PART and first >= sizes[part]:
            part, first = part + 1, 0
        return chunk, self._paginator.format_cursor(
            part, first, generations[part]
        ) if part <= _LEAVES_PART else None

    def _get_export_times(self, part: int, rows: slice) -> I64:
        if part == _LEAVES_PART:
            return self.leaves.newest[rows]
        if part == _PAIRS_PART:
            return self.timestamps.times[self.pairs.ticks[rows]]
        has_pairs = self.pairs.has_pairs(np.arange(rows.start, rows.stop))
        return np.where(has_pairs, NEVER, self.timestamps.times[self.users.ticks[rows]])

    def _get_export_ids(self, part: int, rows: Array) -> tuple[IdColumn, IdColumn]:
        if part == _LEAVES_PART:
            users, keys = self.leaves.split_pairs(rows)
            for column in (users, keys):
                column.forms[column.forms & FAMILY_MASK == TEXT] |= AS_STR
            return users, keys
        user_slots, key_slots = (
            self.pairs.split_pairs(rows) if part == _PAIRS_PART else (rows, np.full(len(rows), -1))
        )
        return self.users.take(user_slots), take_keys(self.keys, key_slots)

    def _sweep(self, horizon: int, thorough: bool) -> None:
        self._compact_ticks(0)
        self.history.trim(self.policy.clock)
        new_user_slots = self.users.retain(self.users.ticks[: self.users.size] > 0, thorough=thorough)
        self.pairs.sweep(new_user_slots, self.keys.sweep(horizon, thorough=thorough))
        self._leave_sweep_count += self.leaves.sweep(horizon, thorough=thorough) is not None
        if new_user_slots is not None:
            self._paginator.expire_cursors()

    def dump(self) -> State:
        return super().dump() | {
            "history": self.history.dump(),
            "writes": self.write_log[: self.write_log_size].reshape(-1, 2).tolist(),
        }

    def load(self, state: State) -> None:
        super().load(state)
        self.history.load(state.get("history"), self.policy)
        self.write_log_size = 2 * len(state["writes"])
        self.write_log[: self.write_log_size] = np.ravel(state["writes"])
        add_shapes(self.leave_shapes, self.leaves.split_pairs(slice(None))[1], 0, self.leaves.size)
        self.newest_leave = int(self.leaves.newest[: self.leaves.size].max(initial=NEVER))
