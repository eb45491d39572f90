"""The messages of a partition's stream, and their results.

Tuples are stored by field order. Format 1 messages end before `Operation.routing_flags`,
`CommitGroup.last_write` and `Fragment.checkpoint`.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from footfall_protocol.errors import FootfallError

PRECONDITION_FAILED = "precondition_failed"  # the result of an operation that was skipped


class OperationType(IntEnum):
    READ_BARRIER = 0
    WRITE = 1  # precondition: whether the events were partitioned as a sketch's are
    CATALOG_CHANGE = 2  # create, alter or drop. Precondition: the catalog version that it produces
    CATALOG_SYNC = 3  # `entry` is a packed CatalogCopy. Precondition: its version
    TABLE = 4  # the writes of a request table, for any counters


class Operation(NamedTuple):
    type: int
    counter: str = ""
    entry: bytes = b""
    precondition: int = 0
    routing_flags: bytes = b""  # for each request of a TABLE: whether it was routed as a sketch's are


class AcknowledgedWrite(NamedTuple):
    """A node's last acknowledged commit group that had more than read barriers."""

    epoch: int = 0
    number: int = 0
    timestamp: int = 0


class CommitGroup(NamedTuple):
    """Operations that are applied together. A node has one group in flight to each partition."""

    node_id: str
    number: int  # increases with each group of the node
    timestamp: int
    operations: list[Operation]
    last_write: AcknowledgedWrite | None = None


class Checkpoint(NamedTuple):
    """Identifies the history that a replica has read."""

    epoch: int  # increases with each recovery of the partition
    position: int = 0
    checksum: int = 0  # chained over the messages up to `position`


class Fragment(NamedTuple):
    """One stream message: a packed commit group, or a part of a large one."""

    attempt_id: bytes
    fragment_count: int  # 0 marks a fence, at which all replicas stop. Its `data` is the reason
    data: bytes
    checkpoint: Checkpoint | None = None  # of the publisher


class ReadBarrier(NamedTuple):
    """A partition after every write that had been acknowledged when the barrier was requested."""

    position: int
    time: int
    catalog_version: int
    last_change: bytes  # the entry that produced `catalog_version`
    revision: int  # the catalog version that last changed the counter; 0 if the counter does not exist
    kind: str
    bucket: int


class CatalogCopy(NamedTuple):
    """Another partition's catalog, for a partition that was recovered without the latest changes."""

    version: int
    last_change: bytes
    revisions: dict[str, int]
    create_entries: dict[str, bytes]  # by counter


class OperationResult(NamedTuple):
    error: tuple[str, str] | None
    value: Any

    @classmethod
    def from_result(cls, result: object) -> OperationResult:
        if isinstance(result, FootfallError):
            return cls((result.code, result.message), None)
        return cls(None, result)


class CommitReply(NamedTuple):
    epoch: int
    results: list[OperationResult]
    position: int  # of the holder, after the group
    catalog_version: int
    answers: list[Any]  # a TableResult for each query table, or None if that has to be sent again
