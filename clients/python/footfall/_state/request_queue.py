"""Holds every event and request that has no outcome yet.

An event is in exactly one of three containers: an `EventBuffer`, a request in `pending`, or the reporter's
`undelivered`. Each move between them is one `run_atomically`, so that an exception at any bytecode boundary
neither loses nor duplicates it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from footfall._encoding.batch_encoder import EncodedBatch, make_refusals, make_write_error, split_batch
from footfall._encoding.request import Request
from footfall._state.atomic import run_atomically
from footfall._state.error_reporter import ErrorReporter
from footfall._state.event_buffer import EventBuffer
from footfall.errors import CLOSED, WriteError
from footfall.options import Options
from footfall_protocol.errors import FootfallError, RefusedError

BATCH_EVENTS_MAX = 10_000

# A buffer that is spread over many counters fills further, to amortize the cost of each batch.
_EVENTS_PER_COUNTER, _SEAL_EVENTS_MAX = 500, 100_000


class RequestQueue:
    def __init__(self, options: Options) -> None:
        self.records = EventBuffer("record", "users", "at", "key", "tags")
        self.adds = EventBuffer("add", "keys", "at", "value", "item", "event_id")
        self.reporter = ErrorReporter(options.on_error)
        self.pending: dict[Request, None] = {}  # an ordered set
        self.unsent: deque[Request] = deque()  # derived from `pending`; may still hold finished requests
        self.pending_event_count = 0  # of the buffered requests in `pending`
        self.finished_count = 0
        self.is_closed = False
        self._events_max = options.buffer_events_max
        self._seal_events = BATCH_EVENTS_MAX
        self._update_buffer_limits()

    @property
    def buffered_event_count(self) -> int:
        # Read in the direction that events move, so that a reader without the lock never undercounts.
        return len(self.records) + len(self.adds) + self.pending_event_count

    @property
    def is_empty(self) -> bool:
        return not (self.pending or self.records.cells or self.adds.cells)

    def seal_buffers(self) -> None:
        """Encodes the single events as requests, so that whatever is queued next comes after them."""
        for buffer in (self.records, self.adds):
            if buffer.cells:
                cells = buffer.cells[:]
                batches = buffer.encode_cells(cells)
                self._seal_events = min(
                    max(BATCH_EVENTS_MAX, _EVENTS_PER_COUNTER * len(batches)), _SEAL_EVENTS_MAX
                )
                self._append_batches(batches, partial(buffer.cells.__delitem__, slice(len(cells))))

    def try_append_event(self, buffer: EventBuffer, row: tuple[Any, ...]) -> bool:
        if has_capacity := self._has_capacity(1):
            buffer.cells.extend(row)
        return has_capacity

    def try_append_batch(self, batch: EncodedBatch) -> bool:
        if has_capacity := self._has_capacity(batch.event_count):
            self._append_batches([batch])
        return has_capacity

    def submit_requests(self, requests: Sequence[Request]) -> None:
        self._prepare_append()
        for request in requests:
            self.pending[request] = None
        self.unsent.extend(requests)

    def finish_request(self, request: Request, error: FootfallError | None, result: Any = None) -> None:
        if request.is_done:
            return
        self.finished_count += 1
        if not request.is_buffered:
            request.error, request.result = error, result
            request.is_done = True
            del self.pending[request]
            return
        self._commit(
            -request.event_count,
            [make_write_error(request, error)] if error else make_refusals(request, result),
            partial(self.pending.pop, request),
            partial(setattr, request, "is_done", True),
        )

    def split_request(self, request: Request) -> None:
        """Replaces a buffered request, already removed from `unsent`, with its two halves."""
        halves, event_count, refusals = _prepare_batches(split_batch(request))
        ordered = list(self.pending)
        index = ordered.index(request)
        ordered[index : index + 1] = halves
        self._commit(
            event_count - request.event_count,
            refusals,
            partial(setattr, self, "pending", dict.fromkeys(ordered)),
            partial(self.unsent.extendleft, halves[::-1]),
        )

    def rewind(self) -> None:
        """Makes every pending request unsent, and rebuilds whatever an interruption may have left stale."""
        self.pending = {request: None for request in self.pending if not request.is_done}
        self.unsent = deque(self.pending)
        self._update_buffer_limits()

    def close(self) -> None:
        self.is_closed = True
        self.rewind()
        self.seal_buffers()

    def _prepare_append(self) -> None:
        if self.is_closed:
            raise RefusedError(CLOSED, "the client is closed; make a new one")
        if self.records.cells or self.adds.cells:
            self.seal_buffers()

    def _has_capacity(self, event_count: int) -> bool:
        self._prepare_append()
        return self.pending_event_count + event_count <= self._events_max

    def _append_batches(self, batches: Iterable[EncodedBatch], *changes: Callable[[], object]) -> None:
        requests, event_count, refusals = _prepare_batches(batches)
        add_pending = partial(self.pending.update, dict.fromkeys(requests))
        self._commit(event_count, refusals, add_pending, partial(self.unsent.extend, requests), *changes)

    def _commit(self, event_delta: int, errors: Sequence[WriteError], *changes: Callable[[], object]) -> None:
        run_atomically(
            partial(self.reporter.undelivered.extend, errors),
            partial(setattr, self, "pending_event_count", self.pending_event_count + event_delta),
            *changes,
        )
        self._update_buffer_limits()

    def _update_buffer_limits(self) -> None:
        capacity = (
            0 if self.is_closed else min(self._events_max - self.pending_event_count, self._seal_events)
        )
        self.records.cells_max = capacity * self.records.width
        self.adds.cells_max = capacity * self.adds.width


def _prepare_batches(batches: Iterable[EncodedBatch]) -> tuple[list[Request], int, list[WriteError]]:
    """Marks the requests as buffered. Returns them, their total of events, and the refusals."""
    requests, event_count = [], 0
    refusals: list[WriteError] = []
    for batch in batches:
        refusals += batch.refusals
        if request := batch.request:
            request.is_buffered = True
            event_count += request.event_count
            requests.append(request)
    return requests, event_count, refusals
