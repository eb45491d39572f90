"""`sketch`: estimated distinct users, in memory that does not grow with them."""

import numpy as np

from footfall_server.counters.base import Serializable
from footfall_server.counters.bucketed import ultraloglog
from footfall_server.counters.bucketed.base import BucketedCounterBase
from footfall_server.counters.bucketed.cell_table import DENSE, CellTable
from footfall_server.counters.bucketed.ultraloglog import SketchUnion
from footfall_server.counters.export_chunk import (
    CHUNK_ROWS_MAX,
    Chunk,
    count_fitting_rows,
    make_damaged_chunk_error,
    take_keys,
    write_chunk,
)
from footfall_server.counters.settings import Settings
from footfall_server.native.arrays import I32, I64
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.id_column import SIGNED, IdColumn


class _CellSketch:
    def __init__(self, cells: CellTable, union: SketchUnion) -> None:
        self._cells, self.union = cells, union

    @property
    def cost_ns(self) -> int:
        return len(self.union.registers)

    def add(self, cells: I32) -> None:
        ultraloglog.add_cells(self.union, self._cells, cells)

    def copy(self) -> _CellSketch:
        return _CellSketch(self._cells, self.union.copy())

    def count(self) -> int:
        return ultraloglog.estimate_count(self.union)


class SketchCounter(BucketedCounterBase):
    def __init__(self, settings: Settings, server_time: int) -> None:
        super().__init__(settings, server_time)
        self.scratch_union = SketchUnion(settings.precision)
        self._dense_words = len(self.scratch_union.registers) // 8

    def _get_stored_parts(self) -> dict[str, Serializable]:
        return {"keys": self.keys, "cells": self.cells}

    def _create_union(self) -> _CellSketch:
        return _CellSketch(self.cells, SketchUnion(self.settings.precision))

    def _count_unions(self, cells: I32, starts: I64, stops: I64, counts: I64) -> None:
        check_budget(len(self.scratch_union.registers) // 64 * len(counts))
        ultraloglog.count_unions(self.cells, cells, starts, stops, self.scratch_union, counts)

    def _count_words(self, sizes: I64) -> I64:
        return np.where(sizes == DENSE, self._dense_words, sizes)

    def _export_chunk(self, horizon: int, since: int, cursor: str | None) -> tuple[bytes, str | None]:
        first_cell = abs(self._paginator.parse_cursor(cursor, 1)[0]) if cursor else 0
        cells = self.cells.find_changed(since, horizon // self.policy.bucket, first_cell, CHUNK_ROWS_MAX + 1)
        check_budget(1000 * len(cells))
        heads, keys = self.cells.heads[cells], take_keys(self.keys, self.cells.get_key_slots(cells))
        sizes = IdColumn.from_integers(heads["used"].astype(np.int64))
        lengths = self._count_words(sizes.words)
        sent = slice(count_fitting_rows(sizes, keys, 8 * lengths))
        words = self.cells.pool.words[_expand_ranges(heads["start"][sent], lengths[sent])]
        times = self.cells.buckets[cells[sent]] * self.policy.bucket
        chunk = write_chunk(self.settings, sizes.take(sent), times, keys.take(sent), words)
        return chunk, self._paginator.format_cursor(int(cells[sent.stop])) if sent.stop < len(cells) else None

    def prepare_merge(self, chunk: Chunk) -> int:
        method, sizes = super().prepare_merge(chunk), chunk.batch.ids
        check_budget(10 * len(chunk.words) + 100 * len(sizes.words))
        lengths = self._count_words(sizes.words)
        is_valid = (sizes.forms == SIGNED) & (lengths >= 0) & (lengths <= self._dense_words)
        if not is_valid.all() or lengths.sum() != len(chunk.words):
            raise make_damaged_chunk_error()
        registers = chunk.words[np.repeat(sizes.words == DENSE, lengths)].view(np.uint8)
        if not ultraloglog.are_valid_registers(registers, self.settings.precision):
            raise make_damaged_chunk_error()
        chunk.batch.values = IdColumn(np.cumsum(lengths) - lengths, sizes.forms, chunk.words.view(np.uint8))
        self.unions.reset()
        return method


def _expand_ranges(starts: I64, lengths: I64) -> I64:
    """Returns the indexes of several ranges, one after another."""
    shifts: I64 = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    return shifts + np.arange(len(shifts))
