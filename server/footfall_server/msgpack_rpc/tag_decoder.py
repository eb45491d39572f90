"""Turns the `tags` of a write into the events' keys, in compiled code. Their text is appended to the table's input."""

from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.ids import ID_BYTES_MAX
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.column_decoder import SINGLE, open_column, read_element, read_id
from footfall_server.counters.request import Request
from footfall_server.counters.tags.canonical_json import (
    CLOSE_BRACE,
    COMMA,
    OPEN_BRACE,
    TERM_CAPACITY,
    is_valid_name,
    write_term,
)
from footfall_server.msgpack_rpc.check_decoder import refuse_write
from footfall_server.msgpack_rpc.input_table import InputTable
from footfall_server.native.arrays import I64, U8
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, subroutine
from footfall_server.structures.id_column import (
    ABSENT,
    AS_STR,
    INVALID,
    LENGTH_BITS,
    LENGTH_MASK,
    TEXT,
    fill_column,
)
from footfall_server.structures.msgpack_tokenizer import BEYOND, MAP, read_header

# Of the keys of one request. A scalar tag beside a column is repeated in each event's key.
BATCH_TEXT_BYTES_MAX = 16 * 1024 * 1024

# The scratch words of each tag: its name, the offset of its next value, the end of a packed column, and whether
# it is a column.
_NAME, _OFFSET, _END, _IS_COLUMN, _TAG_WORDS = range(5)
# A key is measured after each tag, so it can exceed the limit by one tag.
_KEY_CAPACITY = ID_BYTES_MAX + TERM_CAPACITY


@inline
def _compare_names(data: U8, left: int, right: int) -> int:
    for index in range(min(left & LENGTH_MASK, right & LENGTH_MASK)):
        difference = data[(left >> LENGTH_BITS) + index] - data[(right >> LENGTH_BITS) + index]
        if difference:
            return int(difference)
    return (left & LENGTH_MASK) - (right & LENGTH_MASK)


@inline
def _read_tag_map(data: U8, offset: int, request: Request, tags: I64) -> int:
    """Fills `tags` in the order of the names. Returns their number, or 0 after it has refused the request."""
    value_type, tag_count, offset = read_header(data, offset)
    if value_type != MAP or not 0 < tag_count <= TAGS_MAX:
        refuse_write(request, reasons.BAD_TAG_MAP, 0)
        return 0
    for index in range(tag_count):
        value_type, length, start, offset = read_element(data, offset, len(data))
        if not is_valid_name(data, value_type, start, length):
            refuse_write(request, reasons.BAD_TAG_NAME, index + 1)
            return 0
        name, row = start << LENGTH_BITS | length, _TAG_WORDS * index
        while row and _compare_names(data, name, tags[row - _TAG_WORDS]) <= 0:
            if _compare_names(data, name, tags[row - _TAG_WORDS]) == 0:
                refuse_write(request, reasons.BAD_TAG_NAME, index + 1)
                return 0
            copy_elements(tags, row - _TAG_WORDS, tags, row, _TAG_WORDS)
            row -= _TAG_WORDS
        length, tags[row + _OFFSET], tags[row + _END] = open_column(data, offset)
        if length != SINGLE and length != request.event_count:
            refuse_write(request, reasons.COLUMN_LENGTH_MISMATCH, request.event_count)
            return 0
        tags[row + _NAME], tags[row + _IS_COLUMN] = name, int(length != SINGLE)
        offset = read_element(data, offset, len(data))[3]
    return tag_count


@inline
def _write_key(data: U8, tags: I64, output: U8) -> tuple[int, int]:
    """Writes the next event's key. Returns its length, which is 0 without tags, and 0 or the status that refuses it."""
    size = status = 0
    for row in range(0, len(tags), _TAG_WORDS):
        value_type, length, start, after = read_element(data, tags[row + _OFFSET], tags[row + _END])
        if tags[row + _IS_COLUMN]:
            tags[row + _OFFSET] = after
        word, form = read_id(data, value_type, length, start)
        if form == INVALID:
            status = event_status.BAD_TAG
        if form == ABSENT or status:
            continue
        output[size] = COMMA if size else OPEN_BRACE
        size += 1 + write_term(data, tags[row + _NAME], word, form, output[size + 1 :])
        if size >= ID_BYTES_MAX:
            status = event_status.TAGS_TOO_LONG
    output[size] = CLOSE_BRACE
    return size + int(size > 0), status


@inline
def _refuse_event(table: InputTable, index: int, status: int) -> None:
    times = table.batch.times
    if times.forms[index] <= event_status.AGED:
        times.words[index], times.forms[index] = status, event_status.BAD_TAGS


@subroutine
def decode_tags(table: InputTable, data: U8, offset: int, request: Request, has_key: bool) -> bool:
    """Sets the labels of the events that have tags. Returns False if the input has to grow first."""
    labels, tags = table.batch.labels, table.durations.words  # scratch space: these methods have no `windows`
    tags = tags[: _TAG_WORDS * _read_tag_map(data, offset, request, tags)]
    # Events share text only if all of them do, because the journal repeats the text of any other column.
    is_shared = not has_key
    for row in range(0, len(tags), _TAG_WORDS):
        is_shared &= tags[row + _IS_COLUMN] == 0
    index, stop, text_end = request.first_event, request.first_event + request.event_count, table.input_size
    while index < stop:
        if text_end - table.input_size > BATCH_TEXT_BYTES_MAX:
            refuse_write(request, reasons.TAG_TEXT_TOO_LARGE, BATCH_TEXT_BYTES_MAX)
            return True
        if text_end + _KEY_CAPACITY > len(table.input):
            # `grow_requests` doubles an input that is full, and `decode_requests` restores the size.
            table.saved_input_size, table.input_size = table.input_size, len(table.input)
            return False
        size, status = _write_key(data, tags, table.input[text_end:])
        following = stop if is_shared else index + 1
        if size and labels.forms[index] != ABSENT:
            status = event_status.TAGS_WITH_KEY
        if status:
            for refused in range(index, following):
                _refuse_event(table, refused, status)
        elif size:
            fill_column(labels, index, following, text_end << LENGTH_BITS | size, TEXT | AS_STR)
            text_end += size
        index = following
    for row in range(0, len(tags), _TAG_WORDS):
        if tags[row + _END] != BEYOND and tags[row + _END] != tags[row + _OFFSET]:
            refuse_write(request, reasons.MALFORMED_COLUMN, 0)
            return True
    table.input_size = text_end
    return True
