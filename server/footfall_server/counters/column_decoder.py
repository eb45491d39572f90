"""Reads msgpack columns straight into arrays.

A request's column is a single value that stands for all of its events, an array, or a packed column. Packed
data comes from clients unchecked, so every read is bounded here.
"""

from collections.abc import Callable, Sequence

import msgpack
import numpy as np

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.framing import PACKED, TEXT_ERRORS
from footfall_protocol.ids import ID_BYTES_MAX
from footfall_protocol.times import FOREVER, SECOND_US, SECONDS_MAX
from footfall_server.counters import event_status
from footfall_server.counters.duration_parser import parse_duration_text
from footfall_server.counters.event_batch import EventBatch
from footfall_server.native.arrays import F64, U8
from footfall_server.native.intrinsics import (
    bits_to_float32,
    bits_to_float64,
    count_leading_zeros,
    count_trailing_zeros,
    float64_to_bits,
    round_to_integer,
    shift_right,
)
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.structures.id_column import (
    ABSENT,
    AS_BYTES,
    AS_STR,
    INVALID,
    LENGTH_BITS,
    SIGNED,
    TEXT,
    UNSIGNED,
    IdColumn,
    fill_column,
)
from footfall_server.structures.msgpack_tokenizer import (
    ARRAY,
    BEYOND,
    BIG,
    BIN,
    EXT,
    FLOAT32,
    FLOAT64,
    INT,
    NIL,
    OTHER,
    STR,
    read_big_endian,
    read_header,
    skip_value,
)

SINGLE, MALFORMED = -1, -2  # in place of a length
ID_VALUES, TIME_VALUES, AGE_VALUES, NUMBER_VALUES = range(4)

_TIMESTAMP = 0xFF
_DIGITS_MAX = 20
_ZERO, _MINUS = b"0-"
_TENTH_MAX, _HUNDREDTH_MAX, _INT64_MAX = 2**64 // 10, 2**64 // 100, 2**63 - 1
_WHOLE_SECONDS_MAX = FOREVER // SECOND_US
_VALUE_MAX = event_status.VALUE_MAX

type Converter = Callable[[object], object]


def convert_column(
    values: object, length: int, value_type: int, convert: Converter | None = None
) -> IdColumn:
    """Reads Python values as a request's column would be read. `convert` replaces what msgpack has no form for.

    Raises ValueError unless `values` is one value, or a sequence of `length`.
    """
    data = np.frombuffer(
        msgpack.packb(values, default=convert, unicode_errors=TEXT_ERRORS) + bytes(8), np.uint8
    )
    column = IdColumn(np.empty(length, np.int64), np.empty(length, np.uint8), data)
    if not read_column(data, 0, value_type, column, 0, length):
        raise ValueError(f"expected a column of length {length}")
    return column


def convert_ids(values: Sequence[object], convert: Converter | None = None) -> IdColumn:
    return convert_column(values, len(values), ID_VALUES, convert)


@inline
def open_column(data: U8, offset: int) -> tuple[int, int, int]:
    """Returns a column's length, the offset of its first element, and where it has to end if it is packed."""
    tag, number, inside = read_header(data, offset)
    if tag == EXT and data[inside] == PACKED:
        end = inside + 1 + number
        tag, number, inside = read_header(data, inside + 1)
        return number if tag == ARRAY and number <= end - inside else MALFORMED, inside, end
    return (number, inside, BEYOND) if tag == ARRAY else (SINGLE, offset, BEYOND)


@kernel
def measure_column(data: U8) -> int:
    return open_column(data, 0)[0]


@inline
def read_element(data: U8, offset: int, end: int) -> tuple[int, int, int, int]:
    """As `read_header`, then the offset after the value. A truncated value has the tag OTHER."""
    if offset >= end:
        return OTHER, 0, 0, BEYOND
    tag, number, start = read_header(data, offset)
    after = (
        start if tag < STR else start + number if tag <= BIN else skip_value(data, tag, number, start, end)
    )
    return tag if after <= end else OTHER, number, start, after


