"""Writes and parses the key of a combination of tags, such as `{"platform":"pc","region":"eu"}`.

The key is what `json.dumps` gives for text values, with sorted names, no spaces and only the mandatory escapes. A
*term* is one `"name":"value"` of it. A key with any other text is a plain key.
"""

import json

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.framing import TEXT_ERRORS
from footfall_protocol.ids import ID_BYTES_MAX, format_id
from footfall_server.native.arrays import U8, embed_constant
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, subroutine
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, TEXT, is_same_text
from footfall_server.structures.msgpack_tokenizer import BIN, STR
from footfall_server.structures.top_k import DIGITS_END, format_integer

OPEN_BRACE, CLOSE_BRACE, QUOTE, COLON, COMMA = b'{}":,'
_ESCAPE_BYTES_MAX = 6  # for one byte of input
TERM_CAPACITY = _ESCAPE_BYTES_MAX * (NAME_BYTES_MAX + ID_BYTES_MAX) + 8 + DIGITS_END

_BACKSLASH, _LOWER_U, _LOWER_X, _ZERO, _SPACE = b"\\ux0 "
_HEX_DIGITS = embed_constant(b"0123456789abcdef")
# For each ASCII byte, the letter of its short escape, or 0.
_SHORT_ESCAPES = dict(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True))
_ESCAPE_LETTERS = embed_constant(bytes(_SHORT_ESCAPES.get(byte, 0) for byte in range(128)))
_ESCAPED_BYTES = embed_constant(
    bytes({v: k for k, v in _SHORT_ESCAPES.items()}.get(n, 0) for n in range(256))
)


def quote_text(text: str) -> str:
    """Returns a name or a value as it appears in a key."""
    return json.dumps(format_id(text.encode(errors=TEXT_ERRORS)), ensure_ascii=False)


@subroutine
def _measure_utf8_sequence(text: U8, offset: int, end: int) -> int:
    """Returns the length of the multi-byte sequence at `offset`, or 0 if it is invalid."""
    lead = text[offset]
    length = 2 + int(lead >= 0xE0) + int(lead >= 0xF0)
    if not 0xC2 <= lead <= 0xF4 or offset + length > end:
        return 0
    second_min = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    second_max = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    is_valid = second_min <= text[offset + 1] <= second_max
    for index in range(offset + 2, offset + length):
        is_valid &= text[index] >> 6 == 2
    return length if is_valid else 0


@inline
def _write_hex_byte(output: U8, offset: int, byte: int) -> int:
    output[offset], output[offset + 1] = _HEX_DIGITS[byte >> 4], _HEX_DIGITS[byte & 15]
    return offset + 2


@inline
def _write_json_string(text: U8, start: int, end: int, output: U8, offset: int) -> int:
    """Returns the offset after it. A byte that is not UTF-8 becomes `\\xNN`, as in `format_id`."""
    output[offset] = QUOTE
    offset += 1
    while start < end:
        byte, length = text[start], 1
        if _SPACE <= byte < 0x80 and _ESCAPE_LETTERS[byte] == 0:
            output[offset] = byte
            offset += 1
        elif byte >= 0x80:
            length = _measure_utf8_sequence(text, start, end)
            if length:
                copy_elements(text, start, output, offset, length)
                offset += length
            else:
                output[offset], output[offset + 1], output[offset + 2] = _BACKSLASH, _BACKSLASH, _LOWER_X
                offset, length = _write_hex_byte(output, offset + 3, byte), 1
        elif _ESCAPE_LETTERS[byte]:
            output[offset], output[offset + 1] = _BACKSLASH, _ESCAPE_LETTERS[byte]
            offset += 2
        else:
            output[offset], output[offset + 1] = _BACKSLASH, _LOWER_U
            offset = _write_hex_byte(output, _write_hex_byte(output, offset + 2, 0), byte)
        start += length
    output[offset] = QUOTE
    return offset + 1


@inline
def is_valid_name(data: U8, value_type: int, start: int, length: int) -> bool:
    """Whether a msgpack value, of `length` bytes from `start`, can be the name of a tag."""
    end = start + length
    if not (STR <= value_type <= BIN and 0 < length <= NAME_BYTES_MAX):
        return False
    while start < end and length:
        length = 1 if data[start] < 0x80 else _measure_utf8_sequence(data, start, end)
        start += length
    return length > 0


