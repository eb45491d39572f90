"""Transcodes RESP commands, which are arrays of bulk strings (*words*), to MessagePack-RPC frames, in compiled code.

`FF.METHOD required... name value...` becomes `[0, REQUEST_ID, method, [required..., {name: value}]]`, with an array
for an argument that is given more than once. Any other command becomes a *raw frame* for Python to answer:
`[RAW_FRAME_TYPE, problem, the offending word, the number of words, the leading words]`.
"""

import numpy as np

from footfall_protocol.framing import REQUEST, encode
from footfall_server.native.arrays import I32, U8, embed_constant
from footfall_server.native.intrinsics import clear_lowest_bit, count_ones, count_trailing_zeros
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.resp.command_schema import (
    ARGUMENTS_MAX,
    AS_BYTES,
    AS_FLAG,
    AS_JSON,
    AS_NAMES,
    AS_NUMBER,
    AS_TEXT,
    ENTRY_CONVERSIONS,
    FIRST_ARGUMENTS,
    HAS_OPTIONAL_COUNTER,
    REQUIRED_COUNTS,
    equals_ignoring_case,
    find_entry,
    find_method,
    get_encoded_name,
)
from footfall_server.resp.decimal_text import INTEGER, NOT_A_NUMBER, get_byte, parse_number, read_digits
from footfall_server.resp.json_transcoder import STACK_LENGTH, TOO_DEEP, transcode_json
from footfall_server.resp.msgpack_writer import (
    FALSE,
    FIXARRAY,
    FIXMAP,
    TRUE,
    write_binary,
    write_byte,
    write_bytes,
    write_header,
    write_number,
    write_text,
)

ARRAY_LEAD, _BULK_LEAD, _CR, _LF = b"*$\r\n"
REQUEST_ID = 1 << 16  # takes five bytes, so that every reply has the eight that the tokenizer needs
RAW_FRAME_TYPE, RAW_FRAME_LEAD, RAW_WORDS_MAX = 3, FIXARRAY | 5, 8
NO_METHOD, MISSING_ARGUMENT, UNKNOWN_ARGUMENT, MISSING_VALUE, INVALID_JSON, DEEP_JSON = range(1, 7)
MALFORMED = -1

_REQUEST_START = embed_constant(encode((REQUEST, REQUEST_ID, None, None))[:-2])
_TRUE_TEXT, _FALSE_TEXT = embed_constant(b"true"), embed_constant(b"false")
_WORD_BYTES_MIN = len(b"$0\r\n\r\n")
_LENGTH_DIGITS_MAX = 10
_QUOTED_BYTES_MAX = 64
_EXPANSION_MAX, _FRAME_OVERHEAD_BYTES = 3, 128

# The scratch array is the JSON stack, then a list of values for each argument, then a row for each word.
_FIRST_WORD, _LAST_WORD, _VALUE_COUNT = range(3)
_START, _END, _NEXT_WORD = range(3)
_ROW_LENGTH = 3
_WORDS_OFFSET = STACK_LENGTH + _ROW_LENGTH * ARGUMENTS_MAX


