"""`retention`: the size of each period's cohort, and how many of it were active in each later period.

The edges of the periods and of their lookbacks cut time into *segments*, and each segment's users are one row of a
bit matrix. So each cell is read once, and the rest is bitwise arithmetic on blocks that fit the processor's cache.
A matrix that would exceed its memory limit is built for one range of user slots at a time.
"""

from collections.abc import Sequence

import numpy as np

from footfall_protocol.replies import CohortReply
from footfall_protocol.times import to_seconds
from footfall_server.counters.bucketed.cell_table import estimate_read_ns
from footfall_server.counters.bucketed.state import BucketedState
from footfall_server.counters.bucketed.user_sets import add_to_rows
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import clear_array, copy_elements, count_ones
from footfall_server.native.jit import inline, kernel
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.bitset import count_bits, subtract_bits

_BLOCK_WORDS = 256


def _get_matrix_bytes_max(counter: BucketedState) -> int:
    return max(32 * 1024 * 1024, counter.memory_bytes // 4)


def compute_cohorts(
    counter: BucketedState, cells: I32, edges: Sequence[int], lookback: int, now: int
) -> list[CohortReply]:
    """`cells` are the selected ones from `edges[0] - lookback` to `edges[-1]`."""
    period_count, word_count = len(edges) - 1, counter.users.size // 64 + 1
    period_edges = np.array(edges) // counter.policy.bucket
    lookback_starts = period_edges[:-1] - lookback // counter.policy.bucket
    segment_edges = np.union1d(period_edges, lookback_starts)
    row_count = len(segment_edges) - 1
    row_words = min(word_count, max(_get_matrix_bytes_max(counter) // (8 * row_count), 1))
    check_budget(
        estimate_read_ns(counter.cells, cells)
        + 50 * len(cells)
        + row_count * word_count
        + period_count**2 * (word_count // 4 + 20)
    )
    rows = (segment_edges.searchsorted(counter.cells.buckets[cells], "right") - 1).astype(np.int32)
    period_rows, lookback_rows = (
        segment_edges.searchsorted(period_edges),
        segment_edges.searchsorted(lookback_starts),
    )
    finished_count = int(np.searchsorted(edges[1:], now, "right"))
    counts = np.zeros((period_count, period_count), np.int64)
    matrix = np.empty(row_count * row_words, np.int64)
    blocks = np.empty((period_count + 2) * _BLOCK_WORDS, np.int64)
    for first_word in range(0, word_count, row_words):
        matrix.fill(0)
        add_to_rows(matrix, row_words, first_word, counter.cells, cells, rows)
        forgotten = counter.forgotten[first_word : first_word + row_words]
        _count_cohorts(
            matrix, period_rows, lookback_rows, finished_count, forgotten, blocks, counts.reshape(-1)
        )
    return [
        {"start": to_seconds(start), "size": row[period], "returned": row[period + 1 : finished_count]}
        for period, (start, row) in enumerate(zip(edges[:-1], counts.tolist(), strict=True))
    ]


@inline
def _get_block(words: I64, start: int, length: int) -> I64:
    return words[start : start + length]


@inline
def _add_bits(bits: I64, others: I64) -> None:
    for index in range(len(bits)):
        bits[index] |= others[index]


@inline
def _count_common_bits(bits: I64, others: I64) -> int:
    count = 0
    for index in range(len(bits)):
        count += count_ones(bits[index] & others[index])
    return count


@kernel
def _count_cohorts(
    matrix: I64,
    period_rows: I64,
    lookback_rows: I64,
    finished_count: int,
    forgotten: I64,
    blocks: I64,
    counts: I64,
) -> None:
    """Adds to the square `counts`: at `[i, i]` the size of cohort `i`, and at `[i, j]` its users in period `j`."""
    period_count, row_words = len(lookback_rows), len(matrix) // period_rows[len(lookback_rows)]
    for offset in range(0, row_words, _BLOCK_WORDS):
        length = min(_BLOCK_WORDS, row_words - offset)
        for period in range(period_count):
            active = _get_block(blocks, period * _BLOCK_WORDS, length)
            copy_elements(matrix, period_rows[period] * row_words + offset, active, 0, length)
            for row in range(period_rows[period] + 1, period_rows[period + 1]):
                _add_bits(active, _get_block(matrix, row * row_words + offset, length))
        cohort = _get_block(blocks, period_count * _BLOCK_WORDS, length)
        # A lookback is the rows before `split_row`, which are made suffix unions, and `recent`, those from it on.
        recent, split_row, added_row = _get_block(blocks, (period_count + 1) * _BLOCK_WORDS, length), 0, 0
        for period in range(period_count):
            copy_elements(blocks, period * _BLOCK_WORDS, cohort, 0, length)
            subtract_bits(cohort, forgotten[min(offset, len(forgotten)) :])
            first_row, stop_row = lookback_rows[period], period_rows[period]
            if split_row <= first_row < stop_row:
                split_row = added_row = stop_row
                clear_array(recent)
                for row in range(stop_row - 1, first_row, -1):
                    start = row * row_words + offset
                    _add_bits(
                        _get_block(matrix, start - row_words, length), _get_block(matrix, start, length)
                    )
            if first_row < stop_row:
                for row in range(added_row, stop_row):
                    _add_bits(recent, _get_block(matrix, row * row_words + offset, length))
                added_row = stop_row
                subtract_bits(cohort, recent)
                subtract_bits(cohort, _get_block(matrix, first_row * row_words + offset, length))
            size = count_bits(cohort)
            counts[period * period_count + period] += size
            for later in range(period + 1, finished_count if size else 0):
                active = _get_block(blocks, later * _BLOCK_WORDS, length)
                counts[period * period_count + later] += _count_common_bits(cohort, active)
