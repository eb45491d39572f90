"""One request, from its arguments to its outcome."""

from collections.abc import Mapping
from typing import Any

from footfall._encoding.conversion import ARGUMENTS, CONVERTERS, make_conversion_error
from footfall._encoding.event_ages import TimestampRuns
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import FootfallError, RefusedError

_REQUIRED_NAMES = {
    method: tuple(enumerate(argument.name for argument in command.required))
    for method, command in COMMANDS.items()
}


class Request:
    __slots__ = (
        "error",
        "event_count",
        "first_sent_at",
        "id",
        "is_buffered",
        "is_done",
        "method",
        "named",
        "required",
        "required_feature",
        "result",
        "seq",
        "timeout",
        "timestamps",
    )

    def __init__(
        self, method: str, required: list[Any], named: dict[str, Any], timeout: float | None = None
    ) -> None:
        self.method = method
        self.required = required
        self.named = named
        self.timeout = timeout
        self.timestamps: TimestampRuns = ()
        self.event_count = 0  # of a batch
        self.required_feature: str | None = None  # a name that the reply to `hello` must list in `features`
        self.is_buffered = False  # no caller waits for it, so a failure goes to the error reporter
        self.id = 0  # of its latest frame
        self.seq: int | None = None
        self.first_sent_at: float | None = None
        self.is_done = False
        self.result: Any = None
        self.error: FootfallError | None = None

    @property
    def was_sent(self) -> bool:
        return self.first_sent_at is not None

    def get_result(self) -> Any:
        if self.error:
            raise self.error
        return self.result


def build_request(
    method: str, required: list[Any], named: Mapping[str, object], timeout: float | None = None
) -> Request:
    """Converts `required` in place, and omits `named` values that are None. Raises RefusedError."""
    converters, converted = CONVERTERS[method], {}
    name = ""
    value: object = None
    try:
        for index, name in _REQUIRED_NAMES[method]:
            value = required[index]
            required[index] = converters[name](value)
        for name, value in named.items():
            if value is not None:
                converted[name] = converters[name](value)
    except RefusedError:
        raise
    except Exception as error:
        if name not in converters:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}") from None
        raise make_conversion_error(ARGUMENTS[method][name], value, error) from error
    return Request(method, required, converted, timeout)
