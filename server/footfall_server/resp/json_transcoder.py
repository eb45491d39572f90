"""Transcodes JSON text (RFC 8259) to msgpack, in compiled code. The result is at most three times as long."""

import numpy as np

from footfall_server.native.arrays import I32, U8, embed_constant
from footfall_server.native.jit import inline, subroutine
from footfall_server.resp.decimal_text import NOT_A_NUMBER, get_byte, parse_number
from footfall_server.resp.msgpack_writer import (
    FALSE,
    FIXARRAY,
    FIXMAP,
    FIXSTR,
    NIL,
    TRUE,
    finish_header,
    write_byte,
    write_number,
)

DEPTH_MAX = 16  # the deepest valid argument has 4 levels
STACK_LENGTH = 2 * DEPTH_MAX
INVALID, TOO_DEEP = -1, -2

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _ZERO, _SPACE, _LETTER_U = b'"\\,:-0 u'
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_ESCAPED_BYTES = embed_constant(bytes(_ESCAPES.get(code, 0) for code in range(256)))
_HEX_VALUES = embed_constant(np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(256)]))
_TRUE_TEXT, _FALSE_TEXT, _NULL_TEXT = map(embed_constant, (b"true", b"false", b"null"))


@inline
def _skip_whitespace(text: U8, offset: int) -> int:
    while offset < len(text) and text[offset] <= _SPACE and 0x1_0000_2600 >> text[offset] & 1:  # SP CR LF HT
        offset += 1
    return offset


@subroutine
def _read_code_unit(text: U8, offset: int) -> int:
    """Returns the value of the `\\uXXXX` at `offset`, or a negative number."""
    if offset + 6 > len(text) or text[offset] != _BACKSLASH or text[offset + 1] != _LETTER_U:
        return -1
    unit = 0
    for index in range(offset + 2, offset + 6):
        unit = unit << 4 | _HEX_VALUES[text[index]]
    return unit


@subroutine
def _transcode_escape(text: U8, offset: int, output: U8, end: int) -> tuple[int, int]:
    """Returns the offsets after it in `text` and in `output`. The first is INVALID if it is malformed."""
    if offset + 1 < len(text) and _ESCAPED_BYTES[text[offset + 1]]:
        return offset + 2, write_byte(output, end, _ESCAPED_BYTES[text[offset + 1]])
    code_point, offset = _read_code_unit(text, offset), offset + 6
    if 0xD800 <= code_point < 0xDC00 and 0xDC00 <= _read_code_unit(text, offset) < 0xE000:
        code_point = 0x10000 + ((code_point & 0x3FF) << 10 | _read_code_unit(text, offset) & 0x3FF)
        offset += 6
    if code_point < 0 or 0xD800 <= code_point < 0xE000:
        return INVALID, end
    if code_point < 0x80:
        return offset, write_byte(output, end, code_point)
    continuation_count = 1 + (code_point >= 0x800) + (code_point >= 0x10000)
    end = write_byte(output, end, 0xFF80 >> continuation_count | code_point >> 6 * continuation_count)
    for index in range(continuation_count - 1, -1, -1):
        end = write_byte(output, end, 0x80 | code_point >> 6 * index & 0x3F)
    return offset, end


@inline
def _transcode_string(text: U8, offset: int, output: U8, start: int) -> tuple[int, int]:
    offset, end = offset + 1, start + 1
    while 0 <= offset < len(text) and text[offset] >= _SPACE:
        if text[offset] == _QUOTE:
            return offset + 1, finish_header(output, start, end, FIXSTR, end - start - 1)
        if text[offset] == _BACKSLASH:
            offset, end = _transcode_escape(text, offset, output, end)
        else:
            offset, end = offset + 1, write_byte(output, end, text[offset])
    return INVALID, end


@subroutine
def _has_prefix(text: U8, prefix: U8) -> bool:
    index = 0
    while index < len(prefix) and get_byte(text, index) == prefix[index]:
        index += 1
    return index == len(prefix)


@inline
def _transcode_leaf(text: U8, offset: int, output: U8, end: int) -> tuple[int, int]:
    if get_byte(text, offset) == _QUOTE:
        return _transcode_string(text, offset, output, end)
    number_type, number, number_end = parse_number(text, offset)
    if number_type != NOT_A_NUMBER:
        first_digit = offset + (text[offset] == _MINUS)
        if text[first_digit] == _ZERO and 0 <= get_byte(text, first_digit + 1) - _ZERO <= 9:
            return INVALID, end
        return number_end, write_number(output, end, number_type, number, text[offset:number_end])
    if _has_prefix(text[offset:], _NULL_TEXT):
        return offset + 4, write_byte(output, end, NIL)
    if _has_prefix(text[offset:], _TRUE_TEXT):
        return offset + 4, write_byte(output, end, TRUE)
    if _has_prefix(text[offset:], _FALSE_TEXT):
        return offset + 5, write_byte(output, end, FALSE)
    return INVALID, end


@subroutine
def transcode_json(text: U8, output: U8, end: int, stack: I32) -> int:
    """Writes the value at `output[end]`. Returns the offset after it, INVALID or TOO_DEEP."""
    # The innermost open container: its header's offset, and its values so far, names included. Until it is closed,
    # the header's byte is its closing bracket. `stack` has those two numbers for the outer ones.
    offset = depth = header = count = 0
    while True:
        offset = _skip_whitespace(text, offset)
        byte = get_byte(text, offset)
        if depth and output[header] == _CLOSE_OBJECT and count & 1 == 0 and byte != _QUOTE:
            return INVALID
        if (byte == _OPEN_ARRAY) | (byte == _OPEN_OBJECT):
            if depth == DEPTH_MAX:
                return TOO_DEEP
            stack[2 * depth], stack[2 * depth + 1] = header, count + 1
            depth, header, count = depth + 1, end, 0
            end = write_byte(output, end, _CLOSE_ARRAY if byte == _OPEN_ARRAY else _CLOSE_OBJECT)
            offset = _skip_whitespace(text, offset + 1)
            if get_byte(text, offset) != output[header]:
                continue
        else:
            offset, end = _transcode_leaf(text, offset, output, end)
            if offset == INVALID:
                return INVALID
            offset, count = _skip_whitespace(text, offset), count + 1
        while depth and get_byte(text, offset) == output[header]:
            is_object = output[header] == _CLOSE_OBJECT
            if count & is_object:
                return INVALID
            end = finish_header(output, header, end, FIXMAP if is_object else FIXARRAY, count >> is_object)
            depth, offset = depth - 1, _skip_whitespace(text, offset + 1)
            header, count = stack[2 * depth], stack[2 * depth + 1]
        if depth == 0:
            return end if offset == len(text) else INVALID
        if get_byte(text, offset) != (_COLON if output[header] == _CLOSE_OBJECT and count & 1 else _COMMA):
            return INVALID
        offset += 1