@inline
def write_term(data: U8, name: int, word: int, form: int, output: U8) -> int:
    """Writes the term of the word `name` and an id, and returns its length. `output` has TERM_CAPACITY bytes."""
    size = _write_json_string(
        data, name >> LENGTH_BITS, (name >> LENGTH_BITS) + (name & LENGTH_MASK), output, 0
    )
    output[size], start, end = COLON, word >> LENGTH_BITS, (word >> LENGTH_BITS) + (word & LENGTH_MASK)
    if form < TEXT:
        data, end = output[TERM_CAPACITY - DIGITS_END :], DIGITS_END
        start = format_integer(word, form, data)
    return _write_json_string(data, start, end, output, size + 1)


@subroutine
def _read_escape(text: U8, offset: int, end: int) -> tuple[int, int]:
    """Returns the byte that the escape at `offset` stands for, or -1 if it is not canonical, and its length."""
    if offset + 2 <= end and _ESCAPED_BYTES[text[offset + 1]]:
        return _ESCAPED_BYTES[text[offset + 1]], 2
    if offset + 6 <= end and text[offset + 1] == _LOWER_U and text[offset + 2] == text[offset + 3] == _ZERO:
        for byte in range(_SPACE):
            is_match = (
                text[offset + 4] == _HEX_DIGITS[byte >> 4] and text[offset + 5] == _HEX_DIGITS[byte & 15]
            )
            if is_match and _ESCAPE_LETTERS[byte] == 0:
                return byte, 6
    return -1, 0


@subroutine
def _validate_string(text: U8, start: int, end: int) -> int:
    """Returns the offset after the canonical, non-empty string at `start`, or `end`."""
    if start + 3 > end or text[start] != QUOTE or text[start + 1] == QUOTE:
        return end
    offset = start + 1
    while offset < end and text[offset] != QUOTE:
        length = int(text[offset] >= _SPACE)
        if text[offset] == _BACKSLASH:
            length = _read_escape(text, offset, end)[1]
        elif text[offset] >= 0x80:
            length = _measure_utf8_sequence(text, offset, end)
        if length == 0:
            return end
        offset += length
    return min(offset + 1, end)


@inline
def _read_string_byte(text: U8, offset: int) -> tuple[int, int]:
    """Returns an unescaped byte of a valid string, or -1 at its end, and the offset after it."""
    if text[offset] == _BACKSLASH:
        byte, length = _read_escape(text, offset, len(text))
        return byte, offset + length
    return -1 if text[offset] == QUOTE else text[offset], offset + 1


@subroutine
def _is_string_less(text: U8, left: int, right: int) -> bool:
    left, right = left + 1, right + 1
    while True:
        left_byte, left = _read_string_byte(text, left)
        right_byte, right = _read_string_byte(text, right)
        if left_byte != right_byte or left_byte < 0:
            return left_byte < right_byte


@subroutine
def count_tags(word: int, form: int, text: U8) -> int:
    """Returns the number of tags of a key, or 0 for a plain key."""
    offset, end = word >> LENGTH_BITS, (word >> LENGTH_BITS) + (word & LENGTH_MASK)
    if form < TEXT or text[offset] != OPEN_BRACE:
        return 0
    previous_name = -1
    for count in range(1, TAGS_MAX + 1):
        name = offset + 1
        offset = _validate_string(text, name, end)
        if offset == end or text[offset] != COLON:
            return 0
        offset = _validate_string(text, offset + 1, end)
        if offset == end or (previous_name >= 0 and not _is_string_less(text, previous_name, name)):
            return 0
        if text[offset] != COMMA:
            return count if text[offset] == CLOSE_BRACE and offset + 1 == end else 0
        previous_name = name
    return 0


@inline
def _skip_string(text: U8, start: int) -> int:
    offset = start + 1
    while text[offset] != QUOTE:
        offset += 1 + int(text[offset] == _BACKSLASH)
    return offset + 1


@inline
def read_term(text: U8, offset: int) -> tuple[int, int, int]:
    """`offset` is at a brace or comma of a valid key. Returns the next name's word, its term's, and the next offset."""
    start = offset + 1
    name_end = _skip_string(text, start)
    end = _skip_string(text, name_end + 1)
    return start << LENGTH_BITS | name_end - start, start << LENGTH_BITS | end - start, end


@subroutine
def has_all_tags(word: int, form: int, text: U8, filter_word: int, filter_text: U8) -> bool:
    """Whether a key has every term of the valid combination `filter_word`."""
    offset = word >> LENGTH_BITS
    _, required_term, filter_offset = read_term(filter_text, filter_word >> LENGTH_BITS)
    for _ in range(count_tags(word, form, text)):
        _, term, offset = read_term(text, offset)
        if is_same_text(term, text, required_term, filter_text):
            if filter_text[filter_offset] == CLOSE_BRACE:
                return True
            _, required_term, filter_offset = read_term(filter_text, filter_offset)
    return False
