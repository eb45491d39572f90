"""The journal on disk: recovery, group commit, and when to take the snapshots that let it be trimmed."""

import logging
import os
import time
from collections import deque
from contextlib import suppress

import trio

from footfall_protocol.errors import FootfallError, RefusedError
from footfall_server.engine.callbacks import Done, ignore_result
from footfall_server.engine.clock import SMALL_STEP_US, STEP_CONFIRMATION_US, Clock
from footfall_server.engine.journal import CommitSignal
from footfall_server.engine.journal_entry import JournalEntry, decode_entry, get_stamp, set_stamp
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.snapshot_policy import (
    SNAPSHOT_BYTES_MIN,
    LastSnapshot,
    get_journal_threshold,
    is_snapshot_due,
)
from footfall_server.engine.state_machine import StateMachine
from footfall_server.engine.table_codec import TableEncoder
from footfall_server.storage.clock_recovery import recover_clock
from footfall_server.storage.commit_thread import CommitRequest, CommitThread
from footfall_server.storage.snapshot_writer import SnapshotWriter
from footfall_server.storage.sqlite_store import STORAGE_ERRORS, Store

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1
_RETRY_SECONDS = 10
_TIME_SLICE_SECONDS = 0.002
_RECOVERY_SLICE_SECONDS = 0.02  # so that /healthz answers meanwhile
_ENTRY_COST_BYTES = 1024  # replaying any entry takes as long as loading this much
_STORED_SHARE_MIN = 1 / 8  # however well an entry compresses, replaying it takes time


class ClockRollbackDetected(Exception):
    """The system clock was wrong at start-up. Recover again."""


