"""Latency histograms, and the log of slow queries.

A histogram is one row of integers: a count for each bound and one for the rest, then the sum in nanoseconds.
"""

import logging
import time
from bisect import bisect_left

import numpy as np

from footfall_protocol.commands import COMMANDS
from footfall_server.counters.request import METHODS
from footfall_server.native.arrays import I64
from footfall_server.native.structs import Struct, struct

log = logging.getLogger(__name__)

BOUNDS_NS = tuple(step * 10**power for power in range(4, 10) for step in (1, 3))  # from 10 µs to 3 s
SUM_INDEX = len(BOUNDS_NS) + 1
HISTOGRAM_LENGTH = SUM_INDEX + 1

_SLOW_LINES_PER_SECOND_MAX = 20

# Of the process, as a cluster node has a journal for each partition. Only one thread adds to it.
COMMIT_HISTOGRAM = np.zeros(HISTOGRAM_LENGTH, np.int64)


def record_latency(histogram: I64, elapsed_ns: int) -> None:
    view = histogram.data  # quicker to index than the array
    view[bisect_left(BOUNDS_NS, elapsed_ns)] += 1
    view[SUM_INDEX] += elapsed_ns


@struct
class RequestLatencies(Struct):
    histograms: I64  # the first are in the order of METHODS

    def __init__(self, slow_query_ms: int) -> None:
        methods = [*METHODS, *(name for name in COMMANDS if name not in (*METHODS, "hello"))]
        rows = np.zeros((len(methods), HISTOGRAM_LENGTH), np.int64)
        self.histograms, self.histograms_by_method = rows.reshape(-1), dict(zip(methods, rows, strict=True))
        self.slow_query_ns = slow_query_ms * 1_000_000
        self._interval_end, self._line_count = 0.0, 0

    def record_request(self, method: str, counter: str | None, elapsed_ns: int) -> None:
        record_latency(self.histograms_by_method[method], elapsed_ns)
        if elapsed_ns >= self.slow_query_ns and not COMMANDS[method].writes:
            self.log_slow_query(method, counter, elapsed_ns)

    def log_slow_query(self, method: str, counter: str | None, elapsed_ns: int) -> None:
        """Leaves out the other arguments, which may be ids."""
        if (now := time.monotonic()) >= self._interval_end:
            self._interval_end, self._line_count = now + 1, 0
        self._line_count += 1
        if self._line_count <= _SLOW_LINES_PER_SECOND_MAX:
            log.warning("slow query: %s counter=%r took %d ms", method, counter, elapsed_ns // 1_000_000)
        elif self._line_count == _SLOW_LINES_PER_SECOND_MAX + 1:
            log.warning("over %d slow queries in one second; omitting the rest", _SLOW_LINES_PER_SECOND_MAX)
