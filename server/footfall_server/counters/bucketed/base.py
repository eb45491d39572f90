"""What `buckets` and `sketch` share in Python: series, ranking and sweeps."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from footfall_protocol.replies import PeakReply
from footfall_protocol.times import FOREVER, to_seconds
from footfall_server.counters.base import Growable, Keys, Where
from footfall_server.counters.bucketed.cell_table import CellTable, estimate_read_ns
from footfall_server.counters.bucketed.state import BucketedState, select_range
from footfall_server.counters.bucketed.union_cache import UnionCache
from footfall_server.counters.settings import Settings
from footfall_server.counters.tags.index import Grouping
from footfall_server.counters.time_policy import TimeRange
from footfall_server.native.arrays import I32, I64, Mask
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.id_column import IdColumn


class CellUnion(Protocol):
    @property
    def cost_ns(self) -> int:
        """Of copying and counting it."""

    def add(self, cells: I32) -> None: ...
    def copy(self) -> Self: ...
    def count(self) -> int: ...


class BucketedCounterBase(BucketedState):
    def __init__(self, settings: Settings, server_time: int) -> None:
        super().__init__(settings, server_time)
        self.cells, self.unions, self.last_bucket_start = CellTable(), UnionCache(), -2 * FOREVER

    def _create_union(self) -> CellUnion:
        raise NotImplementedError

    def _count_unions(self, cells: I32, starts: I64, stops: I64, counts: I64) -> None:
        """Sets `counts[i]` to the size of the union of `cells[starts[i] : stops[i]]`."""
        raise NotImplementedError

    def _get_growable_parts(self) -> Sequence[Growable]:
        return self.keys, self.cells

    def grow(self) -> None:
        super().grow()
        self.unions.grow(self.memory_bytes)

    def _clear_caches(self) -> None:
        self.unions.reset()
        self.group_cache.clear()

    def _get_buckets(self, time_range: TimeRange) -> range:
        return range(time_range.start // self.policy.bucket, time_range.end // self.policy.bucket)

    def _find_cells(self, key_slots: I32 | None, time_range: TimeRange) -> I32:
        buckets, slots = (
            self._get_buckets(time_range),
            np.zeros(0, np.int32) if key_slots is None else key_slots,
        )
        count = self.run_kernel(select_range, slots, key_slots is not None, buckets.start, buckets.stop)
        return self.cells.selection[:count].copy()

    def _forget_keys(self, ids: IdColumn) -> Mask:
        slots = self.keys.find(ids)
        self.cells.clear_keys(slots[slots >= 0])
        self._clear_caches()
        return self._expire_keys(ids)[1]

    def _count_each_key(self, time_range: TimeRange, key_mask: Mask) -> I64:
        key_slots = np.flatnonzero(key_mask).astype(np.int32)
        return self._compute_group_counts(time_range, key_slots, key_slots, len(key_mask))

    def _count_each_group(self, time_range: TimeRange, grouping: Grouping) -> I64:
        return self._compute_group_counts(
            time_range, grouping.key_slots, grouping.key_groups, len(grouping.terms)
        )

    def _compute_group_counts(
        self, time_range: TimeRange, key_slots: I32, groups: I32, group_count: int
    ) -> I64:
        cells, key_groups = self._find_cells(key_slots, time_range), np.empty(self.keys.size, np.int32)
        key_groups[key_slots] = groups
        check_budget(estimate_read_ns(self.cells, cells) + 20 * group_count)
        counts = np.zeros(group_count, np.int64)
        cells, offsets = self.cells.sort_by_group(cells, key_groups, group_count)
        self._count_unions(cells, offsets[:-1], offsets[1:], counts)
        return counts

    def compute_series(
        self, server_time: int, key: Keys = None, where: Where = None, **when: Any
    ) -> list[tuple[float, int]]:
        times, starts, ends = self.policy.resolve_points(server_time, **when)
        cells = self._find_cells(self._find_key_slots(key, where), TimeRange(starts[0], ends[-1]))
        check_budget(50 * len(cells) + 500 * len(times))
        cells = cells[np.argsort(self.cells.buckets[cells])]
        firsts, lasts = np.searchsorted(
            self.cells.buckets[cells], np.array((starts, ends)) // self.policy.bucket
        )
        read_ns, empty = estimate_read_ns(self.cells, cells), self._create_union()
        reads_per_cell = int((lasts - firsts).sum()) / max(len(cells), 1)
        separate_ns = read_ns * reads_per_cell
        shared_ns = read_ns * (1 + math.log2(1 + reads_per_cell)) + len(times) * (empty.cost_ns + 10_000)
        check_budget(min(separate_ns, shared_ns))
        if separate_ns <= shared_ns:
            self._count_unions(cells, firsts, lasts, counts := np.zeros(len(times), np.int64))
            return list(zip(map(to_seconds, times), counts.tolist(), strict=True))
        shared_counts = _count_overlapping_unions(cells, firsts.tolist(), lasts.tolist(), empty)
        return list(zip(map(to_seconds, times), shared_counts, strict=True))

    def compute_peak(self, server_time: int, **arguments: Any) -> PeakReply:
        return find_peak(self.compute_series(server_time, is_peak=True, **arguments))

    def _sweep(self, horizon: int, thorough: bool) -> None:
        self.unions.reset()
        self.last_cell = -1
        new_key_slots = self.keys.sweep(horizon, thorough=thorough)
        if self.cells.sweep(horizon // self.policy.bucket, new_key_slots, thorough=thorough):
            self._paginator.expire_cursors()


def _count_overlapping_unions(cells: I32, firsts: list[int], lasts: list[int], empty: CellUnion) -> list[int]:
    """Returns the size of the union of each `cells[firsts[i] : lasts[i]]`. Both lists are in ascending order.

    It halves the points, and adds at each level the cells that all of its windows share. So a cell is read
    O(log window) times, not once for each window that contains it.
    """

    def count_points(low: int, high: int, union: CellUnion, added: range) -> list[int]:
        shared = range(firsts[high], lasts[low])
        if not added:
            union.add(cells[shared.start : shared.stop])
        elif shared != added:
            union.add(np.append(cells[shared.start : added.start], cells[added.stop : shared.stop]))
        if (firsts[low], lasts[low]) == (firsts[high], lasts[high]):
            return [union.count() if shared else 0] * (high - low + 1)
        middle = (low + high) // 2
        return count_points(low, middle, union.copy(), shared) + count_points(middle + 1, high, union, shared)

    return count_points(0, len(firsts) - 1, empty, range(0))


def find_peak(series: Sequence[tuple[float, int]]) -> PeakReply:
    time, count = max(series, key=lambda point: point[1])
    return {"count": count, "at": time}
