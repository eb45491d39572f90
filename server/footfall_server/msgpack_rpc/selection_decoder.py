"""Checks the `where` and the calendar arguments of a query, in compiled code. The counter resolves them."""

import numpy as np

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_server.counters.column_decoder import SINGLE, open_column, read_element, read_id
from footfall_server.counters.period_cache import CALENDAR_ARGUMENTS
from footfall_server.counters.tags.canonical_json import is_valid_name
from footfall_server.msgpack_rpc.frame_scanner import FIELDS
from footfall_server.msgpack_rpc.input_table import InputTable
from footfall_server.native.arrays import I64, U8, embed_constant
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, SIGNED, is_same_text
from footfall_server.structures.msgpack_tokenizer import BEYOND, BIN, MAP, STR, read_header

_CALENDAR_FIELDS = embed_constant(np.array([FIELDS.index(name) for name in CALENDAR_ARGUMENTS]))
_FIXARRAY, _NIL = 0x90, 0xC0


@inline
def _skip_tag_values(data: U8, offset: int) -> int:
    """Returns the offset after an id or a plain array of ids; else BEYOND."""
    length, offset, packed_end = open_column(data, offset)
    if packed_end != BEYOND:
        return BEYOND
    for _ in range(1 if length == SINGLE else length):
        value_type, number, start, offset = read_element(data, offset, len(data))
        if read_id(data, value_type, number, start)[1] < SIGNED:
            return BEYOND
    return offset


@subroutine
def read_filter(data: U8, start: int, names: I64) -> int:
    """Returns the word of the `where` at `start`, or 0 if it is left to Python. `names` is scratch space."""
    value_type, tag_count, offset = read_header(data, start)
    if value_type != MAP or not 0 < tag_count <= TAGS_MAX:
        return 0
    for index in range(tag_count):
        value_type, length, name_start, offset = read_element(data, offset, len(data))
        if not is_valid_name(data, value_type, name_start, length):
            return 0
        names[index], offset = name_start << LENGTH_BITS | length, _skip_tag_values(data, offset)
        for earlier in range(index):
            if is_same_text(names[earlier], data, names[index], data):
                return 0
    return start << LENGTH_BITS | offset - start if offset - start <= LENGTH_MASK else 0


@subroutine
def append_period(table: InputTable, data: U8, present: int) -> int:
    """Appends a request's `period` to the input. Returns its word, 0 if it is left to Python, or STOPPED."""
    if table.input_size + NAME_BYTES_MAX > len(table.input):
        return STOPPED
    period, size = table.input[table.input_size :], 1
    period[0] = _FIXARRAY | len(_CALENDAR_FIELDS)
    for index in range(len(_CALENDAR_FIELDS)):
        period[size], length = _NIL, 1
        if present >> _CALENDAR_FIELDS[index] & 1:
            offset = table.field_offsets[_CALENDAR_FIELDS[index]]
            value_type, _, _, end = read_element(data, offset, len(data))
            length = end - offset
            if not STR <= value_type <= BIN or size + length + len(_CALENDAR_FIELDS) > NAME_BYTES_MAX:
                return 0
            copy_elements(data, offset, period, size, length)
        size += length
    table.input_size += size
    return table.input_size - size << LENGTH_BITS | size
