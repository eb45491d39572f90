"""One connection's requests, from bytes in to bytes out. Its I/O is two functions that it is given.

Requests take effect and are answered in order. Input goes straight into the dispatcher's table, and comes back
here only if the decoder leaves some of it. A request that Python handles waits until those before it are
answered, and blocks those behind it. A connection whose first byte is `*` speaks RESP: its commands are
transcoded to frames as they arrive, and its replies as they leave.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from footfall_protocol.commands import Command, find_command
from footfall_protocol.errors import ErrorCode, FootfallError, FramingError, RefusedError
from footfall_protocol.framing import CLOSING, FrameReader, decode_frame, encode_notification, encode_reply
from footfall_server.auth import Authenticator, Grant, authorize_request
from footfall_server.engine.service import Service
from footfall_server.msgpack_rpc.dispatcher import Dispatcher
from footfall_server.msgpack_rpc.envelope import open_envelope, peek_counter
from footfall_server.msgpack_rpc.identity import Identity
from footfall_server.msgpack_rpc.input_table import BUFFERED, RECEIVED, VALIDATED, measure_delay
from footfall_server.msgpack_rpc.reply_queue import ReplyQueue
from footfall_server.resp.command_transcoder import ARRAY_LEAD, REQUEST_ID
from footfall_server.resp.connection import RespConnection

_TIME_SLICE_SECONDS = 0.002
_REQUEST_BYTES = 4096  # what any request takes while the backend has it
_PREFIX_BYTES_MAX = 64 * 1024  # of an incomplete frame that is decoded again with the next input
_SMALL_FRAME_BYTES = 1024
_PIPELINED_METHODS = frozenset({"create", "drop"})  # these need not wait for each other's commits
_REPLY_LEAD = encode_reply(0, None, None)[:1]


class Session(ReplyQueue):
    __slots__ = (
        *("_dispatcher", "_identity", "_reader", "_resp", "_service"),
        *("_has_frames", "_has_protocol", "_is_head_rejected", "_is_head_validated", "_is_streaming"),
        *("_is_abandoned", "_is_exclusive", "_is_lead_sent", "_prefers_python"),
        *("_running_count", "_running_query_id"),
        *("address", "close_reason", "descriptor", "has_read_frame"),
    )

    def __init__(
        self,
        service: Service,
        dispatcher: Dispatcher,
        authenticator: Authenticator,
        descriptor: int,
        peer: str,
        write: Callable[[bytes | memoryview], int],
        wake: Callable[[], None],
    ) -> None:
        super().__init__(service.limits, write, wake)
        self._service, self._dispatcher, self._reader = service, dispatcher, FrameReader(0)
        self._identity = Identity(service, authenticator, peer)
        self.address = self._identity.state.address
        self.descriptor = self._identity.state.descriptor = descriptor
        self._resp: RespConnection | None = None
        self._has_protocol = False  # the first byte selects it
        self._has_frames = False  # whether the buffer may hold a complete frame
        # What the decoder and Python have made of the first frame in the buffer.
        self._is_head_rejected = self._is_head_validated = False
        self._prefers_python = False  # the last frame was not for the table
        self._is_streaming = False  # the last input ended inside a frame, after complete ones
        self._running_count = 0  # of requests that Python has started
        self._is_exclusive = False  # whether the one that is running blocks all others
        self._running_query_id: int | None = None
        self._is_lead_sent = self._is_abandoned = False
        self.has_read_frame = False  # since the event loop last cleared this
        self.close_reason: FootfallError | None = None

    def set_grant(self, grant: Grant | None) -> None:
        """For a client inside the server, which has authenticated its request and sends MessagePack-RPC."""
        self._identity.set_grant(grant)
        self._has_protocol = True

    def refresh_grant(self) -> None:
        """Applies reloaded tokens to the requests that have not started."""
        if not self._identity.refresh_grant():
            self.close(RefusedError(ErrorCode.UNAUTHORIZED, "the token has been revoked"))

    @property
    def is_authenticated(self) -> bool:
        return self._identity.grant is not None

    @property
    def has_frames(self) -> bool:
        return self._has_frames

    @property
    def wants_input(self) -> bool:
        return (
            not self._has_frames
            and len(self.output) < self._limits.output_bytes_max
            and self._pending_bytes < self._limits.input_bytes_max
        )

    @property
    def can_be_idle(self) -> bool:
        is_busy = self.buffered_bytes or self._running_count or self.output or self.close_reason
        is_ready = self._has_protocol and self._identity.grant is not None
        return is_ready and not is_busy and self._pending_bytes < self._limits.input_bytes_max

    @property
    def buffered_bytes(self) -> int:
        return len(self._reader.buffer) + (len(self._resp.reader.buffer) if self._resp else 0)

    def is_blocked_by_counter(self) -> bool:
        """Whether the buffer starts with a large request for a counter that is busy with long work."""
        if self.buffered_bytes <= _SMALL_FRAME_BYTES:
            return False
        if self._resp and not self._reader.buffer:
            return self._service.backend.is_locked(self._resp.reader.peek_counter())
        return self._service.backend.is_locked(peek_counter(self._reader.buffer[:_SMALL_FRAME_BYTES]))

    def close(self, reason: FootfallError) -> None:
        """Takes no more requests. The reason follows the replies that are still to come."""
        if self.close_reason:
            return
        if not self._resp:
            notice = encode_notification(CLOSING, [str(reason)])
        elif self.buffered_bytes or not self.is_authenticated:
            notice = encode_reply(REQUEST_ID, str(reason), None)
        else:  # a Redis client takes a reply without a command for a fault of the protocol
            notice = b""
        self._stop_reading(reason)
        self._service.metrics.refused_requests[reason.code] += 1
        self.deliver(self.issue_ticket(0), notice)
        self._wake()

    def abandon(self) -> None:
        """The peer is gone. Writes that have started complete, and a queued query is dropped."""
        self._stop_reading(FootfallError(ErrorCode.UNAVAILABLE, "the connection is closed"))
        self.output.clear()
        # This also ends the cycles that would keep the connection alive.
        self._is_abandoned, self._wake, self._write = True, _do_nothing, len

    def probe_peer(self) -> None:
        """For when the peer has ended its output while a query waits. Sends the first byte of the reply early, which
        makes the socket fail if the peer has closed it and is not just waiting. In RESP that byte is unknown."""
        if self._running_query_id is not None and not (self._is_lead_sent or self._resp):
            self.send(_REPLY_LEAD)
            self._is_lead_sent = True

    def _stop_reading(self, reason: FootfallError) -> None:
        self.close_reason, self._has_frames, self._reader, self.is_idle = reason, False, FrameReader(0), False
        if self._resp:
            self._resp.reader.buffer.clear()

    def receive(self, read_into: Callable[[memoryview], int], size_max: int) -> int:
        """Takes what `read_into` provides, and returns its size. Call it only if the session wants input."""
        buffer, was_idle = self._reader.buffer, self.can_be_idle
        if not self._resp and (was_idle or (self._is_streaming and len(buffer) <= _PREFIX_BYTES_MAX)):
            prefix_bytes = len(buffer)
            size = self._dispatcher.receive(
                self, partial(self._read_after_buffer, read_into), prefix_bytes + size_max
            )
            return max(size - prefix_bytes, 0)
        data = np.empty(size_max, np.uint8).data
        size = read_into(data)
        if not size or self.close_reason:
            return size
        if not self._has_protocol and data[0] == ARRAY_LEAD:
            self._resp = RespConnection(self._identity)
            self._resp_version = self._identity.state.resp_version = self._resp.version
        (self._resp.reader.buffer if self._resp else buffer).extend(data[:size])
        self._has_frames, self._has_protocol, self._is_streaming = True, True, False
        if was_idle and self._measure_frame() and self.buffered_bytes == len(buffer):
            # RESP over TLS. As a received segment, it needs no second iteration to leave the buffer.
            self._has_frames = False
            self._dispatcher.receive(self, self._move_buffer, len(buffer))
        else:
            self.advance()
        return size

    def _read_after_buffer(self, read_into: Callable[[memoryview], int], target: memoryview) -> int:
        if size := read_into(target[len(self._reader.buffer) :]):
            size += self._move_buffer(target[: len(self._reader.buffer)])
        return size

    def _copy_buffer(self, target: memoryview) -> int:
        target[:] = memoryview(self._reader.buffer)[: len(target)]
        return len(target)

    def _move_buffer(self, target: memoryview) -> int:
        self._reader.discard(self._copy_buffer(target))
        return len(target)

    def keep_commands(self, data: memoryview) -> None:
        """Takes the RESP input that a direct read has not transcoded."""
        assert self._resp
        self._resp.reader.buffer += data
        self._has_frames = True
        self._wake()

    def observe_error(self, error: FootfallError) -> None:
        if self._identity.sender and error.code == ErrorCode.UNAVAILABLE:
            self.close(error)  # the sender will resend this write, and later ones must not overtake it

    def finish_segment(self, mode: int, decoded_bytes: int, rest: memoryview, is_full: bool) -> None:
        """`rest` is what the decoder has left of the segment; `is_full` says that it has not tried to decode that."""
        if self.close_reason:
            return
        if mode <= RECEIVED:
            self._reader.buffer += rest
        else:
            self._reader.discard(decoded_bytes)
        self.has_read_frame |= decoded_bytes > 0
        size = self._measure_frame()
        self._has_frames, self._is_streaming = size > 0, size == 0 and decoded_bytes > 0 and len(rest) > 0
        self._is_head_rejected = 0 < size <= len(rest) and not is_full
        self._is_head_validated = mode == VALIDATED and decoded_bytes == 0
        self._prefers_python = False
        self._wake()

    def _measure_frame(self) -> int:
        reader = self._reader
        reader.frame_bytes_max = self._identity.state.frame_bytes_max
        try:
            if self._resp and not reader.buffer:
                reader.buffer += self._resp.reader.read_frames(reader.frame_bytes_max)
            return reader.measure_frame()
        except FramingError as error:
            self.close(error)
            return 0

    def advance(self) -> None:
        """Starts as many buffered requests as it can within one time slice. Call it once in an iteration."""
        deadline = time.perf_counter() + _TIME_SLICE_SECONDS
        while self._has_frames and len(self.output) < self._limits.output_bytes_max:
            if not (size := self._measure_frame()):
                self._has_frames = False
            elif not self._start_frame(size):
                return
            elif time.perf_counter() > deadline:
                self._wake()
                return

    def _start_frame(self, size: int) -> bool:
        """Returns False if nothing more can be started until the session is woken."""
        direct_methods = self._identity.direct_methods
        if direct_methods and not (
            self._is_head_rejected or (self._prefers_python and size <= _SMALL_FRAME_BYTES)
        ):
            return self._submit_buffer(max(size, self._dispatcher.table_bytes), BUFFERED)
        if self._is_exclusive or self._issued_count - self._replied_count > self._running_count:
            return False
        if self._resp and self._resp.handles_frame(self._reader.buffer):
            return not self._running_count and self._answer_resp_command(self._resp, size)
        try:
            request_id, method, params = open_envelope(decode_frame(self._reader.buffer[:size]))
        except FramingError as error:
            self.close(error)
            return False
        try:
            command = find_command(method)
        except RefusedError as refusal:
            # Some libraries send notifications of their own.
            self._answer_frame(
                b"" if request_id is None else self._dispatcher.encode_result(request_id, refusal)
            )
            return True
        if command.name in direct_methods and not self._is_head_rejected:
            return self._submit_buffer(max(size, self._dispatcher.table_bytes), BUFFERED)
        if self._running_count and not (
            command.name in _PIPELINED_METHODS
            and self._service.backend.is_ordered
            and self._pending_bytes < self._limits.input_bytes_max
        ):
            return False
        try:
            return self._start_command(size, request_id, command, params)
        except FootfallError as error:
            self._answer_frame(self._dispatcher.encode_result(request_id, error))
            return True

    def _submit_buffer(self, size_max: int, mode: int) -> bool:
        if not self._running_count and self._pending_bytes < self._limits.input_bytes_max:
            self._dispatcher.receive(self, self._copy_buffer, min(size_max, len(self._reader.buffer)), mode)
        return False

    def _consume_frame(self) -> None:
        self._reader.skip_frame()
        self._is_head_rejected = self._is_head_validated = self._is_streaming = False
        self._prefers_python = self.has_read_frame = True

    def _answer_frame(self, reply: bytes) -> None:
        self._consume_frame()
        self.deliver(self.issue_ticket(0), reply)

    def _answer_resp_command(self, resp: RespConnection, size: int) -> bool:
        reply = resp.answer(self._reader.buffer[:size], self._dispatcher.encode_result)
        self._resp_version = self._identity.state.resp_version = resp.version
        self._answer_frame(reply)
        if resp.has_quit:
            self._stop_reading(FootfallError(ErrorCode.UNAVAILABLE, "the client has sent QUIT"))
        elif resp.close_reason:
            self.close(resp.close_reason)
        return True

    def _start_command(self, size: int, request_id: int | None, command: Command, params: object) -> bool:
        identity = self._identity
        if command.name == "hello":
            self._handle_hello(request_id, **command.bind(params))
            return True
        if self._is_head_validated:
            raise RefusedError(
                ErrorCode.BAD_REQUEST, f"the arguments of {command.name} are repeated or malformed"
            )
        arguments = authorize_request(identity.grant, command, params, identity.peer)
        assert identity.grant
        if command.writes and command.name in self._service.backend.table_methods:
            identity.check_write(arguments)
            return self._submit_buffer(size, VALIDATED)
        if command.name == "goodbye":
            arguments["sender"] = identity.require_sender("goodbye")
            identity.set_sender(None)
        elif "sent_at" in arguments:
            measure_delay(identity.state, self._service.clock.now(), arguments["sent_at"])
        self._consume_frame()
        self._running_count += 1
        self._dispatcher.started_bytes += size + _REQUEST_BYTES
        self._is_exclusive = command.name not in _PIPELINED_METHODS
        self._running_query_id = None if command.writes else request_id
        finish = partial(self._finish_command, self.issue_ticket(size + _REQUEST_BYTES), request_id, size)
        try:
            self._service.start(command.name, arguments, finish, lambda: self._is_abandoned, identity.grant)
        except FootfallError as error:
            finish(error)
        return True

    def _finish_command(self, ticket: int, request_id: int | None, size: int, result: object) -> None:
        self._running_count -= 1
        self._dispatcher.started_bytes -= size + _REQUEST_BYTES
        reply = b"" if self._is_abandoned else self._dispatcher.encode_result(request_id, result)
        self.deliver(ticket, reply[len(_REPLY_LEAD) :] if self._is_lead_sent else reply)
        self._running_query_id, self._is_lead_sent, self._is_exclusive = None, False, False

    def _handle_hello(
        self, request_id: int | None, token: str | None = None, sender: str | None = None
    ) -> None:
        identity = self._identity
        if token or not self._resp:  # a Redis client has presented its token with AUTH
            identity.authenticate(token)
        identity.set_sender(sender)
        if identity.grant:
            reply = identity.build_hello_reply(identity.grant)
            self._answer_frame(self._dispatcher.encode_result(request_id, reply))
            return
        refusal = RefusedError(
            ErrorCode.UNAUTHORIZED, "the token is wrong" if token else "this server needs a token"
        )
        self._answer_frame(self._dispatcher.encode_result(request_id, refusal))
        self.close(refusal)


def _do_nothing() -> None:
    pass
