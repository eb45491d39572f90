"""The task that serves every TCP connection.

A trio task for each connection costs more than a small request does, and cannot batch across connections. So one
task polls all sockets. Each iteration reads what is ready into one request table, which the dispatcher executes
and answers. Only a connection that has something left over is looked at again.
"""

import logging
import math
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

import trio

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.framing import CLOSING, encode_notification
from footfall_server.engine.service import Service
from footfall_server.tcp.acceptor import accept_connections
from footfall_server.tcp.backpressure import Backpressure
from footfall_server.tcp.busy_wait import create_pollfd, spin_until_readable
from footfall_server.tcp.connection import TLS_RECORD_BYTES, WOULD_BLOCK, Connection
from footfall_server.tcp.deadlines import Deadlines
from footfall_server.tcp.poller import READABLE, WRITABLE, create_poller
from footfall_server.tcp.session_protocol import CreateSession, Dispatcher, Session

log = logging.getLogger(__name__)

DRAIN_SECONDS = 5

_PAUSE_SECONDS = 0.005
_BACKLOG_BYTES_MIN = 8 * 1024
_LARGE_READS_MAX = 8  # in a round of more connections, each begins with a small read
_TIME_SLICE_SECONDS = 0.002  # how long other tasks may have to wait for this one
_BACKLOG_SLICE_SECONDS = 0.001  # after which no other large request starts in this iteration
_LINGER_SECONDS = 0.001  # polling here avoids trio's scheduler when the next request comes soon
_REQUEST_SPIN_US, _COMMIT_SPIN_US = 100, 500


def _has_backlog(connection: Connection) -> bool:
    return connection.session.buffered_bytes >= _BACKLOG_BYTES_MIN


