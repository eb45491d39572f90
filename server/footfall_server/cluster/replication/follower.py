"""Keeps a partition's journal up to date with its stream, and stops it when NATS has lost data."""

import logging
import math
import secrets
from contextlib import suppress

import msgpack
import trio

from footfall_server.cluster.errors import (
    ChecksumMismatchError,
    DataLossError,
    DivergenceError,
    UnavailableError,
)
from footfall_server.cluster.messages import Checkpoint, Fragment
from footfall_server.cluster.replication.journal import StreamJournal
from footfall_server.cluster.transport.jetstream import FETCH_BATCH_SIZE, JournalStream
from footfall_server.cluster.transport.nats_connection import REQUEST_TIMEOUT_SECONDS, RETRY_INTERVAL_SECONDS
from footfall_server.cluster.transport.snapshot_store import SnapshotId, SnapshotStore
from footfall_server.engine.state_machine import StateMachine
from footfall_server.limits import MIB
from footfall_server.structures.id_table import State

log = logging.getLogger(__name__)

LOSS_CONFIRMATION_SECONDS = 2  # a new leader may briefly lack committed messages
_RECOVERY_POLL_SECONDS = 0.5
_REREAD_COUNT_MAX = 5
_BUFFERED_MESSAGES_MAX = 32
_UNAPPLIED_BYTES_MAX = 64 * MIB  # queued at counters' locks
_MESSAGE_COST_BYTES = 4096  # replaying any message takes as long as loading this much


def encode_fence(epoch: int, reason: str) -> bytes:
    return bytes(msgpack.packb(Fragment(secrets.token_bytes(12), 0, reason.encode(), Checkpoint(epoch))))


