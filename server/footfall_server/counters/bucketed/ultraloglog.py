"""Cells as sketches: UltraLogLog (Otmar Ertl, 2024), with an exact form for small sets.

The top `precision` bits of a 64-bit hash choose one of m one-byte registers. The *rank* is one more than the
number of zeros that follow. A register is `highest rank << 2`, plus 2 if the rank below that was seen too,
plus 1 if the one below that was. Merging is exact: the union's registers do not depend on order or repeats.

A set of up to m/16 hashes is kept and counted as it is. An estimate is used exactly when a union is larger
than that, so an answer never depends on which cells happened to have turned dense.
"""

import inspect
import math

import numpy as np

from footfall_server.counters.bucketed.cell_table import DENSE, CellTable, prefetch_cells
from footfall_server.native.arrays import I32, I64, U8, embed_constant, view_as_i64, view_as_u8
from footfall_server.native.intrinsics import (
    clear_array,
    copy_elements,
    count_leading_zeros,
    fold_product,
    round_to_integer,
    round_up_to_power_of_two,
    shift_right,
)
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_table import PROCESS_SEED
from footfall_server.structures.list_pool import get_block, resize_list

HISTOGRAM_LENGTH = 256

_BIAS = 0.48147  # the estimate is high by this many parts in m
_ERROR = 0.761  # the relative standard error is this over the root of m


