"""Encodes the replies of a request table, in compiled code. It stops at an error, whose message Python has."""

from itertools import accumulate

import numpy as np

from footfall_protocol.compound_arguments import LIMITS_MAX
from footfall_protocol.framing import REPLY, encode
from footfall_protocol.replies import (
    CheckReply,
    CountReply,
    RejectedEvents,
    RetractReply,
    StatsReply,
    WriteReply,
)
from footfall_protocol.times import SECOND_US
from footfall_server.counters import event_status
from footfall_server.counters.bucketed.ultraloglog import get_standard_error
from footfall_server.counters.events.check_layout import get_key_windows, get_outcome
from footfall_server.counters.request import (
    CHECK,
    COUNT,
    FORGET,
    ONLINE,
    RETRACT,
    STATS,
    UNSET,
    Request,
    WindowStatsArray,
)
from footfall_server.counters.settings import PRECISIONS
from footfall_server.engine.metrics import Metrics, count_write
from footfall_server.engine.request_table import get_request_windows
from footfall_server.msgpack_rpc.input_table import InputTable, Segment
from footfall_server.native.arrays import U8, Array, embed_constant
from footfall_server.native.intrinsics import (
    clear_lowest_bit,
    copy_elements,
    count_ones,
    count_trailing_zeros,
    float64_to_bits,
    store_word,
    swap_bytes,
)
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK


def _embed_keys(reply_type: type) -> list[Array]:
    return [embed_constant(encode(key)) for key in reply_type.__annotations__]


_ACCEPTED, _REFUSED, _STATS, _FOUND = _embed_keys(WriteReply)
_COUNT, _EXACT, _ERROR, _START, _END, _DATA_SINCE = _embed_keys(CountReply)
_WINDOW, _EVENT_COUNT, _SUM, _MIN, _MAX, _MEAN, _DISTINCT, _CHANGES = _embed_keys(StatsReply)
_ALLOWED, _EXCEEDED, _RETRY_AFTER, _PREVIOUS, _ = _embed_keys(CheckReply)
(_REMOVED,) = _embed_keys(RetractReply)
_REPLY_START = embed_constant(encode((REPLY, None, None, None))[:2])
_NIL, _FALSE, _TRUE, _FIXMAP, _FIXARRAY, _FLOAT64 = 0xC0, 0xC2, 0xC3, 0x80, 0x90, 0xCB

# For each status, its error as text, then its `refused` map up to the positions.
_REFUSAL_PARTS = [
    part
    for status in range(event_status.STATUS_COUNT)
    for code, message in [event_status.REFUSALS.get(status, ("", ""))]
    for part in (
        encode(f"{code}: {message}"),
        encode(RejectedEvents(code=str(code), message=message, positions=[]))[:-1],
    )
]
_REFUSAL_TEXT = embed_constant(b"".join(_REFUSAL_PARTS))
_REFUSAL_STARTS = embed_constant(np.array([0, *accumulate(map(len, _REFUSAL_PARTS))]))
_STANDARD_ERRORS = embed_constant(np.array([0.0, *map(get_standard_error, range(1, PRECISIONS.stop))]))

_REPLY_BYTES_MAX, _WINDOW_BYTES_MAX, _POSITION_BYTES_MAX = 160, 128, 5
_LIMITS_MASK = (1 << LIMITS_MAX) - 1
_REFUSAL_BYTES_MAX = max(map(len, _REFUSAL_PARTS)) + 5


@inline
def _write_bytes(output: U8, offset: int, constant: U8) -> int:
    copy_elements(constant, 0, output, offset, len(constant))
    return offset + len(constant)


@inline
def _write_byte(output: U8, offset: int, byte: int) -> int:
    output[offset] = byte
    return offset + 1


@inline
def _write_big_endian(output: U8, offset: int, lead: int, number: int, width: int) -> int:
    output[offset] = lead
    store_word(output, offset + 1, swap_bytes(number << (64 - 8 * width)))
    return offset + 1 + width


@subroutine
def _write_long_integer(output: U8, offset: int, number: int) -> int:
    magnitude = number if number >= 0 else ~number << 1
    size_class = int(magnitude >= 1 << 8) + int(magnitude >= 1 << 16) + int(magnitude >= 1 << 32)
    return _write_big_endian(
        output, offset, (0xCC if number >= 0 else 0xD0) + size_class, number, 1 << size_class
    )


@inline
def _write_integer(output: U8, offset: int, number: int) -> int:
    return (
        _write_byte(output, offset, number)
        if -32 <= number < 128
        else _write_long_integer(output, offset, number)
    )


@inline
def _write_float(output: U8, offset: int, value: float) -> int:
    return _write_big_endian(output, offset, _FLOAT64, float64_to_bits(value), 8)


