"""Buffers events, because a call to compiled code costs more than one event does.

Events that are certain to be accepted stay in the buffer until it is full or a query runs. Any other event is written
at once, so that the counter validates it.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from footfall_protocol.errors import RefusedError
from footfall_server.counters import event_status
from footfall_server.embedded.conversion import is_integers, is_numeric, to_array, to_list
from footfall_server.native.arrays import U8, Array

BUFFERED_EVENTS_MAX = 8192
SMALL_BATCH_EVENTS_MAX = 80  # a batch up to this length is faster to buffer one event at a time
SLICE_EVENTS = 32_768  # of a large batch at a time, so that its columns stay in the processor's cache
_BUFFERED_BATCH_LENGTHS = range(16, SLICE_EVENTS)


class BufferedCounterBase(ABC):
    """Buffers valid events as columns, of which the last is the times."""

    def __init__(self, column_count: int) -> None:
        self._lock = threading.RLock()
        self._column_buffers: list[list[Any]] = [[] for _ in range(column_count)]
        self._times = self._column_buffers[-1]
        self._arrays: list[list[Array]] = []  # batches, which precede the events in `_column_buffers`
        self._array_event_count = 0

    @abstractmethod
    def _write_slice(self, *columns: Any) -> U8:
        """Returns the status of each event."""

    @abstractmethod
    def _admit_to_buffer(self, oldest: float, newest: float) -> bool:
        """Returns whether events from `oldest` to `newest` are certain to be accepted."""

    def _write_many(self, write_one: Callable[..., None], *columns: Any) -> None:
        count = len(columns[0])
        with self._lock:
            if count in _BUFFERED_BATCH_LENGTHS:
                columns = _to_arrays(columns)
                if self._buffer_arrays(*columns):
                    return
            if count <= SMALL_BATCH_EVENTS_MAX:
                _write_each(write_one, columns)
            else:
                self._write_unbuffered(*columns)

    def _buffer_arrays(self, *columns: Any) -> bool:
        times = columns[-1]
        if not (is_numeric(times) and (len(columns) == 1 or is_integers(columns[0]))):
            return False
        if self._times:
            self._flush_buffer()
        if not self._admit_to_buffer(times.item(times.argmin()), times.item(times.argmax())):
            return False
        self._arrays.append([column.copy() for column in columns])
        self._array_event_count += len(times)
        if self._array_event_count >= SLICE_EVENTS:
            self._flush_buffer()
        return True

    def _write_unbuffered(self, *columns: Any) -> None:
        with self._lock:
            self._flush_buffer()
            status = self._write_columns(*columns)
        if refused := len(status) - status.count(event_status.AT):
            position = len(status) - len(status.lstrip(bytes([event_status.AT])))
            raise _make_refusal(refused, len(status), position, *event_status.REFUSALS[status[position]])

    def _flush_buffer(self) -> None:
        if self._arrays:
            self._write_columns(*map(np.concatenate, zip(*self._arrays, strict=True)))
            self._arrays, self._array_event_count = [], 0
        if count := len(self._times):  # `SlidingCounter.add` appends without the lock
            self._write_columns(*[column[:count] for column in self._column_buffers])
            for column in self._column_buffers:
                del column[:count]

    def _write_columns(self, *columns: Any) -> bytes:
        parts = (slice(start, start + SLICE_EVENTS) for start in range(0, len(columns[0]), SLICE_EVENTS))
        return b"".join(
            [self._write_slice(*_to_arrays([column[part] for column in columns])).tobytes() for part in parts]
        )


def _write_each(write_one: Callable[..., None], columns: Sequence[Any]) -> None:
    refusals = []
    for position, event in enumerate(zip(*map(to_list, columns), strict=True)):
        try:
            write_one(*event)
        except RefusedError as refusal:
            refusals.append((position, refusal.code, refusal.message))
    if refusals:
        raise _make_refusal(len(refusals), len(columns[0]), *refusals[0])


def _make_refusal(
    refused_count: int, event_count: int, position: int, code: str, message: str
) -> RefusedError:
    prefix = f"{refused_count:,} of {event_count:,} events were refused, the first at position {position}: "
    return RefusedError(code, prefix + message if event_count > 1 else message)


def _to_arrays(columns: Sequence[Any]) -> tuple[Any, ...]:
    times = to_array(columns[-1], "d")
    return (to_array(columns[0], "q"), times) if len(columns) > 1 else (times,)