@subroutine
def _parse_decimal_id(data: U8, start: int, length: int) -> tuple[int, int]:
    """Returns the word and family of text that is an integer in its shortest form; else the family is TEXT."""
    is_negative = data[start] == _MINUS
    first, end = start + is_negative, start + length
    if first == end or (data[first] == _ZERO and length > 1):
        return 0, TEXT
    tens = digit = 0
    for offset in range(first, end):
        if tens > _HUNDREDTH_MAX:
            return 0, TEXT
        tens, digit = tens * 10 + digit, data[offset] - _ZERO
        if not 0 <= digit <= 9:
            return 0, TEXT
    # Half of the number always fits, so the range checks need no wider type.
    half = 5 * min(tens, _TENTH_MAX)
    if tens > _TENTH_MAX or half > _INT64_MAX - (digit >> 1):
        return 0, TEXT
    half += digit >> 1
    if not is_negative:
        return half << 1 | digit & 1, UNSIGNED if half >= 2**62 else SIGNED
    if half >= 2**62 and (half > 2**62 or digit & 1):
        return 0, TEXT
    return -half - half - (digit & 1), SIGNED


@inline
def read_float(tag: int, number: int) -> float:
    return bits_to_float64(number) if tag == FLOAT64 else bits_to_float32(number)


@inline
def read_integer(tag: int, number: int) -> int:
    """Returns a whole number that is zero or more, or else a negative one."""
    if FLOAT32 <= tag <= FLOAT64 and 0 <= read_float(tag, number) < 2.0**63:
        whole = round_to_integer(read_float(tag, number))
        return whole if whole == read_float(tag, number) else -1
    return number if tag == INT else -1


@inline
def read_id(data: U8, tag: int, number: int, start: int) -> tuple[int, int]:
    """Returns a word and a form."""
    if tag == INT:
        return number, SIGNED
    if STR <= tag <= BIN and 0 < number <= ID_BYTES_MAX:
        word, family = 0, TEXT
        if number <= _DIGITS_MAX and data[start] <= _ZERO + 9:
            word, family = _parse_decimal_id(data, start, number)
        return start << LENGTH_BITS | number if family == TEXT else word, family | (
            AS_STR if tag == STR else AS_BYTES
        )
    if tag == BIG:
        return number, UNSIGNED
    if FLOAT32 <= tag <= FLOAT64:
        real = read_float(tag, number)
        if abs(real) < 2.0**53 and real == round_to_integer(real):
            return round_to_integer(real), SIGNED
    return 0, ABSENT if tag == NIL else INVALID


@inline
def _convert_seconds(seconds: float) -> tuple[int, int]:
    """A time past the range is clamped, so that the time policy can say that it is in the future."""
    if -SECONDS_MAX <= seconds < np.inf:
        return round_to_integer(min(seconds, 2 * SECONDS_MAX) * SECOND_US), event_status.AT
    return 0, event_status.BAD_TIME


@subroutine
def _read_timestamp(data: U8, length: int, start: int) -> tuple[int, int]:
    seconds, nanoseconds = read_big_endian(data, start, 4), 0
    if length == 8:
        seconds, nanoseconds = read_big_endian(data, start, 8) & (2**34 - 1), seconds >> 2
    elif length == 12:
        seconds, nanoseconds = read_big_endian(data, start + 4, 8), seconds
    if nanoseconds >= 10**9 or seconds < -_WHOLE_SECONDS_MAX:
        return 0, event_status.BAD_TIME
    return min(seconds, 2 * _WHOLE_SECONDS_MAX) * SECOND_US + (nanoseconds + 500) // 1000, event_status.AT


@inline
def read_time(data: U8, tag: int, number: int, start: int) -> tuple[int, int]:
    """Returns microseconds and the status AT, or the status AGED for nil, or BAD_TIME."""
    if FLOAT32 <= tag <= FLOAT64:
        return _convert_seconds(read_float(tag, number))
    if tag == BIG or (tag == INT and number >= -_WHOLE_SECONDS_MAX):
        return min(_INT64_MAX if tag == BIG else number, 2 * _WHOLE_SECONDS_MAX) * SECOND_US, event_status.AT
    if tag == EXT and data[start] == _TIMESTAMP and (number == 4 or number == 8 or number == 12):
        return _read_timestamp(data, number, start + 1)
    return 0, event_status.AGED if tag == NIL else event_status.BAD_TIME


