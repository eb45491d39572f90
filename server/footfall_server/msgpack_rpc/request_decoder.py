"""Decodes MessagePack-RPC frames into the request table, in compiled code.

A frame that it does not accept whole ends its segment and is left to Python: an incomplete one, a method that is not
in the table, or a mistake. So each error message is written once.
"""

from footfall_protocol.arguments import WINDOWS_MAX
from footfall_protocol.times import FOREVER
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.column_decoder import (
    AGE_VALUES,
    ID_VALUES,
    MALFORMED,
    NUMBER_VALUES,
    SINGLE,
    TIME_VALUES,
    apply_ages,
    open_column,
    read_column,
    refuse_invalid_values,
    refuse_missing_ids,
)
from footfall_server.counters.request import ADD, COUNT, UNSET, Request
from footfall_server.engine.request_table import append_request, is_keyed_event
from footfall_server.msgpack_rpc.check_decoder import decode_keyed_event, refuse_write
from footfall_server.msgpack_rpc.frame_scanner import FIELDS, read_role, scan_frame
from footfall_server.msgpack_rpc.input_table import (
    INPUT_START,
    MODE_BITS,
    MODE_MASK,
    RECEIVED,
    SEGMENT_WORDS,
    VALIDATED,
    InputTable,
    Segment,
    SessionState,
    as_session_state,
    is_request_allowed,
    measure_delay,
)
from footfall_server.msgpack_rpc.query_decoder import INVALID_SCALAR, decode_query, get_scalar, reserve_events
from footfall_server.msgpack_rpc.tag_decoder import decode_tags
from footfall_server.native.arrays import U8
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import (
    ABSENT,
    SIGNED,
    IdColumn,
    append_text,
    fill_column,
)

_SUBJECT, _KEY, _AT, _AGE, _VALUE, _ITEM, _EVENT_ID = map(
    FIELDS.index, ("", "key", "at", "age", "value", "item", "event_id")
)
_WINDOWS = FIELDS.index("windows")
_SEQ, _SETTLED, _RESENT_AFTER, _SENT_AT, _ROLE = map(
    FIELDS.index, ("seq", "settled", "resent_after", "sent_at", "role")
)
_TAGS = FIELDS.index("tags")
_PYTHON_FIELD_MASK = sum(1 << FIELDS.index(name) for name in ("also_in", "not_in"))

_APPENDED_BYTES_MAX = 4 * 1024 * 1024  # of the keys of a table's tagged events, after which it takes no more
_SEGMENT_SIZE_MAX = 8192  # of its requests and windows together, which bounds the size of its replies


@subroutine
def _read_windows(table: InputTable, data: U8, request: Request) -> bool:
    offset, durations = table.field_offsets[_WINDOWS], table.durations
    length = open_column(data, offset)[0]
    count = 1 if length == SINGLE else length
    if not (0 <= count <= WINDOWS_MAX and read_column(data, offset, AGE_VALUES, durations, 0, count)):
        return False
    for index in range(count):
        if durations.forms[index] != SIGNED:
            return False
        table.windows[request.first_window + index].window = durations.words[index]
    request.window_count = count
    return True


@inline
def _read_optional_column(
    table: InputTable,
    data: U8,
    request: Request,
    present: int,
    field: int,
    column: IdColumn,
    invalid_status: int,
) -> bool:
    first, stop = request.first_event, request.first_event + request.event_count
    if not present >> field & 1:
        fill_column(column, first, stop, 0, ABSENT)
        return True
    if not read_column(
        data, table.field_offsets[field], NUMBER_VALUES if field == _VALUE else ID_VALUES, column, first, stop
    ):
        return False
    refuse_invalid_values(column, table.batch.times.forms, first, stop, invalid_status)
    return True


