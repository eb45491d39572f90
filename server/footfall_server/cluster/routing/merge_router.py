"""Splits the rows of a `merge` among the partitions, and joins their statuses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_server.cluster.errors import UnavailableError, raise_if_unavailable
from footfall_server.cluster.messages import PRECONDITION_FAILED, Operation, OperationType
from footfall_server.cluster.routing.catalog import Catalog
from footfall_server.cluster.routing.partition_client import PartitionClient
from footfall_server.cluster.routing.partitioner import compute_partitions, get_partition
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.native.arrays import U8, Array


async def merge_chunk(
    clients: Sequence[PartitionClient], catalog: Catalog, entry: JournalEntry, is_unpartitioned: bool
) -> U8:
    """`is_unpartitioned` is the local replica's view. If the partitions have another kind, they skip the rows."""
    batch = entry.batch
    assert batch is not None
    for is_whole in (is_unpartitioned, not is_unpartitioned):
        if is_whole or not batch.length:
            parts: dict[int, Array] = {get_partition(entry.counter, len(clients)): np.arange(batch.length)}
        else:
            partitions = compute_partitions(batch.ids, len(clients))
            parts = {index: np.flatnonzero(partitions == index) for index in np.unique(partitions).tolist()}
        submitted = [
            clients[partition].submit(
                Operation(
                    OperationType.WRITE,
                    entry.counter,
                    replace(entry, batch=batch.take(rows)).encode(),
                    is_whole,
                )
            )
            for partition, rows in parts.items()
        ]
        results = [await pending.wait() for pending in submitted]
        raise_if_unavailable(results)
        if error := next((result for result in results if isinstance(result, FootfallError)), None):
            if error.code == ErrorCode.NO_SUCH_COUNTER and await catalog.has_counter(entry.counter):
                break
            raise error
        if not any(isinstance(result, str) and result == PRECONDITION_FAILED for result in results):
            for rows, statuses in zip(parts.values(), results, strict=True):
                batch.statuses[rows] = statuses
            return batch.statuses
    raise UnavailableError(f"counter {entry.counter!r} was still being created; try again")
