"""Thin wrappers of the server's counters: thread safe, with time passed in as Unix seconds."""

import threading
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Self, cast
from uuid import UUID

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import ID_BYTES_MAX, Id
from footfall_protocol.times import FOREVER, NEVER, SECOND_US, SECONDS_MAX, to_seconds
from footfall_server.counters import event_status
from footfall_server.counters.bucketed.exact_counter import ExactCounter
from footfall_server.counters.column_decoder import refuse_missing_ids
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.export_chunk import read_chunk
from footfall_server.counters.kinds import create_counter, measure_memory
from footfall_server.counters.settings import Settings
from footfall_server.counters.time_policy import TimeRange
from footfall_server.embedded.conversion import (
    convert_value,
    is_encodable,
    read_arguments,
    to_id_column,
    to_sequence,
    to_time_column,
)
from footfall_server.embedded.timestamp_array import TimestampArray
from footfall_server.embedded.write_buffer import (
    BUFFERED_EVENTS_MAX,
    SLICE_EVENTS,
    SMALL_BATCH_EVENTS_MAX,
    BufferedCounterBase,
)
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_runner import MergeJob, query_count, run_table
from footfall_server.native.arrays import U8

type User = Id | UUID
type Time = float | datetime
type Duration = float | timedelta

_SECONDS_MIN = -SECONDS_MAX
_BUFFERED_TEXT_LENGTH_MAX = ID_BYTES_MAX // 4  # characters; each takes four bytes at most
_SWEEP_BYTES_MIN = 64 * 1024


class _ThreadState(threading.local):
    """Scratch space that the counters of one thread share."""

    batch: EventBatch | None = None


_thread_state = _ThreadState()


class _DistinctCounter(BufferedCounterBase):
    def __init__(self, kind: str, **settings: object) -> None:
        super().__init__(column_count=2)
        self._counter = create_counter(
            Settings.resolve(kind, clock="event", **read_arguments("create", **settings)), 0
        )
        self._managed = ManagedCounter("", self._counter)
        self._users = self._column_buffers[0]
        # Events from `_buffered_time_min` on are accepted. It is `_lateness_max` before the newest event.
        self._buffered_time_min = _SECONDS_MIN
        self._lateness_max = (
            0.0 if self._counter.policy.is_ordered else self._counter.settings.max_window / SECOND_US
        )

    def record(self, user: User, ts: Time) -> None:
        """Records that `user` was active at `ts`. Raises ValueError, and changes nothing, if that is refused."""
        user_id: Any = (
            user if type(user) is int or type(user) is str or type(user) is bytes else convert_value(user)
        )
        time: Any = ts if type(ts) is float or type(ts) is int else convert_value(ts)
        if type(user_id) is int:
            is_id = -(2**63) <= user_id < 2**64
        else:
            is_id = type(user_id) in (str, bytes) and 0 < len(user_id) <= _BUFFERED_TEXT_LENGTH_MAX
            is_id = is_id and (user_id.isascii() or type(user_id) is bytes or is_encodable(user_id))
        with self._lock:
            if is_id and time is not False and self._buffered_time_min <= time <= SECONDS_MAX:
                self._users.append(user_id)
                self._times.append(time)
                if time - self._lateness_max > self._buffered_time_min:
                    self._buffered_time_min = time - self._lateness_max
                if len(self._times) >= BUFFERED_EVENTS_MAX:
                    self._flush_buffer()
                return
        self._write_unbuffered([user], [ts])

    def record_many(self, users: Iterable[User], ts: Time | Iterable[Time]) -> None:
        """Records `users`, any sequence or numpy array. `ts` is one time for all of them, or one for each.

        Valid events count even if others are refused, which raises ValueError.
        """
        ids = to_sequence(users)
        if isinstance(ts, Iterable):
            times = to_sequence(ts)
        else:
            time = ts if type(ts) in (int, float) else convert_value(ts)
            is_number = type(time) in (int, float) and abs(cast(float, time)) <= SECONDS_MAX
            times = (
                np.full(len(ids), time)
                if is_number and len(ids) > SMALL_BATCH_EVENTS_MAX
                else [ts] * len(ids)
            )
        if len(times) != len(ids):
            raise RefusedError(
                ErrorCode.BAD_REQUEST,
                f"`users` has {len(ids):,} ids and `ts` has {len(times):,} times; give one time, or one for each",
            )
        self._write_many(self.record, ids, times)

    def _admit_to_buffer(self, oldest: float, newest: float) -> bool:
        earliest = max(self._buffered_time_min, newest - self._lateness_max)
        if is_admitted := earliest <= oldest <= newest <= SECONDS_MAX:
            self._buffered_time_min = earliest
        return is_admitted

    def _write_slice(self, *columns: Any) -> U8:
        batch = _thread_state.batch = _thread_state.batch or EventBatch(SLICE_EVENTS)
        batch.ids, batch.times = to_id_column(columns[0]), to_time_column(columns[1])
        batch.stamp, batch.allows_clock_jumps = FOREVER, True
        refuse_missing_ids(batch, 0, batch.length)
        table = RequestTable.from_batch("record", batch)
        run_table(self._managed, table, FOREVER)
        measure_memory(self._counter)
        self._update_buffered_time_min()
        if table.errors:
            raise table.errors[0]
        return batch.statuses

    def _update_buffered_time_min(self) -> None:
        policy = self._counter.policy
        self._buffered_time_min = max(
            self._buffered_time_min,
            policy.newest / SECOND_US - self._lateness_max,
            policy.horizon_min / SECOND_US,
        )

    def _count_users(self, server_time: int, **when: Any) -> int:
        return query_count(self._managed, server_time, None, **when)["count"]

    def _run_query[T](self, query: Callable[..., T], now: Time, window: Duration | None = None) -> T:
        counter = self._counter
        when = read_arguments("count", now=now, **({} if window is None else {"window": window}))
        with self._lock:
            self._flush_buffer()
            answer = query(FOREVER, **when)
            counter.policy.evict(when["now"])
            self._update_buffered_time_min()
            if counter.is_sweep_due() and measure_memory(counter) > _SWEEP_BYTES_MIN:
                counter.sweep()
                measure_memory(counter)
            return answer