class DiskJournal:
    def __init__(self, store: Store, clock: Clock, snapshot_bytes_min: int) -> None:
        self._store, self._clock, self._snapshot_bytes_min = store, clock, snapshot_bytes_min
        self._thread, self._encoder = CommitThread(store), TableEncoder()
        self.commit_signal = CommitSignal(self._thread.read_descriptor, self.apply_committed)
        self._unapplied: deque[tuple[JournalEntry | RequestTable, int, Done]] = deque()  # each with its size
        self._committed_count = 0  # of the entries in `_unapplied`
        self._next_position, self._stored_share = 0, 1.0
        self._refusal: RefusedError | None = None  # of the commit that is being applied
        self._replay_bytes = 0  # what a restart would have to replay
        self._replay_bytes_max = 0  # from which commits wait for a snapshot
        # The end of the last commit that is wholly applied, and the replay bytes up to it.
        self._applied_position = self._applied_bytes = 0
        self.status = "disk"

    def close(self) -> None:
        self._thread.stop()

    def append(self, entry: JournalEntry | RequestTable, done: Done = ignore_result) -> None:
        if isinstance(entry, JournalEntry):
            data = entry.encode()
        else:
            data = self._encoder.encode(entry) if entry.write_count else b""
        self._unapplied.append((entry, len(data), done))
        self._thread.requests.put(
            CommitRequest(data, get_stamp(entry), self._clock.get_system_time(), self._unconfirmed_gap)
        )

    def get_settled_time(self, now: int) -> int:
        return get_stamp(self._unapplied[0][0]) if self._unapplied else now

    async def run(self, state: StateMachine, *, task_status: trio.TaskStatus[None]) -> None:
        self._state, self.snapshots = state, SnapshotWriter(self._store, state, self._clock)
        await self._recover()
        self._thread.start()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._apply_forever)
                nursery.start_soon(self._snapshot_forever)
                task_status.started()
        finally:
            with suppress(*STORAGE_ERRORS):
                self._store.write_clock(
                    self._clock.now(), self._clock.get_system_time(), self._unconfirmed_gap
                )

    async def _recover(self) -> None:
        store, state = self._store, self._state
        now, gap, correction = recover_clock(store.metadata, self._clock.get_system_time())
        self._clock.set(now)
        with store.report_damage():
            await self.snapshots.restore()
            deadline = time.perf_counter() + _RECOVERY_SLICE_SECONDS
            for position, data in store.read_entries():
                entry = decode_entry(data)
                if gap and position > gap[0]:
                    set_stamp(entry, get_stamp(entry) - correction)
                state.apply(entry, position)
                self._replay_bytes += len(data) + _ENTRY_COST_BYTES
                if state.scheduler.held_count:
                    await state.wait_until_applied()
                if time.perf_counter() > deadline:
                    await trio.lowlevel.checkpoint()
                    deadline = time.perf_counter() + _RECOVERY_SLICE_SECONDS
            store.enable_writes()
            self._applied_position, self._applied_bytes = state.position, self._replay_bytes
            self._unconfirmed_gap, self._confirmation_time = gap, now + STEP_CONFIRMATION_US
            if correction:
                log.warning(
                    "the system clock was %.0f s ahead at the last start; correcting that", correction / 1e6
                )
                await self.write_snapshot()
        self._update_replay_limit()
        log.info("%s holds %d counters", store.path, len(state.counters))

    async def _apply_forever(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._thread.read_descriptor)
            self.apply_committed()

    def apply_committed(self) -> None:
        """Applies entries in order, for one time slice. Meanwhile the next commit runs."""
        with suppress(BlockingIOError):
            os.read(self._thread.read_descriptor, 4096)
        results, deadline = self._thread.results, time.perf_counter() + _TIME_SLICE_SECONDS
        while self._committed_count or results:
            if not self._committed_count:
                result = results.popleft()
                self._committed_count, self._next_position, self._stored_share, self._refusal = result
                if self._next_position or self._refusal:
                    self._report_status()
            self._committed_count -= 1
            self._apply_entry(*self._unapplied.popleft())
            if not self._committed_count:
                self._applied_position, self._applied_bytes = self._state.position, self._replay_bytes
            if time.perf_counter() > deadline:
                self._thread.notify()
                break
        if self._replay_bytes > self._replay_bytes_max:
            self._thread.may_commit.clear()

    def _apply_entry(self, entry: JournalEntry | RequestTable, size: int, done: Done) -> None:
        if size and not self._refusal:
            self._replay_bytes += int(size * max(self._stored_share, _STORED_SHARE_MIN)) + _ENTRY_COST_BYTES
            self._next_position += 1
            self._state.apply(entry, self._next_position - 1, done)
        elif isinstance(entry, JournalEntry):
            done(self._refusal)
        else:
            if self._refusal:
                entry.fail_writes(self._refusal)
            self._state.execute(entry)

    def _report_status(self) -> None:
        status = "failing" if self._refusal else "disk"
        if status != self.status:
            level = logging.ERROR if self._refusal else logging.INFO
            log.log(level, "%s: %s", self._store.path, self._refusal or "writing again")
        self.status = status

    def _update_replay_limit(self) -> None:
        """During a snapshot, commits continue until the journal has grown by the threshold again."""
        threshold = get_journal_threshold(self._state, self._snapshot_bytes_min)
        self._replay_bytes_max = threshold + max(threshold, SNAPSHOT_BYTES_MIN)
        self._thread.may_commit.set()

    async def _snapshot_forever(self) -> None:
        last_time = trio.current_time()
        while True:
            self._update_replay_limit()
            await trio.sleep(_CHECK_SECONDS if self._replay_bytes < self._replay_bytes_max else 0)
            if self._is_gap_unconfirmed():
                continue
            try:
                if self._is_snapshot_due(trio.current_time() - last_time):
                    threshold = get_journal_threshold(self._state, self._snapshot_bytes_min)
                    # Under load the WAL is soon overwritten, and commits are slower while it grows again.
                    keeps_wal = self._replay_bytes > threshold and not self._has_erased_data()
                    await self.write_snapshot()
                    if keeps_wal and not self._has_erased_data():
                        await self.snapshots.trim(truncates_wal=False)
                    last_time = trio.current_time()
                if not self.snapshots.is_trimmed:
                    await self.snapshots.trim()
            except (*STORAGE_ERRORS, FootfallError) as error:
                log.error("%s: a snapshot failed and will be tried again: %s", self._store.path, error)
                with suppress(*STORAGE_ERRORS):
                    await self.snapshots.trim()
                self._replay_bytes_max = 1 << 62  # so that commits do not wait for the retry
                self._thread.may_commit.set()
                await trio.sleep(_RETRY_SECONDS)

    def _has_erased_data(self) -> bool:
        """Whether a `forget` or a `drop` is newer than the stored snapshot."""
        return self._state.erased_position > self._store.metadata.snapshot_position

    def _is_gap_unconfirmed(self) -> bool:
        """No snapshot is taken while it is, so that a clock that steps back has erased nothing."""
        if self._unconfirmed_gap:
            now = self._clock.now()
            if now - self._clock.get_system_time() > SMALL_STEP_US and self._store.metadata.time <= now:
                raise ClockRollbackDetected
            if now >= self._confirmation_time or self._replay_bytes >= self._replay_bytes_max:
                self._unconfirmed_gap = None
        return self._unconfirmed_gap is not None

    def _is_snapshot_due(self, seconds_since_last: float) -> bool:
        metadata = self._store.metadata
        last = LastSnapshot(
            metadata.snapshot_position,
            metadata.snapshot_bytes,
            seconds_since_last,
            is_outdated=self._replay_bytes > 0,
            replay_bytes=self._replay_bytes,
        )
        return is_snapshot_due(last, self._state, self._snapshot_bytes_min)

    async def write_snapshot(self) -> None:
        # The journal is cut between commits.
        position, replay_bytes = self._applied_position, self._applied_bytes
        log.debug("taking a snapshot at entry %d", position)
        self._unconfirmed_gap = None
        await self.snapshots.write(position)
        self._replay_bytes -= replay_bytes
        self._applied_bytes -= replay_bytes
        log.debug("took a snapshot at entry %d", position)
