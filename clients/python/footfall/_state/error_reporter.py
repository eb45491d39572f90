"""Reports failures of buffered events, which have no caller to raise to."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from footfall._state.atomic import run_atomically
from footfall.errors import WriteError, format_event_count

logger = logging.getLogger("footfall")


class ErrorReporter:
    """Logs each failure and passes it to `on_error`. Keeps the first for the next `flush()`."""

    def __init__(self, on_error: Callable[[WriteError], object] | None) -> None:
        self.undelivered: deque[WriteError] = deque()
        self._on_error = on_error
        self._first_error: WriteError | None = None
        self._later_event_count = 0
        # `setdefault` claims delivery and records the thread in one step, and never blocks.
        self._claim: dict[str, int] = {}

    def deliver_errors(self) -> bool:
        """Returns False if another thread is delivering. Runs user code, so the client's lock must be free."""
        thread_id = threading.get_ident()
        if self._claim.get("thread") == thread_id:  # called by `on_error`
            return True
        try:
            if self._claim.setdefault("thread", thread_id) != thread_id:
                return False
            while self.undelivered:
                self._deliver_next_error()
            self._claim.clear()
        except BaseException:
            if self._claim.get("thread") == thread_id:
                self._claim.clear()
            raise
        return True

    def is_unclaimed(self) -> bool:
        return not self._claim

    def raise_first_error(self) -> None:
        if error := self._first_error:
            later_event_count = self._later_event_count
            self._first_error, self._later_event_count = None, 0
            if later_event_count:
                later_events = format_event_count(later_event_count)
                error.add_note(f"After this, {later_events} failed too; on_error gets every failure.")
            raise error

    def _deliver_next_error(self) -> None:
        error = self.undelivered[0]
        logger.warning("%s", error)
        if self._first_error is None:
            self._first_error = error
        elif self._first_error is not error:
            self._later_event_count += error.count
        if not self._on_error:
            self.undelivered.popleft()
            return
        try:
            run_atomically(self.undelivered.popleft, partial(self._on_error, error))
        except Exception:
            logger.exception("on_error failed")