class Follower:
    def __init__(self, stream: JournalStream, store: SnapshotStore, journal: StreamJournal) -> None:
        self._stream, self._store, self._journal = stream, store, journal
        self._commit_position = 0  # the highest that is known to be committed
        self._buffered_messages: dict[int, bytes] = {}  # by position
        self._wakeup, self._progress = trio.Event(), trio.Event()
        self._read_lock = trio.StrictFIFOLock()
        self._unapplied_bytes = 0
        self._is_stalled = self._is_fence_published = self._is_stream_check_due = False
        self._loss_deadline = math.inf
        self._loss: DataLossError | None = None
        self._has_caught_up = False  # since it started or loaded a snapshot
        self._remaining_rereads = _REREAD_COUNT_MAX  # 0 once it has served, as its history is then binding
        self.read_bytes = self.replay_bytes = 0  # running totals

    @property
    def is_ready(self) -> bool:
        return self._has_caught_up and not self._loss

    @property
    def is_complete(self) -> bool:
        """Whether it was up to date when NATS lost data, as far as it can tell."""
        return self._has_caught_up and not (self._loss and self._loss.is_replica_incomplete)

    @property
    def lag(self) -> int | None:
        if self._is_stalled or self._loss:
            return None
        return max(0, self._commit_position - self._journal.position)

    @property
    def data_loss(self) -> str | None:
        """The cause and the remedy, while the partition is refused."""
        if not self._loss:
            return None
        return (
            f"NATS has lost data of stream {self._stream.name}: {self._loss.message}. Keep the nodes running, "
            f"and run footfall-server with this cluster's options and --recover {self._stream.partition}"
        )

    def check_ready(self) -> None:
        if not self.is_ready:
            raise UnavailableError(self.data_loss or "its holder is catching up; try again")

    async def run(self, state_machine: StateMachine, *, task_status: trio.TaskStatus[None]) -> None:
        """Reports that it has started once it has caught up or found data loss."""
        self._state = state_machine
        while True:
            self._wakeup = trio.Event()
            await self._try_catch_up()
            if self._loss or not self._is_stalled:
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
            if self._loss or self._is_stalled:
                await trio.sleep(_RECOVERY_POLL_SECONDS if self._loss else RETRY_INTERVAL_SECONDS)
            else:
                await self._wakeup.wait()

    async def _try_catch_up(self) -> None:
        try:
            await self._catch_up()
        except DivergenceError as error:
            if isinstance(error, ChecksumMismatchError) and self._remaining_rereads:
                await self._restart_with_another_leader(error)
            else:
                self.report_loss(error)
        except UnavailableError as error:
            if not self._is_stalled and not self._loss:
                log.warning("cannot read stream %s, and will retry: %s", self._stream.name, error.message)
            self._is_stalled = True
            if isinstance(error, DataLossError):
                self._loss_deadline = min(
                    self._loss_deadline, trio.current_time() + LOSS_CONFIRMATION_SECONDS
                )
                if trio.current_time() >= self._loss_deadline:
                    self.report_loss(error)
        else:
            self._remaining_rereads = 0
            if self._loss:
                log.info("stream %s is complete again", self._stream.name)
            self._has_caught_up, self._is_stalled = True, False
            self._loss, self._loss_deadline = None, math.inf

    async def _restart_with_another_leader(self, error: DivergenceError) -> None:
        """After a crash, one NATS server's copy of a stream can hold a message where the majority has another.

        Only the leader's copy can be read. The checkpoints in later messages show which one the holders have used.
        """
        log.warning("reading stream %s again from another leader: %s", self._stream.name, error.message)
        self._remaining_rereads -= 1
        self._is_stalled = True
        with suppress(UnavailableError):
            await self._stream.replace_leader()
        await trio.sleep(_RECOVERY_POLL_SECONDS)
        async with self._read_lock:
            await self._journal.clear()
            self._buffered_messages, self._commit_position = {}, 0

    def report_loss(self, error: DataLossError) -> None:
        if not isinstance(self._loss, DivergenceError):
            is_new = not self._loss or isinstance(error, DivergenceError)
            self._loss = error
            self._wakeup.set()
            if is_new:
                log.error("partition %d is refused. %s", self._stream.partition, self.data_loss)

    def request_stream_check(self) -> None:
        """Finds a deleted stream, or messages that no holder has announced."""
        self._is_stream_check_due = True
        self._wakeup.set()

    def record_commit(self, epoch: int, position: int, message: bytes) -> None:
        if epoch == self._journal.epoch:
            if 0 < position - self._journal.position <= _BUFFERED_MESSAGES_MAX:
                self._buffered_messages[position] = message
            self._commit_position = max(self._commit_position, position)
            self._wakeup.set()

    async def _catch_up(self) -> None:
        journal = self._journal
        if self._loss or not journal.position:
            async with self._read_lock:
                await self._load_snapshot(SnapshotId(journal.epoch + 1) if journal.position else SnapshotId())
        await self._stop_if_diverged()
        if not self.is_ready or self._is_stream_check_due:
            last_position = await self._stream.get_last_position()
            self._commit_position = max(self._commit_position, last_position)
            self._is_stream_check_due = False
        while journal.position < self._commit_position:
            async with self._read_lock:
                await self._stop_if_diverged()
                if (message := self._buffered_messages.pop(journal.position + 1, None)) is None:
                    await self._fetch_messages()
                else:
                    await self._apply_message(message)
            self._progress.set()
            self._progress = trio.Event()
        await self._stop_if_diverged()

    async def _stop_if_diverged(self) -> None:
        """The fence stops the other holders, including those that start later."""
        if isinstance(error := self._loss, DivergenceError):
            if not self._is_fence_published:
                with suppress(UnavailableError):
                    await self._stream.publish(encode_fence(self._journal.epoch, error.message))
                    self._is_fence_published = True
            raise error.with_traceback(None)

    async def _apply_message(self, message: bytes) -> None:
        self._journal.apply_message(message)
        self._is_stalled, self._loss_deadline = False, math.inf
        self.read_bytes += len(message)
        self.replay_bytes += len(message) + _MESSAGE_COST_BYTES
        self._unapplied_bytes += len(message)
        if self._unapplied_bytes > _UNAPPLIED_BYTES_MAX:
            await self._state.wait_until_applied()
            self._unapplied_bytes = 0

    async def _fetch_messages(self) -> None:
        start, buffered = self._journal.position + 1, self._buffered_messages
        positions = range(start, min(self._commit_position + 1, start + FETCH_BATCH_SIZE))
        messages = await self._stream.fetch_messages([seq for seq in positions if seq not in buffered])
        buffered.update({position: message.data or b"" for position, message in messages.items()})
        if start not in buffered and not await self._load_snapshot(SnapshotId(self._journal.epoch, start)):
            trimmed_position, _ = await self._stream.get_bounds()
            # A gap after the trimmed part may be a message that was never acknowledged: nats-server 2.9
            # stores one that exceeds the account's limit, and then deletes it.
            raise DataLossError(
                f"position {start} is neither in the stream nor in a snapshot",
                is_replica_incomplete=start <= trimmed_position,
            )

    async def _load_snapshot(self, oldest_id: SnapshotId) -> bool:
        """Loads the newest intact snapshot that is not older than `oldest_id`. Returns whether there is one."""
        journal, previous_epoch = self._journal, self._journal.epoch
        for snapshot in (await self._store.list_contents()).snapshots:
            if snapshot.id < oldest_id or (state := await self._store.download(snapshot)) is None:
                continue
            journal.verify_snapshot(state)
            self._has_caught_up = False
            await journal.load(state)
            self._buffered_messages = {}
            if journal.epoch != previous_epoch:
                self._commit_position, self._loss, self._is_fence_published = 0, None, False
            log.info("loaded the snapshot of %s at position %d", self._stream.name, journal.position)
            return True
        return False

    async def wait_for_position(self, position: int) -> None:
        """Waits until the journal has applied `position`, which must be committed."""
        with trio.move_on_after(REQUEST_TIMEOUT_SECONDS):
            while self._journal.position < position and not self._loss:
                self._commit_position = max(self._commit_position, position)
                self._wakeup.set()
                await self._progress.wait()
        self.check_ready()
        if self._journal.position < position:
            raise UnavailableError(
                f"its holder is at position {self._journal.position} of {position}; try again"
            )

    async def dump(self) -> State:
        async with self._read_lock:
            return await self._journal.dump()
