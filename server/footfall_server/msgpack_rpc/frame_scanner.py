"""Finds the method and the arguments of a frame, in compiled code. The names come from the command table."""

from collections.abc import Iterable

import numpy as np

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.commands import COMMANDS, ROLES
from footfall_protocol.compound_arguments import LIMIT_FIELDS
from footfall_protocol.framing import NOTIFICATION, REQUEST
from footfall_server.counters.request import METHODS, Request
from footfall_server.engine.request_table import initialize_request
from footfall_server.msgpack_rpc.input_table import (
    InputTable,
)
from footfall_server.native.arrays import I64, U8, Array, embed_constant
from footfall_server.native.jit import inline, subroutine
from footfall_server.structures.id_column import (
    LENGTH_BITS,
    is_same_text,
)
from footfall_server.structures.msgpack_tokenizer import (
    ARRAY,
    BEYOND,
    BIG,
    BIN,
    EXT,
    INT,
    MAP,
    NIL,
    STR,
    read_header,
    skip_leaf,
    skip_value,
)

_COMMANDS = [COMMANDS[name] for name in METHODS]
# Field 0 is the required argument after the counter.
FIELDS = ("", *dict.fromkeys(argument.name for command in _COMMANDS for argument in command.named))
_SUBJECT, _EVENT_ID = 0, FIELDS.index("event_id")  # the latter is the third argument of `retract`
_LIMIT_NAMES = [field.name for field in LIMIT_FIELDS]

_NAME_TEXT = "".join((*METHODS, *FIELDS, *ROLES, *_LIMIT_NAMES))


def _embed_names(names: Iterable[str]) -> Array:
    return embed_constant(np.array([_NAME_TEXT.index(name) << LENGTH_BITS | len(name) for name in names]))


_NAMES = embed_constant(_NAME_TEXT.encode() + bytes(8))
_METHOD_WORDS, _FIELD_WORDS, _ROLE_WORDS, _LIMIT_WORDS = map(
    _embed_names, (METHODS, FIELDS, ROLES, _LIMIT_NAMES)
)
_REQUIRED_COUNTS = embed_constant(np.array([len(command.required) for command in _COMMANDS]))
_FIELD_MASKS = embed_constant(
    np.array([sum(1 << FIELDS.index(name) for name in command.named_by_name) for command in _COMMANDS])
)

_NAMED_COUNT_MAX = 32


@inline
def _read_name(data: U8, offset: int) -> tuple[int, int]:
    """Returns the word of a name, or 0, and the offset after it."""
    tag, length, start = read_header(data, offset)
    if STR <= tag <= BIN and 0 < length <= NAME_BYTES_MAX and start + length <= len(data):
        return start << LENGTH_BITS | length, start + length
    return 0, BEYOND


@inline
def _find_name(data: U8, word: int, known_words: I64) -> int:
    """Returns the index of the name among `known_words`, or -1."""
    for index in range(len(known_words)):
        if is_same_text(word, data, known_words[index], _NAMES):
            return index if word else -1
    return -1


@inline
def _count_elements(tag: int, number: int) -> int:
    return number << (tag == MAP) if ARRAY <= tag <= MAP else 0


@subroutine
def _skip_elements(data: U8, count: int, offset: int) -> int:
    """Returns BEYOND unless each is a leaf, or an array or map of leaves."""
    inner_count = 0
    while count + inner_count:
        tag, number, offset = read_header(data, offset)
        if tag > MAP or (inner_count and tag > EXT):
            return BEYOND
        offset = skip_leaf(tag, number, offset)
        count, inner_count = (
            (count, inner_count - 1) if inner_count else (count - 1, _count_elements(tag, number))
        )
    return offset


@inline
def _skip_argument(data: U8, offset: int, is_validated: bool) -> tuple[int, bool]:
    """Returns the offset after it, and whether it is nil. Python has to check the depth of anything deeper."""
    tag, number, offset = read_header(data, offset)
    if tag <= EXT:
        return skip_leaf(tag, number, offset), tag == NIL
    if is_validated:
        return skip_value(data, tag, number, offset, len(data)), False
    return _skip_elements(data, _count_elements(tag, number), offset) if tag <= MAP else BEYOND, False


@inline
def scan_frame(
    table: InputTable, data: U8, offset: int, request: Request, is_validated: bool
) -> tuple[int, int]:
    """Finds the arguments. Returns a bit for each field that is present, and the frame's end, or BEYOND."""
    outer_tag, length, offset = read_header(data, offset)
    tag, frame_type, offset = read_header(data, offset)
    is_request = length == 4 and frame_type == REQUEST
    if outer_tag != ARRAY or tag != INT or not (is_request or (length == 3 and frame_type == NOTIFICATION)):
        return 0, BEYOND
    request_id = 0
    if is_request:
        tag, _, end = read_header(data, offset)
        request_id, offset = offset << LENGTH_BITS | end - offset, end if INT <= tag <= BIG else BEYOND
    word, offset = _read_name(data, offset)
    method = _find_name(data, word, _METHOD_WORDS)
    tag, length, offset = read_header(data, offset)
    if method < 0 or tag != ARRAY or not 0 <= length - _REQUIRED_COUNTS[method] <= 1:
        return 0, BEYOND
    initialize_request(table, request, method)
    request.request_id = request_id
    request.counter_name, offset = _read_name(data, offset)
    if _REQUIRED_COUNTS[method] > 1:
        table.field_offsets[_SUBJECT], offset = offset, _skip_argument(data, offset, is_validated)[0]
    present = 0
    if _REQUIRED_COUNTS[method] > 2:
        table.field_offsets[_EVENT_ID], offset = offset, _skip_argument(data, offset, is_validated)[0]
        present = 1 << _EVENT_ID
    if length == _REQUIRED_COUNTS[method]:
        return present, offset
    tag, named_count, offset = read_header(data, offset)
    if not (tag == MAP) | (tag == NIL) or named_count > _NAMED_COUNT_MAX:
        return 0, BEYOND
    for _ in range(named_count):
        word, offset = _read_name(data, offset)
        field = _find_name(data, word, _FIELD_WORDS)
        if field < 0 or not _FIELD_MASKS[method] >> field & 1:
            return 0, BEYOND
        table.field_offsets[field] = offset
        offset, is_nil = _skip_argument(data, offset, is_validated)
        present = present & ~(1 << field) | (not is_nil) << field
    return present, offset


@inline
def read_role(data: U8, offset: int) -> int:
    """Returns its index in ROLES, or -1."""
    return _find_name(data, _read_name(data, offset)[0], _ROLE_WORDS)


@inline
def read_limit_field(data: U8, offset: int) -> tuple[int, int]:
    """Returns the index of a name in LIMIT_FIELDS, or -1, and the offset after it."""
    word, offset = _read_name(data, offset)
    return _find_name(data, word, _LIMIT_WORDS), offset
