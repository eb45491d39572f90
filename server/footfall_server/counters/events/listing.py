"""`events`: the pages of one key's events, newest first.

A cursor has the start of the range and the place where its page ended: a time, how many rows with that time are
left, and how many there were. So it depends on no slot, and outlives sweeps and restarts.
"""

import math
from bisect import bisect_left

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import ID_RULE, Id, format_id
from footfall_protocol.replies import EventsReply
from footfall_protocol.times import FOREVER, to_seconds
from footfall_server.counters.column_decoder import convert_ids
from footfall_server.counters.events.event_log import LINKS, ROW_WORDS, TIME, VALUE
from footfall_server.counters.events.state import AMBIGUOUS, EventsState, sort_key_rows
from footfall_server.counters.pagination import (
    PAGE_BYTES_MAX,
    make_expired_cursor_error,
    make_invalid_cursor_error,
)
from footfall_server.counters.time_policy import get_horizon
from footfall_server.native.arrays import I64, Mask
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.id_column import AS_STR, SIGNED, TEXT, TYPE_MASK, IdColumn

PAGE_EVENTS_DEFAULT, PAGE_EVENTS_MAX = 100, 5000


def list_key_events(
    counter: EventsState,
    server_time: int,
    key: object,
    limit: int = PAGE_EVENTS_DEFAULT,
    cursor: str | None = None,
    as_strings: bool = False,
    **when: int,
) -> EventsReply:
    if limit < 1:
        raise RefusedError(ErrorCode.BAD_REQUEST, "limit must be 1 or more")
    rows = _get_sorted_rows(counter, key)
    times = rows[:, TIME]
    if cursor is None:
        start, end = counter.policy.resolve(server_time, **when)
        stop = _search(times, end)
    else:
        start, time, left_count, tie_count = _parse_cursor(cursor)
        stop = _search(times, time)
        is_tie_changed = left_count and _search(times, time + 1) - stop < tie_count
        if is_tie_changed or start < get_horizon(counter.policy, server_time):
            raise make_expired_cursor_error()
        stop += left_count
    first = min(_search(times, start), stop)
    page = rows[max(first, stop - min(limit, PAGE_EVENTS_MAX)) : stop][::-1]
    check_budget(50_000 + 1500 * len(page))
    items, event_ids = _take_items(counter, page[:, LINKS]), _take_event_ids(counter, page[:, LINKS])
    text_bytes = np.cumsum(items.get_text_lengths() + event_ids.get_text_lengths())
    kept = slice(int(np.searchsorted(text_bytes, PAGE_BYTES_MAX)))
    columns = zip(
        page[kept, TIME].tolist(),
        page[kept, VALUE].view(np.float64).tolist(),
        _list_ids(items.take(kept), as_strings),
        _list_ids(event_ids.take(kept), as_strings),
        strict=True,
    )
    return {
        "events": [
            {
                "at": to_seconds(time),
                "value": None if math.isnan(value) else value,
                "item": item,
                "event_id": event_id,
            }
            for time, value, item, event_id in columns
        ],
        "cursor": _format_cursor(times, start, stop - kept.stop) if stop - kept.stop > first else None,
    }


def _search(times: I64, time: int) -> int:
    return bisect_left(times, time)  # numpy's search would copy a strided array


def _get_sorted_rows(counter: EventsState, key: object) -> I64:
    column = convert_ids([key])
    if column.forms[0] < SIGNED:
        raise RefusedError(ErrorCode.BAD_ID, ID_RULE)
    if (slot := int(counter.log.find(column)[0])) < 0:
        return np.zeros((0, ROW_WORDS), np.int64)
    counter.run_kernel(sort_key_rows, slot)
    start, _, count = counter.log.heads.item(slot)
    return counter.log.pool.words[start : start + ROW_WORDS * count].reshape(-1, ROW_WORDS)


def _format_cursor(times: I64, start: int, row: int) -> str:
    time = int(times[row])
    first = _search(times, time)
    return f"{start}_{time}_{row - first}_{_search(times, time + 1) - first}"


def _parse_cursor(cursor: str) -> tuple[int, int, int, int]:
    try:
        start, time, left_count, tie_count = map(int, cursor.split("_"))
    except ValueError:
        raise make_invalid_cursor_error(cursor) from None
    if max(abs(start), abs(time)) > 2 * FOREVER or not 0 <= left_count <= tie_count:
        raise make_invalid_cursor_error(cursor)
    return start, time, left_count, tie_count


def _scatter_ids(ids: IdColumn, is_present: Mask) -> IdColumn:
    column = IdColumn.create_absent(len(is_present))
    column.words[is_present], column.forms[is_present], column.text = ids.words, ids.forms, ids.text
    return column


def _take_items(counter: EventsState, links: I64) -> IdColumn:
    slots = links.astype(np.int32)
    return _scatter_ids(counter.items.take(slots[slots >= 0]), slots >= 0)


def _take_event_ids(counter: EventsState, links: I64) -> IdColumn:
    slots = links >> 32
    is_present = slots >= 0
    is_present[is_present] = counter.event_ids.forms[slots[is_present]] != AMBIGUOUS
    ids, types = (
        counter.event_ids.split_pairs(slots[is_present])[1],
        counter.event_ids.forms[slots[is_present]] & TYPE_MASK,
    )
    ids.forms |= np.where(
        (ids.forms == TEXT) & (types == 0), np.uint8(AS_STR), types
    )  # format 1 kept no type
    return _scatter_ids(ids, is_present)


def _list_ids(ids: IdColumn, as_strings: bool) -> list[Id | None]:
    values = ids.to_list()
    return [
        (format_id(value) if as_strings else value) if form else None
        for value, form in zip(values, ids.forms.tolist(), strict=True)
    ]
