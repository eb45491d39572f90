"""One sender's protocol logic, without I/O, clock or lock.

Requests stay in the queue's `pending` until they have an outcome. Each new session sends all of them again with
their original `seq`, and the server applies each `seq` once.
"""

import os
from collections.abc import Iterable
from typing import Any

from footfall._encoding.reply_reader import is_reply, make_unexpected_id_error
from footfall._encoding.request import Request
from footfall._state.declarations import Declaration, Declarations
from footfall._state.error_reporter import logger
from footfall._state.failover import FailoverPolicy, parse_addresses
from footfall._state.liveness import LivenessMonitor
from footfall._state.request_queue import BATCH_EVENTS_MAX, RequestQueue
from footfall._state.session import NUMBERED_METHODS, Session
from footfall.errors import (
    BUFFER_FULL,
    MAYBE_APPLIED,
    UNTRUSTED,
    BufferFullError,
    MaybeAppliedError,
    RefusedWriteError,
    UnavailableError,
    format_event_count,
)
from footfall.options import Options
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.framing import encode_notification
from footfall_protocol.replies import HelloReply

_SEND_BYTES = 256 * 1024  # encoded at a time, because the ages in a frame go stale
_UNSETTLED_MAX = 512  # the server remembers 1,024 numbers for each sender
_NON_RETRYABLE_CODES = (ErrorCode.UNAUTHORIZED, ErrorCode.UNSUPPORTED, UNTRUSTED)


