"""Keeps all partitions agreed on which counters exist, and with what settings.

Each create, alter and drop produces the next version of the catalog. Partition 0 applies it first, which orders
concurrent changes, and then the others. No change starts until the previous one is in every partition. So a
partition is at most one version behind, unless it lost data, and any node can complete an interrupted change.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgpack
import trio

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.cluster.errors import UnavailableError, raise_if_unavailable
from footfall_server.cluster.messages import (
    PRECONDITION_FAILED,
    CatalogCopy,
    Operation,
    OperationType,
    ReadBarrier,
)
from footfall_server.cluster.replication.replica import CATALOG, RECREATE
from footfall_server.cluster.routing.partition_client import PartitionClient
from footfall_server.declared_counters import resolve_declared_settings
from footfall_server.engine.journal_entry import JournalEntry

Barriers = dict[PartitionClient, ReadBarrier]

_CHANGE_ATTEMPTS_MAX = 200


async def submit_to_all(
    clients: Iterable[PartitionClient], operation: Operation
) -> dict[PartitionClient, Any]:
    submitted = {client: client.submit(operation) for client in clients}
    return {client: await pending.wait() for client, pending in submitted.items()}


async def commit_barriers(clients: Iterable[PartitionClient], counter: str = "") -> Barriers:
    results = await submit_to_all(clients, Operation(OperationType.READ_BARRIER, counter))
    raise_if_unavailable(results.values())
    return {client: ReadBarrier(*result) for client, result in results.items()}


async def commit_barrier(client: PartitionClient, counter: str = "") -> ReadBarrier:
    return (await commit_barriers([client], counter))[client]


class Catalog:
    def __init__(self, clients: Sequence[PartitionClient], local_client: PartitionClient) -> None:
        """`local_client` is that of a partition which this node holds."""
        self._clients, self._local_client = clients, local_client
        self._change_lock = trio.StrictFIFOLock()

    async def synchronize(self, counter: str = "") -> ReadBarrier:
        """Brings every partition to the newest version. Returns the barrier for `counter` of one that had it."""
        barriers = await commit_barriers(self._clients, counter)
        source, newest = max(barriers.items(), key=lambda item: item[1].catalog_version)
        lags = {
            client: newest.catalog_version - barrier.catalog_version for client, barrier in barriers.items()
        }
        if outdated := [client for client, lag in lags.items() if lag > 1]:
            operation = await _create_sync_operation(source, newest)
            raise_if_unavailable((await submit_to_all(outdated, operation)).values())
        operation = Operation(OperationType.CATALOG_CHANGE, "", newest.last_change, newest.catalog_version)
        raise_if_unavailable(
            (await submit_to_all([client for client in lags if lags[client]], operation)).values()
        )
        return newest

    async def has_counter(self, counter: str, needs_all_partitions: bool = False) -> bool:
        """Whether `counter` exists although a partition lacks it, as its `create` was interrupted or lost.

        Partition 0 has each change first, unless it was recovered without it.
        """
        if needs_all_partitions:
            return bool((await self.synchronize(counter)).revision)
        first_barrier = await commit_barrier(self._clients[0], counter)
        return bool(first_barrier.revision and (await self.synchronize(counter)).revision)

    async def list_counters(self) -> Any:
        return (await self._local_client.query(await commit_barrier(self._local_client), "counters", {}))[1]

    async def recreate(self, entry: JournalEntry) -> Any:
        """Answers the `create` of an existing counter from one partition. Returns None for a new counter."""
        barrier = await commit_barrier(self._local_client, entry.counter)
        if not barrier.revision:
            return None
        _, answer = await self._local_client.query(
            barrier, RECREATE, {"counter": entry.counter, **entry.arguments}
        )
        return None if answer == PRECONDITION_FAILED else answer

    async def apply_change(self, entry: JournalEntry) -> Any:
        """Returns the result of applying `entry`, which may be a RefusedError."""
        async with self._change_lock:
            for _ in range(_CHANGE_ATTEMPTS_MAX):
                version = (await self.synchronize()).catalog_version + 1
                operation = Operation(OperationType.CATALOG_CHANGE, "", entry.encode(), version)
                if (result := await self._clients[0].submit(operation).wait()) != PRECONDITION_FAILED:
                    break
            else:
                raise UnavailableError(
                    f"{_CHANGE_ATTEMPTS_MAX} attempts conflicted with other nodes' changes to counters; try again"
                )
            raise_if_unavailable([result])
            raise_if_unavailable((await submit_to_all(self._clients[1:], operation)).values())
            return result


async def _create_sync_operation(source: PartitionClient, barrier: ReadBarrier) -> Operation:
    _, (version, last_change, revisions, counters) = await source.query(
        barrier._replace(revision=0), CATALOG, {}
    )
    create_entries = {}
    for settings in counters:
        name = settings.pop("name")
        arguments = {
            "settings": resolve_declared_settings(name, settings).dump(),
            "counters_max": sys.maxsize,
        }
        create_entries[name] = JournalEntry("create", name, arguments).encode()
    catalog = CatalogCopy(version, last_change, revisions, create_entries)
    return Operation(OperationType.CATALOG_SYNC, "", msgpack.packb(catalog), version)


def check_clock(entry: JournalEntry) -> None:
    if entry.arguments.get("settings", entry.arguments).get("clock") == "event":
        raise RefusedError(
            ErrorCode.UNSUPPORTED,
            "a cluster has no event clock, as its partitions would disagree on the time; "
            "use clock=wall, or replay on a single server",
        )
