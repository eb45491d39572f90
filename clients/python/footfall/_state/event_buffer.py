"""Holds single events until they are encoded."""

from collections import defaultdict, deque
from typing import Any

from footfall._encoding.batch_encoder import EncodedBatch, encode_rows


class EventBuffer:
    """The events of one method as a flat list: counter, monotonic timestamp, then a value for each of `names`.

    Callers extend `cells` without a lock, which is atomic, while it is shorter than `cells_max`.
    A flat list allocates no object for an event, and a column is a slice of it.
    """

    __slots__ = ("cells", "cells_max", "method", "names", "width")

    def __init__(self, method: str, *names: str) -> None:
        self.method = method
        self.names = names
        self.width = 2 + len(names)
        self.cells: list[Any] = []
        self.cells_max = 0

    def __len__(self) -> int:
        return len(self.cells) // self.width

    def encode_cells(self, cells: list[Any]) -> list[EncodedBatch]:
        """Returns the batches of each counter in `cells`, a copy of this buffer's list."""
        return [*encode_rows(self.method, self.names, group) for group in self._group_by_counter(cells)]

    def _group_by_counter(self, cells: list[Any]) -> list[list[Any]]:
        counters = cells[:: self.width]
        try:
            if counters[0] is counters[-1] and counters.count(counters[0]) == len(counters):
                return [cells]
            return self._group_rows(cells, counters)
        except TypeError, ValueError:  # a name that cannot be compared or hashed, which `encode_rows` refuses
            return self._group_rows(cells, [name if isinstance(name, str) else id(name) for name in counters])

    def _group_rows(self, cells: list[Any], counters: list[object]) -> list[list[Any]]:
        groups: dict[object, list[Any]] = defaultdict(list)
        rows = zip(*[iter(cells)] * self.width, strict=True)
        # Appends each row to its group, in a loop that runs in C.
        deque(map(list.extend, map(groups.__getitem__, counters), rows, strict=True), maxlen=0)
        return list(groups.values())
