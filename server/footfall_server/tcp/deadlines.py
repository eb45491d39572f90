"""The connections that have to do something in time: authenticate, finish a frame, or close."""

import logging
from collections.abc import Iterator

import trio

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_server.limits import Limits
from footfall_server.tcp.connection import Connection
from footfall_server.tcp.poller import READABLE

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 7  # for the peer to read its replies and the reason, and to close


class Deadlines:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._deadlines: dict[Connection, float] = {}  # the oldest connection first

    def update(self, connection: Connection) -> None:
        session = connection.session
        if session.close_reason:
            if not connection.is_closing:
                connection.is_closing = True
                self._deadlines[connection] = trio.current_time() + _CLOSING_SECONDS
                level = logging.DEBUG if session.close_reason.code == ErrorCode.UNAVAILABLE else logging.INFO
                log.log(level, "closing %s: %s", connection.peer, session.close_reason)
        elif not session.is_authenticated:
            self._deadlines.setdefault(connection, trio.current_time() + self._limits.hello_seconds_max)
        elif not (session.buffered_bytes and connection.events & READABLE):
            self.discard(connection)
        elif connection not in self._deadlines or session.has_read_frame:
            self._deadlines[connection] = trio.current_time() + self._limits.frame_seconds_max
            session.has_read_frame = False

    def discard(self, connection: Connection) -> None:
        self._deadlines.pop(connection, None)

    def find_oldest_unauthenticated(self) -> Connection | None:
        return next(
            (connection for connection in self._deadlines if not connection.session.is_authenticated), None
        )

    def find_missed(self) -> Iterator[tuple[Connection, FootfallError]]:
        now, seconds = trio.current_time(), self._limits.frame_seconds_max
        for connection in [connection for connection, deadline in self._deadlines.items() if deadline <= now]:
            if connection.session.is_authenticated:
                error = FootfallError(ErrorCode.TOO_SLOW, f"a frame was not finished in {seconds} s")
            else:
                error = FootfallError(ErrorCode.UNAUTHORIZED, "no `hello` or AUTH with a token came in time")
            yield connection, error