@inline
def _read_events(table: InputTable, data: U8, request: Request, present: int) -> bool:
    """Returns False if a column is malformed or has another length."""
    batch, offsets, first, stop = (
        table.batch,
        table.field_offsets,
        request.first_event,
        request.first_event + request.event_count,
    )
    if not read_column(data, offsets[_SUBJECT], ID_VALUES, batch.ids, first, stop):
        return False
    if not present >> _AT & 1:
        fill_column(batch.times, first, stop, 0, event_status.AGED)
    elif not read_column(data, offsets[_AT], TIME_VALUES, batch.times, first, stop):
        return False
    if present >> _AGE & 1:
        if not read_column(data, offsets[_AGE], AGE_VALUES, batch.pairs, first, stop):
            return False
        apply_ages(batch.pairs, batch.times, first, stop)
    if request.method != ADD and not is_keyed_event(request):
        is_valid = _read_optional_column(
            table, data, request, present, _KEY, batch.labels, event_status.BAD_KEY
        )
    else:
        is_valid = (
            _read_optional_column(table, data, request, present, _VALUE, batch.values, event_status.BAD_VALUE)
            and _read_optional_column(
                table, data, request, present, _ITEM, batch.labels, event_status.BAD_ITEM
            )
            and _read_optional_column(
                table, data, request, present, _EVENT_ID, batch.event_ids, event_status.BAD_EVENT_ID
            )
        )
    refuse_missing_ids(batch, first, stop)
    return is_valid


@subroutine
def _add_delay(table: InputTable, request: Request, delay: int) -> None:
    times = table.batch.times
    for index in range(request.first_event, request.first_event + request.event_count):
        times.words[index] += delay * (times.forms[index] == event_status.AGED)
    if request.resent_after != UNSET:
        request.resent_after += delay


@inline
def _decode_write(
    table: InputTable, data: U8, request: Request, present: int, session: SessionState, segment: Segment
) -> int:
    """Returns 1, 0 if the frame is left to Python, or STOPPED."""
    request.seq, request.settled = (
        get_scalar(table, data, present, _SEQ, 0),
        get_scalar(table, data, present, _SETTLED, 0),
    )
    request.resent_after, sent_at = (
        get_scalar(table, data, present, _RESENT_AFTER, UNSET),
        get_scalar(table, data, present, _SENT_AT, UNSET),
    )
    if (
        request.seq == INVALID_SCALAR
        or request.settled == INVALID_SCALAR
        or request.resent_after == INVALID_SCALAR
        or sent_at == INVALID_SCALAR
    ):
        return 0
    if present >> _ROLE & 1:
        request.role = 1 + read_role(data, table.field_offsets[_ROLE])
        if request.role == 0:
            return 0
    if present >> _SEQ & 1:
        if len(session.sender) == 0:
            return 0
        if segment.sender == 0:
            if table.input_size + len(session.sender) > len(table.input):
                return STOPPED
            segment.sender = append_text(len(session.sender), session.sender, table.input, table.input_size)
            table.input_size += len(session.sender)
        request.sender = segment.sender
    length = open_column(data, table.field_offsets[_SUBJECT])[0]
    request.is_single, request.event_count = length == SINGLE, 1 if length == SINGLE else length
    if request.window_count >= 0 and request.event_count != 1 and request.method == ADD:
        refuse_write(request, reasons.WINDOWS_WITH_BATCH, 0)
    elif length == MALFORMED or length > table.batch_events_max:
        refuse_write(
            request,
            reasons.MALFORMED_COLUMN if length < 0 else reasons.BATCH_TOO_LARGE,
            table.batch_events_max,
        )
    elif not reserve_events(table, request.event_count):
        return STOPPED
    elif not _read_events(table, data, request, present):
        refuse_write(request, reasons.COLUMN_LENGTH_MISMATCH, request.event_count)
    elif present >> _TAGS & 1:
        if not decode_tags(table, data, table.field_offsets[_TAGS], request, present >> _KEY & 1 != 0):
            return STOPPED
    elif is_keyed_event(request):
        status = decode_keyed_event(table, data, request, present)
        if status != 1:
            return status
    if sent_at != UNSET:
        delay = measure_delay(session, table.batch.stamp, sent_at)
        if delay:
            _add_delay(table, request, min(delay, FOREVER))
    return 1


