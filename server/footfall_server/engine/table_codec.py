"""The journal's form of a request table: its writes, with all that was decided before the journal.

The header is six 64-bit words: 0, which no other entry starts with; the stamp; the flags; and the numbers of
requests, events and windows. Each request is a byte of flags, its scalars, and its columns. A *value* is a byte
with a form in its low half and a width in its high half, then that many bytes of its word; for text the word is
the length, and the text follows. A column of several events starts with a byte that says whether one value
stands for all of them.
"""

import numpy as np

from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.events.check_layout import LIMIT_WORDS, NO_LIMIT, get_limit_rows, lay_out_check
from footfall_server.counters.request import ADD, CHECK, FORGET, UNSET, Request, WindowStatsArray
from footfall_server.engine.request_table import (
    RequestTable,
    append_request,
    get_request_windows,
    initialize_request,
    is_journaled,
    is_keyed_event,
)
from footfall_server.native.allocation import allocate
from footfall_server.native.arrays import U8, view_as_i64
from footfall_server.native.intrinsics import (
    copy_elements,
    count_leading_zeros,
    load_word,
    shift_right,
    store_word,
)
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.structures.id_column import (
    LENGTH_BITS,
    LENGTH_MASK,
    SIGNED,
    TEXT,
    IdColumn,
    fill_column,
    is_same_text,
)

_HEADER_BYTES = 48
_PADDING_BYTES = 8  # at the end, so that a whole word can be read at any value
_REQUEST_BYTES_MAX, _EVENT_BYTES_MAX, _VALUE_BYTES_MAX = 600, 45, 9  # without the text of ids
_METHOD_MASK, _NEW_COUNTER, _NUMBERED, _NEW_SENDER, _RESENT, _WINDOWS = 7, 8, 16, 32, 64, 128
_MEMORY_LEVEL_MASK, _SENDER_MEMORY_FULL = 3, 4


class TableEncoder:
    """Reuses one buffer, so it belongs to one thread."""

    def __init__(self) -> None:
        self._buffer = np.zeros(0, np.uint8)

    def encode(self, table: RequestTable) -> bytes:
        while (size := _encode_table(table, self._buffer)) > len(self._buffer):
            self._buffer = allocate(2 * size, np.uint8)
        return self._buffer.data[:size].tobytes()


def is_encoded_table(data: bytes) -> bool:
    return data.startswith(bytes(4))


def decode_table(data: bytes) -> RequestTable:
    _, stamp, flags, request_count, event_count, window_count = np.frombuffer(data, "<i8", 6).tolist()
    table = RequestTable(EventBatch(event_count), request_count, window_count)
    table.input, table.input_size = np.frombuffer(data, np.uint8), len(data)
    table.batch.set_text(table.input)
    table.batch.stamp, table.batch.memory_level = stamp, flags & _MEMORY_LEVEL_MASK
    table.is_sender_memory_full = bool(flags & _SENDER_MEMORY_FULL)
    _decode_requests(table)
    return table


@inline
def _write_value(output: U8, offset: int, word: int, form: int, text: U8) -> int:
    number = word & LENGTH_MASK if form >= TEXT else word
    width = (71 - count_leading_zeros(number)) >> 3
    output[offset] = width << 4 | form
    store_word(output, offset + 1, number)
    offset += 1 + width
    if form >= TEXT:
        copy_elements(text, word >> LENGTH_BITS, output, offset, number)
        offset += number
    return offset


@inline
def _write_integer(output: U8, offset: int, number: int) -> int:
    return _write_value(output, offset, number, SIGNED, output)


@inline
def _read_value(data: U8, offset: int) -> tuple[int, int, int]:
    """Returns a word, its form, and the offset after it."""
    form, width = data[offset] & 15, data[offset] >> 4
    word = load_word(data, offset + 1) & shift_right(-1, 64 - 8 * width) if width else 0
    offset += 1 + width
    return (offset << LENGTH_BITS | word, form, offset + word) if form >= TEXT else (word, form, offset)


@inline
def _is_constant(column: IdColumn, first: int, stop: int) -> bool:
    word, form, difference = column.words[first], column.forms[first], 0
    if word != column.words[stop - 1]:
        return False
    for index in range(first, stop):
        difference |= (column.words[index] ^ word) | (column.forms[index] ^ form)
    return difference == 0


@subroutine
def _write_column(output: U8, offset: int, column: IdColumn, first: int, stop: int) -> int:
    if stop - first > 1:
        is_constant = _is_constant(column, first, stop)
        output[offset], offset, stop = is_constant, offset + 1, first + 1 if is_constant else stop
    for index in range(first, stop):
        offset = _write_value(output, offset, column.words[index], column.forms[index], column.text)
    return offset


@subroutine
def _read_column(data: U8, offset: int, column: IdColumn, first: int, stop: int) -> int:
    if stop - first > 1:
        offset += 1
        if data[offset - 1]:
            word, form, offset = _read_value(data, offset)
            fill_column(column, first, stop, word, form)
            return offset
    for index in range(first, stop):
        column.words[index], column.forms[index], offset = _read_value(data, offset)
    return offset