@struct
class SketchUnion(Struct):
    count: int  # of `hashes`, or DENSE once the registers have taken over
    precision: int
    seed: int
    registers: U8
    hashes: I64
    hash_index: I32  # an open-addressing table of one more than the indexes of `hashes`
    histograms: I32  # scratch space
    rank_counts: I32  # scratch space

    def __init__(self, precision: int) -> None:
        size, self.precision, self.seed = 1 << precision, precision, PROCESS_SEED
        self.registers, self.hashes = np.empty(size, np.uint8), np.empty(size // 16, np.int64)
        self.hash_index, self.rank_counts = np.zeros(size // 8, np.int32), np.empty(64, np.int32)
        self.histograms = np.empty(4 * HISTOGRAM_LENGTH, np.int32)

    def copy(self) -> SketchUnion:
        other = SketchUnion(self.precision)
        _add_union(other, self)
        return other


def get_standard_error(precision: int) -> float:
    return round(_ERROR / math.sqrt(1 << precision), 6)


def are_valid_registers(registers: U8, precision: int) -> bool:
    """Whether hashes could have made these."""
    ranks = registers >> 2
    return bool(((ranks <= 65 - precision) & ((ranks > 2) | np.isin(registers, (0, 4, 8, 10)))).all())


@inline
def _merge_registers(one: np.uint8, other: np.uint8) -> np.uint8:
    # Selects on bytes, which the compiler turns into vector instructions.
    high, low = max(one, other), min(one, other)
    gap = np.uint8((high >> 2) - (low >> 2))
    bits = np.uint8(low & 3) if gap == 0 else np.uint8(2 | (low >> 1) & 1) if gap == 1 else np.uint8(gap == 2)
    return np.uint8(high | (bits if low != 0 else np.uint8(0)))


def _tabulate_updates() -> U8:
    """Returns what each register becomes when it meets each rank."""
    merge = inspect.unwrap(_merge_registers)
    return np.array([merge(old, rank << 2) for rank in range(1, 64) for old in range(256)], np.uint8)


_UPDATES = embed_constant(_tabulate_updates())


@inline
def update_register(registers: U8, hashed: int, precision: int) -> tuple[int, int]:
    """Returns the register before and after. A lookup, because a branch on whether a hash matters is unpredictable."""
    index, zeros = (
        shift_right(hashed, 64 - precision),
        count_leading_zeros(hashed << precision | 1 << (precision - 1)),
    )
    old = registers[index]
    registers[index] = new = _UPDATES[zeros << 8 | old]
    return old, new


@inline
def _clear_union(union: SketchUnion) -> None:
    if union.count:
        union.count = 0
        clear_array(union.hash_index)


@subroutine
def _make_dense(union: SketchUnion) -> None:
    if union.count != DENSE:
        clear_array(union.registers)
        for index in range(union.count):
            update_register(union.registers, union.hashes[index], union.precision)
        union.count = DENSE


@inline
def _add_hash(union: SketchUnion, hashed: int) -> None:
    count, table = union.count, union.hash_index
    if count != DENSE:
        position = fold_product(hashed, union.seed) & (len(table) - 1)
        while table[position]:
            if union.hashes[table[position] - 1] == hashed:
                return
            position = (position + 1) & (len(table) - 1)
        if count < len(union.hashes):
            union.hashes[count], table[position], union.count = hashed, count + 1, count + 1
            return
        _make_dense(union)
    update_register(union.registers, hashed, union.precision)


@subroutine
def _add_words(union: SketchUnion, words: I64, used: int) -> None:
    if used == DENSE:
        _make_dense(union)
        registers, others = union.registers, view_as_u8(words)
        for index in range(len(registers)):
            registers[index] = _merge_registers(np.uint8(registers[index]), np.uint8(others[index]))
    else:
        for index in range(used):
            _add_hash(union, words[index])


@inline
def _get_words(union: SketchUnion) -> I64:
    return view_as_i64(union.registers) if union.count == DENSE else union.hashes[: union.count]


@kernel
def _add_union(union: SketchUnion, other: SketchUnion) -> None:
    _add_words(union, _get_words(other), other.count)


@kernel
def add_cells(union: SketchUnion, cells: CellTable, selection: I32) -> None:
    for index in range(len(selection)):
        prefetch_cells(cells, selection, index)
        head = cells.heads[selection[index]]
        _add_words(union, get_block(cells.pool, head), head.used)


@subroutine
def estimate_from_histogram(union: SketchUnion, histogram: I32) -> int:
    """By maximum likelihood: rank k reaches a register a Poisson number of times, with mean x / 2^k.

    `histogram` counts the registers by value. Of `union`, only the precision and the scratch space are used.
    """
    last, unseen, seen = 64 - union.precision, 0.0, union.rank_counts
    clear_array(seen)
    for register in range(HISTOGRAM_LENGTH):
        highest, count = register >> 2, histogram[register]
        if count:
            unseen += count / (1 << highest) if highest <= last else 0.0
            for rank in range(max(highest - 2, 1), highest + 1):
                if (register | 4) >> (rank - highest + 2) & 1:
                    seen[min(rank, last)] += count
                else:
                    unseen += count / (1 << rank)
    # Newton's method on a convex, falling function, so it converges from below.
    mean = 1e-9
    for _ in range(99):
        value, slope = -unseen * mean, -unseen
        for rank in range(1, last + 1):
            if seen[rank] and mean / (1 << rank) < 500:
                x = mean / (1 << rank)
                ratio = x / math.expm1(x)
                value += seen[rank] * ratio
                slope += seen[rank] / (1 << rank) * (-0.5 if x < 1e-6 else ratio * (1 - ratio - x) / x)
        step = -value / slope if slope < 0 else 0.0
        mean += step
        if step < 1e-9 * mean:
            break
    size = len(union.registers)
    return max(round_to_integer(min(mean * size / (1 + _BIAS / size), 9e18)), len(union.hashes) + 1)


@kernel
def estimate_count(union: SketchUnion) -> int:
    """For a dense union, it leaves the histogram of the registers at the start of `union.histograms`."""
    if union.count != DENSE:
        return union.count
    registers, histograms = union.registers, union.histograms
    clear_array(histograms)
    for index in range(0, len(registers), 4):
        for part in range(4):  # four histograms, so that equal neighbours do not wait for each other
            histograms[HISTOGRAM_LENGTH * part + registers[index + part]] += 1
    for index in range(HISTOGRAM_LENGTH, 4 * HISTOGRAM_LENGTH):
        histograms[index % HISTOGRAM_LENGTH] += histograms[index]
    return estimate_from_histogram(union, histograms)


@subroutine
def count_union(cells: CellTable, selection: I32, union: SketchUnion) -> int:
    """Leaves the union of the selected cells in `union`."""
    _clear_union(union)
    add_cells(union, cells, selection)
    return estimate_count(union)


@kernel
def count_unions(
    cells: CellTable, selection: I32, starts: I64, stops: I64, union: SketchUnion, counts: I64
) -> None:
    for group in range(len(counts)):
        counts[group] = count_union(cells, selection[starts[group] : stops[group]], union)


@subroutine
def merge_into_cell(cells: CellTable, cell: int, words: I64, used: int, union: SketchUnion) -> bool:
    """Adds a sketch to a cell, and leaves it with spare capacity. Returns False if the pool has to grow first."""
    head = cells.heads[cell]
    _clear_union(union)
    _add_words(union, get_block(cells.pool, head), head.used)
    _add_words(union, words, used)
    merged = _get_words(union)
    capacity = round_up_to_power_of_two(len(merged) if union.count == DENSE else len(merged) * 4 // 3 + 1)
    if capacity > head.capacity and not resize_list(cells.pool, head, capacity, 0):
        return False
    copy_elements(merged, 0, cells.pool.words, head.start, len(merged))
    head.used = union.count
    return True


@inline
def insert_hash(cells: CellTable, cell: int, hashed: int, union: SketchUnion) -> int:
    """Returns 0 if the cell is known to be unchanged, STOPPED if the pool has to grow first, else 1."""
    head = cells.heads[cell]
    if head.used == head.capacity and not merge_into_cell(cells, cell, union.hashes, 0, union):
        return STOPPED
    if head.used == DENSE:
        old, new = update_register(view_as_u8(cells.pool.words[head.start :]), hashed, union.precision)
        return int(old != new)
    cells.pool.words[head.start + head.used] = hashed
    head.used += 1
    return 1
