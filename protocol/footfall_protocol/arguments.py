"""The types that an argument can have, and how each is checked as it comes off the wire."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass

import msgpack

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import unwrap_packed
from footfall_protocol.times import SECOND_US, SECONDS_MAX, parse_duration, to_microseconds

NAME_BYTES_MAX = 256
WINDOWS_MAX = 32
QUERY_KEYS_MAX = 10_000


@dataclass(frozen=True, eq=False)
class ArgumentType:
    """`read` returns the checked value, with times in microseconds, or raises ValueError or TypeError."""

    expected: str
    read: Callable[[object], object]
    code: ErrorCode = ErrorCode.BAD_REQUEST


@dataclass(frozen=True)
class Argument:
    name: str
    type: ArgumentType
    help: str

    def read(self, value: object) -> object:
        try:
            return self.type.read(value)
        except TypeError, UnicodeError:
            problem = "" if self.name == "token" else f", not {abbreviate_value(value)}"
        except RefusedError:  # from an entry of a map
            raise
        except ValueError as error:
            raise RefusedError(ErrorCode.TOO_LARGE, f"`{self.name}` cannot be read: {error}") from None
        raise RefusedError(self.type.code, f"`{self.name}` must be {self.type.expected}{problem}")


def abbreviate_value(value: object) -> str:
    """Returns a value from the wire, truncated for a message."""
    if isinstance(value, msgpack.ExtType):
        return "an array or ext value"
    return ascii(value[:40]) if isinstance(value, str | bytes) else reprlib.repr(value)


def read_text(value: object) -> str:
    if isinstance(value, str):
        value = value.encode()
    if not isinstance(value, bytes) or not 0 < len(value) <= NAME_BYTES_MAX:
        raise TypeError
    return value.decode()


def read_time(value: object) -> int:
    if type(value) is int or type(value) is float:
        if abs(value) <= SECONDS_MAX:
            return to_microseconds(value)
    elif isinstance(value, msgpack.Timestamp) and abs(value.seconds) <= SECONDS_MAX:
        return int(value.seconds * SECOND_US + (value.nanoseconds + 500) // 1000)
    raise TypeError


def read_duration(value: object) -> int:
    if isinstance(value, str | bytes):
        try:
            value = parse_duration(read_text(value))
        except ValueError, OverflowError:
            raise TypeError from None
    if isinstance(value, msgpack.Timestamp) or (microseconds := read_time(value)) < 0:
        raise TypeError
    return microseconds


def read_list(value: object, length_max: int) -> list[object]:
    values = unwrap_packed(value, length_max)
    if not isinstance(values, list | tuple) or isinstance(values, msgpack.ExtType):
        return [values]
    if len(values) > length_max:
        raise ValueError(f"it has {len(values):,} values and the limit is {length_max:,}")
    return list(values)


def read_integer(value: object) -> int:
    if (type(value) is int or type(value) is float) and 0 <= value < 2**63 and value == int(value):
        return int(value)
    raise TypeError


def _make_type_reader(kind: type) -> Callable[[object], object]:
    def read(value: object) -> object:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return read


def _read_unchecked(value: object) -> object:
    return value


TEXT = ArgumentType(f"UTF-8 text of 1 to {NAME_BYTES_MAX} bytes", read_text)
TIME = ArgumentType("a time in Unix seconds", read_time)
DURATION = ArgumentType("zero or more seconds, or text such as 5m", read_duration, ErrorCode.BAD_WINDOW)
DURATIONS = ArgumentType(
    f"an array of up to {WINDOWS_MAX} windows, each zero or more seconds or text such as 5m",
    lambda value: [read_duration(window) for window in read_list(value, WINDOWS_MAX)],
    ErrorCode.BAD_WINDOW,
)
NON_NEGATIVE_INTEGER = ArgumentType("a whole number, zero or more", read_integer)
FLAG = ArgumentType("true or false", _make_type_reader(bool))
BYTES = ArgumentType("bin", _make_type_reader(bytes))
KEYS = ArgumentType(
    "an id or an array of ids", lambda value: read_list(value, QUERY_KEYS_MAX), ErrorCode.BAD_ID
)

# The server checks these in compiled code, one event at a time.
ID = ArgumentType("an id", _read_unchecked)
ID_COLUMN = ArgumentType("an id, or an array of ids", _read_unchecked)
TIME_COLUMN = ArgumentType("a time, or an array of times", _read_unchecked)
DURATION_COLUMN = ArgumentType("seconds, or an array of them", _read_unchecked)
NUMBER_COLUMN = ArgumentType("a number, or an array of numbers", _read_unchecked)
TAGS = ArgumentType("a map of tag names to ids, or to arrays of ids", _read_unchecked)