@inline
def _get_column(batch: EventBatch, number: int) -> IdColumn:
    if number < 3:
        return batch.ids if number == 0 else batch.times if number == 1 else batch.labels
    return batch.event_ids if number == 3 else batch.values


@inline
def _count_columns(request: Request) -> int:
    return 5 if request.method == ADD or is_keyed_event(request) else 3


@subroutine
def _write_windows(output: U8, offset: int, request: Request, rows: WindowStatsArray) -> int:
    count = request.key_window_count if request.method == CHECK else len(rows)
    offset = _write_integer(output, offset, count)
    for index in range(count):
        offset = _write_integer(output, offset, rows[index].window)
    if request.method == CHECK:
        offset = _write_integer(output, offset, request.limit_count)
        for index in range(request.limit_count):
            words = view_as_i64(get_limit_rows(request, rows)[index:])
            for field in range(LIMIT_WORDS):
                offset = _write_integer(output, offset, words[field] - NO_LIMIT)  # zero is the shortest value
    return offset


@subroutine
def _read_windows(data: U8, offset: int, request: Request, rows: WindowStatsArray) -> int:
    request.window_count, _, offset = _read_value(data, offset)
    for index in range(request.window_count):
        rows[index].window, _, offset = _read_value(data, offset)
    if request.method == CHECK:
        limit_count, _, offset = _read_value(data, offset)
        lay_out_check(request, rows, request.window_count, limit_count)
        for index in range(limit_count):
            words = view_as_i64(get_limit_rows(request, rows)[index:])
            for field in range(LIMIT_WORDS):
                word, _, offset = _read_value(data, offset)
                words[field] = word + NO_LIMIT
    return offset


@kernel
def _encode_table(table: RequestTable, output: U8) -> int:
    """Returns the size, or an upper bound of it if that exceeds `output`."""
    batch, text = table.batch, table.input
    size_max = _REQUEST_BYTES_MAX * (table.write_count + 1) + _EVENT_BYTES_MAX * table.event_count
    size_max += _VALUE_BYTES_MAX * LIMIT_WORDS * table.window_count + table.input_size
    if size_max > len(output):
        return size_max
    offset, counter_name, sender, request_count, event_count, window_count = _HEADER_BYTES, 0, 0, 0, 0, 0
    for index in range(table.request_count):
        request = table.requests[index]
        if not is_journaled(request):
            continue
        flags, flags_offset = request.method, offset
        offset = _write_integer(output, offset + 1, request.event_count)
        if not is_same_text(request.counter_name, text, counter_name, text):
            flags, counter_name = flags | _NEW_COUNTER, request.counter_name
            offset = _write_value(output, offset, counter_name, TEXT, text)
        if request.sender:
            flags |= _NUMBERED
            offset = _write_integer(output, _write_integer(output, offset, request.seq), request.settled)
            if request.sender != sender:
                flags, sender = flags | _NEW_SENDER, request.sender
                offset = _write_value(output, offset, sender, TEXT, text)
            if request.resent_after != UNSET:
                flags, offset = flags | _RESENT, _write_integer(output, offset, request.resent_after)
        if request.method == FORGET:
            offset = _write_integer(output, offset, request.role)
        if request.window_count >= 0:
            offset = _write_windows(output, offset, request, get_request_windows(table, request))
            flags, window_count = flags | _WINDOWS, window_count + request.window_count
        for number in range(_count_columns(request)):
            first = request.first_event
            offset = _write_column(
                output, offset, _get_column(batch, number), first, first + request.event_count
            )
        output[flags_offset] = flags
        request_count += 1
        event_count += request.event_count
    flags = batch.memory_level | _SENDER_MEMORY_FULL * table.is_sender_memory_full
    header = (0 * flags, batch.stamp, flags, request_count, event_count, window_count)
    for index in range(len(header)):
        store_word(output, 8 * index, header[index])
    store_word(output, offset, 0)
    return offset + _PADDING_BYTES


@kernel
def _decode_requests(table: RequestTable) -> None:
    data, offset, counter_name, sender = table.input, _HEADER_BYTES, 0, 0
    for index in range(len(table.requests)):
        request, flags = table.requests[index], data[offset]
        initialize_request(table, request, flags & _METHOD_MASK)
        request.event_count, _, offset = _read_value(data, offset + 1)
        if flags & _NEW_COUNTER:
            counter_name, _, offset = _read_value(data, offset)
        request.counter_name = counter_name
        if flags & _NUMBERED:
            request.seq, _, offset = _read_value(data, offset)
            request.settled, _, offset = _read_value(data, offset)
            if flags & _NEW_SENDER:
                sender, _, offset = _read_value(data, offset)
            request.sender = sender
            if flags & _RESENT:
                request.resent_after, _, offset = _read_value(data, offset)
        if request.method == FORGET:
            request.role, _, offset = _read_value(data, offset)
        if flags & _WINDOWS:
            offset = _read_windows(data, offset, request, table.windows[request.first_window :])
        for number in range(_count_columns(request)):
            first = request.first_event
            offset = _read_column(
                data, offset, _get_column(table.batch, number), first, first + request.event_count
            )
        append_request(table, request)