@inline
def _count_appended_bytes(table: InputTable) -> int:
    return int(
        table.input_size - (table.segment_inputs[SEGMENT_WORDS * table.segment_count - 1] >> MODE_BITS)
    )


@inline
def _decode_segment(
    table: InputTable, segment: Segment, session: SessionState, data: U8, is_validated: bool
) -> bool:
    """Returns False if the table has to grow first."""
    while segment.input_offset < len(data):
        if (
            table.request_count - segment.first_request + table.window_count - segment.first_window
            >= _SEGMENT_SIZE_MAX
        ):
            segment.is_full = True
            return True
        if table.request_count == len(table.requests) or table.window_count + WINDOWS_MAX > len(
            table.windows
        ):
            return False
        request = table.requests[table.request_count]
        present, end = scan_frame(table, data, segment.input_offset, request, is_validated)
        if end > min(len(data), segment.input_offset + session.frame_bytes_max) or not is_request_allowed(
            session, request, data, is_validated
        ):
            return True
        if present & _PYTHON_FIELD_MASK:
            return True
        if present >> _TAGS & 1 and not is_validated and _count_appended_bytes(table) > _APPENDED_BYTES_MAX:
            segment.is_full = True
            return True
        if present >> _WINDOWS & 1 and not _read_windows(table, data, request):
            return True
        if request.method < COUNT:
            status = _decode_write(table, data, request, present, session, segment)
        else:
            status, request.is_restricted = decode_query(table, data, request, present), session.is_restricted
        if status != 1:
            return status != STOPPED
        append_request(table, request)
        segment.input_offset = end
    return True


@inline
def _mark_waiting(table: InputTable, segment: Segment, session: SessionState) -> None:
    """From a connection's first write on, its requests wait for the commit, so that its queries see that write."""
    for index in range(segment.first_request, segment.stop_request):
        request = table.requests[index]
        if request.method < COUNT or session.last_waiting_table > table.applied_number:
            request.waits_for_commit, session.last_waiting_table = True, table.number
            table.waiting_count += 1


@kernel
def decode_requests(
    table: InputTable, segment_count: int, stamp: int, number: int, applied_number: int
) -> int:
    """Returns the number of `unfinished` segments, or STOPPED if the table has to grow first."""
    table.segment_count, table.batch.stamp, table.number, table.applied_number = (
        segment_count,
        stamp,
        number,
        applied_number,
    )
    if table.saved_input_size:
        table.input_size, table.saved_input_size = table.saved_input_size, 0
    table.input_size = max(
        table.input_size, table.segment_inputs[SEGMENT_WORDS * segment_count - 1] >> MODE_BITS
    )
    while table.decoded_count < segment_count:
        index = table.decoded_count
        inputs, segment = table.segment_inputs[SEGMENT_WORDS * index :], table.segments[index]
        session, end, mode = as_session_state(inputs[0]), inputs[1] >> MODE_BITS, inputs[1] & MODE_MASK
        if not table.is_segment_open:
            segment.input_start = (
                table.segment_inputs[SEGMENT_WORDS * index - 1] >> MODE_BITS if index else INPUT_START
            )
            segment.input_offset, segment.sender, segment.is_full, segment.is_replied = (
                segment.input_start,
                0,
                False,
                False,
            )
            segment.first_request, segment.first_window, table.is_segment_open = (
                table.request_count,
                table.window_count,
                True,
            )
        if not _decode_segment(table, segment, session, table.input[:end], mode == VALIDATED):
            return STOPPED
        segment.stop_request, table.is_segment_open, table.decoded_count = (
            table.request_count,
            False,
            index + 1,
        )
        _mark_waiting(table, segment, session)
        if segment.input_offset < end or mode > RECEIVED:
            table.unfinished[table.unfinished_count] = index
            table.unfinished_count += 1
    return table.unfinished_count
