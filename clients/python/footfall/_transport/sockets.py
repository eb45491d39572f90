"""Opens connections. Both clients do this in a background thread."""

import importlib
import socket
lazy import ssl

from footfall._encoding.reply_reader import HELLO_ID, RECEIVE_BYTES, ReplyReader
from footfall._state.failover import Address
from footfall.errors import UNTRUSTED
from footfall.options import Tls
from footfall_protocol.errors import RefusedError
from footfall_protocol.framing import encode_request
from footfall_protocol.replies import HelloReply

# Keepalive keeps an idle connection open through NATs, and ends one whose peer has vanished.
_TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def import_connection_modules(tls: Tls) -> None:
    """Imports what connecting would import in the background thread. A fork during that breaks the child."""
    importlib.import_module("encodings.idna")  # for host names
    if tls:
        importlib.import_module("ssl")


def create_tls_context(tls: Tls) -> ssl.SSLContext | None:
    return ssl.create_default_context() if tls is True else tls or None


def open_connection(
    address: Address,
    timeout: float,
    tls: ssl.SSLContext | None,
    token: str | None,
    sender_id: str | None = None,
) -> tuple[socket.socket, HelloReply]:
    """Returns a non-blocking socket and the reply to its `hello`."""
    connection = socket.create_connection(address, timeout)
    try:
        _set_socket_options(connection)
        if tls:
            connection = _start_tls(connection, tls, address.host)
        connection.sendall(encode_request(HELLO_ID, "hello", [{"token": token or None, "sender": sender_id}]))
        reader = ReplyReader()
        while not (hello := reader.read_hello(connection.recv(RECEIVE_BYTES))):
            pass
        connection.setblocking(False)
    except BaseException:
        connection.close()
        raise
    return connection, hello


def get_would_block_errors(tls: ssl.SSLContext | None) -> tuple[type[OSError], ...]:
    """Returns the errors that a socket from `open_connection` raises when it is not ready."""
    if not tls:
        return (BlockingIOError,)
    return ssl.SSLWantReadError, ssl.SSLWantWriteError


def _set_socket_options(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _start_tls(connection: socket.socket, tls: ssl.SSLContext, host: str) -> socket.socket:
    try:
        return tls.wrap_socket(connection, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        problem = f"the server's certificate is not trusted ({error.verify_message})"
        raise RefusedError(UNTRUSTED, f"{problem}; check the host name, or trust its authority") from None
