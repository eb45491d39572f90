"""Accepts HTTP connections, and bounds their number and their time."""

import logging
import socket
import ssl
from functools import partial

import trio
from starlette.types import ASGIApp, Receive, Scope, Send

from footfall_server.web.http_connection import HttpConnection

log = logging.getLogger(__name__)

CONNECTIONS_MAX = 128
REQUEST_SECONDS_MAX = 30  # from the end of a request's headers to the end of its response
_ACCEPT_PAUSE_SECONDS = 0.1


class Listener:
    def __init__(self, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        self._app, self._tls = app, tls
        # One for each connection, the least recently used first.
        self._cancel_scopes: dict[trio.CancelScope, None] = {}
        self._busy_scopes: set[trio.CancelScope] = set()  # of those with a request in progress

    async def run(self, listening_socket: socket.socket) -> None:
        """Serves until it is cancelled, and leaves `listening_socket` open."""
        async with (
            trio.SocketListener(trio.socket.from_stdlib_socket(listening_socket.dup())) as listener,
            trio.open_nursery() as nursery,
        ):
            while True:
                try:
                    stream = await listener.accept()
                except OSError as error:
                    log.warning("cannot accept an HTTP connection: %s", error)
                    await trio.sleep(_ACCEPT_PAUSE_SECONDS)
                else:
                    nursery.start_soon(self._serve_connection, stream, self._admit_connection())

    def _admit_connection(self) -> trio.CancelScope:
        # Idle sockets must neither lock out a health check nor displace a write in progress.
        if len(self._cancel_scopes) >= CONNECTIONS_MAX:
            evicted = min(self._cancel_scopes, key=self._busy_scopes.__contains__)
            del self._cancel_scopes[evicted]
            evicted.cancel()
        cancel_scope = trio.move_on_after(REQUEST_SECONDS_MAX)
        self._cancel_scopes[cancel_scope] = None
        return cancel_scope

    async def _answer_request(
        self, cancel_scope: trio.CancelScope, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if cancel_scope in self._cancel_scopes:
            self._cancel_scopes[cancel_scope] = self._cancel_scopes.pop(cancel_scope)
            cancel_scope.relative_deadline = REQUEST_SECONDS_MAX
        self._busy_scopes.add(cancel_scope)
        try:
            await self._app(scope, receive, send)
        finally:
            self._busy_scopes.remove(cancel_scope)

    async def _serve_connection(self, transport: trio.SocketStream, cancel_scope: trio.CancelScope) -> None:
        stream: trio.abc.Stream = transport
        if self._tls:
            stream = trio.SSLStream(transport, self._tls, server_side=True, https_compatible=True)
        try:
            with cancel_scope:
                app = partial(self._answer_request, cancel_scope)
                await HttpConnection(stream, transport.socket.getpeername()[:2], app).serve()
        except (trio.BrokenResourceError, OSError) as error:
            log.debug("an HTTP connection failed: %s", error)
        except Exception:
            log.exception("failed on an HTTP request")
        finally:
            transport.socket.close()
            self._cancel_scopes.pop(cancel_scope, None)
