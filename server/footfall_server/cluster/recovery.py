"""`footfall-server --recover`: restarts a partition's history from one replica's state, in a new epoch.

A fence ends the old epoch, and the state is stored as a snapshot at the fence's position. Holders load it, and
ignore later messages of the old epoch. Nothing is deleted here, so an interrupted recovery can be repeated.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from footfall_protocol.errors import FootfallError
from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.messages import AcknowledgedWrite, Checkpoint
from footfall_server.cluster.replication.follower import encode_fence
from footfall_server.cluster.replication.history import WriteVector, contains_writes
from footfall_server.cluster.replication.journal import rebase_snapshot
from footfall_server.cluster.replication.replica import Replica, ReplicaStatus
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.cluster.transport.nats_connection import NatsConnection
from footfall_server.cluster.transport.provisioning import Provisioner
from footfall_server.cluster.transport.rpc import RpcEndpoint
from footfall_server.cluster.transport.snapshot_store import SnapshotId
from footfall_server.counters.event_batch import MEMORY_AVAILABLE
from footfall_server.errors import ConfigError
from footfall_server.limits import Limits
from footfall_server.structures.id_table import State

_FENCE_REASON = "recovery has started"


class _Source(NamedTuple):
    name: str
    status: ReplicaStatus
    dump: Callable[[], Awaitable[State]]


async def recover_partitions(
    settings: ClusterSettings, partitions: Sequence[int], accepts_loss: bool, report: Callable[[str], None]
) -> None:
    async with trio.open_nursery() as nursery:
        connection = NatsConnection(settings)
        await nursery.start(connection.run)
        provisioner = Provisioner(connection, settings)
        await provisioner.open_cluster(may_create=False)
        replies = await provisioner.retry(partial(connection.request_all, settings.get_subject("nodes")))
        node_ids = [reply.decode() for reply in replies]
        for partition in partitions:
            try:
                report(
                    await _Recovery(connection, settings, provisioner, partition).run(node_ids, accepts_loss)
                )
            except FootfallError as error:
                raise ConfigError(f"cannot recover partition {partition}: {error.message}") from error
        nursery.cancel_scope.cancel()


class _Recovery:
    def __init__(
        self, connection: NatsConnection, settings: ClusterSettings, provisioner: Provisioner, partition: int
    ) -> None:
        self._connection, self._settings, self._provisioner = connection, settings, provisioner
        self._partition, self._rpc = partition, RpcEndpoint(connection, settings)
        self._sources: list[_Source] = []
        self._known_writes: list[tuple[int, WriteVector]] = []  # each with its epoch

    async def run(self, node_ids: Sequence[str], accepts_loss: bool) -> str:
        """Recovers from the nodes in `node_ids`, or from NATS. Returns a description of the result."""
        await self._query_nodes(node_ids)
        if len({source.status.is_ready for source in self._sources}) > 1:
            await self._stop_ready_holders(node_ids)
        async with trio.open_nursery() as nursery:
            if not any(map(self._is_lossless, self._sources)):
                await self._add_stored_replica(nursery)
            description = await self._restore_best_source(accepts_loss)
            nursery.cancel_scope.cancel()
        return description

    async def _query_nodes(self, node_ids: Sequence[str]) -> None:
        self._sources, self._known_writes = [], []
        for node_id in node_ids:
            await self._add_node(node_id)

    async def _stop_ready_holders(self, node_ids: Sequence[str]) -> None:
        """Otherwise they could acknowledge writes that the restored state lacks."""
        with suppress(UnavailableError):  # if the stream is missing, they stop anyway
            await self._provisioner.streams[self._partition].publish(
                encode_fence(self._create_epoch(), _FENCE_REASON)
            )

        async def check_holders_stopped() -> None:
            await self._query_nodes(node_ids)
            if any(source.status.is_ready for source in self._sources):
                raise UnavailableError(f"a holder of partition {self._partition} has not stopped")

        await self._provisioner.retry(check_holders_stopped)

    def _create_epoch(self) -> int:
        """From the clock, so that it also exceeds an epoch that only an unreachable node knows."""
        return max(time.time_ns() // 1000, *(epoch + 1 for epoch, _ in self._known_writes))

    async def _add_node(self, node_id: str) -> None:
        write_fields, status_fields = await self._rpc.call(node_id, self._partition, "get_status")
        write = AcknowledgedWrite(*write_fields)
        self._known_writes.append((write.epoch, {node_id: (write.number, write.timestamp)}))
        if status_fields:
            dump = partial(self._rpc.call, node_id, self._partition, "dump")
            self._add_source(_Source(f"node {node_id}", ReplicaStatus(*status_fields), dump))

    async def _add_stored_replica(self, nursery: trio.Nursery) -> None:
        replica = Replica(
            self._connection, self._settings, self._partition, Limits(), lambda: MEMORY_AVAILABLE
        )
        await nursery.start(replica.run)
        await nursery.start(replica.follow_stream)
        self._add_source(_Source("what NATS still has", replica.get_status(), replica.follower.dump))

    def _add_source(self, source: _Source) -> None:
        self._sources.append(source)
        self._known_writes.append((source.status.epoch, source.status.last_writes))

    def _is_lossless(self, source: _Source) -> bool:
        status = source.status
        return (
            status.is_complete
            and not status.is_ready
            and all(
                epoch < status.epoch
                or (epoch == status.epoch and contains_writes(status.last_writes, status.time, writes))
                for epoch, writes in self._known_writes
            )
        )

    def _rank_source(self, source: _Source) -> tuple[int, ...]:
        status = source.status
        last_write_time = max((write_time for _, write_time in status.last_writes.values()), default=0)
        return self._is_lossless(source), status.epoch, last_write_time, status.position

    async def _restore_best_source(self, accepts_loss: bool) -> str:
        if all(source.status.is_ready for source in self._sources):
            return f"partition {self._partition} needs no recovery"
        source = max(self._sources, key=self._rank_source)
        is_lossless = self._is_lossless(source)
        if not (is_lossless or accepts_loss):
            raise ConfigError(
                f"no running holder of partition {self._partition} is known to have all acknowledged writes; "
                f"add --accept-loss to continue from {source.name}, at position {source.status.position}"
            )
        await self._start_epoch(await source.dump())
        outcome = "with every known write" if is_lossless else "and acknowledged writes may be lost"
        return f"restored partition {self._partition} from {source.name}, {outcome}"

    async def _start_epoch(self, state: State) -> None:
        provisioner = self._provisioner
        stream, store = provisioner.streams[self._partition], provisioner.stores[self._partition]
        epoch = self._create_epoch()
        await provisioner.retry(partial(provisioner.create_streams, stream))
        await provisioner.retry(partial(provisioner.set_current_format, stream))
        position = await provisioner.retry(partial(stream.publish, encode_fence(epoch, _FENCE_REASON)))
        _, superseded_position = await provisioner.retry(store.get_bounds)
        snapshot_id = SnapshotId(epoch, position, superseded_position)
        await store.upload(snapshot_id, rebase_snapshot(state, Checkpoint(epoch, position)))
