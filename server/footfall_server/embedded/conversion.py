"""Python's ids, times and sequences as the counters take them."""

import struct
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

import numpy as np

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import TEXT_ERRORS
from footfall_server.counters import event_status
from footfall_server.counters.column_decoder import TIME_VALUES, convert_column, convert_ids, convert_seconds
from footfall_server.structures.id_column import IdColumn


def convert_value(value: object) -> object:
    """Converts `value` to a type that msgpack encodes, or to False, which is invalid as an id and as a time."""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.timestamp()
    if isinstance(value, timedelta):
        return value.total_seconds()
    # A timedelta64 is an `np.number` too, and its `item` may be in nanoseconds.
    return value.item() if isinstance(value, np.number) and value.dtype.kind in "iuf" else False


def read_arguments(method: str, **named: object) -> dict[str, Any]:
    """Checks the `named` arguments of `method` as the server does, and returns times in microseconds."""
    arguments = COMMANDS[method].named_by_name
    return {name: arguments[name].read(_convert_argument(value)) for name, value in named.items()}


def _convert_argument(value: object) -> object:
    """Returns an invalid `value` unchanged, so that the error names it."""
    if type(value) in (int, float) or (converted := convert_value(value)) is False:
        return value
    return converted


def is_numeric(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "iuf"


def is_integers(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.dtype != np.uint64


def to_list(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


def is_encodable(text: str) -> bool:
    try:
        text.encode(errors=TEXT_ERRORS)
    except UnicodeEncodeError:
        return False
    return True


def _drop_unencodable(values: list[Any]) -> list[Any]:
    """Returns `values` with False, an invalid id and time, for text with a lone surrogate and for containers."""
    return [
        False
        if isinstance(value, list | tuple | dict) or (isinstance(value, str) and not is_encodable(value))
        else value
        for value in values
    ]


def to_time_column(times: Any) -> IdColumn:
    """Returns microseconds, with the statuses AT and BAD_TIME."""
    if is_numeric(times):
        column = IdColumn(np.empty(len(times), np.int64), np.empty(len(times), np.uint8))
        convert_seconds(np.ascontiguousarray(times, np.float64), column)
        return column
    column = convert_column(_drop_unencodable(to_list(times)), len(times), TIME_VALUES, convert_value)
    column.forms[column.forms == event_status.AGED] = event_status.BAD_TIME
    return column


def to_id_column(users: Any) -> IdColumn:
    if is_integers(users):
        return IdColumn.from_integers(np.ascontiguousarray(users, np.int64))
    try:
        return convert_ids(to_list(users), convert_value)
    except ValueError:
        return convert_ids(_drop_unencodable(to_list(users)), convert_value)


def to_sequence(values: Iterable[object]) -> Any:
    if type(values) is list:
        return values
    if isinstance(values, str | bytes) or getattr(values, "ndim", 1) != 1:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, "a batch is a flat sequence; for one event use the single form"
        )
    if isinstance(values, np.ndarray) and values.dtype.kind not in "mM":
        return values.tolist() if np.ma.is_masked(values) else values  # a masked element becomes None
    # `list` keeps the type of datetime64 and timedelta64 elements, where `tolist` may give nanoseconds.
    return values if isinstance(values, tuple) else list(values)


def to_array(values: Any, code: str) -> Any:
    """Converts a list of numbers to an array of struct's type `code`. Returns any other `values` unchanged."""
    if isinstance(values, np.ndarray) or not values or type(values[0]) not in (int, float):
        return values
    try:
        # `struct.pack(format, *values)` would copy the list once more, and `argmin` a read-only array.
        array = np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code).copy()
    except struct.error, TypeError, OverflowError:
        return values
    if array.item(array.argmin()) > 1:
        return array
    may_be_bool = ((array == 0) | (array == 1)).nonzero()[0].tolist()
    return array if all(type(values[index]) in (int, float) for index in may_be_bool) else values
