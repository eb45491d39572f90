"""Keeps the input and output of all connections within their limits, without letting one counter take them all."""

from collections.abc import Iterable
from operator import attrgetter

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_server.limits import Limits
from footfall_server.tcp.connection import Connection
from footfall_server.tcp.session_protocol import Dispatcher, Session


class Backpressure:
    """Half of the input limit is for requests that have started, and half for frames that have not."""

    def __init__(self, limits: Limits, dispatcher: Dispatcher) -> None:
        self._limits, self._dispatcher = limits, dispatcher
        self._half_bytes = limits.total_input_bytes_max // 2
        # From here on reads are small, and a connection that would only add to a backlog is not read at all.
        self._pressure_bytes = self._half_bytes // 4
        self._buffered_bytes = self._output_bytes = 0

    def is_under_pressure(self) -> bool:
        return self._dispatcher.started_bytes > self._pressure_bytes

    def has_queued_work(self) -> bool:
        """From here on a large request for a busy counter stays in its socket, where it costs no page faults."""
        return self._dispatcher.started_bytes > self._pressure_bytes // 8

    def has_many_unfinished_frames(self) -> bool:
        return self._buffered_bytes > self._pressure_bytes

    def should_pause(self, session: Session) -> bool:
        if session.close_reason or not self.has_queued_work():
            return False
        return (
            self._dispatcher.started_bytes > self._half_bytes
            or (session.is_waiting and self.is_under_pressure())
            or session.is_blocked_by_counter()
        )

    def prioritize(self, woken: dict[Connection, int]) -> Iterable[tuple[Connection, int]]:
        """While many frames are unfinished, the longest go first, so that they do not all grow to the limit."""
        if not self.has_many_unfinished_frames():
            return woken.items()
        return sorted(woken.items(), key=lambda item: -item[0].buffered_bytes)

    def update(self, connection: Connection) -> None:
        # The frame reader's scanner holds a second copy.
        buffered_bytes, output_bytes = 2 * connection.session.buffered_bytes, len(connection.session.output)
        self._buffered_bytes += buffered_bytes - connection.buffered_bytes
        self._output_bytes += output_bytes - connection.output_bytes
        connection.buffered_bytes, connection.output_bytes = buffered_bytes, output_bytes

    def find_excess(self, connections: Iterable[Connection]) -> tuple[Connection, FootfallError] | None:
        """Returns the connection that holds the most of what is over its limit, and the reason to close it."""
        if self._buffered_bytes > self._half_bytes:
            attribute = "buffered_bytes"
            message = "the server holds too many unfinished frames; send smaller batches"
        elif self._output_bytes > self._limits.total_output_bytes_max:
            attribute = "output_bytes"
            message = "the server holds too many unsent replies; read them sooner"
        else:
            return None
        return max(connections, key=attrgetter(attribute)), FootfallError(ErrorCode.TOO_LARGE, message)
