"""`buckets`: exact distinct users over any whole number of buckets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import Id
from footfall_protocol.replies import RetentionReply, UsersReply
from footfall_server.counters.base import Growable, Keys, Serializable, Where
from footfall_server.counters.bucketed import user_sets
from footfall_server.counters.bucketed.base import BucketedCounterBase
from footfall_server.counters.bucketed.cell_table import CellTable, estimate_read_ns
from footfall_server.counters.bucketed.cohorts import compute_cohorts
from footfall_server.counters.bucketed.group_unions import count_cached_groups
from footfall_server.counters.bucketed.last_seen_index import LastSeenIndex
from footfall_server.counters.export_chunk import CHUNK_ROWS_MAX, count_fitting_rows, take_keys, write_chunk
from footfall_server.counters.group_cache import NO_ENTRY
from footfall_server.counters.request import UNSET
from footfall_server.counters.settings import Settings, check_choice
from footfall_server.counters.tags.index import Grouping
from footfall_server.counters.time_policy import TimeRange, format_optional_time, get_data_since
from footfall_server.counters.timeline import DAY_US
from footfall_server.native.allocation import allocate, resize_array, round_up_capacity
from footfall_server.native.arrays import I32, I64, Mask
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.bitset import count_bits, list_members
from footfall_server.structures.id_column import IdColumn
from footfall_server.structures.id_table import State

_COHORT_TYPES = ("new", "active")
_LOOKBACK_DEFAULT = 30 * DAY_US


class _BitsetUnion:
    def __init__(self, cells: CellTable, forgotten: I64, bits: I64) -> None:
        self._cells, self._forgotten, self.bits = cells, forgotten, bits

    @property
    def cost_ns(self) -> int:
        return len(self.bits) // 2

    def add(self, cells: I32) -> None:
        user_sets.add_to_union(self.bits, self._cells, cells, self._forgotten)

    def copy(self) -> _BitsetUnion:
        return _BitsetUnion(self._cells, self._forgotten, self.bits.copy())

    def count(self) -> int:
        return count_bits(self.bits)


class ExactCounter(BucketedCounterBase):
    def __init__(self, settings: Settings, server_time: int) -> None:
        super().__init__(settings, server_time)
        self.users, self.forgotten = LastSeenIndex(self.policy), np.zeros(0, np.int64)

    def _get_stored_parts(self) -> dict[str, Serializable]:
        return {"keys": self.keys, "cells": self.cells, "users": self.users}

    def _get_growable_parts(self) -> Sequence[Growable]:
        return *super()._get_growable_parts(), self.users

    def grow(self) -> None:
        if self.needs_erasure:
            self._erase_forgotten()
        super().grow()

    def _allocate_bitset(self) -> I64:
        return allocate(self.users.size // 64 + 1, np.int64)

    def _create_union(self) -> _BitsetUnion:
        return _BitsetUnion(self.cells, self.forgotten, self._allocate_bitset())

    def _count_unions(self, cells: I32, starts: I64, stops: I64, counts: I64) -> None:
        user_sets.count_unions(
            self.cells, cells, starts, stops, self._allocate_bitset(), self.forgotten, counts
        )

    def _count_each_group(self, time_range: TimeRange, grouping: Grouping) -> I64:
        buckets, counts = self._get_buckets(time_range), np.zeros(len(grouping.terms), np.int64)
        keys = grouping.key_slots, grouping.key_groups
        if self.run_kernel(count_cached_groups, *keys, buckets.start, buckets.stop, counts) == NO_ENTRY:
            return super()._count_each_group(time_range, grouping)
        return counts

    def _forget_users(self, ids: IdColumn) -> Mask:
        slots = self.users.find(ids)
        was_live: Mask = slots >= 0
        was_live[was_live] = self.users.get_live_mask(slots[was_live])
        if len(slots := np.unique(slots[slots >= 0])):
            if 64 * len(self.forgotten) < self.users.size:
                self.forgotten = resize_array(self.forgotten, round_up_capacity(self.users.size // 64 + 1))
            np.bitwise_or.at(self.forgotten, slots >> 6, np.left_shift(1, slots & 63, dtype=np.int64))
            self.users.forget(slots)
            self._clear_caches()
        return was_live

    def _erase_forgotten(self) -> None:
        """This reads every cell. So it is deferred, and queries mask those users, until one of them is back."""
        if len(self.forgotten):
            check_budget(self.memory_bytes // 4)
            user_sets.remove_slots(self.cells, self.forgotten)
            self.forgotten, self.needs_erasure = np.zeros(0, np.int64), False

    def alter(self, settings: Settings, stamp: int) -> None:
        check_budget(20 * self.users.size)
        super().alter(settings, stamp)
        self.users.recount()

    def _mark_users(self, time_range: TimeRange, key_slots: I32 | None) -> I64:
        cells, union = self._find_cells(key_slots, time_range), self._create_union()
        check_budget(estimate_read_ns(self.cells, cells) + 4 * union.cost_ns)
        union.add(cells)
        return union.bits

    def list_users(self, server_time: int, **arguments: Any) -> UsersReply:
        return self._paginator.list_page(self, self.users, server_time, **arguments)

    def list_all_users(self, server_time: int, **when: int) -> list[Id]:
        bits = self._mark_users(self.policy.resolve(server_time, **when), None)
        return self.users.take(list_members(bits)).to_list()

    def compute_retention(
        self,
        server_time: int,
        step: int | str = "day",
        cohort: str = "new",
        lookback: int | None = None,
        key: Keys = None,
        where: Where = None,
        tz: str | None = None,
        clock_time: int = UNSET,
        **bounds: int | str,
    ) -> RetentionReply:
        check_choice("cohort", cohort, _COHORT_TYPES)
        if cohort == "active" and lookback is not None:
            raise RefusedError(ErrorCode.BAD_REQUEST, "`lookback` applies only to cohort new; leave it out")
        if lookback is None:
            lookback = _LOOKBACK_DEFAULT if cohort == "new" else 0
        timeline = self.policy.get_timeline(server_time, tz, clock_time)
        edges = timeline.resolve_cohort_edges(step, lookback, **bounds)
        cells = self._find_cells(self._find_key_slots(key, where), TimeRange(edges[0] - lookback, edges[-1]))
        return {
            "data_since": format_optional_time(get_data_since(self.policy, server_time)),
            "cohorts": compute_cohorts(self, cells, edges, lookback, timeline.now),
        }

    def _export_chunk(self, horizon: int, since: int, cursor: str | None) -> tuple[bytes, str | None]:
        self._erase_forgotten()
        first_cell, first_slot = map(abs, self._paginator.parse_cursor(cursor, 2)) if cursor else (0, 0)
        cells = self.cells.find_changed(since, horizon // self.policy.bucket, first_cell, CHUNK_ROWS_MAX + 1)
        check_budget(500 * min(estimate_read_ns(self.cells, cells), CHUNK_ROWS_MAX))
        row_cells, slots = np.empty((2, CHUNK_ROWS_MAX + 1), np.int32)
        first_slot *= bool(len(cells) and cells[0] == first_cell)
        selection = cells[:CHUNK_ROWS_MAX]
        count = user_sets.list_rows(
            self.cells, selection, first_slot, self._allocate_bitset(), row_cells, slots
        )
        order = np.lexsort(
            (slots[:count], row_cells[:count])
        )  # so that a cursor can point between any two rows
        row_cells, slots = row_cells[order], slots[order]
        ids, keys = self.users.take(slots), take_keys(self.keys, self.cells.get_key_slots(row_cells))
        sent = slice(count_fitting_rows(ids, keys))
        if sent.stop < count:
            cursor = self._paginator.format_cursor(int(row_cells[sent.stop]), int(slots[sent.stop]))
        else:
            cursor = self._paginator.format_cursor(int(cells[-1]), 0) if len(cells) > CHUNK_ROWS_MAX else None
        times = self.cells.buckets[row_cells[sent]] * self.policy.bucket
        return write_chunk(self.settings, ids.take(sent), times, keys.take(sent)), cursor

    def dump(self) -> State:
        self._erase_forgotten()
        return super().dump()

    def _sweep(self, horizon: int, thorough: bool) -> None:
        self._erase_forgotten()
        super()._sweep(horizon, thorough)
        if (new_slots := self.users.sweep(thorough=thorough)) is not None:
            user_sets.renumber_slots(self.cells, new_slots)
            self._paginator.expire_cursors()
