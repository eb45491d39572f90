"""Drives a client from one asyncio or trio event loop.

A caller sends its own request without suspending, so cancellation never cuts a frame. Callbacks read the replies
and send buffered events. Connecting and probing block, so they run in a short-lived thread.
"""

import _thread
import socket
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from footfall._state.client_state import ClientState
from footfall._state.steps import Exchange, Operation, Step, Wait
from footfall._transport.blocking import BlockingDriver
from footfall._transport.driver import LINGER_SECONDS, Driver
from footfall._transport.event_loops import Callback, EventLoop
from footfall._transport.process_hooks import register_driver
from footfall.errors import CLOSED, WRONG_LOOP
from footfall_protocol.errors import RefusedError

_TIMER_SECONDS = 0.25  # while requests are pending: checks their timeouts, and whether a probe is due
_IO_ONLY = Wait(lambda: True)
_open_drivers: set[AsyncDriver] = set()  # keeps unsent events for the exit hook if their event loop is gone


class AsyncDriver(Driver):
    def __init__(self, state: ClientState, loop: EventLoop | None) -> None:
        """`loop` is None until the client is entered."""
        super().__init__(state)
        self.loop = loop
        self.is_usable_here = loop.is_running_here if loop else bool
        self._waiters: dict[Step, Callback] = {}
        self._notified_count = 0
        self._cancel_reader: Callback | None = None
        self._cancel_writer: Callback | None = None
        self._cancel_timer: Callback | None = None
        self._cancel_stop_handler: Callback | None = None
        self._timer_expires_at = 0.0  # a timer that has not fired by then was lost to an exception
        self._is_handed_over = False
        self._is_connecting = False
        self._connect_outcome: Callable[[], None] | None = None
        if loop:
            _open_drivers.add(self)
            register_driver(self)
            self._cancel_stop_handler = loop.call_when_callbacks_stop(self._handle_loop_stop)

    async def run[T](self, operation: Operation[T], cancellations: list[BaseException] | None = None) -> T:
        """If `cancellations` is a list, they are appended to it and the operation continues."""
        loop = self.loop
        if loop and not loop.is_running_here() and not self.state.queue.is_closed:
            problem = "the AsyncClient was entered on another event loop"
            raise RefusedError(
                WRONG_LOOP, f"{problem}; use one client for each loop, or a Client from threads"
            )
        try:
            while True:
                yielded = next(operation)
                if not loop:
                    _raise_not_open()
                if isinstance(yielded, Wait):
                    step: Step = yielded
                    if not self.state.queue.is_closed:
                        await loop.checkpoint()  # lets replies in while a producer runs in a tight loop
                else:
                    step = Exchange(self.state, yielded)
                try:
                    while timeout := self._advance(step):
                        waiter, self._waiters[step] = loop.create_waiter()
                        # A timer for each call is slow, so the periodic one covers requests with long timeouts.
                        is_covered = (
                            timeout > 2 * _TIMER_SECONDS and step is not yielded and cancellations is None
                        )
                        cancel_timer = None if is_covered else loop.call_later(timeout, self._waiters[step])
                        try:
                            await waiter
                        except loop.cancelled_error as error:
                            if cancellations is None:
                                raise
                            cancellations.append(error)
                        finally:
                            if cancel_timer:
                                cancel_timer()
                        if step.is_finished():
                            break
                except BaseException:
                    if self.is_same_process() and not self._lock._is_owned():
                        self._run_locked(step.abort)
                    raise
                finally:
                    self._waiters.pop(step, None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        except BaseException:
            operation.close()
            raise

    async def close_shielded(self) -> None:
        """Flushes even in a cancelled task, for at most the client's timeout."""
        assert self.loop
        cancellations: list[BaseException] = []
        try:
            with self.loop.shield():
                await self.run(self.close(None), cancellations)
        finally:
            if cancellations:
                raise cancellations[0]

    def wake(self) -> None:
        if self.loop:
            self.is_idle = False
            self.loop.call_soon_threadsafe(self._start_linger)

    def close_at_exit(self) -> None:
        """The event loop has stopped inside `async with`, so a blocking driver sends the rest."""
        if self in _open_drivers:
            with self._lock:
                self._is_handed_over = True
                Driver._replace_socket(self, None)
                self.state.end_session(None)
            BlockingDriver(self.state).close_at_exit()

    # Callbacks

    def _start_linger(self) -> None:
        assert self.loop
        self.loop.call_later(LINGER_SECONDS, self._handle_linger_end)

    def _handle_linger_end(self) -> None:
        self.is_idle = True
        self._handle_event(Wait(self._seal_if_connected))

    def _handle_readable(self) -> None:
        self._handle_event(_IO_ONLY, is_readable=True)

    def _handle_timer(self) -> None:
        self._timer_expires_at = 0.0
        self._handle_event()
        for resume in self._waiters.values():
            resume()

    def _handle_loop_stop(self) -> None:
        self._run_locked(partial(self._disconnect, None))
        self.close_at_exit()
        self._shut_down()  # resumes the tasks that are waiting

    def _handle_event(self, step: Step = _IO_ONLY, is_readable: bool = False) -> None:
        if self.is_same_process() and not self._is_handed_over:
            if self._connect_outcome:
                self._run_locked(self._apply_connect_outcome, is_readable=True)
            self._advance(step, is_readable)
            if self.state.queue.reporter.undelivered:
                self.state.queue.reporter.deliver_errors()

    def _run_connector(self) -> None:
        assert self.loop
        try:
            self._connect_outcome = self._connect_or_probe()
        except BaseException:
            self._is_connecting = False  # the timer starts another attempt
            raise
        self.loop.call_soon_threadsafe(self._handle_event)

    # With the lock held

    def _seal_if_connected(self) -> bool:
        if self._socket:
            self._seal_buffers()
        return True

    def _apply_connect_outcome(self) -> None:
        outcome, self._connect_outcome, self._is_connecting = self._connect_outcome, None, False
        if outcome:
            outcome()

    def _recover(self) -> None:
        self._is_connecting = False
        self._notified_count = -1
        super()._recover()

    def _schedule(self, step: Step, timeout: float, now: float) -> None:
        loop, queue = self.loop, self.state.queue
        if not loop:
            return
        if queue.finished_count != self._notified_count or queue.is_closed:
            self._notified_count = queue.finished_count
            for waiting_step, resume in self._waiters.items():
                if waiting_step.is_ready():
                    resume()
        if self._socket and bool(self._unsent_bytes) != bool(self._cancel_writer):
            self._toggle_writer(loop, self._socket)
        if not (queue.is_empty or self._is_handed_over):
            if now > self._timer_expires_at:
                if self._cancel_timer:
                    self._cancel_timer()
                self._cancel_timer = loop.call_later(_TIMER_SECONDS, self._handle_timer)
                self._timer_expires_at = now + 2 * _TIMER_SECONDS
            if not self._is_connecting and self._needs_connection(now):
                self._is_connecting = True
                _thread.start_new_thread(self._run_connector, ())
            if (self.records.cells or self.adds.cells) and self.is_idle and self._socket and not queue.unsent:
                self.wake()
        if queue.reporter.undelivered and self.is_idle and not queue.is_closed:
            self.wake()

    def _toggle_writer(self, loop: EventLoop, connection: socket.socket) -> None:
        if self._cancel_writer:
            self._cancel_writer()
            self._cancel_writer = None
        else:
            self._cancel_writer = loop.watch_descriptor(
                connection.fileno(), self._handle_event, for_writing=True
            )

    def _replace_socket(self, connection: socket.socket | None) -> None:
        for cancel in (self._cancel_reader, self._cancel_writer):
            if cancel:
                cancel()
        self._cancel_reader = self._cancel_writer = None
        super()._replace_socket(connection)
        if connection and self.loop:
            descriptor = connection.fileno()
            self._cancel_reader = self.loop.watch_descriptor(
                descriptor, self._handle_readable, for_writing=False
            )

    def _close_state(self) -> None:
        super()._close_state()
        for cancel in (self._cancel_timer, self._cancel_stop_handler):
            if cancel:
                cancel()

    def _shut_down(self) -> None:
        super()._shut_down()
        _open_drivers.discard(self)


def _raise_not_open() -> NoReturn:
    raise RefusedError(CLOSED, "the client is not open; use it inside `async with`")
