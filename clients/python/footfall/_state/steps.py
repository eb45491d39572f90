"""What an operation waits for.

An operation is a generator, written once for every client. It yields a `Wait`, or requests to send together, and
is resumed when the wait is over or each request has an outcome. A driver polls the step with its lock held.
"""

from collections.abc import Callable, Generator, Sequence

from footfall._encoding.request import Request
from footfall._state.client_state import ClientState

type Call[T] = Generator[Sequence[Request], None, T]  # an operation that can be part of a pipeline
type Operation[T] = Generator[Sequence[Request] | Wait, None, T]
type Step = Exchange | Wait


class Wait:
    """Calls `condition` until it returns True, or `timeout` seconds have passed."""

    __slots__ = ("_condition", "_deadline", "_timeout", "is_met")

    def __init__(self, condition: Callable[[], bool], timeout: float = 0) -> None:
        self._condition = condition
        self._timeout = timeout
        self._deadline: float | None = None
        self.is_met = False

    def poll(self, now: float) -> float:
        """Returns the seconds left to wait, or 0 when the step is over."""
        if self._deadline is None:
            self._deadline = now + self._timeout
        self.is_met = self.is_met or self._condition()
        return 0 if self.is_met else max(0, self._deadline - now)

    def is_finished(self) -> bool:
        """Whether `poll` is certain to return 0. It needs no lock."""
        return self.is_met

    def is_ready(self) -> bool:
        """Whether `poll` could make progress."""
        return True

    def abort(self) -> None:
        """Called after an exception or a cancellation. A wait has nothing to withdraw."""


class Exchange:
    """Submits `requests` and waits for their outcomes. Each has its own timeout, from the previous outcome."""

    __slots__ = ("_deadline", "_index", "_requests", "_state", "_timeout")

    def __init__(self, state: ClientState, requests: Sequence[Request]) -> None:
        self._state = state
        self._requests = requests
        self._index = -1  # of the first request without an outcome
        self._timeout = self._deadline = 0.0

    def poll(self, now: float) -> float:
        requests, index = self._requests, self._index
        if index < 0:
            self._state.queue.submit_requests(requests)
            index = 0
        while requests[index].is_done:
            index += 1
            if index == len(requests):
                return 0
        if index != self._index:
            self._index = index
            self._timeout = self._state.resolve_timeout(requests[index].timeout)
            self._deadline = now + self._timeout
        if now < self._deadline:
            return self._deadline - now
        self.abort()
        return 0

    def is_finished(self) -> bool:
        return self._index == len(self._requests) - 1 and self._requests[-1].is_done

    def is_ready(self) -> bool:
        return self._requests[self._index].is_done

    def abort(self) -> None:
        self._state.abandon_requests(self._requests, self._timeout)
