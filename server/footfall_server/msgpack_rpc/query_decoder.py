"""Decodes the arguments of a query, and the scalar arguments of any request, in compiled code."""

from footfall_protocol.arguments import QUERY_KEYS_MAX
from footfall_protocol.times import FOREVER
from footfall_server.counters import event_status
from footfall_server.counters.column_decoder import (
    ID_VALUES,
    MALFORMED,
    SINGLE,
    open_column,
    read_column,
    read_duration,
    read_element,
    read_id,
    read_integer,
    read_time,
)
from footfall_server.counters.request import (
    COUNT,
    ONLINE,
    ONLINE_USERS_MAX,
    SELECTED_KEYS,
    STATS,
    UNSET,
    Request,
)
from footfall_server.msgpack_rpc.frame_scanner import FIELDS
from footfall_server.msgpack_rpc.input_table import InputTable
from footfall_server.msgpack_rpc.selection_decoder import append_period, read_filter
from footfall_server.native.arrays import U8
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import (
    ABSENT,
    SIGNED,
)
from footfall_server.structures.msgpack_tokenizer import (
    read_header,
)

INVALID_SCALAR = UNSET + 1

_SUBJECT, _KEY, _WINDOW, _NOW, _SINCE, _UNTIL = map(
    FIELDS.index, ("", "key", "window", "now", "since", "until")
)
_WHERE, _SEQ, _SETTLED, _RESENT_AFTER = map(FIELDS.index, ("where", "seq", "settled", "resent_after"))
_WINDOW_MASK, _CALENDAR_MASK, _RANGE_MASK = (
    sum(1 << FIELDS.index(name) for name in names)
    for names in (("window", "now"), ("day", "week", "month", "tz"), ("day", "week", "month", "since"))
)


@subroutine
def _read_scalar(data: U8, offset: int, field: int) -> int:
    """Returns a time, a duration or a number, as the field requires, or INVALID_SCALAR."""
    tag, number, start = read_header(data, offset)
    if (field == _SEQ) | (field == _SETTLED):
        whole = read_integer(tag, number)
        return whole if whole >= 0 else INVALID_SCALAR
    if (field == _WINDOW) | (field == _RESENT_AFTER):
        duration, form = read_duration(data, tag, number, start)
        return duration if form == SIGNED else INVALID_SCALAR
    time, status = read_time(data, tag, number, start)
    return time if status == event_status.AT and time <= FOREVER else INVALID_SCALAR


@inline
def get_scalar(table: InputTable, data: U8, present: int, field: int, default: int) -> int:
    return _read_scalar(data, table.field_offsets[field], field) if present >> field & 1 else default


@inline
def reserve_events(table: InputTable, count: int) -> bool:
    table.needed_event_count = table.event_count + count
    return table.needed_event_count <= len(table.batch.ids.words)


@inline
def _decode_range(table: InputTable, data: U8, request: Request, present: int) -> int:
    """Returns as `decode_query`."""
    if present & _CALENDAR_MASK:
        if present & _WINDOW_MASK or not present & _RANGE_MASK:
            return 0
        request.period = append_period(table, data, present)
        return STOPPED if request.period == STOPPED else int(request.period != 0)
    request.window = get_scalar(table, data, present, _WINDOW, UNSET)
    request.now = get_scalar(table, data, present, _NOW, UNSET)
    request.since = get_scalar(table, data, present, _SINCE, UNSET)
    request.until = get_scalar(table, data, present, _UNTIL, UNSET)
    return int(
        request.window != INVALID_SCALAR
        and request.now != INVALID_SCALAR
        and request.since != INVALID_SCALAR
        and request.until != INVALID_SCALAR
    )


@inline
def decode_query(table: InputTable, data: U8, request: Request, present: int) -> int:
    """Returns 1, 0 if the frame is left to Python, or STOPPED."""
    batch, first, status = table.batch, table.event_count, _decode_range(table, data, request, present)
    if status != 1:
        return status
    if present >> _WHERE & 1:
        request.tag_filter = read_filter(data, table.field_offsets[_WHERE], table.durations.words)
        request.key_count = SELECTED_KEYS
        if request.tag_filter == 0 or present >> _KEY & 1:
            return 0
    if present >> _KEY & 1:
        length = open_column(data, table.field_offsets[_KEY])[0]
        if length == MALFORMED or length > QUERY_KEYS_MAX:
            return 0
        request.key_count = 1 if length == SINGLE else length
    request.result = int(request.method != COUNT)  # the number of ids that it looks up
    if request.method == ONLINE:
        length = open_column(data, table.field_offsets[_SUBJECT])[0]
        if length == MALFORMED or length > ONLINE_USERS_MAX:
            return 0
        request.result = 1 if length == SINGLE else length
    request.event_count = count = max(request.key_count, request.result)
    if not reserve_events(table, count):
        return STOPPED
    for index in range(first, first + count):
        batch.ids.forms[index], batch.labels.forms[index], batch.times.forms[index] = (
            ABSENT,
            ABSENT,
            event_status.SKIPPED,
        )
    if request.method == ONLINE:
        if not read_column(
            data, table.field_offsets[_SUBJECT], ID_VALUES, batch.ids, first, first + request.result
        ):
            return 0
    elif request.method != COUNT:
        tag, number, start, _ = read_element(data, table.field_offsets[_SUBJECT], len(data))
        batch.ids.words[first], batch.ids.forms[first] = read_id(data, tag, number, start)
    if request.method == STATS and request.window_count < 0:
        request.window_count, table.windows[request.first_window].window = 1, UNSET
    stop = first + request.key_count
    return int(
        request.key_count < 0
        or read_column(data, table.field_offsets[_KEY], ID_VALUES, batch.labels, first, stop)
    )
