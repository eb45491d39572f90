"""The constructor arguments of both clients."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
lazy import ssl

from footfall.errors import WriteError
from footfall_protocol import DEFAULT_PORT
from footfall_protocol.errors import ErrorCode, RefusedError

DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"

type Tls = bool | ssl.SSLContext  # `dataclass` would evaluate a plain annotation, and so import ssl


def get_default_address() -> str:
    return os.environ.get("FOOTFALL_SERVER") or DEFAULT_ADDRESS


@dataclass(frozen=True, eq=False)
class Options:
    """
    address: `host:port`, or several to fail over between. Default: FOOTFALL_SERVER, or the local server.
    token: the server's access token. Default: FOOTFALL_TOKEN; "" sends none.
    tls: True to verify the server against the system's authorities, or a context of your own.
    timeout: seconds that a call waits, unless it names its own.
    on_error: called with each failure of buffered events.
    buffer_events_max: the most events that wait for the server's acknowledgement.
    drop_when_full: drop and count events that find the buffer full, instead of waiting for capacity.
    fail_fast: until a server has been reached once, fail calls as soon as every address has been tried.
    """

    address: str | Sequence[str] = field(default_factory=get_default_address)
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    tls: Tls = False
    timeout: float = 10.0
    on_error: Callable[[WriteError], object] | None = None
    buffer_events_max: int = 1_000_000
    drop_when_full: bool = False
    fail_fast: bool = False

    def __post_init__(self) -> None:
        if self.token is None:
            object.__setattr__(self, "token", os.environ.get("FOOTFALL_TOKEN", "").strip() or None)
        if self.token and not (isinstance(self.token, str) and self.token.isprintable()):
            raise RefusedError(
                ErrorCode.BAD_REQUEST, "the token must be one line of text; strip its line ending"
            )
        if self.tls and self.tls is not True and not hasattr(self.tls, "wrap_socket"):
            raise RefusedError(
                ErrorCode.BAD_REQUEST, f"`tls` must be True, False or an ssl.SSLContext, not {self.tls!r}"
            )
        if not isinstance(self.timeout, int | float):
            raise RefusedError(
                ErrorCode.BAD_REQUEST, f"`timeout` must be a number of seconds, not {self.timeout!r}"
            )
        if not self.timeout > 0:
            raise RefusedError(ErrorCode.BAD_REQUEST, f"`timeout` must be above zero, not {self.timeout!r}")
        if self.buffer_events_max < 1:
            problem = f"`buffer_events_max` must be at least 1, not {self.buffer_events_max!r}"
            raise RefusedError(ErrorCode.BAD_REQUEST, problem)
