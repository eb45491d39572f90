"""The requests of one iteration of the event loop, from all connections and for all counters, as reused columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from footfall_protocol.errors import FootfallError
from footfall_protocol.times import FOREVER, NEVER
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.request import (
    CHECK,
    COUNT,
    EXTERNAL_ERROR,
    METHODS,
    RETRACT,
    UNSET,
    Request,
    Requests,
    WindowStats,
    WindowStatsArray,
)
from footfall_server.native.allocation import resize_array, round_up_capacity
from footfall_server.native.arrays import I64, U8, Array
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Struct, struct
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK


@struct
class RequestTable(Struct):
    requests: Requests
    batch: EventBatch  # the requests' events, in the same order
    windows: WindowStatsArray
    input: U8  # the bytes that the words of names refer to
    request_count: int
    event_count: int
    window_count: int
    input_size: int
    saved_input_size: int  # while the decoder waits for `input` to grow; else 0
    write_count: int
    waiting_count: int  # of the requests that wait for a commit
    position: int  # in the journal; 0 if it is not journaled
    is_sender_memory_full: bool
    is_applied: bool  # no request waits for a commit any longer

    def __init__(self, batch: EventBatch, request_capacity: int = 0, window_capacity: int = 0) -> None:
        self.batch, self.input = batch, np.zeros(0, np.uint8)
        self.requests = np.zeros(request_capacity, Request.DTYPE)
        self.windows = np.zeros(window_capacity, WindowStats.DTYPE)
        self.errors: dict[int, FootfallError] = {}  # by request
        # Called on the event loop whenever more requests are done.
        self.on_progress: Callable[[Any], None] = _ignore_progress

    @classmethod
    def from_batch(
        cls, method: str, batch: EventBatch, starts: I64 | None = None, windows: Sequence[int] | None = None
    ) -> RequestTable:
        """Returns requests of one method. Request `i` has the events from `starts[i]`; by default one has all."""
        starts = np.array([0, batch.length]) if starts is None else starts
        table = cls(batch, len(starts) - 1, len(windows or ()))
        _initialize_requests(table, METHODS.index(method), starts)
        if windows is not None:
            table.windows["window"] = windows
            table.window_count = table.requests["window_count"][0] = len(windows)
        return table

    def take(self, indexes: Array, event_counts: Array, events: Array) -> RequestTable:
        """Returns the writes at `indexes`, each with `event_counts` of the `events`, to be encoded."""
        table = RequestTable(self.batch.take(events))
        table.requests, table.windows, table.input = self.requests[indexes], self.windows, self.input
        table.requests["event_count"], table.requests["first_event"] = (
            event_counts,
            np.cumsum(event_counts) - event_counts,
        )
        table.request_count = table.write_count = len(indexes)
        table.event_count, table.window_count, table.input_size = (
            len(events),
            self.window_count,
            self.input_size,
        )
        return table

    def append_text(self, text: bytes) -> int:
        """Returns the word of `text` in the input."""
        start = max(self.input_size, 1)
        self.input_size = start + len(text)
        if self.input_size > len(self.input):
            self.input = resize_array(self.input, round_up_capacity(self.input_size))
        self.input[start : self.input_size] = np.frombuffer(text, np.uint8)
        return start << LENGTH_BITS | len(text)

    def get_counter_name(self, index: int) -> bytes:
        return self.get_text(self.requests["counter_name"][index]).tobytes()

    def get_text(self, word: int) -> U8:
        return self.input[word >> LENGTH_BITS :][: word & LENGTH_MASK]

    def get_events(self, index: int) -> slice:
        request = self.requests[index]
        return slice(int(request["first_event"]), int(request["first_event"] + request["event_count"]))

    def get_windows(self, index: int) -> Array:
        request = self.requests[index]
        return self.windows[request["first_window"] :][: max(request["window_count"], 0)]

    def fail_request(self, index: int, error: FootfallError) -> None:
        self.errors[index] = error
        request = self.requests[index]
        request["error"], request["is_done"] = request["error"] or EXTERNAL_ERROR, True

    def fail_writes(self, error: FootfallError) -> None:
        requests = self.requests[: self.request_count]
        for index in np.flatnonzero((requests["method"] < COUNT) & (requests["error"] == 0)).tolist():
            self.fail_request(index, error)


def _ignore_progress(table: RequestTable) -> None:
    pass


@inline
def initialize_request(table: RequestTable, request: Request, method: int) -> None:
    """Sets every field that is read before it is computed, for a request that will be appended next."""
    request.counter_name = request.sender = request.request_id = request.seq = request.settled = 0
    request.resent_after = request.window = request.now = request.since = request.until = UNSET
    request.tag_filter = request.period = 0
    request.aged_time_min, request.event_time = NEVER, FOREVER
    request.method, request.role, request.key_count, request.window_count = method, 0, -1, -1
    request.first_event, request.event_count, request.first_window = table.event_count, 0, table.window_count
    request.owner = request.executed_count = request.refused_count = request.skipped_count = 0
    request.status_mask = request.error = request.precision = 0
    request.is_single = request.waits_for_commit = request.keeps_sender_order = request.is_restricted = False
    request.is_started = request.is_decided = request.is_resend = request.is_done = False


@inline
def append_request(table: RequestTable, request: Request) -> None:
    table.request_count += 1
    table.event_count += request.event_count
    table.window_count += max(request.window_count, 0)
    table.write_count += is_journaled(request)


@inline
def is_journaled(request: Request) -> bool:
    return request.method < COUNT and request.error == 0


@inline
def is_keyed_event(request: Request) -> bool:
    """Whether its rows are one event under several keys."""
    return CHECK <= request.method <= RETRACT


@inline
def get_request_windows(table: RequestTable, request: Request) -> WindowStatsArray:
    return table.windows[request.first_window : request.first_window + max(request.window_count, 0)]


@kernel
def _initialize_requests(table: RequestTable, method: int, starts: I64) -> None:
    for index in range(len(starts) - 1):
        request = table.requests[index]
        initialize_request(table, request, method)
        request.event_count = starts[index + 1] - starts[index]
        append_request(table, request)
