"""The server's time: the system clock, unless that jumps.

It runs on elapsed time and never goes backwards. A small step forward is followed at once. A larger step
either way is ignored until it has lasted for `STEP_CONFIRMATION_US`; then a step forward is taken, and a step
back is made up by running a twentieth slower.
"""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial

from footfall_protocol.times import SECOND_US

SMALL_STEP_US = 5 * SECOND_US
STEP_CONFIRMATION_US = 600 * SECOND_US
_SLOWDOWN = 20

log = logging.getLogger(__name__)


# Both clocks advance while the machine is suspended.
_elapsed_ns = partial(
    time.clock_gettime_ns, time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC
)


class Clock:
    def __init__(
        self, system_ns: Callable[[], int] = time.time_ns, elapsed_ns: Callable[[], int] = _elapsed_ns
    ) -> None:
        self._system_ns, self._elapsed_ns = system_ns, elapsed_ns
        self.set(self.get_system_time())

    def get_system_time(self) -> int:
        return self._system_ns() // 1000

    def set(self, now: int) -> None:
        """For start-up only."""
        self._now, self._elapsed, self._step_start = now, self._elapsed_ns() // 1000, 0

    def now(self) -> int:
        """Unix time in microseconds."""
        elapsed = self._elapsed_ns() // 1000
        passed, self._elapsed = elapsed - self._elapsed, elapsed
        now = self._now + passed
        gap = self._system_ns() // 1000 - now
        if -SMALL_STEP_US <= gap <= SMALL_STEP_US:
            self._step_start = 0
        elif not self._step_start:
            log.warning(
                "the system clock is %+.0f s from the server's time; waiting to see if it stays", gap / 1e6
            )
            self._step_start, gap = now, 0
        elif now - self._step_start < STEP_CONFIRMATION_US:
            gap = 0
        self._now = now + max(gap, -(passed // _SLOWDOWN))
        return self._now
