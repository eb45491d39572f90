"""The statistics of a range of a key's rows.

A sum only ever adds what is in the window: running sums drift, and differences of prefix sums cancel. A hot key
keeps an aggregate of each whole block of rows, so that its windows cost one step a block. A block's *reach* is the
row back to which each of its items has occurred before: a window that starts by then finds no new item in it.
"""

import numpy as np

from footfall_server.counters.events.decimal_sum import DecimalSum, add_sum, add_value, carry_limbs, round_sum
from footfall_server.counters.events.event_log import (
    ROW_WORDS,
    VALUE,
    EventLog,
    get_item,
    get_rows,
    get_rows_if_known,
)
from footfall_server.counters.request import WindowStats, WindowStatsArray
from footfall_server.native.allocation import allocate, resize_array, round_up_capacity
from footfall_server.native.arrays import I64
from footfall_server.native.intrinsics import bits_to_float64, clear_array, round_up_to_power_of_two
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.structs import Record, Struct, define_cast, record, struct
from footfall_server.native.work_budget import WorkBudget, spend_budget
from footfall_server.structures.list_pool import ListHead, ListHeads, ListPool, get_block, resize_list

_BLOCK_ROWS = 512
_HOT_ROWS = 8 * _BLOCK_ROWS
_LOOK_BACK_BLOCKS = 16
_ROW_NS, _ITEM_NS = 6, 2


@record
class Aggregate(Record):
    """A DecimalSum follows it in memory."""

    value_count: int
    min: float
    max: float
    changes: int
    first_item: int
    last_item: int
    reach: int


_AGGREGATE_WORDS = Aggregate.DTYPE.itemsize // 8
_BLOCK_WORDS = _AGGREGATE_WORDS + DecimalSum.DTYPE.itemsize // 8
_as_aggregate, _as_sum = define_cast(Aggregate), define_cast(DecimalSum)


@struct
class BlockAggregateCache(Struct):
    heads: ListHeads  # by key slot; `used` counts blocks
    pool: ListPool
    total: I64  # scratch space for one aggregate
    item_marks: I64  # by item slot: its last row, plus the base of that pass
    next_base: int
    # The event of a `check`, which is not stored yet, and the row that it would precede.
    pending_row: I64
    pending_position: int
    scratch_stats: WindowStatsArray
    needed_key_count: int
    needed_item_count: int

    def __init__(self) -> None:
        self.pool, self.total = ListPool(), np.empty(_BLOCK_WORDS, np.int64)
        self.pending_row, self.scratch_stats = np.zeros(ROW_WORDS, np.int64), np.zeros(1, WindowStats.DTYPE)
        self.reset()

    def reset(self) -> None:
        self.heads, self.item_marks = np.zeros(0, ListHead.DTYPE), np.zeros(0, np.int64)
        self.next_base, self.needed_key_count, self.needed_item_count = 1, 0, 0
        self.pool.reset()

    def grow(self) -> None:
        self.pool.grow()
        if self.needed_key_count > len(self.heads):
            self.heads = resize_array(self.heads, round_up_capacity(self.needed_key_count))
        if self.needed_item_count > len(self.item_marks):
            self.item_marks = allocate(round_up_capacity(2 * self.needed_item_count), np.int64)


@inline
def get_total_sum(cache: BlockAggregateCache) -> DecimalSum:
    """Returns the sum of the rows that were last aggregated."""
    return _as_sum(cache.total[_AGGREGATE_WORDS:])


@inline
def _reset_aggregate(words: I64) -> None:
    clear_array(words[:_BLOCK_WORDS])
    aggregate = _as_aggregate(words)
    aggregate.min, aggregate.max, aggregate.first_item, aggregate.last_item = np.inf, -np.inf, -1, -1


@inline
def _add_items(aggregate: Aggregate, first_item: int, last_item: int, changes: int) -> None:
    if aggregate.first_item < 0:
        aggregate.first_item = aggregate.last_item = first_item
    aggregate.changes += changes + (aggregate.last_item != first_item)
    aggregate.last_item = last_item


@subroutine
def _add_rows(words: I64, rows: I64, first: int, stop: int) -> None:
    """Adds rows `first` to `stop`, at most one block, to the aggregate in `words`."""
    aggregate, total = _as_aggregate(words), _as_sum(words[_AGGREGATE_WORDS:])
    for row in range(first, stop):
        value, item = bits_to_float64(rows[ROW_WORDS * row + VALUE]), get_item(rows, row)
        if value == value:
            aggregate.value_count += 1
            aggregate.min = value if value < aggregate.min else aggregate.min
            aggregate.max = value if value > aggregate.max else aggregate.max
            add_value(total, value)
        if item >= 0:
            _add_items(aggregate, item, item, 0)
    carry_limbs(total)