def allocate_scratch(input_bytes: int) -> I32:
    return np.empty(_WORDS_OFFSET + _ROW_LENGTH * (input_bytes // _WORD_BYTES_MIN), np.int32)


def allocate_output(input_bytes: int) -> U8:
    return np.empty(_EXPANSION_MAX * input_bytes + _FRAME_OVERHEAD_BYTES, np.uint8)


@inline
def _skip_line_end(data: U8, offset: int) -> int:
    """Returns the offset after CRLF, which is beyond `data` if that is incomplete, or MALFORMED."""
    if (offset < len(data) and data[offset] != _CR) or (offset + 1 < len(data) and data[offset + 1] != _LF):
        return MALFORMED
    return offset + 2


@inline
def _read_length(data: U8, offset: int, lead: int) -> tuple[int, int]:
    """Returns the number in a header such as `$5`, and the offset after its line, as `_skip_line_end` does."""
    if offset >= len(data):
        return 0, offset + 1
    length, end = read_digits(data, offset + 1, 0)
    if data[offset] != lead or end - offset - 1 > _LENGTH_DIGITS_MAX or (end == offset + 1 < len(data)):
        return 0, MALFORMED
    return length, _skip_line_end(data, end)


@inline
def _scan_command(data: U8, offset: int, words: I32) -> tuple[int, int]:
    """Returns the number of words, and the command's end or MALFORMED. If it is incomplete, that is a lower bound."""
    word_count, offset = _read_length(data, offset, ARRAY_LEAD)
    if offset == MALFORMED or offset > len(data):
        return 0, offset
    for index in range(word_count):
        length, start = _read_length(data, offset, _BULK_LEAD)
        offset = MALFORMED if start == MALFORMED else _skip_line_end(data, start + length)
        if offset == MALFORMED:
            return 0, MALFORMED
        if offset > len(data):
            return 0, offset + _WORD_BYTES_MIN * (word_count - index - 1)
        words[_ROW_LENGTH * index + _START], words[_ROW_LENGTH * index + _END] = start, start + length
    return word_count, offset if word_count else MALFORMED


@inline
def _get_word(data: U8, words: I32, index: int) -> U8:
    return data[words[_ROW_LENGTH * index + _START] : words[_ROW_LENGTH * index + _END]]


@subroutine
def _write_converted(output: U8, offset: int, word: U8, conversion: int, stack: I32) -> int:
    """Returns the offset after the value, or an error of `transcode_json`."""
    if conversion == AS_JSON:
        return transcode_json(word, output, offset, stack)
    if conversion == AS_BYTES:
        return write_binary(output, offset, word)
    if conversion == AS_NAMES and len(word) == 0:
        return write_byte(output, offset, FIXARRAY)
    number_type, number, end = parse_number(word, 0)
    is_number = number_type != NOT_A_NUMBER and end == len(word)
    if conversion == AS_NUMBER and is_number:
        return write_number(output, offset, number_type, number, word)
    if conversion == AS_FLAG:
        flag = number if is_number and number_type == INTEGER else -1
        if flag == 1 or equals_ignoring_case(word, _TRUE_TEXT):
            return write_byte(output, offset, TRUE)
        if flag == 0 or equals_ignoring_case(word, _FALSE_TEXT):
            return write_byte(output, offset, FALSE)
    return write_text(output, offset, word)


@inline
def _add_value(values: I32, words: I32, word_index: int, is_first: bool) -> None:
    if is_first:
        values[_FIRST_WORD], values[_VALUE_COUNT] = word_index, 1
    else:
        words[_ROW_LENGTH * values[_LAST_WORD] + _NEXT_WORD] = word_index
        values[_VALUE_COUNT] += 1
    values[_LAST_WORD] = word_index


@inline
def _group_values(data: U8, scratch: I32, word_count: int, method: int) -> tuple[int, int]:
    """Links each argument's words. Returns a bit for each argument that is present; or -problem, and its word."""
    lists, words, first_entry = scratch[STACK_LENGTH:], scratch[_WORDS_OFFSET:], FIRST_ARGUMENTS[method]
    positional_count = REQUIRED_COUNTS[method] + (HAS_OPTIONAL_COUNTER[method] and word_count == 2)
    if word_count <= positional_count:
        return -MISSING_ARGUMENT, 0
    for argument in range(positional_count):
        _add_value(lists[_ROW_LENGTH * argument :], words, 1 + argument, True)
    present = (1 << positional_count) - 1
    for index in range(1 + positional_count, word_count, 2):
        entry = find_entry(_get_word(data, words, index), first_entry, FIRST_ARGUMENTS[method + 1])
        if entry < 0 or index + 1 == word_count:
            return -UNKNOWN_ARGUMENT if entry < 0 else -MISSING_VALUE, index
        argument = entry - first_entry
        _add_value(lists[_ROW_LENGTH * argument :], words, index + 1, present >> argument & 1 == 0)
        present |= 1 << argument
    return present, 0


@inline
def _write_request(data: U8, scratch: I32, word_count: int, output: U8, offset: int) -> tuple[int, int]:
    """Returns the offset after the frame; or -problem, and the index of the word that has it."""
    words = scratch[_WORDS_OFFSET:]
    method = find_method(_get_word(data, words, 0))
    if method < 0:
        return -NO_METHOD, 0
    present, word_index = _group_values(data, scratch, word_count, method)
    if present < 0:
        return present, word_index
    required_count = REQUIRED_COUNTS[method]
    named_count = count_ones(present) - required_count
    offset = write_bytes(output, write_bytes(output, offset, _REQUEST_START), get_encoded_name(method))
    offset = write_byte(output, offset, FIXARRAY | required_count + (named_count > 0))
    while present:
        if count_ones(present) == named_count:
            offset = write_header(output, offset, FIXMAP, named_count)
        argument, present = count_trailing_zeros(present), clear_lowest_bit(present)
        values, entry = scratch[STACK_LENGTH + _ROW_LENGTH * argument :], FIRST_ARGUMENTS[method] + argument
        if argument >= required_count:
            offset = write_bytes(output, offset, get_encoded_name(entry))
        if values[_VALUE_COUNT] > 1:
            offset = write_header(output, offset, FIXARRAY, values[_VALUE_COUNT])
        word_index = values[_FIRST_WORD]
        for _ in range(values[_VALUE_COUNT]):
            word = _get_word(data, words, word_index)
            if ENTRY_CONVERSIONS[entry] == AS_TEXT:
                offset = write_text(output, offset, word)
            else:
                offset = _write_converted(output, offset, word, ENTRY_CONVERSIONS[entry], scratch)
            if offset < 0:
                return -DEEP_JSON if offset == TOO_DEEP else -INVALID_JSON, word_index - 1
            word_index = words[_ROW_LENGTH * word_index + _NEXT_WORD]
    return offset, 0


@subroutine
def _write_raw_frame(
    data: U8, words: I32, word_count: int, problem: int, word_index: int, output: U8, offset: int
) -> int:
    offset = write_byte(output, write_byte(output, offset, RAW_FRAME_LEAD), RAW_FRAME_TYPE)
    offset = write_byte(output, offset, problem)
    offset = write_binary(output, offset, _get_word(data, words, word_index)[:_QUOTED_BYTES_MAX])
    offset = write_number(output, offset, INTEGER, word_count, data)
    leading_count = min(word_count, RAW_WORDS_MAX if problem == NO_METHOD else 1)
    offset = write_byte(output, offset, FIXARRAY | leading_count)
    for index in range(leading_count):
        offset = write_binary(output, offset, _get_word(data, words, index))
    return offset


@kernel
def transcode_commands(data: U8, output: U8, scratch: I32, command_bytes_max: int) -> tuple[int, int, int]:
    """Stops at a command that is incomplete, malformed, over `command_bytes_max` or too long for `output`.

    Returns the bytes that it has consumed, the bytes that it has written, and the least size of the next command or
    MALFORMED. Waiting for that size keeps the rescans of a fragmented command within O(n log n).
    """
    offset = output_size = 0
    words = scratch[_WORDS_OFFSET:]
    while offset < len(data):
        is_blank = get_byte(data, offset) == _CR  # `redis-cli --pipe` sends a blank line
        word_count, end = (
            (0, _skip_line_end(data, offset)) if is_blank else _scan_command(data, offset, words)
        )
        if end == MALFORMED:
            return offset, output_size, MALFORMED
        frame_bytes_max = _EXPANSION_MAX * (end - offset) + _FRAME_OVERHEAD_BYTES
        if end > min(len(data), offset + command_bytes_max) or output_size + frame_bytes_max > len(output):
            return offset, output_size, end - offset
        if word_count:
            frame_end, word_index = _write_request(data, scratch, word_count, output, output_size)
            if frame_end < 0:
                frame_end = _write_raw_frame(
                    data, words, word_count, -frame_end, word_index, output, output_size
                )
            output_size = frame_end
        offset = end
    return offset, output_size, 1