@inline
def read_duration(data: U8, tag: int, number: int, start: int) -> tuple[int, int]:
    """Returns microseconds and the form SIGNED, or the form ABSENT or INVALID."""
    if STR <= tag <= BIN and number <= NAME_BYTES_MAX and start + number <= len(data):
        duration = parse_duration_text(data[start : start + number])
        return max(duration, 0), SIGNED if duration >= 0 else INVALID
    duration, status = read_time(data, tag, number, start)
    if status == event_status.AT and tag != EXT and 0 <= duration <= FOREVER:
        return duration, SIGNED
    return 0, ABSENT if tag == NIL else INVALID


@inline
def _read_number(tag: int, number: int) -> tuple[int, int]:
    """Returns the bits of a float and the form SIGNED, or the form ABSENT or INVALID."""
    real = np.inf
    if FLOAT32 <= tag <= FLOAT64:
        real = read_float(tag, number)
    elif INT <= tag <= BIG:
        magnitude = number if tag == BIG or number >= 0 else ~number + 1
        if count_leading_zeros(magnitude) + count_trailing_zeros(magnitude) >= 11:  # it has at most 53 bits
            real = float(number) if tag == INT else shift_right(number, 1) * 2.0
    if abs(real) <= _VALUE_MAX:
        return float64_to_bits(real), SIGNED
    return 0, ABSENT if tag == NIL else INVALID


@inline
def _read_values(data: U8, offset: int, value_type: int, column: IdColumn, first: int, stop: int) -> bool:
    length, offset, end = open_column(data, offset)
    if length != SINGLE and length != stop - first:
        return False
    word = form = 0
    for index in range(first, min(first + 1, stop) if length == SINGLE else stop):
        tag, number, start, offset = read_element(data, offset, end)
        if value_type == ID_VALUES:
            word, form = read_id(data, tag, number, start)
        elif value_type == TIME_VALUES:
            word, form = read_time(data, tag, number, start)
        elif value_type == AGE_VALUES:
            word, form = read_duration(data, tag, number, start)
        else:
            word, form = _read_number(tag, number)
        column.words[index], column.forms[index] = word, form
    if length == SINGLE and first + 1 < stop:
        fill_column(column, first + 1, stop, word, form)
    return (end == BEYOND) | (end == offset)


@kernel
def read_column(data: U8, offset: int, value_type: int, column: IdColumn, first: int, stop: int) -> bool:
    """Fills `column[first:stop]`. Returns False if the column at `offset` is malformed or has another length."""
    if value_type == ID_VALUES:  # a constant `value_type` gives ids a loop of their own
        return _read_values(data, offset, ID_VALUES, column, first, stop)
    return _read_values(data, offset, value_type, column, first, stop)


@kernel
def convert_seconds(seconds: F64, times: IdColumn) -> None:
    for index in range(len(seconds)):
        times.words[index], times.forms[index] = _convert_seconds(seconds[index])


@subroutine
def apply_ages(ages: IdColumn, times: IdColumn, first: int, stop: int) -> None:
    for index in range(first, stop):
        if ages.forms[index] == SIGNED and times.forms[index] == event_status.AGED:
            times.words[index] = ages.words[index]
        elif ages.forms[index] != ABSENT:
            times.forms[index] = event_status.BAD_AGE


@subroutine
def refuse_invalid_values(column: IdColumn, statuses: U8, first: int, stop: int, status: int) -> None:
    for index in range(first, stop):
        if column.forms[index] == INVALID and (
            statuses[index] <= event_status.AGED or status == event_status.BAD_VALUE
        ):
            statuses[index] = status


@kernel
def refuse_missing_ids(batch: EventBatch, first: int, stop: int) -> None:
    forms, statuses = batch.ids.forms, batch.times.forms
    for index in range(first, stop):
        statuses[index] = event_status.BAD_ID if forms[index] < SIGNED else statuses[index]
