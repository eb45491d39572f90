"""Decodes and validates what `check` and `retract` have beyond `add`, in compiled code."""

import numpy as np

from footfall_protocol.compound_arguments import CHECK_KEYS_MAX, LIMIT_FIELDS, LIMITS_MAX
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.column_decoder import (
    SINGLE,
    open_column,
    read_duration,
    read_element,
    read_float,
    read_id,
    read_integer,
)
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.events.check_layout import (
    NO_LIMIT,
    Limit,
    count_check_rows,
    get_limit,
    get_limit_rows,
    is_applicable,
    lay_out_check,
)
from footfall_server.counters.request import RETRACT, UNSET, Request
from footfall_server.msgpack_rpc.frame_scanner import FIELDS, read_limit_field
from footfall_server.msgpack_rpc.input_table import InputTable
from footfall_server.native.arrays import I64, U8, view_as_i64
from footfall_server.native.intrinsics import bits_to_float64, float64_to_bits
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import ABSENT, SIGNED, is_same_id
from footfall_server.structures.msgpack_tokenizer import BEYOND, FLOAT32, FLOAT64, INT, MAP, NIL, read_header

_LIMITS, _AT, _AGE, _EVENT_ID = map(FIELDS.index, ("limits", "at", "age", "event_id"))
_WINDOW, _KEY, _SUM = map([field.name for field in LIMIT_FIELDS].index, ("window", "key", "sum"))
_FIELD_COUNT = len(LIMIT_FIELDS)
_COUNT_MAX = 1 << 62


@inline
def refuse_write(request: Request, reason: int, value: int) -> None:
    request.error, request.error_value, request.event_count = reason, value, 0


@subroutine
def _find_key(batch: EventBatch, request: Request, word: int, form: int) -> int:
    """Returns the index of the id among the request's keys, or their number."""
    ids, first = batch.ids, request.first_event
    for index in range(request.event_count):
        if is_same_id(word, form, ids.text, ids.words[first + index], ids.forms[first + index], ids.text):
            return index
    return request.event_count


@inline
def _read_limit(batch: EventBatch, data: U8, offset: int, request: Request, words: I64) -> int:
    """Fills `words` from the map at `offset`. Returns the offset after it, or BEYOND to leave it to Python."""
    tag, length, offset = read_header(data, offset)
    if tag != MAP or length > 2 * _FIELD_COUNT:
        return BEYOND
    for field in range(_FIELD_COUNT):
        words[field] = UNSET if field == _WINDOW else NO_LIMIT
    for _ in range(length):
        field, offset = read_limit_field(data, offset)
        tag, number, start, offset = read_element(data, offset, len(data))
        if field < 0:
            return BEYOND
        if tag == NIL:
            continue
        if field == _WINDOW:
            word, form = read_duration(data, tag, number, start)
            word = word if form == SIGNED else -1
        elif field == _KEY:
            word, form = read_id(data, tag, number, start)
            word = _find_key(batch, request, word, form)
        elif field == _SUM:
            amount = (
                read_float(tag, number) if FLOAT32 <= tag <= FLOAT64 else float(number if tag == INT else -1)
            )
            word = float64_to_bits(abs(amount)) if 0 <= amount < np.inf else -1
        else:
            word = min(read_integer(tag, number), _COUNT_MAX)
        if word < 0:
            return BEYOND
        words[field] = word
    return offset


@inline
def _find_limit_error(batch: EventBatch, request: Request, limit: Limit) -> int:
    if limit.key_index == request.event_count:
        return reasons.LIMIT_KEY_UNKNOWN
    if not limit.sum >= 0:
        return (
            reasons.LIMIT_WITHOUT_STATISTIC if max(limit.count, max(limit.distinct, limit.changes)) < 0 else 0
        )
    for key_index in range(request.event_count):
        index = request.first_event + key_index
        is_missing = batch.values.forms[index] == ABSENT or bits_to_float64(batch.values.words[index]) < 0
        if is_missing and is_applicable(limit, key_index):
            return reasons.SUM_NEEDS_VALUE
    return 0


@inline
def _validate_event(table: InputTable, data: U8, request: Request, present: int) -> None:
    batch, first = table.batch, request.first_event
    for field in (_AT, _AGE, _EVENT_ID):
        if present >> field & 1 and open_column(data, table.field_offsets[field])[0] != SINGLE:
            refuse_write(request, reasons.ONE_EVENT_REQUIRED, 0)
            return
    if not 1 <= request.event_count <= CHECK_KEYS_MAX:
        refuse_write(request, reasons.KEY_COUNT_OUT_OF_RANGE, request.event_count)
        return
    for key_index in range(request.event_count):
        if (
            _find_key(batch, request, batch.ids.words[first + key_index], batch.ids.forms[first + key_index])
            < key_index
        ):
            refuse_write(request, reasons.KEY_REPEATED, key_index)
            return
    if request.method == RETRACT and batch.event_ids.forms[first] == ABSENT:
        batch.times.forms[first] = event_status.BAD_EVENT_ID


@subroutine
def decode_keyed_event(table: InputTable, data: U8, request: Request, present: int) -> int:
    """Comes after the columns are read. Returns 1, 0 if the frame is left to Python, or STOPPED."""
    request.is_single = True  # a refusal is an error reply
    _validate_event(table, data, request, present)
    if request.error or request.method == RETRACT:
        return 1
    limit_count, offset, end = 0, 0, BEYOND
    if present >> _LIMITS & 1:
        limit_count, offset, end = open_column(data, table.field_offsets[_LIMITS])
        limit_count = 1 if limit_count == SINGLE else limit_count
    if not 0 <= limit_count <= LIMITS_MAX:
        return 0
    window_count = max(request.window_count, 0)
    table.needed_window_count = table.window_count + count_check_rows(
        request.event_count, window_count, limit_count
    )
    if table.needed_window_count > len(table.windows):
        return STOPPED
    rows = table.windows[request.first_window :]
    lay_out_check(request, rows, window_count, limit_count)
    for index in range(limit_count):
        offset = _read_limit(
            table.batch, data, offset, request, view_as_i64(get_limit_rows(request, rows)[index:])
        )
        if offset > min(end, len(data)):
            return 0
    for index in range(limit_count):
        reason = _find_limit_error(table.batch, request, get_limit(request, rows, index))
        if reason:
            refuse_write(request, reason, index)
            break
    return 1
