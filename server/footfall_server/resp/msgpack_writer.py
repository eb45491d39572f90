"""Writes the msgpack values of a transcoded command. Each function returns the offset after its value."""

from footfall_server.native.arrays import U8
from footfall_server.native.intrinsics import copy_elements, store_word, swap_bytes
from footfall_server.native.jit import inline, subroutine
from footfall_server.resp.decimal_text import FLOAT, LONG_INTEGER

FIXMAP, FIXARRAY, FIXSTR, NIL, FALSE, TRUE = 0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xC3

_BIN32, _FLOAT64, _INT64, _STR32, _ARRAY32, _MAP32 = 0xC6, 0xCB, 0xD3, 0xDB, 0xDD, 0xDF


@inline
def write_byte(output: U8, offset: int, byte: int) -> int:
    output[offset] = byte
    return offset + 1


@inline
def write_bytes(output: U8, offset: int, data: U8) -> int:
    copy_elements(data, 0, output, offset, len(data))
    return offset + len(data)


@subroutine
def _write_long_header(output: U8, offset: int, lead: int, length: int) -> int:
    output[offset] = lead
    for index in range(4):
        output[offset + 1 + index] = length >> (24 - 8 * index)
    return offset + 5


@inline
def _is_short(fix_lead: int, length: int) -> bool:
    return length < (32 if fix_lead == FIXSTR else 16)


@inline
def write_header(output: U8, offset: int, fix_lead: int, length: int) -> int:
    """`fix_lead` is FIXMAP, FIXARRAY or FIXSTR, whatever the length."""
    if _is_short(fix_lead, length):
        return write_byte(output, offset, fix_lead | length)
    lead = _STR32 if fix_lead == FIXSTR else _ARRAY32 if fix_lead == FIXARRAY else _MAP32
    return _write_long_header(output, offset, lead, length)


@inline
def finish_header(output: U8, offset: int, end: int, fix_lead: int, length: int) -> int:
    """For contents that end at `end`, and were written after one byte that was reserved at `offset`."""
    if not _is_short(fix_lead, length):
        copy_elements(output, offset + 1, output, offset + 5, end - offset - 1)
        end += 4
    write_header(output, offset, fix_lead, length)
    return end


@inline
def write_text(output: U8, offset: int, text: U8) -> int:
    return write_bytes(output, write_header(output, offset, FIXSTR, len(text)), text)


@subroutine
def write_binary(output: U8, offset: int, data: U8) -> int:
    return write_bytes(output, _write_long_header(output, offset, _BIN32, len(data)), data)


@inline
def write_number(output: U8, offset: int, number_type: int, number: int, text: U8) -> int:
    """Takes a result of `parse_number`. An integer of over 18 digits can only be an id, and stays `text`."""
    if number_type == LONG_INTEGER:
        return write_text(output, offset, text)
    if number_type != FLOAT and -32 <= number < 128:
        return write_byte(output, offset, number)
    output[offset] = _FLOAT64 if number_type == FLOAT else _INT64
    store_word(output, offset + 1, swap_bytes(number))
    return offset + 9
