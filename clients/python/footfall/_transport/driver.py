"""What the blocking and the asynchronous driver share: the lock, the socket, buffering, `flush` and `close`.

All state changes happen inside `_advance`, which never blocks. If an exception interrupts it, the next call
discards the connection and resends from the queue, which no exception can corrupt.
"""

import _thread
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
lazy import ssl

from footfall._encoding.batch_encoder import EncodedBatch
from footfall._encoding.reply_reader import RECEIVE_BYTES
from footfall._encoding.request import Request
from footfall._state.client_state import ClientState
from footfall._state.error_reporter import logger
from footfall._state.event_buffer import EventBuffer
from footfall._state.steps import Operation, Step, Wait
from footfall._transport.fork_detection import create_process_check
from footfall._transport.sockets import (
    create_tls_context,
    get_would_block_errors,
    import_connection_modules,
    open_connection,
)
from footfall.errors import CLOSED, REENTRANT, UnavailableError
from footfall_protocol.errors import FootfallError, RefusedError
from footfall_protocol.replies import HelloReply

LINGER_SECONDS = 0.002  # how long single events accumulate before they are sent

_CONNECTION_ERRORS = (OSError, UnicodeError, FootfallError)


class Driver(ABC):
    """Belongs to the process that created it, as do its socket and its sender id."""

    def __init__(self, state: ClientState) -> None:
        import_connection_modules(state.options.tls)
        self.state = state
        self.records, self.adds = state.queue.records, state.queue.adds
        self.is_idle = True  # whoever appends an event must call `wake`
        self.is_same_process = create_process_check()
        self.is_usable_here = self.is_same_process
        # Created on connecting, after green threads have patched `ssl`.
        self._tls: ssl.SSLContext | None = None
        self._would_block: tuple[type[OSError], ...] = ()
        # Native also under green threads, since nothing yields while holding it. An RLock records its owner.
        self._lock: Any = _thread.RLock()
        self._is_interrupted = False
        self._socket: socket.socket | None = None
        self._unsent_bytes: bytes | memoryview = b""

    @abstractmethod
    def wake(self) -> None:
        """Schedules background work. It takes no lock, so finalizers and signal handlers may call it."""

    @abstractmethod
    def close_at_exit(self) -> None: ...

    @abstractmethod
    def _schedule(self, step: Step, timeout: float, now: float) -> None:
        """Ends `_advance`: wakes other waiters, and arranges how `step` waits for `timeout` seconds."""

    # Operations

    def buffer_event(
        self, buffer: EventBuffer, row: tuple[Any, ...], timeout: float | None
    ) -> Operation[None]:
        if self._lock._is_owned() and not self.state.queue.is_closed:
            buffer.cells.extend(row)  # a finalizer cannot wait, so it may exceed the limit
        else:
            yield from self._wait_for_capacity(
                partial(self.state.queue.try_append_event, buffer, row), timeout, 1, 0
            )

    def buffer_batches(self, batches: Iterable[EncodedBatch], timeout: float | None) -> Operation[None]:
        taken_count = 0
        for batch in batches:
            try_append = partial(self.state.queue.try_append_batch, batch)
            yield from self._wait_for_capacity(try_append, timeout, batch.event_count, taken_count)
            taken_count += batch.event_count

    def flush(self, timeout: float | None, *, sends_declarations: bool = True) -> Operation[None]:
        state, barrier = self.state, Request("ping", [], {}, timeout)  # replies come in order
        has_declarations = sends_declarations and state.declarations.select(is_confirmed=False)
        if state.queue.buffered_event_count or (has_declarations and not state.queue.is_closed):
            yield (barrier,)
        yield from self._deliver_errors()
        if isinstance(barrier.error, UnavailableError):
            raise state.make_flush_error(barrier.error)
        barrier.get_result()
        state.queue.reporter.raise_first_error()

    def close(self, timeout: float | None) -> Operation[None]:
        failure = None
        try:
            if not self.state.queue.is_closed:
                yield from self.flush(timeout, sends_declarations=False)
        except FootfallError as error:
            if error.code == REENTRANT:
                raise
            failure = error
        except BaseException:
            if not self._lock._is_owned():
                self._shut_down()
            raise
        self._shut_down()
        yield from self._deliver_errors()
        if failure:
            raise failure

    def release_inherited_socket(self) -> None:
        """Closes a child's descriptor. The parent's connection stays open."""
        if self._socket:
            self._socket.close()

    def _wait_for_capacity(
        self, try_append: Callable[[], bool], timeout: float | None, event_count: int, taken_count: int
    ) -> Operation[None]:
        yield (wait := Wait(try_append, self.state.resolve_buffer_timeout(timeout)))
        if not wait.is_met:
            self.state.reject_overflow(event_count, taken_count)

    def _deliver_errors(self) -> Operation[None]:
        reporter = self.state.queue.reporter
        self._check_context()
        while not reporter.deliver_errors():
            yield (wait := Wait(reporter.is_unclaimed, self.state.options.timeout))
            if not wait.is_met:
                return

    def _shut_down(self) -> None:
        self._run_locked(self._close_state)
        self.state.queue.reporter.deliver_errors()

    # The critical section

    def _check_context(self) -> None:
        if not self.is_same_process():
            raise RefusedError(
                CLOSED, "the process forked during this call, or after `async with` was entered"
            )
        if self._lock._is_owned():
            problem = "a finalizer or a signal handler called the client inside another of its calls"
            raise RefusedError(REENTRANT, f"{problem}; only `record` and `add` without `windows` work there")

    def _advance(self, step: Step, is_readable: bool = False) -> float:
        """Receives, polls `step` and sends. Returns the seconds that `step` has left to wait."""
        lock = self._lock
        if lock._is_owned() or not self.is_same_process():
            self._check_context()
        try:
            with lock:
                if self._is_interrupted:
                    self._recover()
                self._is_interrupted = True
                now = monotonic()
                if is_readable:
                    self._receive(now)
                timeout = step.poll(now)
                if self._socket and self._send() and timeout:
                    timeout = step.poll(now)
                self._schedule(step, timeout, now)
                self._is_interrupted = False
        except BaseException:
            if lock._is_owned():  # the exception came between the block's end and the release
                lock.release()
            raise
        return timeout

    def _run_locked(self, action: Callable[[], object], is_readable: bool = False) -> None:
        def run_action() -> bool:
            action()
            return True

        self._advance(Wait(run_action), is_readable)

    # With the lock held

    def _recover(self) -> None:
        self._disconnect(None)

    def _seal_buffers(self) -> None:
        """Behind a backlog, single events stay in their buffers and form larger batches."""
        if not self.state.queue.unsent:
            self.state.queue.seal_buffers()

    def _send(self) -> bool:
        """Sends what the socket accepts. Returns True if that finished a request or ended the connection."""
        state, connection = self.state, self._socket
        assert connection
        assert state.session
        queue, finished_count = state.queue, state.queue.finished_count
        while self._unsent_bytes or queue.unsent or state.session.setup_requests:
            data = self._unsent_bytes or state.encode_frames(monotonic())
            if not data:
                break
            try:
                size = connection.send(data)
            except self._would_block:
                size = 0
            except OSError as error:
                self._handle_socket_error(error)
                return True
            if size < len(data):
                self._unsent_bytes = memoryview(data)[size:]
                break
            self._unsent_bytes = b""
        return queue.finished_count != finished_count

    def _receive(self, now: float) -> None:
        if not self._socket:
            return
        try:
            self.state.receive_data(self._socket.recv(RECEIVE_BYTES), now)
        except self._would_block:
            pass
        except OSError as error:
            self._handle_socket_error(error)
        except FootfallError as error:
            self._disconnect(error)

    def _handle_socket_error(self, error: OSError) -> None:
        if error.errno is None:  # raised by a signal handler, not by the socket
            raise error
        self._disconnect(error)

    def _disconnect(self, cause: BaseException | None) -> None:
        self._replace_socket(None)
        self.state.end_session(cause)

    def _replace_socket(self, connection: socket.socket | None) -> None:
        previous, self._socket, self._unsent_bytes = self._socket, connection, b""
        if previous:
            previous.close()

    def _close_state(self) -> None:
        self.is_idle = True
        last_bytes = self.state.close()
        if self._socket and last_bytes and not self._unsent_bytes:
            with suppress(OSError):
                self._socket.send(last_bytes)
        self._replace_socket(None)

    def _finish_connect(self, connection: socket.socket, hello: HelloReply) -> None:
        if self._socket or self.state.queue.is_closed:
            connection.close()
        else:
            self.state.start_session(hello)
            self._replace_socket(connection)

    def _fail_connect(self, error: BaseException) -> None:
        if not self._socket:
            self.state.end_session(error)

    def _finish_probe(self, probed_socket: socket.socket, is_alive: bool) -> None:
        if probed_socket is self._socket:
            try:
                self.state.record_probe(is_alive, monotonic())
            except FootfallError as error:
                self._disconnect(error)

    # In a background thread, without the lock

    def _needs_connection(self, now: float) -> bool:
        """Whether `_connect_or_probe` is due."""
        return self.state.is_probe_due(now) if self._socket else not self.state.queue.is_empty

    def _connect_or_probe(self) -> Callable[[], None]:
        """Blocks. Returns the action that applies its outcome, for `_run_locked`."""
        failover, probed_socket = self.state.failover, self._socket
        if not self._would_block:
            self._tls = create_tls_context(self.state.options.tls)
            self._would_block = get_would_block_errors(self._tls)
        connect = partial(
            open_connection, failover.address, failover.handshake_timeout, self._tls, self.state.options.token
        )
        if probed_socket:
            try:
                connect()[0].close()
            except _CONNECTION_ERRORS as error:
                return partial(self._finish_probe, probed_socket, isinstance(error, RefusedError))
            return partial(self._finish_probe, probed_socket, True)
        if failover.failure_count == 1 and self.state.queue.pending_event_count:
            logger.info("reconnecting: %s", failover.last_failure)
        time.sleep(failover.backoff_seconds)  # looked up at each call, because green threads patch it
        try:
            self._check_context()
            return partial(self._finish_connect, *connect(self.state.sender_id))
        except _CONNECTION_ERRORS as error:
            return partial(self._fail_connect, error)
