"""Drives a client from any number of threads or green threads.

A caller sends its own request and, unless another thread is already polling, reads its own reply, so a query
needs no hand-off. A background thread connects, probes, sends buffered events and reports their failures.

gevent and eventlet may patch the standard library after a client is created. So nothing that blocks is created
in advance or imported by name.
"""

import _thread
import select
import socket
import threading
import time
from contextlib import suppress
from time import monotonic
from typing import Any

from footfall._state.client_state import ClientState
from footfall._state.error_reporter import logger
from footfall._state.steps import Exchange, Operation, Step, Wait
from footfall._transport.driver import LINGER_SECONDS, Driver
from footfall._transport.process_hooks import register_driver
from footfall_protocol.errors import FootfallError

_POLL_SECONDS = 0.02  # short, so that nothing has to interrupt a poll when another thread has bytes to send
_FOLLOWER_SECONDS = 0.1  # bounds the delay if a wake-up is lost to an exception
_POLLER_LEASE_SECONDS = 1.0  # after this, another thread may take over from a poller that never came back
_SENDER_POLL_SECONDS = 0.005
_SENDER_RETRY_SECONDS = 0.5


class BlockingDriver(Driver):
    def __init__(self, state: ClientState) -> None:
        super().__init__(state)
        self._poller: Step | None = None
        self._poller_thread_id = 0
        self._poller_expires_at = 0.0
        self._followers: dict[Step, threading.Lock] = {}  # each blocks on its lock until it is released
        self._notified_state: tuple[int, object] = (0, None)
        self._sender_claim: dict[str, int] = {}
        self._sender_wakeup: threading.Lock | None = None
        self._is_orphaned = False
        register_driver(self)

    def run[T](self, operation: Operation[T]) -> T:
        try:
            while True:
                step = next(operation)
                self._wait(step if isinstance(step, Wait) else Exchange(self.state, step))
        except StopIteration as stop:
            result: T = stop.value
            return result
        except BaseException:
            operation.close()
            raise

    def wake(self) -> None:
        try:
            self.is_idle = False
            if "thread" not in self._sender_claim:
                # One atomic call. `threading.Thread.start` takes locks that an exception can leave held.
                _thread.start_new_thread(self._run_sender, ())
            elif self._sender_wakeup:
                _release(self._sender_wakeup)
        except BaseException:
            self.is_idle = True
            raise

    def orphan(self) -> None:
        """The client was garbage collected: finish sending, then stop."""
        self._is_orphaned = True
        if self.is_same_process() and self._sender_claim:
            self.wake()

    def close_at_exit(self) -> None:
        with suppress(FootfallError):  # every lost event has been reported
            self.run(self.close(None))

    def _wait(self, step: Step) -> None:
        try:
            is_readable = False
            while timeout := self._advance(step, is_readable):
                is_readable = False
                if self._poller is step:
                    is_readable = _poll(self._socket, bool(self._unsent_bytes), min(timeout, _POLL_SECONDS))
                elif self._is_sender_thread() and self._needs_connection(monotonic()):
                    self._run_locked(self._connect_or_probe(), is_readable=True)  # called from `on_error`
                elif wakeup := self._followers.get(step):
                    wakeup.acquire(timeout=min(timeout, _FOLLOWER_SECONDS))
        except BaseException:
            if self.is_same_process() and not self._lock._is_owned():
                self._run_locked(lambda: self._abort_step(step))
            raise

    # With the lock held

    def _abort_step(self, step: Step) -> None:
        step.abort()
        self._followers.pop(step, None)
        if self._poller is step:
            self._poller = None

    def _schedule(self, step: Step, timeout: float, now: float) -> None:
        state, followers = self.state, self._followers
        if self._poller is step or now > self._poller_expires_at:
            self._poller = None
        if followers:
            followers.pop(step, None)
        if not timeout:
            needs_sender = self.is_idle and self._has_background_work()
        else:
            needs_sender = self._needs_connection(now)
            thread_id = threading.get_ident()
            # A finalizer or a signal handler takes over from the poller that it has interrupted.
            if (self._poller is None or self._poller_thread_id == thread_id) and state.expects_reply:
                self._poller, self._poller_thread_id = step, thread_id
                self._poller_expires_at = now + _POLLER_LEASE_SECONDS
            else:
                wakeup = threading.Lock()
                wakeup.acquire()
                followers[step] = wakeup
        if followers:
            self._wake_followers(step)
        if needs_sender:
            self.wake()

    def _wake_followers(self, running_step: Step) -> None:
        followers, current_state = self._followers, (self.state.queue.finished_count, self._socket)
        if current_state != self._notified_state:
            self._notified_state = current_state
            for step in [step for step in followers if step is not running_step and step.is_ready()]:
                _release(followers.pop(step))
        if followers and self._poller is None and self.state.expects_reply:
            _release(followers.pop(next(iter(followers))))

    def _close_state(self) -> None:
        super()._close_state()
        if self._sender_wakeup:
            _release(self._sender_wakeup)

    # The background thread

    def _is_sender_thread(self) -> bool:
        return self._sender_claim.get("thread") == threading.get_ident()

    def _has_background_work(self) -> bool:
        """Requests with a caller do not count: their callers send them and read the replies."""
        queue = self.state.queue
        return bool(
            queue.records.cells or queue.adds.cells or queue.pending_event_count or queue.reporter.undelivered
        )

    def _run_sender(self) -> None:
        try:
            if self._sender_claim.setdefault("thread", threading.get_ident()) == threading.get_ident():
                while self._wait_for_work():
                    self._run_sender_iteration()
                if self.is_same_process():
                    self._shut_down()
        finally:
            if self._is_sender_thread():  # a green thread can be killed; the next `wake` starts another
                self._sender_claim.clear()
                self.is_idle = True

    def _wait_for_work(self) -> bool:
        """Returns False when the thread should end."""
        queue = self.state.queue
        while True:
            wakeup = threading.Lock()
            wakeup.acquire()
            self._sender_wakeup = wakeup
            # Set before the checks, so that an event appended after them wakes the thread.
            self.is_idle = True
            if queue.is_closed or not self.is_same_process():  # green threads survive a fork
                return False
            if self._has_background_work() or self._needs_connection(monotonic()):
                self.is_idle = False
                return True
            if self._is_orphaned:
                return False
            wakeup.acquire()
            if self._socket and not queue.is_closed:
                return True  # lingers even if a query has sent the events, to limit the rate of wake-ups

    def _run_sender_iteration(self) -> None:
        queue, reporter = self.state.queue, self.state.queue.reporter
        try:
            if self._needs_connection(monotonic()):
                self._run_locked(self._connect_or_probe(), is_readable=True)
            elif self._socket:
                if not (self._unsent_bytes or queue.unsent):
                    time.sleep(LINGER_SECONDS)
                if queue.buffered_event_count:
                    self._run_locked(self._seal_buffers)
                    self._wait(
                        Wait(lambda: not (queue.pending_event_count or queue.unsent), _SENDER_POLL_SECONDS)
                    )
            if reporter.undelivered and self.is_same_process() and not reporter.deliver_errors():
                time.sleep(LINGER_SECONDS)
        except Exception:
            if self.is_same_process():
                logger.exception("the background sender failed, and will try again")
                time.sleep(_SENDER_RETRY_SECONDS)


def _release(lock: threading.Lock) -> None:
    with suppress(RuntimeError):  # already released
        lock.release()


def _poll(connection: socket.socket | None, needs_write: bool, timeout: float) -> bool:
    """Returns True if `connection` may be readable."""
    if not connection or (descriptor := connection.fileno()) < 0:  # closed by another thread
        return False
    try:
        if not hasattr(select, "poll"):  # eventlet removes it
            return bool(select.select([descriptor], [descriptor] * needs_write, [], timeout)[0])
        poller: Any = select.poll()
        poller.register(descriptor, select.POLLIN | select.POLLOUT if needs_write else select.POLLIN)
        return bool(poller.poll(timeout * 1000))
    except OSError, ValueError:
        if connection.fileno() >= 0:
            raise
        return False
