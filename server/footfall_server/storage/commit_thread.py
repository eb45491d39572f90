"""The thread that commits the journal. All requests that are queued when it becomes free share one sync."""

import os
import queue
import threading
from collections import deque
from contextlib import suppress
from time import perf_counter_ns
from typing import NamedTuple

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.engine.latency import COMMIT_HISTOGRAM, record_latency
from footfall_server.limits import MIB
from footfall_server.storage.sqlite_store import STORAGE_ERRORS, Store

_COMMIT_BYTES_MAX = 2 * MIB  # this thread holds the GIL while it copies them


class CommitRequest(NamedTuple):
    data: bytes  # empty if it only has to keep its order
    time: int
    system_time: int
    unconfirmed_gap: tuple[int, int] | None


class CommitResult(NamedTuple):
    request_count: int
    position: int  # of the first that had data
    stored_share: float  # of their bytes, after compression
    refusal: RefusedError | None


class CommitThread:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.requests: queue.SimpleQueue[CommitRequest | None] = queue.SimpleQueue()
        self.results: deque[CommitResult] = deque()
        self.may_commit = threading.Event()  # cleared to slow the writers down
        self.may_commit.set()
        self.read_descriptor, self._write_descriptor = os.pipe()  # readable after a result
        for descriptor in (self.read_descriptor, self._write_descriptor):
            os.set_blocking(descriptor, False)
        self._thread = threading.Thread(target=self._commit_until_stopped, name="journal", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Commits the queued requests first."""
        self.may_commit.set()
        self.requests.put(None)
        if self._thread.is_alive():
            self._thread.join()
        os.close(self.read_descriptor)
        os.close(self._write_descriptor)

    def notify(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._write_descriptor, b"\0")

    def _commit_until_stopped(self) -> None:
        while request := self.requests.get():
            if not self.may_commit.is_set():
                self.may_commit.wait()
            group, size = [request], len(request.data)
            while size < _COMMIT_BYTES_MAX and not self.requests.empty() and (request := self.requests.get()):
                group.append(request)
                size += len(request.data)
            self.results.append(self._commit(group))
            self.notify()
            if request is None:
                return

    def _commit(self, group: list[CommitRequest]) -> CommitResult:
        entries, clock = [request.data for request in group if request.data], group[-1][1:]
        if not entries:
            return CommitResult(len(group), 0, 1, None)
        try:
            start_ns = perf_counter_ns()
            position, size = self._store.append(entries, *clock)
            record_latency(COMMIT_HISTOGRAM, perf_counter_ns() - start_ns)
            return CommitResult(len(group), position, size / sum(map(len, entries)), None)
        except (*STORAGE_ERRORS, MemoryError) as error:
            with suppress(*STORAGE_ERRORS, MemoryError):
                self._store.write_clock(*clock)
            message = f"nothing was written: {error}; free or repair the server's disk"
            return CommitResult(len(group), 0, 1, RefusedError(ErrorCode.STORAGE, message))