@inline
def _add_aggregate(words: I64, other_words: I64) -> None:
    aggregate, other = _as_aggregate(words), _as_aggregate(other_words)
    aggregate.value_count += other.value_count
    aggregate.min, aggregate.max = min(aggregate.min, other.min), max(aggregate.max, other.max)
    add_sum(_as_sum(words[_AGGREGATE_WORDS:]), _as_sum(other_words[_AGGREGATE_WORDS:]))
    if other.first_item >= 0:
        _add_items(aggregate, other.first_item, other.last_item, other.changes)


@inline
def _mark_items(rows: I64, first: int, stop: int, marks: I64, base: int) -> tuple[int, int]:
    """Returns the number of items that are new to this pass, and the rows' reach: negative if there are such."""
    new_count, reach = 0, stop
    for row in range(first, stop):
        item = get_item(rows, row)
        if item >= 0:
            new_count, reach = new_count + (marks[item] < base), min(reach, marks[item] - base)
            marks[item] = base + row
    return new_count, reach


@inline
def _begin_pass(cache: BlockAggregateCache, rows: I64) -> int:
    """Returns a base that is above all the marks of earlier passes."""
    cache.next_base += len(rows)
    return cache.next_base - len(rows)


@subroutine
def _update_blocks(cache: BlockAggregateCache, log: EventLog, key: int, budget: WorkBudget) -> bool:
    """Returns False if the caller has to stop."""
    if key >= len(cache.heads):
        cache.needed_key_count = key + 1
        return False
    head, order, rows = cache.heads[key], log.orders[key], get_rows(log, key)
    head.used = min(head.used, order.unchanged_count // _BLOCK_ROWS)
    order.unchanged_count = order.sorted_count
    count = order.sorted_count // _BLOCK_ROWS
    if head.used == count:
        return True
    capacity = round_up_to_power_of_two(count * _BLOCK_WORDS)
    if capacity > head.capacity and not resize_list(cache.pool, head, capacity, head.used * _BLOCK_WORDS):
        return False
    if not spend_budget(budget, (_ROW_NS + _ITEM_NS) * _BLOCK_ROWS * (count - head.used)):
        return False
    base, look_back = _begin_pass(cache, rows), max(head.used - _LOOK_BACK_BLOCKS, 0)
    _mark_items(rows, look_back * _BLOCK_ROWS, head.used * _BLOCK_ROWS, cache.item_marks, base)
    for block in range(head.used, count):
        words, first = get_block(cache.pool, head)[block * _BLOCK_WORDS :], block * _BLOCK_ROWS
        _reset_aggregate(words)
        _add_rows(words, rows, first, first + _BLOCK_ROWS)
        _as_aggregate(words).reach = _mark_items(rows, first, first + _BLOCK_ROWS, cache.item_marks, base)[1]
    head.used = count
    return True


@subroutine
def aggregate_rows(
    cache: BlockAggregateCache,
    log: EventLog,
    key: int,
    first: int,
    stop: int,
    has_pending: bool,
    stats: WindowStats,
    budget: WorkBudget,
) -> bool:
    """Fills `stats` from the sorted rows `first` to `stop`, and the pending event if `has_pending`.

    Returns False if the caller has to stop.
    """
    is_hot, rows, blocks = stop - first > _HOT_ROWS, get_rows_if_known(log, key), cache.total
    if is_hot:
        if not _update_blocks(cache, log, key, budget):
            return False
        blocks = get_block(cache.pool, cache.heads[key])
    _reset_aggregate(cache.total)
    base, distinct, row = _begin_pass(cache, rows), 0, first
    position = max(first, cache.pending_position) if has_pending else -1
    while True:
        if row == position:
            _add_rows(cache.total, cache.pending_row, 0, 1)
        if row == stop:
            break
        end, cost_ns = min(position if row < position else stop, (row // _BLOCK_ROWS + 1) * _BLOCK_ROWS), 10
        may_have_new_items = True
        if is_hot and end - row == _BLOCK_ROWS:
            words = blocks[row // _BLOCK_ROWS * _BLOCK_WORDS :]
            _add_aggregate(cache.total, words)
            may_have_new_items = _as_aggregate(words).reach < first
        else:
            _add_rows(cache.total, rows, row, end)
            cost_ns += _ROW_NS * (end - row)
        if may_have_new_items:
            distinct += _mark_items(rows, row, end, cache.item_marks, base)[0]
            cost_ns += _ITEM_NS * (end - row)
        if not spend_budget(budget, cost_ns):
            return False
        row = end
    total, item = _as_aggregate(cache.total), get_item(cache.pending_row, 0) if has_pending else -1
    distinct += item >= len(cache.item_marks) or (item >= 0 and cache.item_marks[item] < base)
    stats.count, stats.value_count = stop - first + has_pending, total.value_count
    stats.distinct, stats.changes = distinct, total.changes
    stats.sum, stats.min, stats.max = round_sum(get_total_sum(cache)), total.min, total.max
    return True