@subroutine
def _write_seconds(output: U8, offset: int, microseconds: int) -> int:
    """As `to_seconds`, and nil for UNSET."""
    if microseconds == UNSET:
        return _write_byte(output, offset, _NIL)
    if microseconds % SECOND_US:
        return _write_float(output, offset, microseconds / SECOND_US)
    return _write_integer(output, offset, microseconds // SECOND_US)


@inline
def _write_array_header(output: U8, offset: int, length: int) -> int:
    if length < 16:
        return _write_byte(output, offset, _FIXARRAY | length)
    return _write_big_endian(output, offset, 0xDC + (length >= 1 << 16), length, 2 << (length >= 1 << 16))


@inline
def _write_refusal_part(output: U8, offset: int, index: int) -> int:
    return _write_bytes(output, offset, _REFUSAL_TEXT[_REFUSAL_STARTS[index] : _REFUSAL_STARTS[index + 1]])


@inline
def _write_optional_float(output: U8, offset: int, value: float, is_present: bool) -> int:
    return _write_float(output, offset, value) if is_present else _write_byte(output, offset, _NIL)


@subroutine
def _write_stats(output: U8, offset: int, windows: WindowStatsArray) -> int:
    offset = _write_array_header(output, offset, len(windows))
    for index in range(len(windows)):
        stats, offset = windows[index], _write_byte(output, offset, _FIXMAP | 8)
        has_values = stats.value_count > 0
        offset = _write_seconds(output, _write_bytes(output, offset, _WINDOW), stats.window)
        offset = _write_integer(output, _write_bytes(output, offset, _EVENT_COUNT), stats.count)
        offset = _write_float(output, _write_bytes(output, offset, _SUM), stats.sum)
        offset = _write_optional_float(output, _write_bytes(output, offset, _MIN), stats.min, has_values)
        offset = _write_optional_float(output, _write_bytes(output, offset, _MAX), stats.max, has_values)
        offset = _write_optional_float(
            output, _write_bytes(output, offset, _MEAN), stats.sum / stats.value_count, has_values
        )
        offset = _write_integer(output, _write_bytes(output, offset, _DISTINCT), stats.distinct)
        offset = _write_integer(output, _write_bytes(output, offset, _CHANGES), stats.changes)
    return offset


@subroutine
def _write_refusals(output: U8, offset: int, statuses: U8, status_mask: int) -> int:
    while status_mask:
        status, status_mask, count = count_trailing_zeros(status_mask), clear_lowest_bit(status_mask), 0
        for position in range(len(statuses)):
            count += statuses[position] == status
        offset = _write_array_header(output, _write_refusal_part(output, offset, 2 * status + 1), count)
        for position in range(len(statuses)):
            if statuses[position] == status:
                offset = _write_integer(output, offset, position)
    return offset


@inline
def _write_write_result(table: InputTable, request: Request, output: U8, offset: int) -> int:
    accepted_count, is_forget = request.event_count - request.refused_count, request.method == FORGET
    offset = _write_byte(output, offset, _FIXMAP | 2 + (request.window_count >= 0 or is_forget))
    offset = _write_integer(output, _write_bytes(output, offset, _ACCEPTED), accepted_count)
    offset = _write_array_header(
        output, _write_bytes(output, offset, _REFUSED), count_ones(request.status_mask)
    )
    if request.status_mask:
        statuses = table.batch.times.forms[request.first_event : request.first_event + request.event_count]
        offset = _write_refusals(output, offset, statuses, request.status_mask)
    if is_forget:
        return _write_integer(
            output, _write_bytes(output, offset, _FOUND), accepted_count - request.skipped_count
        )
    if request.window_count >= 0:
        return _write_stats(output, _write_bytes(output, offset, _STATS), get_request_windows(table, request))
    return offset


@subroutine
def _write_check_result(request: Request, rows: WindowStatsArray, output: U8, offset: int) -> int:
    key_count, pair_count = request.event_count, 0
    for key_index in range(key_count):
        pair_count += count_ones(get_outcome(request, rows, key_index).exceeded_mask & _LIMITS_MASK)
    offset = _write_bytes(output, _write_byte(output, offset, _FIXMAP | 5), _ALLOWED)
    offset = _write_bytes(output, _write_byte(output, offset, _FALSE if pair_count else _TRUE), _EXCEEDED)
    offset = _write_array_header(output, offset, pair_count)
    for limit_index in range(LIMITS_MAX if pair_count else 0):
        for key_index in range(key_count):
            if get_outcome(request, rows, key_index).exceeded_mask >> limit_index & 1:
                offset = _write_byte(output, _write_array_header(output, offset, 2), limit_index)
                offset = _write_byte(output, offset, key_index)
    offset = _write_seconds(
        output, _write_bytes(output, offset, _RETRY_AFTER), get_outcome(request, rows, 0).retry_after
    )
    offset = _write_array_header(output, _write_bytes(output, offset, _PREVIOUS), key_count)
    for key_index in range(key_count):
        offset = _write_seconds(output, offset, get_outcome(request, rows, key_index).previous)
    offset = _write_array_header(output, _write_bytes(output, offset, _STATS), key_count)
    for key_index in range(key_count):
        offset = _write_stats(output, offset, get_key_windows(request, rows, key_index))
    return offset


@inline
def _write_count_result(request: Request, output: U8, offset: int) -> int:
    offset = _write_integer(
        output, _write_bytes(output, _write_byte(output, offset, _FIXMAP | 6), _COUNT), request.result
    )
    offset = _write_byte(output, _write_bytes(output, offset, _EXACT), _FALSE if request.precision else _TRUE)
    offset = _write_float(output, _write_bytes(output, offset, _ERROR), _STANDARD_ERRORS[request.precision])
    offset = _write_seconds(output, _write_bytes(output, offset, _START), request.start)
    offset = _write_seconds(output, _write_bytes(output, offset, _END), request.end)
    return _write_seconds(output, _write_bytes(output, offset, _DATA_SINCE), request.data_since)


@inline
def _write_reply(table: InputTable, request: Request, offset: int) -> int:
    output, id_length = table.output, request.request_id & LENGTH_MASK
    offset = _write_bytes(output, offset, _REPLY_START)
    copy_elements(table.input, request.request_id >> LENGTH_BITS, output, offset, id_length)
    offset += id_length
    if request.is_single and request.refused_count:
        offset = _write_refusal_part(output, offset, 2 * count_trailing_zeros(request.status_mask))
        return _write_byte(output, offset, _NIL)
    offset = _write_byte(output, offset, _NIL)
    if request.method == CHECK:
        return _write_check_result(request, get_request_windows(table, request), output, offset)
    if request.method == RETRACT:
        offset = _write_bytes(output, _write_byte(output, offset, _FIXMAP | 1), _REMOVED)
        return _write_integer(output, offset, request.event_count - request.skipped_count)
    if request.method < COUNT:
        return _write_write_result(table, request, output, offset)
    if request.method == COUNT:
        return _write_count_result(request, output, offset)
    if request.method == ONLINE:
        offset, results = _write_array_header(output, offset, request.result), table.batch.times.forms
        for index in range(request.result):
            output[offset + index] = _FALSE + results[request.first_event + index]
        return offset + request.result
    if request.method == STATS:
        return _write_stats(output, offset, get_request_windows(table, request))
    return _write_seconds(output, offset, request.result)


@inline
def _is_answered(table: InputTable, segment: Segment) -> bool:
    for index in range(segment.stop_request - 1, segment.first_request - 1, -1):
        if not table.requests[index].is_done or table.requests[index].owner:
            return False
    return True


@kernel
def encode_replies(table: InputTable, metrics: Metrics, is_resumed: bool) -> int:
    """Encodes each segment whose requests are all done, once, and lists it in `table.replied_segments`.

    Returns the number of those, or STOPPED. Then it needs `needed_output_bytes`, or if that is 0, Python has to
    write the error of `encoded_request` and step past it.
    """
    if not is_resumed:
        table.output_size = table.reply_count = table.encoded_segment = 0
        table.encoded_request = -1
    for index in range(table.encoded_segment, table.segment_count):
        segment = table.segments[index]
        if table.encoded_request < 0 and (segment.is_replied or not _is_answered(table, segment)):
            continue
        for request_index in range(max(table.encoded_request, segment.first_request), segment.stop_request):
            request = table.requests[request_index]
            size_max = _REPLY_BYTES_MAX + _WINDOW_BYTES_MAX * max(request.window_count, 0)
            size_max += _POSITION_BYTES_MAX * request.refused_count + _REFUSAL_BYTES_MAX * count_ones(
                request.status_mask
            )
            size_max += request.event_count if request.method == ONLINE else 0
            if request.error or table.output_size + size_max > len(table.output):
                table.encoded_segment, table.encoded_request = index, request_index
                table.needed_output_bytes = 0 if request.error else size_max
                return STOPPED
            if request.method < COUNT:
                count_write(metrics, table, request)
            if request.request_id:
                table.output_size = _write_reply(table, request, table.output_size)
            else:
                metrics.notification_status_mask |= request.status_mask
        table.replied_segments[table.reply_count], table.reply_ends[table.reply_count] = (
            index,
            table.output_size,
        )
        segment.is_replied, table.encoded_request = True, -1
        table.reply_count, table.replied_count = table.reply_count + 1, table.replied_count + 1
    return table.reply_count
