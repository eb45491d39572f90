"""Encodes events as requests with packed columns. An invalid value rejects only its own event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import msgpack

from footfall._encoding.conversion import ARGUMENTS, ID_COLUMN_TYPES, convert_argument, is_collection
from footfall._encoding.event_ages import TimestampRuns, compress_runs, expand_runs, group_timestamps
from footfall._encoding.request import Request
from footfall._encoding.tag_columns import (
    TAG_PREFIX,
    flatten_tags,
    nest_tags,
    split_by_tags,
    transpose_tags,
    validate_tags,
)
from footfall.errors import RefusedWriteError, WriteError
from footfall_protocol import arguments as argument_types
from footfall_protocol.arguments import Argument
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.framing import wrap_packed
from footfall_protocol.replies import WriteReply
lazy from footfall._encoding.numpy_columns import convert_array, encode_array

# Lists or numpy arrays of equal length, by wire name. The ids come first.
type Columns = Mapping[str, Any]

_PLAIN_NUMBERS = {int, float, NoneType}
_PLAIN_IDS = {str, bytes} | _PLAIN_NUMBERS
_SINGULAR_NAMES = {"users": "user", "keys": "key"}


class EncodedBatch(NamedTuple):
    """`event_count` events: a request for the valid ones, and refusals for the others."""

    event_count: int
    request: Request | None
    refusals: Sequence[RefusedWriteError] = ()


def encode_batches(
    method: str, counter: str, ids: object, named: Mapping[str, object], now: float, batch_events_max: int
) -> Iterator[EncodedBatch]:
    """Each value of `named` is a scalar, or a sequence with one value for each of `ids`."""
    arguments = ARGUMENTS[method]
    convert_argument(arguments["counter"], counter)
    ids_name = COMMANDS[method].required[1].name
    columns = {ids_name: _make_id_column(arguments[ids_name], ids)}
    if named.get("tags") is not None:
        validate_tags(named["tags"], named["key"])
        named = flatten_tags(named)
    event_count, scalars = len(columns[ids_name]), {}
    for name, value in named.items():
        if is_collection(value):
            columns[name] = _make_column(_get_argument(method, name), value)
            if len(columns[name]) != event_count:
                problem = f"`{name}` has {len(columns[name]):,} values for {event_count:,} {ids_name}"
                raise RefusedError(ErrorCode.BAD_REQUEST, f"{problem}; pass one for each, or a single value")
        elif value is not None:
            scalars[name] = convert_argument(_get_argument(method, name), value)
    for start in range(0, event_count, batch_events_max):
        part = {name: column[start : start + batch_events_max] for name, column in columns.items()}
        timestamps = [(now, len(part[ids_name]))] if "age" in arguments and "at" not in scalars else []
        yield _encode_columns(method, counter, part, scalars, timestamps)


def encode_id_columns(method: str, ids: object, length_max: int) -> Iterator[object]:
    """Yields the ids of a query as packed columns. An invalid id refuses the whole query."""
    argument = COMMANDS[method].required[1]
    column = _make_id_column(argument, ids)
    for start in range(0, len(column), length_max):
        part = column[start : start + length_max]
        try:
            yield _encode_column(argument, part, may_be_scalar=False)
        except ValueError, TypeError, OverflowError:
            yield [convert_argument(argument, value) for value in part]


def encode_rows(method: str, names: Sequence[str], cells: list[Any]) -> Iterator[EncodedBatch]:
    """`cells` holds the flattened rows of one counter: its name, a timestamp, and a value for each of `names`."""
    width, counter = 2 + len(names), cells[0]
    columns = {name: cells[offset::width] for offset, name in enumerate(names, 2)}
    try:
        convert_argument(ARGUMENTS[method]["counter"], counter)
    except RefusedError as error:
        yield _refuse_events(counter, columns, error)
        return
    timestamps, tags = cells[1::width], columns.pop("tags", None)
    if tags is None or tags.count(None) == len(tags):
        yield _encode_columns(method, counter, columns, {}, group_timestamps(timestamps))
    elif (tag_columns := transpose_tags(tags, columns["key"])) is not None:
        yield _encode_columns(method, counter, columns | tag_columns, {}, group_timestamps(timestamps))
    else:
        for rows, refusal in split_by_tags(tags, columns["key"]):
            part = {name: column[rows] for name, column in columns.items()}
            if refusal:
                yield _refuse_events(counter, part | {"tags": tags[rows]}, refusal)
            else:
                part |= transpose_tags(tags[rows], part["key"]) or {}
                yield _encode_columns(method, counter, part, {}, group_timestamps(timestamps[rows]))


def split_batch(request: Request) -> Iterator[EncodedBatch]:
    columns, timestamps = _decode_columns(request), expand_runs(request.timestamps)
    middle = request.event_count // 2
    for half in (slice(middle), slice(middle, None)):
        part = {name: column[half] for name, column in columns.items()}
        yield _encode_columns(request.method, request.required[0], part, {}, compress_runs(timestamps[half]))


def make_refusals(request: Request, reply: WriteReply) -> list[RefusedWriteError]:
    columns = _decode_columns(request) if reply["refused"] else {}
    return [
        RefusedWriteError(
            refusal["code"],
            refusal["message"],
            request.required[0],
            _extract_events(columns, refusal["positions"]),
        )
        for refusal in reply["refused"]
    ]


def make_write_error(request: Request, cause: FootfallError) -> WriteError:
    events = _extract_events(_decode_columns(request), range(request.event_count))
    error_type = RefusedWriteError if isinstance(cause, RefusedError) else WriteError
    return error_type(cause.code, cause.message, request.required[0], events)


def _refuse_events(counter: str, columns: Columns, error: RefusedError) -> EncodedBatch:
    events = _extract_events(columns, range(len(next(iter(columns.values())))))
    return EncodedBatch(len(events), None, [RefusedWriteError(error.code, error.message, counter, events)])


def _get_argument(method: str, name: str) -> Argument:
    return ARGUMENTS[method]["tags" if name.startswith(TAG_PREFIX) else name]


def _make_id_column(argument: Argument, ids: object) -> Any:
    if not is_collection(ids):
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"`{argument.name}` must be a sequence; put a single id in a list"
        )
    return _make_column(argument, ids)


def _make_column(argument: Argument, values: Iterable[Any]) -> Any:
    if hasattr(values, "__array__"):
        return convert_array(values, holds_times=argument.type is argument_types.TIME_COLUMN)
    return values if type(values) is list else list(values)


def _encode_columns(
    method: str, counter: str, columns: Columns, scalars: Mapping[str, object], timestamps: TimestampRuns
) -> EncodedBatch:
    ids_name, named = next(iter(columns)), dict(scalars)
    try:
        for name, column in columns.items():
            if (encoded := _encode_column(_get_argument(method, name), column, name != ids_name)) is not None:
                named[name] = encoded
    except ValueError, TypeError, OverflowError:
        return _encode_valid_events(method, counter, columns, scalars, timestamps)
    request = Request(method, [counter, named.pop(ids_name)], nest_tags(named))
    request.event_count = len(columns[ids_name])
    has_at_column = "at" in named and "at" in columns
    request.timestamps = _remove_timed_events(timestamps, columns["at"]) if has_at_column else timestamps
    return EncodedBatch(request.event_count, request)


def _encode_column(argument: Argument, values: Any, may_be_scalar: bool) -> object:
    if type(values) is not list:
        return wrap_packed(encode_array(values))
    if may_be_scalar and values[0] is None and values.count(None) == len(values):
        return None
    types = set(map(type, values))
    if not types <= (_PLAIN_IDS if argument.type in ID_COLUMN_TYPES else _PLAIN_NUMBERS):
        values = [None if value is None else convert_argument(argument, value) for value in values]
    elif (
        may_be_scalar
        and len(types) == 1
        and values[0] == values[-1]
        and values.count(values[0]) == len(values)
    ):
        return convert_argument(argument, values[0])
    return wrap_packed(msgpack.packb(values))


def _remove_timed_events(timestamps: TimestampRuns, at: Any) -> TimestampRuns:
    """An event has `at` or `age`, never both."""
    if not timestamps or type(at) is not list or None not in at:
        return ()
    pairs = zip(expand_runs(timestamps), at, strict=True)
    return compress_runs([timestamp if time is None else None for timestamp, time in pairs])


def _encode_valid_events(
    method: str, counter: str, columns: Columns, scalars: Mapping[str, object], timestamps: TimestampRuns
) -> EncodedBatch:
    """Converts one value at a time, to find the invalid events."""
    converted: dict[str, list[object]] = {name: [] for name in columns}
    errors: dict[int, RefusedError] = {}
    for name, column in columns.items():
        for index, value in enumerate(column):
            try:
                converted[name].append(
                    None if value is None else convert_argument(_get_argument(method, name), value)
                )
            except RefusedError as error:
                converted[name].append(None)
                errors.setdefault(index, error)
    indexes_by_code = defaultdict(list)
    for index in sorted(errors):
        indexes_by_code[errors[index].code].append(index)
    refusals = []
    for code, indexes in indexes_by_code.items():
        events = _extract_events(columns, indexes, scalars)
        refusals.append(RefusedWriteError(code, errors[indexes[0]].message, counter, events))

    def select_valid(values: Iterable[Any]) -> list[Any]:
        return [value for index, value in enumerate(values) if index not in errors]

    valid_columns = {name: select_valid(values) for name, values in converted.items()}
    if not any(valid_columns.values()):
        return EncodedBatch(len(errors), None, refusals)
    valid_timestamps = compress_runs(select_valid(expand_runs(timestamps)))
    valid = _encode_columns(method, counter, valid_columns, scalars, valid_timestamps)
    return EncodedBatch(valid.event_count + len(errors), valid.request, refusals)


def _decode_columns(request: Request) -> Columns:
    encoded = {COMMANDS[request.method].required[1].name: request.required[1], **flatten_tags(request.named)}
    return {
        name: msgpack.unpackb(column.data)
        if isinstance(column, msgpack.ExtType)
        else [column] * request.event_count
        for name, column in encoded.items()
    }


def _extract_events(
    columns: Columns, indexes: Iterable[int], scalars: Mapping[str, object] = frozendict()
) -> list[dict[str, Any]]:
    return [
        nest_tags(
            {
                _SINGULAR_NAMES.get(name, name): column[index]
                for name, column in columns.items()
                if name in _SINGULAR_NAMES or column[index] is not None
            }
            | dict(scalars)
        )
        for index in indexes
    ]
