"""Sends requests through a session that has no socket, so that HTTP shares the compiled request path."""

import io
from collections.abc import Sequence
from typing import Any

import msgpack
import trio

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import REPLY, encode_request
from footfall_server.auth import Authenticator, Grant
from footfall_server.engine.service import Service
from footfall_server.msgpack_rpc.dispatcher import Dispatcher
from footfall_server.msgpack_rpc.session import Session

_NO_DESCRIPTOR = -1
_IDLE_CONNECTIONS_MAX = 128


class LocalClient:
    def __init__(self, service: Service, dispatcher: Dispatcher) -> None:
        self._service, self._dispatcher = service, dispatcher
        # A new session costs as much as a batch does. The least recently used is first.
        self._idle_connections: dict[tuple[Grant, str], _Connection] = {}

    async def run_pipeline(
        self, requests: Sequence[tuple[str, list[Any]]], grant: Grant, peer: str
    ) -> list[Any]:
        """Returns each request's result, or its RefusedError. Writes that have started outlast a cancellation."""
        data = _encode_requests(requests)
        connection = self._idle_connections.pop((grant, peer), None) or _Connection(
            self._service, self._dispatcher, grant, peer
        )
        results = await connection.exchange(data, len(requests))
        self._idle_connections[grant, peer] = connection
        if len(self._idle_connections) > _IDLE_CONNECTIONS_MAX:
            del self._idle_connections[next(iter(self._idle_connections))]
        return results


class _Connection:
    def __init__(self, service: Service, dispatcher: Dispatcher, grant: Grant, peer: str) -> None:
        self._dispatcher, self._replies = dispatcher, _ReplyCollector()
        self._session = Session(
            service,
            dispatcher,
            Authenticator(),
            _NO_DESCRIPTOR,
            peer,
            self._replies.write,
            self._replies.wake,
        )
        self._session.set_grant(grant)

    async def exchange(self, data: bytes, request_count: int) -> list[Any]:
        """Does for the session what the event loop would. After an exception, the connection is closed."""
        session, replies, source = self._session, self._replies, io.BytesIO(data)
        replies.results = []
        try:
            while True:
                if source.tell() < len(data) and session.wants_input:
                    session.receive(source.readinto, len(data) - source.tell())
                else:
                    session.advance()
                self._dispatcher.flush()
                if session.close_reason:
                    raise session.close_reason
                if len(replies.results) == request_count:
                    return replies.results
                await replies.wait()
        except BaseException:
            session.abandon()
            raise


class _ReplyCollector:
    def __init__(self) -> None:
        self.results: list[Any] = []
        self._unpacker, self._progress = msgpack.Unpacker(read_size=1024, max_buffer_size=0), trio.Event()

    def write(self, data: bytes | memoryview) -> int:
        self._unpacker.feed(data)
        for frame in self._unpacker:
            if frame[0] == REPLY:
                self.results.append(RefusedError.from_wire(frame[2]) if frame[2] else frame[3])
        self.wake()
        return len(data)

    def wake(self) -> None:
        self._progress.set()

    async def wait(self) -> None:
        await self._progress.wait()
        self._progress = trio.Event()


def _encode_requests(requests: Sequence[tuple[str, list[Any]]]) -> bytes:
    try:
        return b"".join([encode_request(0, method, params) for method, params in requests])
    except OverflowError:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, "an integer has over 64 bits; send such an id as text"
        ) from None
    except UnicodeError:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, "a text has an unpaired surrogate, so it is not Unicode"
        ) from None
