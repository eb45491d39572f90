"""Tests the pending event against one limit, and finds a time before which it cannot pass.

An event at `time` is tested with the rows from `time - window` to `time + window`. As that range slides, a row
leaves it or enters it, and the event moves past later rows. The caller tests again at the time that it gets, until
every limit passes.
"""

from footfall_protocol.times import FOREVER, NEVER
from footfall_server.counters.events.aggregates import aggregate_rows, get_total_sum
from footfall_server.counters.events.check_layout import Limit
from footfall_server.counters.events.decimal_sum import add_value, round_sum
from footfall_server.counters.events.event_log import (
    LINKS,
    ROW_WORDS,
    VALUE,
    find_first_row,
    get_item,
    get_rows_if_known,
    pack_links,
)
from footfall_server.counters.events.state import EventsState
from footfall_server.native.arrays import I64
from footfall_server.native.intrinsics import bits_to_float64
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget

_SEARCH_NS, _STEP_NS = 40, 15


@subroutine
def _exceeds_counts(
    counter: EventsState, key: int, limit: Limit, first: int, stop: int, budget: WorkBudget
) -> int:
    """Returns 1, 0 or STOPPED, for `count`, `distinct` and `changes`. None of them rises as `first` does."""
    if 0 <= limit.count <= stop - first:
        return 1
    if max(limit.distinct, limit.changes) < 0:
        return 0
    stats = counter.aggregates.scratch_stats[0]
    if not aggregate_rows(counter.aggregates, counter.log, key, first, stop, True, stats, budget):
        return STOPPED
    return int(0 <= limit.distinct < stats.distinct or 0 <= limit.changes < stats.changes)


@subroutine
def _find_counts_time(
    counter: EventsState, key: int, limit: Limit, first: int, stop: int, budget: WorkBudget
) -> int:
    """Returns the time at which enough of these rows have left: NEVER if none has to. Or FOREVER or STOPPED."""
    status = _exceeds_counts(counter, key, limit, first, stop, budget)
    if status != 1:
        return STOPPED if status == STOPPED else NEVER
    exceeding, passing = first, stop + 1
    if limit.count >= 0:
        exceeding = max(first, stop - limit.count)
    candidate = exceeding + 1  # usually the result
    while exceeding + 1 < passing:
        status = _exceeds_counts(counter, key, limit, candidate, stop, budget)
        if status == STOPPED:
            return STOPPED
        exceeding, passing = (candidate, passing) if status else (exceeding, candidate)
        candidate = (exceeding + passing) >> 1
    if passing > stop:
        return FOREVER
    return int(get_rows_if_known(counter.log, key)[ROW_WORDS * exceeding] + limit.window + 1)


@inline
def _find_run_end_time(rows: I64, first: int, stop: int) -> int:
    """Returns the time of the last row in the first run of equal items, or FOREVER. Inside it `changes` is no lower."""
    item, time = -1, FOREVER
    for row in range(first, stop):
        if get_item(rows, row) >= 0:
            if item >= 0 and get_item(rows, row) != item:
                break
            item, time = get_item(rows, row), rows[ROW_WORDS * row]
    return time


@subroutine
def _find_sum_time(
    counter: EventsState, key: int, limit: Limit, first: int, stop: int, budget: WorkBudget
) -> int:
    """As `_find_counts_time`. Rows can have negative values, so it slides over them one at a time."""
    stats, rows = counter.aggregates.scratch_stats[0], get_rows_if_known(counter.log, key)
    if not aggregate_rows(counter.aggregates, counter.log, key, first, stop, True, stats, budget):
        return STOPPED
    if stats.sum <= limit.sum:
        return NEVER
    total, time = get_total_sum(counter.aggregates), FOREVER
    while ROW_WORDS * first < len(rows):
        if not spend_budget(budget, _STEP_NS):
            return STOPPED
        time = rows[ROW_WORDS * first] + limit.window + 1
        if ROW_WORDS * stop < len(rows) and rows[ROW_WORDS * stop] - limit.window < time:
            time = rows[ROW_WORDS * stop] - limit.window
            value = bits_to_float64(rows[ROW_WORDS * stop + VALUE])
            stop += 1
        else:
            value = -bits_to_float64(rows[ROW_WORDS * first + VALUE])
            first += 1
        if value == value:
            add_value(total, value)
            if round_sum(total) <= limit.sum:
                break
    return time


@subroutine
def find_passing_time(counter: EventsState, key: int, limit: Limit, time: int, budget: WorkBudget) -> int:
    """Returns `time` if the pending event passes then. Otherwise a later time, FOREVER for never, or STOPPED."""
    if not spend_budget(budget, _SEARCH_NS):
        return STOPPED
    cache, rows = counter.aggregates, get_rows_if_known(counter.log, key)
    stop = find_first_row(rows, len(rows) // ROW_WORDS, time + limit.window + 1)
    first = find_first_row(rows, stop, time - limit.window)
    cache.pending_position = find_first_row(rows, stop, time + 1)
    counts_time = _find_counts_time(counter, key, limit, first, stop, budget)
    if time < counts_time < FOREVER and limit.changes >= 0 and cache.pending_position < stop:
        # The event may pass sooner at a later position, but not sooner than it would without its item.
        links, cache.pending_row[LINKS] = cache.pending_row[LINKS], pack_links(-1, -1)
        earliest = _find_counts_time(counter, key, limit, first, stop, budget)
        cache.pending_row[LINKS] = links
        moved_time = min(counts_time, _find_run_end_time(rows, cache.pending_position, stop))
        counts_time = STOPPED if earliest == STOPPED else max(earliest, moved_time)
    sum_time = _find_sum_time(counter, key, limit, first, stop, budget) if limit.sum >= 0 else NEVER
    return STOPPED if counts_time == STOPPED or sum_time == STOPPED else max(time, max(counts_time, sum_time))
