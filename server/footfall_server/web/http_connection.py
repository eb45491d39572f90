"""One HTTP/1.1 connection: llhttp parses its requests, and an ASGI application answers them in order.

No ASGI server for trio keeps this port's limits through a public interface. Hypercorn and Anycorn have no cap on
connections, wait forever for a client that does not read, and let one connection's exception end the process.
"""

from collections import deque
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache, partial
from http import HTTPStatus
from time import time
from urllib.parse import unquote

import httptools
import trio
from starlette.types import ASGIApp, Message, Scope

HEADER_BYTES_MAX = 16 * 1024
HEADER_SECONDS_MAX = 5  # also for a TLS handshake, and between requests

_READ_BYTES = 64 * 1024
_ASGI = {"version": "3.0", "spec_version": "2.4"}

type _Headers = list[tuple[bytes, bytes]]


class _InvalidRequestError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        self.status, self.message = status, message


@dataclass(slots=True)
class _Exchange:
    """A request, and the progress of its response."""

    target: bytes = b""
    headers: _Headers = field(default_factory=list)
    method: str = ""  # set once the headers are complete
    version: str = ""
    body: bytearray = field(default_factory=bytearray)  # what the application has not received
    is_complete: bool = False
    keeps_alive: bool = False
    expects_continue: bool = False
    response_head: bytes = b""  # waits for the first part of the body, to share its packet


class _RequestParser:
    """Turns bytes into `exchanges`. llhttp calls the `on_` methods."""

    def __init__(self) -> None:
        self.exchanges: deque[_Exchange] = deque()  # those whose headers are complete
        self._parser, self._exchange = httptools.HttpRequestParser(self), _Exchange()
        self._unparsed_bytes = 0  # fed since the end of the last headers or the last part of a body

    def feed(self, data: bytes) -> None:
        self._unparsed_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                raise _InvalidRequestError(HTTPStatus.BAD_REQUEST, f"invalid HTTP/1.1: {error}") from None
        if self._unparsed_bytes > HEADER_BYTES_MAX:
            raise _InvalidRequestError(
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                f"the request line and headers exceed {HEADER_BYTES_MAX:,} bytes; send long arguments by POST",
            )

    def _decline_upgrade(self) -> bytes:
        """Returns the last request's head to parse again without `Upgrade`, which makes llhttp skip the body.

        Java's client offers HTTP/2 that way with every request.
        """
        exchange, self._parser = self.exchanges.pop(), httptools.HttpRequestParser(self)
        if exchange.method == "CONNECT":
            raise _InvalidRequestError(HTTPStatus.BAD_REQUEST, "this server is not a proxy")
        line = b"%s %s HTTP/%s\r\n" % (exchange.method.encode(), exchange.target, exchange.version.encode())
        return line + _encode_headers([header for header in exchange.headers if header[0] != b"upgrade"])

    def on_message_begin(self) -> None:
        self._exchange = _Exchange()

    def on_url(self, fragment: bytes) -> None:
        self._exchange.target += fragment

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._exchange.method:  # trailers are ignored
            self._exchange.headers.append((name.lower(), value))
            self._exchange.expects_continue |= name.lower() == b"expect"

    def on_headers_complete(self) -> None:
        exchange, parser, self._unparsed_bytes = self._exchange, self._parser, 0
        exchange.method, exchange.version = parser.get_method().decode(), parser.get_http_version()
        exchange.keeps_alive = exchange.version == "1.1" and parser.should_keep_alive()
        self.exchanges.append(exchange)

    def on_body(self, data: bytes) -> None:
        self._exchange.body += data
        self._unparsed_bytes = 0

    def on_message_complete(self) -> None:
        self._exchange.is_complete = True


class HttpConnection:
    def __init__(self, stream: trio.abc.Stream, peer: tuple[str, int], app: ASGIApp) -> None:
        self._stream, self._app, self._parser = stream, app, _RequestParser()
        scheme = "https" if isinstance(stream, trio.SSLStream) else "http"
        self._scope: dict[str, object] = {"type": "http", "asgi": _ASGI, "scheme": scheme, "client": peer}

    async def serve(self) -> None:
        """Returns when the connection is to be closed. Raises what the stream or the application raises."""
        try:
            while exchange := await self._read_head():
                scope = self._create_scope(exchange)
                await self._app(scope, partial(self._receive, exchange), partial(self._send, exchange))
                if not exchange.keeps_alive:
                    break
            else:
                return
        except _InvalidRequestError as error:
            head = _encode_head(error.status, [(b"content-type", b"text/plain"), (b"connection", b"close")])
            await self._stream.send_all(head + error.message.encode() + b"\n")
        await self._discard_input()

    async def _read_head(self) -> _Exchange | None:
        with trio.move_on_after(HEADER_SECONDS_MAX):
            while not self._parser.exchanges and await self._read():
                pass
        return self._parser.exchanges.popleft() if self._parser.exchanges else None

    async def _read(self) -> bool:
        self._parser.feed(data := bytes(await self._stream.receive_some(_READ_BYTES)))
        return bool(data)

    async def _discard_input(self) -> None:
        """Closing with input unread would reset the connection, and lose the response."""
        with trio.move_on_after(HEADER_SECONDS_MAX):
            if isinstance(self._stream, trio.SocketStream):
                await self._stream.send_eof()
            while await self._stream.receive_some(_READ_BYTES):
                pass

    def _create_scope(self, exchange: _Exchange) -> Scope:
        try:
            url = httptools.parse_url(exchange.target)
        except httptools.HttpParserError:
            raise _InvalidRequestError(HTTPStatus.BAD_REQUEST, "invalid request target") from None
        return self._scope | {
            "http_version": exchange.version,
            "method": exchange.method,
            "path": unquote(url.path or b"/"),
            "raw_path": url.path or b"/",
            "query_string": url.query or b"",
            "headers": exchange.headers,
        }

    async def _receive(self, exchange: _Exchange) -> Message:
        try:
            while not (exchange.body or exchange.is_complete):
                if exchange.expects_continue:
                    exchange.expects_continue = False
                    await self._stream.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
                if not await self._read():
                    return {"type": "http.disconnect"}
        except _InvalidRequestError, trio.BrokenResourceError:
            return {"type": "http.disconnect"}
        body, exchange.body = bytes(exchange.body), bytearray()
        return {"type": "http.request", "body": body, "more_body": not exchange.is_complete}

    async def _send(self, exchange: _Exchange, message: Message) -> None:
        if message["type"] == "http.response.start":
            status, headers = message["status"], list(message["headers"])
            has_length = status == HTTPStatus.NOT_MODIFIED or b"content-length" in dict(headers)
            exchange.keeps_alive &= exchange.is_complete and has_length
            if not exchange.keeps_alive:
                headers.append((b"connection", b"close"))
            exchange.response_head = _encode_head(status, headers)
        else:
            head, exchange.response_head = exchange.response_head, b""
            await self._stream.send_all(
                head + (b"" if exchange.method == "HEAD" else message.get("body", b""))
            )


def _encode_head(status: int, headers: _Headers) -> bytes:
    return _encode_status_and_date(status, int(time())) + _encode_headers(headers)


@lru_cache(maxsize=8)
def _encode_status_and_date(status: int, seconds: int) -> bytes:
    date = formatdate(seconds, usegmt=True)
    return f"HTTP/1.1 {status:d} {HTTPStatus(status).phrase}\r\ndate: {date}\r\n".encode()


def _encode_headers(headers: _Headers) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers]) + b"\r\n"
