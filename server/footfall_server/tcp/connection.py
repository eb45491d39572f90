"""One socket, and the session that it feeds."""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from footfall_server.tcp.poller import READABLE
from footfall_server.tcp.session_protocol import CreateSession, Read

TLS_RECORD_BYTES = 16 * 1024
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

_KEEPALIVE_IDLE_SECONDS = 60


class Connection:
    __slots__ = (
        "buffered_bytes",
        "descriptor",
        "events",
        "has_ended",
        "has_tls",
        "is_closing",
        "is_shut_down",
        "output_bytes",
        "peer",
        "read_into",
        "session",
        "socket",
    )

    def __init__(
        self,
        accepted: socket.socket,
        peer: str,
        tls: ssl.SSLContext | None,
        create_session: CreateSession,
        wake: Callable[[Connection], None],
    ) -> None:
        accepted.setblocking(False)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        if hasattr(socket, "TCP_KEEPIDLE"):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_IDLE_SECONDS)
        # The first read does the handshake.
        self.socket = (
            tls.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False) if tls else accepted
        )
        self.descriptor, self.peer, self.events = self.socket.fileno(), peer, READABLE
        # Returns 0 at the end of the input, and raises WOULD_BLOCK or another OSError.
        self.read_into: Read = partial(_read_records, self.socket) if tls else self.socket.recv_into
        self.session = create_session(self.descriptor, peer, self.socket.send, partial(wake, self))
        self.has_tls = tls is not None
        self.has_ended = False  # the peer will send no more
        self.is_closing = self.is_shut_down = False
        self.buffered_bytes = self.output_bytes = 0  # as last added to the totals

    def write(self) -> None:
        """Sends what the socket will take of the session's output. Raises OSError if the connection is broken."""
        output = self.session.output
        with suppress(*WOULD_BLOCK):
            while output:
                del output[: self.socket.send(output)]

    def shut_down_output(self) -> None:
        """Closing with input unread would reset the connection, and lose the last output."""
        self.is_shut_down = True
        self.socket.shutdown(socket.SHUT_WR)


def _read_records(tls_socket: socket.socket, buffer: memoryview) -> int:
    """Never leaves part of a record inside the TLS layer, where the poller would not see it."""
    total = size = tls_socket.recv_into(buffer)
    with suppress(*WOULD_BLOCK):
        while size == TLS_RECORD_BYTES <= len(buffer) - total:
            total += (size := tls_socket.recv_into(buffer[total:]))
    return total
