"""Each key's events, as rows of three words in one pool.

A key's rows are in time order up to `sorted_count`. An event that is only a little late is inserted in order; a
later one is appended, and that tail is merged in when a query needs it, so any order of arrival costs O(log n) an
event. Equal times keep their order of arrival. Expired rows are removed when a list is full, and in sweeps.
"""

from typing import Annotated, ClassVar

import numpy as np

from footfall_protocol.times import NEVER
from footfall_server.counters.key_table import KeyTable, set_key_time
from footfall_server.native.allocation import allocate
from footfall_server.native.arrays import I32, I64, Array, Mask
from footfall_server.native.intrinsics import copy_elements, round_up_to_power_of_two
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Int32, Record, record, struct
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.id_table import Column, State
from footfall_server.structures.list_pool import ListHead, ListHeads, ListPool, replace_block, resize_list

ROW_WORDS = 3
# VALUE has the bits of a float, or NO_VALUE. LINKS has the item's slot in its low half and the event id's in its
# high half, each -1 if it is absent.
TIME, VALUE, LINKS = range(ROW_WORDS)
NO_VALUE = -1  # a NaN

_SHIFT_ROWS_MAX = 16
_UNSORTED_SCAN_ROWS_MAX = 1024
_LOW_HALF = 0xFFFFFFFF


@record
class RowOrder(Record):
    """Snapshots hold these bytes."""

    sorted_count: Int32
    unchanged_count: Int32  # of leading rows that have stayed as they were since it was last set


type RowOrders = Annotated[Array, RowOrder]