class FixedWindowCounter(_DistinctCounter):
    """Exact distinct users in `(now - window, now]`. Events and queries must not precede the newest event."""

    def __init__(self, window: Duration) -> None:
        super().__init__("fixed", window=window, history=0)

    def count(self, now: Time) -> int:
        return self._run_query(self._count_users, now)


class _BucketedCounter(_DistinctCounter):
    def count(self, now: Time, window: Duration | None = None) -> int:
        """Counts the buckets of `window` (default: `max_window`) that end with the one containing `now`."""
        return self._run_query(self._count_users, now, window)

    def merge(self, other: Self) -> None:
        """Adds the users of `other`, which must have the same bucket. Order and repeats do not matter."""
        with other._lock:
            other._flush_buffer()
            pages = [other._counter.export(FOREVER)]
            while cursor := pages[-1]["cursor"]:
                pages.append(other._counter.export(FOREVER, cursor=cursor))
        with self._lock:
            self._flush_buffer()
            for page in pages:
                chunk = read_chunk(page["chunk"])
                chunk.batch.stamp = FOREVER
                MergeJob(self._managed, chunk)()
            self._update_buffered_time_min()


class BucketedCounter(_BucketedCounter):
    """Exact distinct users over any whole number of buckets. Events may come in any order."""

    def __init__(self, bucket: Duration, max_window: Duration) -> None:
        super().__init__("buckets", bucket=bucket, max_window=max_window, window=max_window)

    def users(self, now: Time, window: Duration | None = None) -> set[Id]:
        return set(self._run_query(cast(ExactCounter, self._counter).list_all_users, now, window))


class SketchCounter(_BucketedCounter):
    """Estimated distinct users, in memory that does not grow with them."""

    def __init__(self, bucket: Duration, max_window: Duration, precision: int = Settings.precision) -> None:
        super().__init__(
            "sketch", bucket=bucket, max_window=max_window, window=max_window, precision=precision
        )


class SlidingCounter(BufferedCounterBase):
    """The exact number of events in `[now - window_seconds, now]`. Events may come in any order."""

    def __init__(self, window_seconds: Duration) -> None:
        super().__init__(column_count=1)
        self._window: int = read_arguments("create", window=window_seconds)["window"]
        self._timestamps = TimestampArray()
        self._evicted = TimeRange(FOREVER, NEVER)

    def add(self, timestamp: Time) -> None:
        time: Any = (
            timestamp if type(timestamp) is float or type(timestamp) is int else convert_value(timestamp)
        )
        if time is not False and _SECONDS_MIN <= time <= SECONDS_MAX:
            self._times.append(time)  # which is atomic
            if len(self._times) >= BUFFERED_EVENTS_MAX:
                with self._lock:
                    self._flush_buffer()
        else:
            self._write_unbuffered([timestamp])

    def add_many(self, timestamps: Iterable[Time]) -> None:
        """Adds `timestamps`, any sequence or numpy array. Invalid ones raise ValueError after the rest count."""
        self._write_many(self.add, to_sequence(timestamps))

    def count(self, now: Time) -> int:
        """Counts the window that ends at `now`, and evicts older events. A window that needs those is refused."""
        end = read_arguments("count", now=now)["now"] + 1
        start = end - 1 - self._window
        with self._lock:
            if start < self._evicted.end and self._evicted.start < end:
                raise RefusedError(
                    ErrorCode.BAD_WINDOW,
                    f"an earlier count evicted events up to {to_seconds(self._evicted.end - 1)}; give a later `now`",
                )
            self._flush_buffer()
            times = self._timestamps.get_sorted()
            first, stop = int(times.searchsorted(start)), int(times.searchsorted(end))
            if first:
                oldest, newest = times.item(0), times.item(first - 1)
                self._evicted = TimeRange(
                    min(self._evicted.start, oldest), max(self._evicted.end, newest + 1)
                )
                if 2 * first > len(times):
                    self._timestamps.drop_oldest(first)
            return stop - first

    def _admit_to_buffer(self, oldest: float, newest: float) -> bool:
        return _SECONDS_MIN <= oldest <= newest <= SECONDS_MAX

    def _write_slice(self, *columns: Any) -> U8:
        times = to_time_column(columns[0])
        if times.forms.any() or times.words.max() > FOREVER:
            times.forms[times.words > FOREVER] = event_status.BAD_TIME
            self._timestamps.extend(times.words[times.forms == event_status.AT])
        else:
            self._timestamps.extend(times.words)
        return times.forms
