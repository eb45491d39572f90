"""The argument types that are maps, or that have several forms: filters, selections, limits and dates."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from footfall_protocol import arguments as argument_types
from footfall_protocol.arguments import (
    QUERY_KEYS_MAX,
    Argument,
    ArgumentType,
    abbreviate_value,
    read_duration,
    read_list,
    read_text,
    read_time,
)
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import MAP_BYTES_MAX, OVERSIZED_MAP
from footfall_protocol.ids import format_id

TAGS_MAX = 8
SELECTIONS_MAX = 16
LIMITS_MAX = CHECK_KEYS_MAX = 32
CALENDAR_STEPS = ("day", "week", "month")
LIMIT_STATISTICS = ("count", "sum", "distinct", "changes")


def _read_map(value: object) -> dict[object, object]:
    if value is OVERSIZED_MAP:
        raise ValueError(f"the request's maps take over {MAP_BYTES_MAX:,} bytes; give fewer values")
    if not isinstance(value, dict):
        raise TypeError
    return value


def _read_tag_value(value: object) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str | bytes) or value in ("", b""):
        raise TypeError
    return format_id(value)


def _read_tag_filter(value: object) -> dict[str, list[str]]:
    if not (tags := _read_map(value)):
        raise TypeError
    if len(tags) > TAGS_MAX:
        raise ValueError(f"it has {len(tags):,} tags and the limit is {TAGS_MAX}")
    return {
        read_text(name): list(map(_read_tag_value, read_list(values, QUERY_KEYS_MAX)))
        for name, values in tags.items()
    }


def _read_tag_names(value: object) -> list[str]:
    return list(map(read_text, read_list(value, TAGS_MAX)))


def _read_grouping(value: object) -> str | list[str]:
    if not (names := _read_tag_names(value)):
        raise TypeError
    return names[0] if isinstance(value, str | bytes) else names


def _read_step(value: object) -> int | str:
    is_calendar_step = isinstance(value, str | bytes) and read_text(value).lower() in CALENDAR_STEPS
    return read_text(value).lower() if is_calendar_step else read_duration(value)


def _read_time_or_date(value: object) -> int | str:
    if not isinstance(value, str | bytes):
        return read_time(value)
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", date := read_text(value)):
        raise TypeError
    return date


def _read_sum_limit(value: object) -> float:
    if (type(value) is int or type(value) is float) and 0 <= value < math.inf:
        return float(value)
    raise TypeError


def make_maps_reader(
    noun: str, fields: Iterable[Argument], length_max: int
) -> Callable[[object], list[dict[str, Any]]]:
    """Returns a reader of one map or an array of up to `length_max`, whose entries are among `fields`."""
    fields_by_name = {field.name: field for field in fields}

    def read_map(value: object) -> dict[str, Any]:
        entries = {read_text(name): entry for name, entry in _read_map(value).items()}
        if unknown := [name for name in entries if name not in fields_by_name]:
            raise RefusedError(
                ErrorCode.BAD_REQUEST,
                f"a {noun} has no {abbreviate_value(unknown[0])}; it has: {', '.join(fields_by_name)}",
            )
        return {
            name: fields_by_name[name].read(entry) for name, entry in entries.items() if entry is not None
        }

    return lambda value: list(map(read_map, read_list(value, length_max)))


TAG_FILTER = ArgumentType(
    f"a map of 1 to {TAGS_MAX} tag names, each to an id or an array of ids", _read_tag_filter
)
TAG_NAMES = ArgumentType(f"an array of up to {TAGS_MAX} tag names", _read_tag_names)
GROUPING = ArgumentType(f"a tag name, or an array of 1 to {TAGS_MAX}", _read_grouping)
STEP = ArgumentType("seconds, text such as 5m, or day, week or month", _read_step, ErrorCode.BAD_WINDOW)
TIME_OR_DATE = ArgumentType("a time in Unix seconds, or with `tz` a date as YYYY-MM-DD", _read_time_or_date)

LIMIT_FIELDS = (
    Argument("window", argument_types.DURATION, "How far from the event the limit reaches."),
    Argument("key", argument_types.ID, "The one key that it applies to. Default: each key."),
    Argument("count", argument_types.NON_NEGATIVE_INTEGER, "The most events."),
    Argument("sum", ArgumentType("a number, zero or more", _read_sum_limit), "The highest sum of values."),
    Argument("distinct", argument_types.NON_NEGATIVE_INTEGER, "The most distinct items."),
    Argument("changes", argument_types.NON_NEGATIVE_INTEGER, "The most changes of item."),
)
LIMITS = ArgumentType(
    f"an array of up to {LIMITS_MAX} maps such as {{window: 60, count: 3}}",
    make_maps_reader("limit", LIMIT_FIELDS, LIMITS_MAX),
)
