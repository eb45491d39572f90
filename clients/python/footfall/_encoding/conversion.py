"""Converts Python ids, times and amounts to their wire types. The server checks their ranges."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, TypeGuard
from uuid import UUID

from footfall._encoding.periods import convert_zone, make_period_converter
from footfall.arguments import Limit
from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol import shared_arguments as shared
from footfall_protocol.arguments import Argument
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import ID_RULE
from footfall_protocol.times import parse_duration

type Converter = Callable[[Any], object]

_INTEGER_MIN, _INTEGER_MAX = -(2**63), 2**64 - 1
_SCALAR_TYPES = frozenset([str, int, float, bytes, type(None)])
_TAG_NAME = Argument("tag name", argument_types.TEXT, "")
ID_COLUMN_TYPES = (argument_types.ID_COLUMN, argument_types.TAGS)
_parse_duration = lru_cache(256)(parse_duration)


def is_collection(value: object) -> TypeGuard[Iterable[Any]]:
    if type(value) is list:
        return True
    if type(value) in _SCALAR_TYPES:
        return False
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | memoryview)


def _format_value(value: object) -> str:
    if type(value) is int and not _fits_64_bits(value):
        return "an integer beyond 64 bits"
    return reprlib.repr(value)


def _fits_64_bits(number: int) -> bool:
    return _INTEGER_MIN <= number <= _INTEGER_MAX


def _convert_id(value: object) -> object:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise RefusedError(
                ErrorCode.BAD_ID, f"{_format_value(value)} is not valid Unicode; pass bytes"
            ) from None
        return value
    if (type(value) is int and _INTEGER_MIN <= value <= _INTEGER_MAX) or isinstance(value, (bytes, float)):
        return value
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool) and _fits_64_bits(int(value)):
        return int(value)
    raise RefusedError(ErrorCode.BAD_ID, f"{ID_RULE}, not {_format_value(value)}")


def _convert_number(
    value: object, expected: str = "a number", code: ErrorCode = ErrorCode.BAD_REQUEST
) -> float:
    if type(value) is float or (type(value) is int and _INTEGER_MIN <= value <= _INTEGER_MAX):
        return value
    if isinstance(value, (Decimal, Real)) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) and _fits_64_bits(int(value)) else float(value)
    raise RefusedError(code, f"{_format_value(value)} is not {expected}")


def _convert_time(value: object) -> float:
    if not isinstance(value, datetime):
        return _convert_number(value, "a time; pass Unix seconds or an aware datetime")
    if value.utcoffset() is None:
        raise RefusedError(ErrorCode.BAD_REQUEST, f"the datetime {value} has no time zone; give it a tzinfo")
    return value.timestamp()


def _convert_duration(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str):
        try:
            value = _parse_duration(value)
        except ValueError as error:
            raise RefusedError(ErrorCode.BAD_WINDOW, str(error)) from None
    return _convert_number(
        value, 'a duration; pass seconds, a timedelta or text such as "5m"', ErrorCode.BAD_WINDOW
    )


def _convert_time_or_date(value: object) -> float | str:
    if isinstance(value, str) or (isinstance(value, date) and not isinstance(value, datetime)):
        return str(value)
    return _convert_time(value)


def _convert_step(value: object) -> float | str:
    is_calendar_step = isinstance(value, str) and value.lower() in compound.CALENDAR_STEPS
    return str(value) if is_calendar_step else _convert_duration(value)


def convert_tag_name(name: object) -> str:
    if not isinstance(name, str):
        raise RefusedError(ErrorCode.BAD_REQUEST, f"a tag name must be a str, not {_format_value(name)}")
    _TAG_NAME.read(name)
    return name


def _convert_tag_filter(where: Mapping[str, object]) -> dict[str, object] | None:
    return {convert_tag_name(name): _convert_ids(values) for name, values in where.items()} or None


def _convert_limit(limit: object) -> dict[str, object]:
    if not isinstance(limit, Limit):
        raise RefusedError(ErrorCode.BAD_REQUEST, f"`limits` takes Limit objects, not {_format_value(limit)}")
    return {
        name: convert(value)
        for name, convert in _LIMIT_CONVERTERS.items()
        if (value := getattr(limit, name)) is not None
    }


def _convert_selections(selections: Any) -> list[dict[str, object]]:
    """Passes unknown names in `selections` through, for the server to refuse."""
    return [
        {
            name: _SELECTION_CONVERTERS[name](value) if name in _SELECTION_CONVERTERS else str(value)
            for name, value in selection.items()
            if value is not None
        }
        for selection in ([selections] if isinstance(selections, Mapping) else selections)
    ]


def _allow_collection(convert: Converter) -> Converter:
    return lambda value: list(map(convert, value)) if is_collection(value) else convert(value)


def _allow_none(convert: Converter) -> Converter:
    return lambda value: None if value is None else convert(value)


_convert_ids = _allow_collection(_convert_id)

# The converter of a column takes the value of one event.
_CONVERTERS_BY_TYPE: dict[object, Converter] = {
    argument_types.ID: _convert_id,
    argument_types.ID_COLUMN: _convert_id,
    argument_types.TAGS: _convert_id,
    argument_types.KEYS: _convert_ids,
    argument_types.TIME: _convert_time,
    argument_types.TIME_COLUMN: _convert_time,
    argument_types.DURATION: _convert_duration,
    argument_types.DURATIONS: _allow_collection(_convert_duration),
    argument_types.NUMBER_COLUMN: _convert_number,
    argument_types.NON_NEGATIVE_INTEGER: _convert_number,
    compound.TIME_OR_DATE: _convert_time_or_date,
    compound.STEP: _convert_step,
    compound.TAG_FILTER: _convert_tag_filter,
    compound.TAG_NAMES: _allow_collection(convert_tag_name),
    compound.GROUPING: _allow_collection(convert_tag_name),
    compound.LIMITS: _allow_collection(_convert_limit),
    shared.SELECTIONS: _convert_selections,
}
_CONVERTERS_BY_NAME: dict[str, Converter] = {
    "counter": lru_cache(4096, typed=True)(shared.COUNTER.read),
    "day": make_period_converter("%Y-%m-%d"),
    "week": make_period_converter("%G-W%V"),
    "month": make_period_converter("%Y-%m"),
    "tz": convert_zone,
    "sum": _convert_number,
}


def _get_converters(arguments: Iterable[Argument]) -> dict[str, Converter]:
    return {
        argument.name: _CONVERTERS_BY_NAME.get(argument.name)
        or _CONVERTERS_BY_TYPE.get(argument.type, argument.read)
        for argument in arguments
    }


ARGUMENTS = {
    method: {argument.name: argument for argument in (*command.required, *command.named)}
    for method, command in COMMANDS.items()
}
CONVERTERS = {method: _get_converters(arguments.values()) for method, arguments in ARGUMENTS.items()}
# These are one event with several keys, so their columns are short and are converted whole.
CONVERTERS["retract"]["keys"] = CONVERTERS["check"]["keys"] = _convert_ids
CONVERTERS["check"]["item"] = _allow_collection(_allow_none(_convert_id))
CONVERTERS["check"]["value"] = _allow_collection(_allow_none(_convert_number))
_LIMIT_CONVERTERS = _get_converters(compound.LIMIT_FIELDS)
_SELECTION_CONVERTERS = _get_converters(shared.RANGE)


def convert_argument(argument: Argument, value: object) -> object:
    """Returns the wire form of `value`. Raises only RefusedError, which the background sender relies on."""
    try:
        convert = _CONVERTERS_BY_TYPE.get(argument.type)
        return convert(value) if convert else argument.read(value)
    except RefusedError:
        raise
    except Exception as error:  # conversion runs the value's own methods
        raise make_conversion_error(argument, value, error) from error


def make_conversion_error(argument: Argument, value: object, cause: Exception) -> RefusedError:
    code = ErrorCode.BAD_ID if argument.type in ID_COLUMN_TYPES else argument.type.code
    return RefusedError(code, f"`{argument.name}` cannot be this {type(value).__name__}: {cause}")
