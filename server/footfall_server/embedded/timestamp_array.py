"""A growable array of timestamps, which is sorted only when it is read."""

import numpy as np

from footfall_server.native.allocation import compute_growth_capacity, resize_array, round_up_capacity
from footfall_server.native.arrays import I64

_HUGE_SIZE_MIN = 1 << 18  # one huge page


class TimestampArray:
    def __init__(self) -> None:
        self._times: I64 = np.zeros(0, np.int64)
        self._size = self._sorted_count = 0

    def extend(self, microseconds: I64) -> None:
        size = self._size + len(microseconds)
        if size > len(self._times):
            self._times = _resize_times(self._times[: self._size], size)
        self._times[self._size : size] = microseconds
        self._size = size

    def get_sorted(self) -> I64:
        times, sorted_count = self._times[: self._size], self._sorted_count
        if sorted_count < len(times):
            first_unsorted = times[:sorted_count].searchsorted(times[sorted_count:].min(), "right")
            times[first_unsorted:].sort()
            self._sorted_count = len(times)
        return times

    def drop_oldest(self, count: int) -> None:
        kept = self.get_sorted()[count:]
        self._times = _resize_times(kept, len(kept))
        self._size = self._sorted_count = len(kept)


def _resize_times(times: I64, size: int) -> I64:
    """Copies `times` to an array for `size` elements. numpy allocates a large one, as it requests huge pages."""
    if size < _HUGE_SIZE_MIN:
        return resize_array(times, round_up_capacity(size))
    array = np.empty(compute_growth_capacity(size), np.int64)
    array[: len(times)] = times
    return array
