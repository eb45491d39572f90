"""Takes a partition's snapshots. Any holder may, also concurrently.

A holder records where the store ends, commits a read barrier, and only then dumps its state. So everything up to
that store position is older than its snapshot.
"""

import logging
import random
from collections.abc import Awaitable, Callable

import trio

from footfall_protocol.errors import FootfallError
from footfall_server.cluster.errors import StoreFullError
from footfall_server.cluster.replication.replica import Replica
from footfall_server.cluster.replication.retention import RetentionPolicy
from footfall_server.cluster.transport.snapshot_store import SnapshotId
from footfall_server.engine.snapshot_policy import LastSnapshot, is_snapshot_due

log = logging.getLogger(__name__)

_CHECK_INTERVAL_SECONDS = (0.3, 1.5)  # random, so that holders seldom start together
_RETRY_INTERVAL_SECONDS = 5
_STORE_FULL_BACKOFF_SECONDS = 60  # an attempt may fill the store again, which blocks writes


class SnapshotScheduler:
    def __init__(
        self, replica: Replica, commit_barrier: Callable[[], Awaitable[int]], bytes_min: int
    ) -> None:
        """`commit_barrier` returns the position of a new read barrier."""
        self._replica, self._commit_barrier, self._bytes_min = replica, commit_barrier, bytes_min
        self._stream, self._store = replica.stream, replica.store
        self._retention = RetentionPolicy(replica)
        self._next_upload_time = 0.0

    async def run(self) -> None:
        self._record_snapshot(SnapshotId(), replay_bytes=0)
        while True:
            await trio.sleep(random.uniform(*_CHECK_INTERVAL_SECONDS))
            try:
                if self._replica.follower.is_ready:
                    await self._maintain_store()
            except FootfallError as error:
                if isinstance(error, StoreFullError):
                    self._next_upload_time = trio.current_time() + _STORE_FULL_BACKOFF_SECONDS
                log.warning(
                    "snapshot maintenance of %s failed, and will be retried: %s", self._stream.name, error
                )
                await trio.sleep(_RETRY_INTERVAL_SECONDS)

    async def _maintain_store(self) -> None:
        contents = await self._store.list_contents()
        newest_id = contents.snapshots[0].id if contents.snapshots else SnapshotId()
        if newest_id.epoch > self._replica.journal.epoch:
            return
        await self._retention.delete_obsolete_data(contents)
        if newest_id > self._last_id and newest_id.position >= self._replica.state.erased_position:
            self._record_snapshot(newest_id, self._replica.follower.replay_bytes)
        is_last_snapshot_lost = newest_id < self._last_id
        may_upload = trio.current_time() >= self._next_upload_time
        if may_upload and (is_last_snapshot_lost or self._is_snapshot_due()):
            await self._take_snapshot()

    def _record_snapshot(self, snapshot_id: SnapshotId, replay_bytes: int) -> None:
        self._last_id, self._replay_bytes = snapshot_id, replay_bytes
        self._memory_bytes, self._snapshot_time = self._replica.state.memory_bytes, trio.current_time()

    def _is_snapshot_due(self) -> bool:
        replica = self._replica
        last_snapshot = LastSnapshot(
            self._last_id.position,
            self._memory_bytes,
            seconds_ago=trio.current_time() - self._snapshot_time,
            is_outdated=replica.journal.last_write_position > self._last_id.position,
            replay_bytes=replica.follower.replay_bytes - self._replay_bytes,
        )
        return is_snapshot_due(last_snapshot, replica.state, self._bytes_min)

    async def _take_snapshot(self) -> None:
        follower = self._replica.follower
        if stream_info := await self._stream.get_info():
            await self._store.create_if_missing(stream_info.config.num_replicas)
        _, superseded_position = await self._store.get_bounds()
        await follower.wait_for_position(await self._commit_barrier())
        state, replay_bytes = await follower.dump(), follower.replay_bytes
        follower.check_ready()
        snapshot_id = SnapshotId(state["epoch"], state["position"], superseded_position)
        await self._store.upload(snapshot_id, state)
        self._record_snapshot(snapshot_id, replay_bytes)
        log.debug("took a snapshot of %s at position %d", self._stream.name, snapshot_id.position)
