"""Reads a method's arguments from a query string or a JSON body, by their types in the command table."""

import base64
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, Never
from urllib.parse import parse_qs

from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol import shared_arguments as shared
from footfall_protocol.arguments import Argument, ArgumentType, abbreviate_value
from footfall_protocol.commands import Command
from footfall_protocol.errors import ErrorCode, RefusedError

CONTAINERS_MAX = 500_000  # of a body; two bytes of JSON can make an object of a hundred
NESTING_MAX = 32
SENDER_ARGUMENTS = frozenset(argument.name for argument in (*shared.NUMBERED, shared.SENT_AT))

_TIME_TYPES = (argument_types.TIME, argument_types.TIME_COLUMN, compound.TIME_OR_DATE)
_REPEATABLE_TYPES = (argument_types.KEYS, argument_types.ID_COLUMN, compound.GROUPING)
_DATE_LENGTH = len("YYYY-MM-DD")


def parse_query_string(command: Command, query_string: bytes) -> list[Any]:
    """Returns the `params` of the wire protocol, as does `parse_json_body`."""
    # Latin-1 keeps each byte, so that `%FF` can name an id that is not text.
    texts_by_name = parse_qs(query_string.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    named: dict[str, Any] = dict(texts_by_name)
    for argument in (*command.required, *command.named):
        if texts := texts_by_name.get(argument.name):
            named[argument.name] = _parse_values(argument, [text.encode("latin-1") for text in texts])
    return _build_params(command, named, "`{}=` in the query")


def parse_json_body(command: Command, body: bytes | bytearray) -> list[Any]:
    named = _parse_json("the body", body) if body else {}
    if not isinstance(named, dict):
        raise RefusedError(
            ErrorCode.BAD_REQUEST,
            'the body must be a JSON object of arguments, such as {"counter": "online"}',
        )
    if command.writes and (unsupported := SENDER_ARGUMENTS.intersection(named)):
        raise RefusedError(
            ErrorCode.UNSUPPORTED,
            f"HTTP has no `{min(unsupported)}`; give `event_id` so that a resent event counts once",
        )
    _convert_times(named, (*command.required, *command.named))
    return _build_params(command, named, "`{}` in the JSON object")


def _build_params(command: Command, named: dict[str, Any], location_template: str) -> list[Any]:
    for argument in command.required:
        if named.get(argument.name) is None:
            location = location_template.format(argument.name)
            raise RefusedError(ErrorCode.BAD_REQUEST, f"{command.name} needs {location}")
    return [*(named.pop(argument.name) for argument in command.required), named]


def _parse_values(argument: Argument, values: list[bytes]) -> object:
    if argument.type is compound.GROUPING and len(values) == 1:
        return values[0]
    if argument.type in _REPEATABLE_TYPES:
        return values
    if argument.type is argument_types.DURATIONS:
        return b",".join(values).split(b",")
    if argument.type is shared.SELECTIONS:
        parsed = [_parse_json(f"`{argument.name}`", value) for value in values]
        return _convert_selections([member for value in parsed for member in _wrap_in_list(value)])
    if len(values) > 1:
        raise RefusedError(ErrorCode.BAD_REQUEST, f"`{argument.name}` takes one value; give it once")
    if argument.type is compound.TAG_FILTER:
        return _parse_json(f"`{argument.name}`", values[0])
    return _parse_text(argument, values[0].decode("latin-1")) if argument.type in _PARSERS else values[0]


def _wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _convert_times(named: dict[str, Any], arguments: tuple[Argument, ...]) -> None:
    """Replaces times that are text, as JavaScript writes a `Date`."""
    for argument in arguments:
        if (value := named.get(argument.name)) is None:
            continue
        if argument.type is shared.SELECTIONS:
            _convert_selections(_wrap_in_list(value))
        elif argument.type in _TIME_TYPES and isinstance(value, str):
            named[argument.name] = _parse_text(argument, value)
        elif argument.type in _TIME_TYPES and isinstance(value, list) and str in set(map(type, value)):
            named[argument.name] = [
                _parse_text(argument, time) if type(time) is str else time for time in value
            ]


def _convert_selections(selections: list[Any]) -> list[Any]:
    for selection in selections:
        if isinstance(selection, dict):
            _convert_times(selection, shared.RANGE)
    return selections


def _parse_text(argument: Argument, text: str) -> object:
    parse, expected = _PARSERS[argument.type]
    try:
        return parse(text)
    except ValueError, KeyError, OverflowError:
        message = f"`{argument.name}` must be {expected}, not {abbreviate_value(text)}"
        raise RefusedError(argument.type.code, message) from None


def _parse_time(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        if (moment := datetime.fromisoformat(text)).tzinfo is None:
            raise
        return moment.timestamp()


def _parse_time_or_date(text: str) -> float | str:
    return text if len(text) == _DATE_LENGTH and text.count("-") == 2 else _parse_time(text)


_TIME_FORMS = "Unix seconds, or ISO 8601 with Z or an offset (in a URL, write + as %2B)"
_PARSERS: dict[ArgumentType, tuple[Callable[[str], object], str]] = {
    argument_types.TIME: (_parse_time, _TIME_FORMS),
    argument_types.TIME_COLUMN: (_parse_time, _TIME_FORMS),
    compound.TIME_OR_DATE: (_parse_time_or_date, f"{_TIME_FORMS}, or with `tz` a date as YYYY-MM-DD"),
    argument_types.NON_NEGATIVE_INTEGER: (int, argument_types.NON_NEGATIVE_INTEGER.expected),
    argument_types.FLAG: (
        lambda text: {"true": True, "false": False}[text.lower()],
        argument_types.FLAG.expected,
    ),
}


def _parse_json(subject: str, data: bytes | bytearray) -> Any:
    container_count = data.count(b"[") + data.count(b"{")
    if container_count > CONTAINERS_MAX:
        raise RefusedError(
            ErrorCode.TOO_LARGE,
            f"{subject} has over {CONTAINERS_MAX:,} of `[` and `{{`; send smaller batches",
        )
    try:
        value = _DECODER.decode(data.decode("utf-8-sig"))
        if container_count > NESTING_MAX:
            _check_nesting(value)
    except RecursionError:
        raise RefusedError(ErrorCode.TOO_LARGE, f"{subject} nests over {NESTING_MAX} deep") from None
    except ValueError as error:
        raise RefusedError(ErrorCode.BAD_REQUEST, f"{subject} is not valid JSON in UTF-8: {error}") from None
    return value


def _check_nesting(value: object) -> None:
    level = [value]
    for _ in range(NESTING_MAX + 1):
        if not (containers := [member for member in level if type(member) in (list, dict)]):
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container  # type: ignore[arg-type]
    raise RecursionError


def _decode_object(members: list[tuple[str, Any]]) -> object:
    if len(members) == 1 and members[0][0] == "base64" and isinstance(members[0][1], str):
        return base64.b64decode(members[0][1], validate=True)
    if len(decoded := dict(members)) < len(members):
        raise ValueError("an object has the same name twice")
    return decoded


def _reject_constant(name: str) -> Never:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(object_pairs_hook=_decode_object, parse_constant=_reject_constant)
