"""Transcodes MessagePack-RPC replies to RESP2 or RESP3, in compiled code.

Both formats write a container as a header and then its elements, so each msgpack token becomes one RESP token.
"""

import msgpack
import numpy as np

from footfall_server.native.arrays import U8, embed_constant
from footfall_server.native.intrinsics import bits_to_float64, copy_elements, load_word, store_word
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.resp.decimal_text import NUMBER_BYTES_MAX, write_float, write_integer, write_unsigned
from footfall_server.resp.msgpack_writer import TRUE, write_byte, write_bytes
from footfall_server.structures.msgpack_tokenizer import (
    ARRAY,
    BIG,
    BIN,
    EXT,
    INT,
    MAP,
    NIL,
    OTHER,
    STR,
    read_header,
    skip_leaf,
)

EXPANSION_MAX, OVERHEAD_BYTES = 6, 2 * NUMBER_BYTES_MAX

_SIMPLE_STRING, _ERROR, _INTEGER, _BULK_STRING, _ARRAY, _MAP, _DOUBLE = b"+-:$*%,"
_CR, _LF, _SPACE, _COLON = b"\r\n :"
_RESP2_NULL, _RESP3_NULL, _RESP3_TRUE, _RESP3_FALSE = map(
    embed_constant, (b"$-1\r\n", b"_\r\n", b"#t\r\n", b"#f\r\n")
)
_SHORT_HEADER_BYTES = len(b"$10\r\n")


def wrap_simple_string(text: str) -> object:
    """Returns a result that is sent as `+text`. No method's result has an ext value."""
    return msgpack.ExtType(0, text.encode())


def convert_replies(replies: bytes | memoryview, version: int) -> memoryview:
    output = np.empty(EXPANSION_MAX * len(replies) + OVERHEAD_BYTES, np.uint8)
    return output.data[: transcode_replies(replies, output, version)]  # type: ignore[arg-type]


@inline
def _end_line(output: U8, offset: int) -> int:
    return write_byte(output, write_byte(output, offset, _CR), _LF)


@inline
def _write_line(output: U8, offset: int, lead: int, number: int) -> int:
    return _end_line(output, write_integer(output, write_byte(output, offset, lead), number))


@subroutine
def _write_error(output: U8, offset: int, message: U8) -> int:
    """`code: message` becomes `-code message`. A control character would let a quoted value end the line."""
    offset, is_in_code = write_byte(output, offset, _ERROR), True
    for index in range(len(message)):
        if is_in_code and message[index] == _COLON:
            is_in_code = False
        else:
            offset = write_byte(output, offset, max(message[index], _SPACE))
    return _end_line(output, offset)


@subroutine
def _write_real_or_unsigned(output: U8, offset: int, tag: int, bits: int, version: int) -> int:
    """Writes a double in RESP3. Otherwise it is a bulk string, because a RESP integer has a sign and 64 bits."""
    if tag != BIG and version == 3:
        return _end_line(
            output, write_float(output, write_byte(output, offset, _DOUBLE), bits_to_float64(bits))
        )
    start = offset + _SHORT_HEADER_BYTES
    end = (
        write_unsigned(output, start, bits)
        if tag == BIG
        else write_float(output, start, bits_to_float64(bits))
    )
    offset = _write_line(output, offset, _BULK_STRING, end - start)
    copy_elements(output, start, output, offset, end - start)
    return _end_line(output, offset + end - start)


@inline
def _transcode_value(data: U8, offset: int, output: U8, end: int, version: int) -> tuple[int, int]:
    """Returns the offsets after it in `data` and in `output`."""
    pending_count = 1
    while pending_count and offset < len(data):
        pending_count -= 1
        tag, number, start = read_header(data, offset)
        if STR <= tag <= BIN:
            end = _write_line(output, end, _BULK_STRING, number)
            if number <= 8 and start + 8 <= len(data):  # most names of fields, without a call
                store_word(output, end, load_word(data, start))
            else:
                copy_elements(data, start, output, end, number)
            end = _end_line(output, end + number)
        elif tag == INT:
            end = _write_line(output, end, _INTEGER, number)
        elif ARRAY <= tag <= MAP:
            element_count = 2 * number if tag == MAP else number
            is_map, pending_count = tag == MAP and version == 3, pending_count + element_count
            end = _write_line(output, end, _MAP if is_map else _ARRAY, number if is_map else element_count)
        elif tag == NIL:
            end = write_bytes(output, end, _RESP3_NULL if version == 3 else _RESP2_NULL)
        elif tag == OTHER and version == 3:
            end = write_bytes(output, end, _RESP3_TRUE if data[offset] == TRUE else _RESP3_FALSE)
        elif tag == OTHER:
            end = _write_line(output, end, _INTEGER, int(data[offset] == TRUE))
        elif tag == EXT:
            end = write_byte(output, end, _SIMPLE_STRING)
            end = _end_line(output, write_bytes(output, end, data[start + 1 : start + 1 + number]))
        else:
            end = _write_real_or_unsigned(output, end, tag, number, version)
        offset = skip_leaf(tag, number, start)
    return offset, end


@kernel
def transcode_replies(data: U8, output: U8, version: int) -> int:
    """Converts the whole replies in `data` to RESP `version`, and returns the bytes written.

    `output` needs `EXPANSION_MAX * len(data) + OVERHEAD_BYTES` bytes.
    """
    offset = end = 0
    while offset < len(data):
        _, _, offset = read_header(data, offset + 2)  # the array's header, the frame's type and the id
        tag, length, offset = read_header(data, offset)
        if tag == NIL:
            offset, end = _transcode_value(data, offset, output, end, version)
        else:
            offset, end = offset + length + 1, _write_error(output, end, data[offset : offset + length])
    return end