class ClientState:
    def __init__(self, options: Options, declarations: Declarations) -> None:
        self.options = options
        self.declarations = declarations
        self.sender_id = os.urandom(16).hex()
        self.queue = RequestQueue(options)
        self.failover = FailoverPolicy(parse_addresses(options.address))
        self.session: Session | None = None
        self.batch_events_max = min(BATCH_EVENTS_MAX, options.buffer_events_max)
        self.dropped_count = 0
        self._liveness = LivenessMonitor(options.timeout)
        self._next_seq = 1
        self._has_connected = False
        self._is_dropping = False
        self._may_send_goodbye = True

    # Callers

    def resolve_timeout(self, timeout: float | None) -> float:
        return self.options.timeout if timeout is None else timeout

    def resolve_buffer_timeout(self, timeout: float | None) -> float:
        return 0 if self.options.drop_when_full else self.resolve_timeout(timeout)

    def reject_overflow(self, rejected_count: int, taken_count: int) -> None:
        """Counts events that did not fit the buffer as dropped, or raises BufferFullError."""
        problem = (
            f"the buffer is full with {format_event_count(self.queue.pending_event_count)} ({self._status})"
        )
        if not self.options.drop_when_full:
            error = BufferFullError(BUFFER_FULL, f"{problem}; try again, or raise buffer_events_max")
            error.taken = taken_count
            raise error
        self.dropped_count += rejected_count
        if not self._is_dropping:
            self._is_dropping = True
            logger.warning("dropping events: %s", problem)

    def abandon_requests(self, requests: Iterable[Request], timeout: float) -> None:
        """The caller has stopped waiting. Unsent requests are never sent, and late replies are ignored."""
        for request in requests:
            if request in self.queue.pending:
                self._fail_request(request, f"no answer in {timeout:g} s ({self._status})")

    def make_flush_error(self, cause: UnavailableError) -> FootfallError:
        message = f"{cause.message}; {format_event_count(self.queue.buffered_event_count)} not acknowledged"
        if any(request.is_buffered and request.was_sent for request in list(self.queue.pending)):
            return MaybeAppliedError(MAYBE_APPLIED, message)
        return UnavailableError(cause.code, message)

    def close(self) -> bytes:
        """Fails whatever is pending, and returns the last bytes to send. It may be repeated."""
        session, self.session = self.session, None
        self.queue.close()
        for request in list(self.queue.pending):
            self._fail_request(request, f"the client closed without an answer ({self._status})")
        if session and "goodbye" in session.features and self._may_send_goodbye:
            return encode_notification("goodbye", [])
        return b""

    @property
    def _status(self) -> str:
        return self.failover.last_failure or f"waiting for {self.failover.address}"

    def _fail_request(self, request: Request, message: str) -> None:
        if request.is_buffered or request.seq is not None:
            self._may_send_goodbye = False
        error: FootfallError = UnavailableError(ErrorCode.UNAVAILABLE, message)
        if request.was_sent and COMMANDS[request.method].writes:
            error = MaybeAppliedError(MAYBE_APPLIED, f"{message}; it may have been applied")
        self.queue.finish_request(request, error)

    # Connecting

    def start_session(self, hello: HelloReply) -> None:
        session = Session(hello)
        self.batch_events_max = min(self.batch_events_max, session.batch_events_max)
        if "sent_at" in session.features:
            _add_setup_request(session, Request("ping", [], {}))  # gets `sent_at` when it is sent
        if self.declarations.select(is_confirmed=True):
            session.storage_request = _add_setup_request(session, Request("info", [], {}))
        self.session, self._has_connected = session, True

    def end_session(self, cause: BaseException | None) -> None:
        """A connection ended or could not be made. `cause` is None if the server is not at fault."""
        self.session = None
        fatal_error = None
        if cause:
            self.failover.record_failure(_describe_failure(cause))
            fatal_error = self._get_fatal_error(cause)
        self.queue.rewind()
        for request in list(self.queue.pending):
            is_fatal = fatal_error is not None and not request.is_buffered
            if request.was_sent and (is_fatal or request.method == "drop"):
                self._fail_request(request, self._status)
            elif fatal_error and is_fatal:
                self.queue.finish_request(request, type(fatal_error)(fatal_error.code, fatal_error.message))

    def _get_fatal_error(self, cause: BaseException) -> FootfallError | None:
        """Returns the error for waiting calls, if they should not wait for another attempt."""
        if not self.failover.failed_rounds:
            return None
        if isinstance(cause, RefusedError) and cause.code in _NON_RETRYABLE_CODES:
            return cause
        if self.options.fail_fast and not self._has_connected:
            advice = "check that footfall-server runs there, and whether it uses TLS"
            return UnavailableError(ErrorCode.UNAVAILABLE, f"cannot reach {self._status}; {advice}")
        return None

    @property
    def expects_reply(self) -> bool:
        return bool(self.session and self.session.in_flight)

    def is_probe_due(self, now: float) -> bool:
        return self._liveness.is_probe_due(now) and self.expects_reply

    def record_probe(self, is_alive: bool, now: float) -> None:
        """Raises FootfallError if the connection has to be replaced."""
        if self.session and self.is_probe_due(now):
            oldest = self.session.in_flight[0]
            has_caller = not (oldest.is_buffered or oldest.is_done)
            if not is_alive or (
                not has_caller and self._liveness.is_stalled(now, self.failover.failed_rounds)
            ):
                raise FootfallError(ErrorCode.UNAVAILABLE, "the server stopped answering")
        self._liveness.probed_at = now

    # Sending

    def encode_frames(self, now: float) -> bytes:
        """Returns the next frames to send, which count as sent from here on."""
        session = self.session
        assert session
        if session.declarations_version != self.declarations.version:
            session.declarations_version = self.declarations.version
            _add_create_requests(session, self.declarations.select(is_confirmed=False))
        if not session.in_flight:
            self._liveness.active_at = now
        frames, size, unsent = [], 0, self.queue.unsent
        while session.setup_requests:
            request = session.setup_requests.popleft()
            if request.method == "ping":
                request.named["sent_at"] = now
            frames.append(session.encode_request(request, None, now) or b"")
        while unsent and size < _SEND_BYTES and not session.storage_request:
            request = unsent[0]
            method, seq = request.method, request.seq
            if request.is_done:
                unsent.popleft()
                continue
            if method in NUMBERED_METHODS:
                if len(session.unsettled) >= _UNSETTLED_MAX:
                    break
                if seq is None:
                    seq = self._next_seq
                    self._next_seq += 1
                else:  # the first copy may still arrive, and the server must recognize it as a duplicate
                    self._may_send_goodbye = False
            elif method == "drop":
                # It is never resent, so replies must first show that the connection works.
                if session.in_flight:
                    break
                self.declarations.remove(request.required[0])
            unsent.popleft()
            if request.required_feature and request.required_feature not in session.features:
                message = f"the server lacks the feature {request.required_feature!r}; upgrade it"
                self._reject_request(request, RefusedError(ErrorCode.UNSUPPORTED, message))
            elif frame := session.encode_request(request, seq, now):
                frames.append(frame)
                size += len(frame)
            elif request.is_buffered and request.event_count > 1 and request.seq is None:
                self.queue.split_request(request)
            else:  # a `seq` must keep meaning the same events
                message = f"the `{method}` request exceeds the server's frame or batch limit; split it"
                self._reject_request(request, RefusedError(ErrorCode.TOO_LARGE, message))
        return b"".join(frames)

    def _reject_request(self, request: Request, error: RefusedError) -> None:
        if request.was_sent:  # to another server, which may have applied it
            self._fail_request(request, error.message)
        else:
            self.queue.finish_request(request, error)

    # Receiving

    def receive_data(self, data: bytes, now: float) -> None:
        """Raises FootfallError if the connection has to be replaced."""
        session = self.session
        assert session
        self._liveness.active_at = now
        in_flight = session.in_flight
        for frame in session.reader.read_frames(data):
            if not is_reply(frame):
                continue
            _, request_id, error, result = frame
            if not in_flight or in_flight[0].id != request_id:
                raise make_unexpected_id_error(request_id)
            request = in_flight.popleft()
            if request.seq is not None:
                session.unsettled.popleft()
            if error is not None:
                error = _classify_error(request, RefusedError.from_wire(str(error)))
            elif request.method in ("create", "alter"):
                self.declarations.record_settings(request, result, self.failover.address)
            if request.is_done:
                self._handle_setup_reply(session, request, error, result)
                continue
            if self.failover.last_failure:
                self.failover.record_success()
            self.queue.finish_request(request, error, result)
        if self._is_dropping and not self.queue.pending_event_count:
            self._is_dropping = False

    def _handle_setup_reply(
        self, session: Session, request: Request, error: FootfallError | None, result: Any
    ) -> None:
        address = self.failover.address
        if request is session.storage_request:
            session.storage_request = None
            storage = None if error else result.get("storage")
            confirmed = self.declarations.select(is_confirmed=True)
            _add_create_requests(
                session, [entry for entry in confirmed if entry.is_missing(address, storage)]
            )
        elif (declaration := session.declarations.pop(request, None)) and error:
            message = f"cannot create the declared counter: {error.message}"
            refusal = RefusedWriteError(error.code, message, declaration.counter, [])
            if error.code == ErrorCode.CONFLICT:
                if declaration.confirmed_addresses:  # altered by someone else since this client created it
                    return
                declaration.confirmed_addresses.add(address)
            self.queue.reporter.undelivered.append(refusal)


def _add_setup_request(session: Session, request: Request) -> Request:
    request.is_done = True
    session.setup_requests.append(request)
    return request


def _add_create_requests(session: Session, declarations: Iterable[Declaration]) -> None:
    in_progress = set(session.declarations.values())
    for declaration in declarations:
        if declaration not in in_progress:
            request = Request("create", [declaration.counter], declaration.settings)
            session.declarations[_add_setup_request(session, request)] = declaration


def _classify_error(request: Request, error: FootfallError) -> FootfallError:
    """Raises `error` if the request should be resent on another connection."""
    if error.code == ErrorCode.UNAVAILABLE:
        raise error
    if error.code == ErrorCode.POSSIBLY_APPLIED:
        return MaybeAppliedError(MAYBE_APPLIED, f"{error.message}; it may have been applied")
    if error.code == ErrorCode.INTERNAL and COMMANDS[request.method].writes:
        return MaybeAppliedError(error.code, error.message)
    return error


def _describe_failure(cause: BaseException) -> str:
    if isinstance(cause, FootfallError):
        return cause.message
    if isinstance(cause, TimeoutError):
        return "timed out"
    return getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