class EventLoop:
    def __init__(
        self,
        service: Service,
        dispatcher: Dispatcher,
        create_session: CreateSession,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._backend, self._limits, self._metrics = service.backend, service.limits, service.metrics
        self._dispatcher, self._create_session, self._tls = dispatcher, create_session, tls
        self._poller = create_poller()
        self._connections: dict[int, Connection] = {}  # by descriptor
        self._idle_sessions: dict[int, Session] = {}  # of the connections without TLS, by descriptor
        self._woken: dict[Connection, int] = {}  # with the events that the poller has reported
        self._paused: dict[Connection, None] = {}  # an ordered set
        self._deadlines, self._backpressure = Deadlines(self._limits), Backpressure(self._limits, dispatcher)
        self._pollfd, self._is_busy_polling = create_pollfd(self._poller.fileno()), False
        self._round_size = 0  # the connections that are being served
        self._sleep: trio.CancelScope | None = None
        self._accepting = trio.CancelScope()

    async def run(self, listener: socket.socket, *, task_status: trio.TaskStatus[None]) -> None:
        if signal := self._backend.commit_signal:
            self._poller.register(signal.descriptor, READABLE)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._accept, listener)
                nursery.start_soon(self._enforce_deadlines)
                nursery.start_soon(self._release_memory)
                task_status.started()
                await self._poll_forever()
        finally:
            for connection in list(self._connections.values()):
                self._drop(connection)
            self._poller.close()

    async def drain(self) -> None:
        """Takes nothing new, and answers what has been started, within a deadline."""
        self._accepting.cancel()
        for connection in list(self._connections.values()):
            connection.session.close(FootfallError(ErrorCode.UNAVAILABLE, "the server is stopping"))
        with trio.move_on_after(DRAIN_SECONDS):
            while not all(connection.is_shut_down for connection in self._connections.values()):
                await trio.sleep(0.01)

    def refresh_grants(self) -> None:
        """Applies reloaded tokens to the open connections."""
        for connection in self._connections.values():
            connection.session.refresh_grant()

    async def _poll_forever(self) -> None:
        poll, backend, resume_time = self._poller.poll, self._backend, 0.0
        while True:
            now = time.perf_counter()
            if self._paused and (now >= resume_time or not self._backpressure.has_queued_work()):
                self._resume_paused()
                resume_time = now + _PAUSE_SECONDS
            deadline, ready = now + _TIME_SLICE_SECONDS, poll(0)
            while ready or self._woken:
                self._run_iteration(ready)
                if backend.needs_scheduler or time.perf_counter() > deadline:
                    break
                ready = poll(0) or ([] if self._woken else self._linger())
            if self._woken:
                await trio.lowlevel.checkpoint()
                continue
            with trio.move_on_after(_PAUSE_SECONDS if self._paused else float("inf")) as self._sleep:
                await trio.lowlevel.wait_readable(self._poller.fileno())
            self._sleep = None

    def _linger(self) -> list[tuple[int, int]]:
        """Waits briefly for input or a commit, and without sleeping while requests follow their replies at once."""
        is_committing, start = self._dispatcher.started_bytes > 0, time.perf_counter()
        spin_us = _COMMIT_SPIN_US if is_committing else _REQUEST_SPIN_US
        if self._is_busy_polling and spin_until_readable(self._pollfd, spin_us):
            return self._poller.poll(0)
        ready = self._poller.poll(_LINGER_SECONDS)
        self._is_busy_polling = not is_committing and time.perf_counter() < start + spin_us / 1e6
        return ready

    def _wake(self, connection: Connection, events: int = 0) -> None:
        connection.session.is_idle = False
        self._idle_sessions.pop(connection.descriptor, None)
        self._woken[connection] = self._woken.get(connection, 0) | events
        if self._sleep:
            self._sleep.cancel()

    def _resume_paused(self) -> None:
        paused, self._paused = self._paused, {}
        for connection in paused:
            self._wake(connection)

    def _run_iteration(self, ready: list[tuple[int, int]]) -> None:
        dispatcher, idle_sessions, has_commit = self._dispatcher, self._idle_sessions, False
        sessions = [idle_sessions[descriptor] for descriptor, _ in ready if descriptor in idle_sessions]
        if len(sessions) < len(ready):
            for descriptor, events in ready:
                if descriptor not in self._connections:
                    has_commit = True
                elif descriptor not in idle_sessions:
                    self._wake(self._connections[descriptor], events)
        is_limited, deadline = self._backpressure.is_under_pressure(), math.inf
        while sessions:
            if not (count := 0 if is_limited else dispatcher.receive_directly(sessions)):
                self._wake(self._connections[sessions[0].descriptor], READABLE)
            del sessions[: count or 1]
            if sessions:
                deadline = min(deadline, (now := time.perf_counter()) + _BACKLOG_SLICE_SECONDS)
                is_limited = now > deadline or self._backpressure.is_under_pressure()
        if self._woken:
            self._serve_small_then_large()
        else:
            dispatcher.flush()
        if has_commit and (signal := self._backend.commit_signal):
            signal.apply_committed()

    def _serve_small_then_large(self) -> None:
        """A pipeline takes a round for each change between the table and Python. Small ones get all their rounds
        first, and so wait for at most one large request of another connection."""
        large: dict[Connection, int] = {}
        deadline = math.inf
        self._dispatcher.flush()
        while True:
            for connection in list(filter(_has_backlog, self._woken)):
                large[connection] = large.get(connection, 0) | self._woken.pop(connection)
            if not self._woken or time.perf_counter() > deadline:
                break
            self._serve_woken(0)
            deadline = min(deadline, time.perf_counter() + _TIME_SLICE_SECONDS)
        for connection, events in self._woken.items():
            large[connection] = large.get(connection, 0) | events
        self._woken = large
        if large:
            self._serve_woken(time.perf_counter() + _BACKLOG_SLICE_SECONDS)

    def _serve_woken(self, deadline: float) -> None:
        """After `deadline`, connections with a large backlog are left for the next round, and lead it. While
        many frames are unfinished, only the longest of those grows, so that it completes and frees its buffer."""
        self._dispatcher.flush()  # a session has at most one segment in the open table
        woken, deferred, self._woken = self._woken, {}, {}
        has_backlog_grown, self._round_size = False, len(woken)
        for connection, events in self._backpressure.prioritize(woken):
            if _has_backlog(connection):
                may_grow = bool(events & READABLE) and connection.session.wants_input
                if time.perf_counter() > deadline or (
                    may_grow and has_backlog_grown and self._backpressure.has_many_unfinished_frames()
                ):
                    deferred[connection] = events
                    continue
                has_backlog_grown |= may_grow
            self._run_guarded(connection, self._serve, events)
        self._dispatcher.flush()
        if deferred:
            self._woken = deferred | self._woken
        for connection in woken:
            if connection not in deferred:
                self._run_guarded(connection, self._update, 0)
        if excess := self._backpressure.find_excess(self._connections.values()):
            excess[0].session.close(excess[1])
            self._drop(excess[0])

    def _run_guarded(
        self, connection: Connection, step: Callable[[Connection, int], None], events: int
    ) -> None:
        try:
            if self._connections.get(connection.descriptor) is connection:
                step(connection, events)
        except OSError as error:
            self._drop(connection, error)
        except Exception:
            log.exception("failed on a request from %s", connection.peer)
            self._drop(connection)

    def _serve(self, connection: Connection, events: int) -> None:
        session = connection.session
        connection.write()
        if events & ~(READABLE | WRITABLE) and not connection.events & READABLE:
            raise ConnectionResetError("the connection has failed")
        if self._backpressure.should_pause(session):
            self._paused[connection] = None
            return
        self._paused.pop(connection, None)
        if not (events & ~WRITABLE and session.wants_input and not connection.has_ended):
            session.advance()
            return
        is_limited = self._backpressure.is_under_pressure() or not session.is_authenticated
        if not _has_backlog(connection):
            # Frames that have begun must be able to finish, and a round must stay short.
            is_limited |= (
                self._round_size > _LARGE_READS_MAX or self._backpressure.has_many_unfinished_frames()
            )
        with suppress(*WOULD_BLOCK):
            size_max = TLS_RECORD_BYTES if is_limited else self._dispatcher.table_bytes
            connection.has_ended = not session.receive(connection.read_into, size_max)
        self._backpressure.update(connection)

    def _update(self, connection: Connection, _: int) -> None:
        """Decides what the connection waits for."""
        session = connection.session
        if session.close_reason or connection.has_ended:
            if not (session.output or session.is_waiting or session.has_frames):
                if connection.has_ended:
                    self._drop(connection)
                    return
                if not connection.is_shut_down:
                    connection.shut_down_output()
            elif connection.has_ended:
                session.probe_peer()
        is_reading = not (connection.has_ended or connection in self._paused)
        # While it is woken it may be about to want input, and changing the registration is a system call.
        is_reading = is_reading and (
            session.wants_input or (connection in self._woken and bool(connection.events & READABLE))
        )
        events = READABLE * is_reading | WRITABLE * bool(session.output)
        if events != connection.events:
            self._poller.unregister(connection.descriptor)
            self._poller.register(connection.descriptor, events)
            connection.events = events
        session.is_idle = events == READABLE and session.can_be_idle and connection not in self._woken
        if session.is_idle and not connection.has_tls:
            self._idle_sessions[connection.descriptor] = session
        self._backpressure.update(connection)
        self._deadlines.update(connection)

    async def _enforce_deadlines(self) -> None:
        while True:
            await trio.sleep(0.5)
            for connection, reason in self._deadlines.find_missed():
                if connection.session.close_reason:
                    self._drop(connection)
                else:
                    connection.session.close(reason)

    async def _release_memory(self) -> None:
        while True:
            await trio.sleep(0.25)
            self._dispatcher.release_memory()

    async def _accept(self, listener: socket.socket) -> None:
        with self._accepting:
            await accept_connections(listener, self._admit)

    def _admit(self, accepted: socket.socket, peer: str) -> None:
        if len(self._connections) >= self._limits.connections_max:
            # Evict the oldest unauthenticated connection, so that those cannot keep out the others.
            evicted = self._deadlines.find_oldest_unauthenticated()
            if evicted is None:
                self._reject_connection(accepted)
                return
            self._drop(evicted)
        connection = Connection(accepted, peer, self._tls, self._create_session, self._wake)
        self._connections[connection.descriptor] = connection
        self._metrics.connection_count += 1
        self._poller.register(connection.descriptor, connection.events)
        self._update(connection, 0)

    def _reject_connection(self, accepted: socket.socket) -> None:
        reason = f"{ErrorCode.TOO_LARGE}: the server has its {self._limits.connections_max:,} connections; try later"
        self._metrics.refused_requests[ErrorCode.TOO_LARGE.value] += 1
        with accepted:
            if not self._tls:
                accepted.send(encode_notification(CLOSING, [reason]))

    def _drop(self, connection: Connection, error: OSError | None = None) -> None:
        if self._connections.get(connection.descriptor) is not connection:
            return
        if error:
            log.log(
                logging.INFO if isinstance(error, ssl.SSLError) else logging.DEBUG,
                "%s: %s",
                connection.peer,
                error,
            )
        del self._connections[connection.descriptor]
        self._metrics.connection_count -= 1
        self._deadlines.discard(connection)
        self._paused.pop(connection, None)
        self._idle_sessions.pop(connection.descriptor, None)
        self._poller.unregister(connection.descriptor)
        connection.session.abandon()
        self._backpressure.update(connection)
        connection.socket.close()