@struct
class EventLog(KeyTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (
        *KeyTable.COLUMNS,
        Column("heads", ListHead.DTYPE, "head"),
        Column("orders", RowOrder.DTYPE, "order"),
    )
    heads: ListHeads
    orders: RowOrders
    pool: ListPool
    sort_buffer: I64
    needed_sort_words: int

    def __init__(self, live_count_max: int) -> None:
        super().__init__(live_count_max)
        self.pool, self.sort_buffer = ListPool(), np.zeros(0, np.int64)

    def grow(self) -> None:
        super().grow()
        self.pool.grow()
        if self.needed_sort_words > len(self.sort_buffer):
            self.sort_buffer = allocate(2 * self.needed_sort_words, np.int64)

    def release_sort_buffer(self) -> None:
        self.sort_buffer, self.needed_sort_words = np.zeros(0, np.int64), 0

    def dump(self) -> State:
        return {"keys": super().dump(), "pool": self.pool.dump()}

    def load(self, state: State) -> None:
        super().load(state["keys"])
        self.pool.load(state["pool"])


@inline
def pack_links(item: int, event_id: int) -> int:
    return event_id << 32 | item & _LOW_HALF


@inline
def get_item(rows: I64, row: int) -> int:
    return int(((rows[ROW_WORDS * row + LINKS] + 1) & _LOW_HALF) - 1)


@inline
def get_event_id(rows: I64, row: int) -> int:
    return int(rows[ROW_WORDS * row + LINKS] >> 32)


@inline
def get_rows(log: EventLog, key: int) -> I64:
    return log.pool.words[log.heads[key].start : log.heads[key].start + ROW_WORDS * log.heads[key].used]


@inline
def get_rows_if_known(log: EventLog, key: int) -> I64:
    return get_rows(log, key) if key >= 0 else log.pool.words[:0]


@inline
def _copy_row(source: I64, source_row: int, target: I64, target_row: int) -> None:
    copy_elements(source, ROW_WORDS * source_row, target, ROW_WORDS * target_row, ROW_WORDS)


@subroutine
def find_first_row(rows: I64, count: int, time: int) -> int:
    """Returns the first of `count` sorted rows that is at or after `time`."""
    if count == 0 or rows[ROW_WORDS * (count - 1)] < time:
        return count
    low, high = 0, count - 1 if rows[TIME] < time else 0
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[ROW_WORDS * middle] < time else (low, middle)
    return low


@subroutine
def _merge_rows(rows: I64, first: int, middle: int, stop: int, buffer: I64) -> int:
    """Merges two adjacent sorted ranges from the back. Returns the first row that has changed."""
    copy_elements(rows, ROW_WORDS * middle, buffer, 0, ROW_WORDS * (stop - middle))
    left, right = middle, stop - middle
    while right:
        if left > first and rows[ROW_WORDS * (left - 1)] > buffer[ROW_WORDS * (right - 1)]:
            left -= 1
            _copy_row(rows, left, rows, left + right)
        else:
            right -= 1
            _copy_row(buffer, right, rows, left + right)
    return left


@subroutine
def sort_rows(log: EventLog, key: int, budget: WorkBudget) -> bool:
    """Returns False if the caller has to stop."""
    order, count, rows = log.orders[key], log.heads[key].used, get_rows(log, key)
    first = order.sorted_count
    if first == count:
        return True
    log.needed_sort_words = ROW_WORDS * (count - first)
    if len(log.sort_buffer) < log.needed_sort_words or not spend_budget(budget, 150 * (count - first)):
        return False
    oldest = rows[ROW_WORDS * first]
    for row in range(first, count):
        oldest = min(oldest, rows[ROW_WORDS * row])
    if not spend_budget(budget, 4 * (first - find_first_row(rows, first, oldest))):
        return False
    width = 1
    while width < count - first:
        for start in range(first, count - width, 2 * width):
            _merge_rows(rows, start, start + width, min(start + 2 * width, count), log.sort_buffer)
        width *= 2
    order.unchanged_count = min(order.unchanged_count, _merge_rows(rows, 0, first, count, log.sort_buffer))
    order.sorted_count = count
    return True


@subroutine
def count_rows(log: EventLog, key: int, start: int, end: int) -> int:
    rows, sorted_count = get_rows(log, key), log.orders[key].sorted_count
    count = find_first_row(rows, sorted_count, end) - find_first_row(rows, sorted_count, start)
    for row in range(sorted_count, log.heads[key].used):
        count += start <= rows[ROW_WORDS * row] < end
    return count


@subroutine
def count_rows_within_budget(log: EventLog, key: int, start: int, end: int, budget: WorkBudget) -> int:
    """As `count_rows`, or STOPPED. A short tail is scanned, since merging it may move all the rows."""
    unsorted_count = log.heads[key].used - log.orders[key].sorted_count
    if unsorted_count > _UNSORTED_SCAN_ROWS_MAX:
        return count_rows(log, key, start, end) if sort_rows(log, key, budget) else STOPPED
    return count_rows(log, key, start, end) if spend_budget(budget, 50 + unsorted_count) else STOPPED


@subroutine
def _remove_expired_rows(log: EventLog, key: int, horizon: int) -> None:
    head, order, rows = log.heads[key], log.orders[key], get_rows(log, key)
    expired_count = find_first_row(rows, order.sorted_count, horizon)
    count = order.sorted_count - expired_count
    if expired_count:
        copy_elements(rows, ROW_WORDS * expired_count, rows, 0, ROW_WORDS * count)
        order.unchanged_count = 0
    for row in range(order.sorted_count, head.used):
        if rows[ROW_WORDS * row] >= horizon:
            _copy_row(rows, row, rows, count)
            count += 1
    head.used, order.sorted_count = count, order.sorted_count - expired_count


@inline
def _get_fitting_capacity(row_count: int) -> int:
    return round_up_to_power_of_two(ROW_WORDS * (row_count + row_count // 4 + 1))


@subroutine
def _refit_list(log: EventLog, key: int, horizon: int, budget: WorkBudget) -> bool:
    head = log.heads[key]
    if not spend_budget(budget, 15 * head.used):
        return False
    _remove_expired_rows(log, key, horizon)
    capacity = _get_fitting_capacity(head.used)
    return capacity <= head.capacity or resize_list(log.pool, head, capacity, ROW_WORDS * head.used)


@inline
def append_row(
    log: EventLog, key: int, time: int, value: int, links: int, horizon: int, budget: WorkBudget
) -> bool:
    """Returns False if the caller has to stop."""
    head, order = log.heads[key], log.orders[key]
    if ROW_WORDS * (head.used + 1) > head.capacity and not _refit_list(log, key, horizon, budget):
        return False
    row, rows = head.used, log.pool.words[head.start :]
    if order.sorted_count == row:
        while row and rows[ROW_WORDS * (row - 1)] > time and head.used - row <= _SHIFT_ROWS_MAX:
            row -= 1
        if head.used - row > _SHIFT_ROWS_MAX:
            row = head.used
        else:
            for moved in range(head.used, row, -1):
                _copy_row(rows, moved - 1, rows, moved)
            order.sorted_count, order.unchanged_count = head.used + 1, min(order.unchanged_count, row)
    start = ROW_WORDS * row
    rows[start + TIME], rows[start + VALUE], rows[start + LINKS] = time, value, links
    head.used += 1
    return True


@subroutine
def find_linked_row(log: EventLog, key: int, time: int, event_id: int, budget: WorkBudget) -> int:
    """Returns the row that has `time` and `event_id` among the key's sorted rows, or STOPPED."""
    rows = get_rows(log, key)
    stop = find_first_row(rows, log.heads[key].used, time + 1)
    first = find_first_row(rows, stop, time)
    if not spend_budget(budget, 2 * (stop - first)):
        return STOPPED
    while first + 1 < stop and get_event_id(rows, first) != event_id:
        first += 1
    return first


@subroutine
def remove_row(log: EventLog, key: int, row: int, budget: WorkBudget) -> bool:
    """The key's rows are sorted. Returns False if the caller has to stop."""
    head, order, rows = log.heads[key], log.orders[key], get_rows(log, key)
    if not spend_budget(budget, 50 + 4 * (head.used - row)):
        return False
    head.used -= 1
    copy_elements(rows, ROW_WORDS * (row + 1), rows, ROW_WORDS * row, ROW_WORDS * (head.used - row))
    order.sorted_count, order.unchanged_count = head.used, min(order.unchanged_count, row)
    set_key_time(log, key, rows[ROW_WORDS * (head.used - 1)] if head.used else NEVER)
    return True


@kernel
def count_each_key(log: EventLog, start: int, end: int, key_mask: Mask, counts: I64) -> None:
    for key in range(len(key_mask)):
        if key_mask[key]:
            counts[key] = count_rows(log, key, start, end)


@kernel
def clear_keys(log: EventLog, key_slots: I32, event_id_times: I64) -> None:
    """Removes the keys' rows, and expires their event ids."""
    for index in range(len(key_slots)):
        key = key_slots[index]
        for row in range(log.heads[key].used):
            if get_event_id(get_rows(log, key), row) >= 0:
                event_id_times[get_event_id(get_rows(log, key), row)] = NEVER
        replace_block(log.pool, log.heads[key], 0, 0, 0)
        log.orders[key].sorted_count = log.orders[key].unchanged_count = 0


@kernel
def remove_expired(log: EventLog, horizon: int) -> None:
    for key in range(log.size):
        _remove_expired_rows(log, key, horizon)
        head = log.heads[key]
        if head.used == 0:
            replace_block(log.pool, head, 0, 0, 0)
        elif 2 * _get_fitting_capacity(head.used) < head.capacity:
            resize_list(log.pool, head, _get_fitting_capacity(head.used), ROW_WORDS * head.used)
    log.pool.needed_capacity = 0


@inline
def _renumber_slot(slot: int, new_slots: I32) -> int:
    return new_slots[slot] if slot >= 0 and len(new_slots) else slot


@kernel
def renumber_links(log: EventLog, new_item_slots: I32, new_event_id_slots: I32) -> None:
    """An empty array leaves its half of the links as it is."""
    for key in range(log.size):
        rows = get_rows(log, key)
        for row in range(log.heads[key].used):
            item = _renumber_slot(get_item(rows, row), new_item_slots)
            event_id = _renumber_slot(get_event_id(rows, row), new_event_id_slots)
            rows[ROW_WORDS * row + LINKS] = pack_links(item, event_id)


@kernel
def link_event_ids(log: EventLog, key_slots: I32, times: I64, is_tied: Mask, budget: WorkBudget) -> int:
    """Links each event id to a row of its key that has its time. Sets `is_tied` where several rows have that.

    The arrays are by event id.
    """
    for event_id in range(len(key_slots)):
        if key_slots[event_id] >= 0 and not sort_rows(log, key_slots[event_id], budget):
            return STOPPED
    row = previous_key = previous_time = -1
    for event_id in range(len(key_slots)):
        key, time = key_slots[event_id], times[event_id]
        if key >= 0:
            rows, count = get_rows(log, key), log.heads[key].used
            if key != previous_key or time != previous_time:
                row, previous_key, previous_time = find_first_row(rows, count, time), key, time
            is_tied[event_id] = count_rows(log, key, time, time + 1) > 1
            while row < count and rows[ROW_WORDS * row] == time and get_event_id(rows, row) >= 0:
                row += 1
            if row < count and rows[ROW_WORDS * row] == time:
                rows[ROW_WORDS * row + LINKS] = pack_links(get_item(rows, row), event_id)
    return 0
