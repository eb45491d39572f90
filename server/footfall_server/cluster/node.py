"""One node of a cluster, as the backend of a server: it joins, catches up, and then serves any request."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import trio

from footfall_protocol.errors import FootfallError, RefusedError
from footfall_protocol.times import SECOND_US
from footfall_server.cluster.errors import (
    DataLossError,
    StoreFullError,
    UnavailableError,
    capture_result,
    raise_if_unavailable,
)
from footfall_server.cluster.messages import Operation, OperationType
from footfall_server.cluster.replication.replica import Replica
from footfall_server.cluster.replication.snapshots import SnapshotScheduler
from footfall_server.cluster.routing.catalog import Catalog, check_clock, commit_barrier, submit_to_all
from footfall_server.cluster.routing.merge_router import merge_chunk
from footfall_server.cluster.routing.partition_client import PartitionClient
from footfall_server.cluster.routing.partitioner import is_unpartitioned
from footfall_server.cluster.routing.query_router import QueryRouter
from footfall_server.cluster.routing.table_router import TableRouter
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.cluster.table_transfer import LAYOUT_CHECKSUM
from footfall_server.cluster.transport.nats_connection import NatsConnection
from footfall_server.cluster.transport.provisioning import Provisioner
from footfall_server.cluster.transport.rpc import RpcEndpoint
from footfall_server.counters import event_status
from footfall_server.counters.event_batch import MEMORY_AVAILABLE
from footfall_server.engine.backend import Backend
from footfall_server.engine.callbacks import Done, IsAbandoned
from footfall_server.engine.clock import SMALL_STEP_US, Clock
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.local_backend import LocalBackend, get_memory_level
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.state_machine import StateMachine
from footfall_server.errors import ConfigError
from footfall_server.limits import Limits

TICK_SECONDS = 5
_CLOCK_AHEAD_US_MAX = 60 * SECOND_US
_REFUSING_HOLDER_DELAY_SECONDS = 0.2  # so that discovery prefers a ready holder


@contextmanager
def open_in_cluster(settings: ClusterSettings, clock: Clock, limits: Limits) -> Iterator[Backend]:
    yield Node(settings, clock, limits)


class Node:
    is_ordered, needs_scheduler, commit_signal = False, True, None
    table_methods = LocalBackend.table_methods

    def __init__(self, settings: ClusterSettings, clock: Clock, limits: Limits) -> None:
        self._settings, self._clock, self._limits = settings, clock, limits
        self._connection = connection = NatsConnection(settings)
        self._rpc = RpcEndpoint(connection, settings)
        self._provisioner = Provisioner(connection, settings)
        self._replicas = {
            partition: Replica(connection, settings, partition, limits, self._get_memory_level)
            for partition in settings.held
        }
        self._first_replica = self._replicas[settings.held[0]]  # every partition has all counters' settings
        self._clients = [
            PartitionClient(
                partition,
                self._replicas.get(partition),
                connection,
                self._rpc,
                clock,
                settings.get_subject("holders", partition),
            )
            for partition in range(settings.partition_count)
        ]
        self._catalog = Catalog(self._clients, self._clients[settings.held[0]])
        self._query_router = QueryRouter(self._clients, self._catalog, self._get_local_kind)
        self._table_router = TableRouter(
            self._clients, self._catalog, lambda: self._first_replica.state.registry
        )

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            self._nursery = nursery
            await nursery.start(self._connection.run)
            await self._provisioner.open_cluster(may_create=True)
            await self._provisioner.retry(self._check_system_clock)
            await self._check_request_layout()
            for replica in self._replicas.values():
                await nursery.start(replica.run)
            for client in self._clients:
                nursery.start_soon(client.run)
            nursery.start_soon(self._table_router.run)
            await nursery.start(self._rpc.serve, self._handle_rpc)
            self._connection.subscribe(
                self._settings.get_subject("nodes"),
                lambda _, reply_subject: self._send_node_id(reply_subject),
            )
            async with trio.open_nursery() as startup_nursery:
                for partition in self._replicas:
                    startup_nursery.start_soon(self._start_replica, partition)
            if self._settings.waits_for_all:
                await self._provisioner.retry(self._catalog.synchronize)
            task_status.started()
            await self._tick_periodically()

    async def _check_request_layout(self) -> None:
        """Running nodes agree with each other, so one reply is enough."""
        subject, checksum = self._settings.get_subject("layout"), LAYOUT_CHECKSUM.to_bytes(4)
        with suppress(UnavailableError):  # no other node answers
            if await self._connection.request(subject, b"") != checksum:
                raise ConfigError(
                    f"cluster {self._settings.name} has running nodes with another request layout; "
                    "stop all of them, then start this version"
                )
        self._connection.subscribe(
            subject, lambda _, reply_subject: self._connection.publish(reply_subject, checksum)
        )

    async def _check_system_clock(self) -> None:
        """The latest clock sets the time of the whole cluster, so one that runs far ahead would expire its data."""
        for stream in self._provisioner.streams:
            system_time = self._clock.get_system_time()
            try:
                ahead_us = system_time - await stream.get_leader_time()
            except DataLossError:
                continue
            except StoreFullError:  # the node whose upload filled the store may be dead
                for store in self._provisioner.stores:
                    for subject in (await store.list_contents()).incomplete_uploads:
                        await store.delete_upload(subject)
                raise
            if ahead_us > _CLOCK_AHEAD_US_MAX:
                raise ConfigError(
                    f"this machine's clock is {ahead_us // SECOND_US:,} s ahead of NATS's; "
                    "correct both clocks, then start again"
                )
            return
        raise UnavailableError("NATS has lost every stream; restore them with --recover while the nodes run")

    async def _start_replica(self, partition: int) -> None:
        replica = self._replicas[partition]

        def answer_discovery(_: bytes, reply_subject: str) -> None:
            if replica.follower.is_ready:
                self._send_node_id(reply_subject)
            elif replica.follower.data_loss:  # so that the caller gets the reason
                with suppress(RuntimeError):  # the nursery has closed, as the node is stopping
                    self._nursery.start_soon(answer_after_delay, reply_subject)

        async def answer_after_delay(reply_subject: str) -> None:
            await trio.sleep(_REFUSING_HOLDER_DELAY_SECONDS)
            self._send_node_id(reply_subject)

        async def get_barrier_position() -> int:
            return (await commit_barrier(self._clients[partition])).position

        await self._nursery.start(replica.follow_stream)
        self._connection.subscribe(self._settings.get_subject("holders", partition), answer_discovery)
        self._nursery.start_soon(
            SnapshotScheduler(replica, get_barrier_position, self._settings.snapshot_bytes).run
        )

    def _send_node_id(self, reply_subject: str) -> None:
        self._connection.publish(reply_subject, self._rpc.node_id.encode())

    async def _tick_periodically(self) -> None:
        """Advances the time of idle partitions, so that their data expires, and completes interrupted changes."""
        while True:
            await trio.sleep(TICK_SECONDS)
            with suppress(FootfallError):
                if self._clock.get_system_time() - self._clock.now() > SMALL_STEP_US:
                    await self._check_system_clock()
                await self._catalog.synchronize()

    async def _handle_rpc(self, partition: int, method: str, *arguments: Any) -> object:
        replica = self._replicas.get(partition)
        if method == "get_status":
            return self._clients[partition].last_write, replica and replica.get_status()
        if replica is None:
            raise UnavailableError(f"node {self._rpc.node_id} does not hold partition {partition}; try again")
        if method == "dump":
            return await replica.follower.dump()
        if method == "answer_queries":
            return await replica.answer_queries(*arguments)
        return await (replica.commit if method == "commit" else replica.query_at)(*arguments)

    def _get_local_kind(self, counter: str) -> str:
        target = self._first_replica.state.counters.get(counter)
        return target.managed.counter.settings.kind if target else ""

    def _get_memory_bytes(self) -> int:
        return sum(replica.state.memory_bytes for replica in self._replicas.values())

    def _get_memory_level(self) -> int:
        return get_memory_level(self._get_memory_bytes(), self._limits)

    def execute(self, table: RequestTable) -> None:
        self._table_router.execute(table)

    def get_local_states(self) -> list[StateMachine]:
        return [replica.state for replica in self._replicas.values()]

    def is_locked(self, counter: str) -> bool:
        return any(replica.is_locked(counter) for replica in self._replicas.values())

    def write(self, entry: JournalEntry, done: Done) -> None:
        operation: Callable[[], Awaitable[object]]
        if entry.method == "merge":
            is_whole = is_unpartitioned(self._get_local_kind(entry.counter))
            operation = partial(merge_chunk, self._clients, self._catalog, entry, is_whole)
        elif entry.method == "goodbye":
            operation = partial(self._remove_sender, entry)
        else:
            check_clock(entry)
            operation = partial(self._change_catalog, entry)
        self._nursery.start_soon(_report_result, operation, done)

    async def _remove_sender(self, entry: JournalEntry) -> None:
        results = await submit_to_all(self._clients, Operation(OperationType.WRITE, "", entry.encode()))
        raise_if_unavailable(results.values())

    async def _change_catalog(self, entry: JournalEntry) -> object:
        if entry.method == "create":
            if settings := await self._catalog.recreate(entry):
                return settings
            if self._get_memory_level() != MEMORY_AVAILABLE:
                raise RefusedError(*event_status.REFUSALS[event_status.NO_MEMORY])
        return await self._catalog.apply_change(entry)

    def query(
        self, method: str, arguments: dict[str, Any], done: Done, is_abandoned: IsAbandoned | None = None
    ) -> None:
        if method == "counters":
            self._nursery.start_soon(_report_result, self._catalog.list_counters, done)
        else:
            self._nursery.start_soon(
                _report_result, partial(self._query_router.query, method, arguments), done
            )

    def get_metrics(self) -> dict[str, Any]:
        partitions = [self._describe_partition(client) for client in self._clients]
        local_metrics = self._first_replica.get_metrics()
        return local_metrics | {"memory_bytes": self._get_memory_bytes(), "partitions": partitions}

    def _describe_partition(self, client: PartitionClient) -> dict[str, Any]:
        replica = self._replicas.get(client.partition)
        lag = replica.follower.lag if replica and not client.is_down else None
        info: dict[str, Any] = {"partition": client.partition, "held": replica is not None, "lag": lag}
        if replica and replica.follower.data_loss:
            info["data_loss"] = replica.follower.data_loss
        return info


async def _report_result(operation: Callable[[], Awaitable[object]], done: Done) -> None:
    done(await capture_result(operation))
