"""RPC between nodes, of any size and duration, over small NATS requests with a short timeout.

The caller sends its request in chunks, then polls until it has all chunks of the reply. Each poll is answered
within `_POLL_SECONDS`, which distinguishes a slow node from a dead one.
"""

import math
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgpack
import numpy as np
import trio

from footfall_protocol.errors import FootfallError
from footfall_server.cluster.errors import capture_result
from footfall_server.cluster.messages import OperationResult
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.cluster.transport.nats_connection import (
    CHUNK_BYTES,
    REQUEST_TIMEOUT_SECONDS,
    NatsConnection,
)
from footfall_server.engine import serialization

_POLL_SECONDS = REQUEST_TIMEOUT_SECONDS / 3

_Handler = Callable[..., Awaitable[object]]


def split_chunks(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


@dataclass
class _IncomingCall:
    request_chunks: list[bytes] = field(default_factory=list)
    reply_chunks: list[bytes] = field(default_factory=list)  # unsent, in reverse order
    request_complete: trio.Event = field(default_factory=trio.Event)
    reply_ready: trio.Event = field(default_factory=trio.Event)
    cancel_scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class RpcEndpoint:
    """Arguments and results are the values that `serialization` encodes."""

    def __init__(self, connection: NatsConnection, settings: ClusterSettings) -> None:
        self._connection, self._settings = connection, settings
        self.node_id = secrets.token_hex(8)  # new for each process
        self._calls: dict[bytes, _IncomingCall] = {}

    async def call(self, node_id: str, *arguments: object) -> Any:
        """Raises the error that the other node raised, or UnavailableError."""
        subject, call_id = self._settings.get_subject("node", node_id), secrets.token_bytes(12)
        request_chunks, reply_chunks, is_last = split_chunks(_encode(arguments))[::-1], [], False
        index, chunk_count = 0, len(request_chunks)
        while not is_last:
            frame = msgpack.packb(
                (call_id, index, chunk_count, request_chunks.pop() if request_chunks else b"")
            )
            chunk, is_last = msgpack.unpackb(await self._connection.request(subject, frame))
            reply_chunks.append(chunk)
            index += 1
        error, result = _decode(reply_chunks)
        if error:
            raise FootfallError(*error)
        return result

    async def serve(self, handler: _Handler, *, task_status: trio.TaskStatus[None]) -> None:
        send_channel, frames = trio.open_memory_channel[tuple[bytes, str]](math.inf)
        self._connection.subscribe(
            self._settings.get_subject("node", self.node_id), lambda *frame: send_channel.send_nowait(frame)
        )
        task_status.started()
        async with trio.open_nursery() as nursery:
            async for frame, reply_subject in frames:
                call_id, index, chunk_count, chunk = msgpack.unpackb(frame)
                if index == 0:
                    self._calls[call_id] = _IncomingCall()
                    nursery.start_soon(self._execute_call, call_id, handler)
                if call := self._calls.get(call_id):
                    call.cancel_scope.deadline = trio.current_time() + 2 * REQUEST_TIMEOUT_SECONDS
                    if index < chunk_count:
                        call.request_chunks.append(chunk)
                    if index == chunk_count - 1:
                        call.request_complete.set()
                    nursery.start_soon(self._send_reply_chunk, call, reply_subject)

    async def _execute_call(self, call_id: bytes, handler: _Handler) -> None:
        call = self._calls[call_id]
        with call.cancel_scope:  # cancelled when the caller has its reply or stops polling
            await call.request_complete.wait()
            result = await capture_result(partial(handler, *_decode(call.request_chunks)))
            call.reply_chunks = split_chunks(_encode(OperationResult.from_result(result)))[::-1]
            call.reply_ready.set()
            await trio.sleep_forever()
        del self._calls[call_id]

    async def _send_reply_chunk(self, call: _IncomingCall, reply_subject: str) -> None:
        if call.request_complete.is_set():
            with trio.move_on_after(_POLL_SECONDS):
                await call.reply_ready.wait()
        chunk = call.reply_chunks.pop() if call.reply_chunks else b""
        if is_last := bool(chunk) and not call.reply_chunks:
            call.cancel_scope.cancel()
        self._connection.publish(reply_subject, msgpack.packb((chunk, is_last)))


def _encode(value: object) -> bytes:
    return b"".join(serialization.encode(value))


def _decode(chunks: list[bytes]) -> Any:
    return serialization.decode(np.frombuffer(b"".join(chunks), np.uint8))
