"""A partition's journal: turns the messages of its stream into entries, identically on every replica.

Nothing here depends on a node's clock or on when a message is read.

- Time is the highest timestamp so far. Entries get that time, so nodes' clocks need not agree exactly.
- A commit group is applied only if its number is above its node's last. So a duplicate has no effect, and neither
  does an abandoned group that arrives after later ones.
- Catalog changes are numbered, and are applied only in that order.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgpack
import trio

from footfall_protocol.times import SECOND_US
from footfall_server.cluster.errors import DivergenceError
from footfall_server.cluster.messages import (
    PRECONDITION_FAILED,
    AcknowledgedWrite,
    CatalogCopy,
    Checkpoint,
    CommitGroup,
    Fragment,
    Operation,
    OperationResult,
    OperationType,
    ReadBarrier,
)
from footfall_server.cluster.replication.history import NODE_IDLE_US_MAX, History, contains_writes
from footfall_server.cluster.table_transfer import TableExecution
from footfall_server.counters.kind_spec import KIND_SPECS
from footfall_server.counters.request_errors import make_missing_counter_error
from footfall_server.engine.callbacks import Done, ignore_result
from footfall_server.engine.journal_entry import JournalEntry, decode_entry, set_stamp
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.state_machine import StateMachine
from footfall_server.engine.table_codec import decode_table
from footfall_server.structures.id_table import State

_FRAGMENT_IDLE_US_MAX = 20 * SECOND_US

_METADATA_KEY = "books"
_ATTRIBUTES_BY_STORED_KEY = {
    "time": "time",
    "version": "catalog_version",
    "last_change": "last_change",
    "revisions": "revisions",
    "numbers": "last_groups",
    "fragments": "partial_groups",
    "last_writes": "last_writes",
    "is_recovered": "may_lack_catalog_changes",
}


@dataclass
class _PartitionMetadata:
    time: int = 0
    catalog_version: int = 0
    last_change: bytes = b""
    revisions: dict[str, int] = field(default_factory=dict)  # by counter
    # The second element of each value is the time of its last update.
    last_groups: dict[str, tuple[int, int]] = field(default_factory=dict)  # group number by node id
    last_writes: dict[str, tuple[int, int]] = field(default_factory=dict)  # the same, without read barriers
    partial_groups: dict[bytes, tuple[list[bytes], int]] = field(default_factory=dict)  # by attempt id
    may_lack_catalog_changes: bool = False

    def dump(self) -> State:
        values = {key: getattr(self, name) for key, name in _ATTRIBUTES_BY_STORED_KEY.items()}
        return {key: value.copy() if isinstance(value, dict) else value for key, value in values.items()}

    @classmethod
    def load(cls, state: State) -> _PartitionMetadata:
        return cls(**{_ATTRIBUTES_BY_STORED_KEY[key]: value for key, value in state[_METADATA_KEY].items()})


class GroupResults:
    """The results of a group's operations. They are delayed while a counter's lock is held."""

    def __init__(self, group: CommitGroup) -> None:
        self.number = group.number
        self._results: dict[int, OperationResult] = {}
        self._operation_count = len(group.operations)
        self._complete = trio.Event()

    def record_result(self, index: int, result: object) -> None:
        self._results[index] = OperationResult.from_result(result)
        if len(self._results) == self._operation_count:
            self._complete.set()

    async def wait(self) -> list[OperationResult]:
        await self._complete.wait()
        return [self._results[index] for index in range(self._operation_count)]


class StreamJournal:
    status = "cluster"
    commit_signal = None

    def __init__(self) -> None:
        self._reset_state()

    def _reset_state(self) -> None:
        self.history, self.metadata = History(Checkpoint(0)), _PartitionMetadata()
        self.group_results: dict[str, GroupResults] = {}  # of each node's last group
        self.last_write_position = 0

    @property
    def position(self) -> int:
        return self.history.checkpoint.position

    @property
    def epoch(self) -> int:
        return self.history.checkpoint.epoch

    @property
    def time(self) -> int:
        return self.metadata.time

    def get_revision(self, counter: str) -> int:
        return self.metadata.revisions.get(counter, 0)

    async def run(self, state: StateMachine, *, task_status: trio.TaskStatus[None]) -> None:
        self._state = state
        task_status.started()

    def get_settled_time(self, now: int) -> int:
        return self.time

    def append(self, entry: JournalEntry | RequestTable, done: Done = ignore_result) -> None:
        """Applies `entry`, which the stream has already ordered and replicated."""
        set_stamp(entry, self.time)
        self.last_write_position = self.position
        self._state.apply(entry, self.position, done)

    def apply_message(self, message: bytes) -> None:
        """Applies the message at the next position, or raises DivergenceError. An empty message is a no-op."""
        fragment = Fragment(*msgpack.unpackb(message)) if message else None
        group = None
        if fragment and self.history.verify_fragment(fragment):
            group = self._assemble_group(fragment)
        if group:
            self._verify_group(group)
        self.history.append_message(message, is_chained=bool(fragment and fragment.checkpoint))
        if group and group.number > self.metadata.last_groups.get(group.node_id, (0, 0))[0]:
            self._apply_group(group)

    def _assemble_group(self, fragment: Fragment) -> CommitGroup | None:
        partial_groups = self.metadata.partial_groups
        chunks = [*partial_groups.pop(fragment.attempt_id, ([], 0))[0], fragment.data]
        if len(chunks) < fragment.fragment_count:
            partial_groups[fragment.attempt_id] = chunks, self.time
            return None
        group = CommitGroup(*msgpack.unpackb(b"".join(chunks)))
        return group._replace(operations=[Operation(*fields) for fields in group.operations])

    def _verify_group(self, group: CommitGroup) -> None:
        metadata, write = self.metadata, AcknowledgedWrite(*group.last_write or ())
        expected = {group.node_id: (write.number, write.timestamp)} if write.epoch == self.epoch else {}
        if not contains_writes(metadata.last_writes, self.time, expected):
            raise DivergenceError(
                f"it lacks acknowledged commit group {write.number} of node {group.node_id}",
                is_replica_incomplete=True,
            )
        for operation in group.operations:
            if self._is_catalog_outdated(operation) and not metadata.may_lack_catalog_changes:
                raise DivergenceError(
                    f"it has catalog version {metadata.catalog_version}, and the cluster has {operation.precondition}",
                    is_replica_incomplete=True,
                )

    def _is_catalog_outdated(self, operation: Operation) -> bool:
        """Without data loss, a partition is at most one version behind any other."""
        is_sync = operation.type == OperationType.CATALOG_SYNC
        return is_sync and operation.precondition > self.metadata.catalog_version + 1

    def _apply_group(self, group: CommitGroup) -> None:
        metadata = self.metadata
        metadata.time = max(metadata.time, group.timestamp)
        metadata.last_groups[group.node_id] = group.number, metadata.time
        if group.last_write and has_writes(group.operations):
            metadata.last_writes[group.node_id] = group.number, metadata.time
        _remove_expired(metadata.partial_groups, metadata.time - _FRAGMENT_IDLE_US_MAX)
        _remove_expired(metadata.last_writes, metadata.time - NODE_IDLE_US_MAX)
        for node_id in _remove_expired(metadata.last_groups, metadata.time - NODE_IDLE_US_MAX):
            self.group_results.pop(node_id, None)
        results = self.group_results[group.node_id] = GroupResults(group)
        for index, operation in enumerate(group.operations):
            self._apply_operation(operation, partial(results.record_result, index))

    def _apply_operation(self, operation: Operation, done: Done) -> None:
        metadata, target = self.metadata, self._state.counters.get(operation.counter)
        settings = target and target.managed.counter.settings
        kind, bucket = (settings.kind, settings.bucket) if settings else ("", 0)
        version, revision = metadata.catalog_version, self.get_revision(operation.counter)
        match operation.type:
            case OperationType.READ_BARRIER:
                done(
                    ReadBarrier(
                        self.position, self.time, version, metadata.last_change, revision, kind, bucket
                    )
                )
            case OperationType.TABLE:
                table = decode_table(operation.entry)
                report_when_executed(table, self._state, operation.routing_flags, done)
                self.append(table)
            case OperationType.WRITE if operation.counter and not target:
                done(make_missing_counter_error(operation.counter))
            case OperationType.WRITE if not target or operation.precondition == (
                KIND_SPECS[kind].partitioned_by == "counter"
            ):
                self.append(decode_entry(operation.entry), done)
            case OperationType.CATALOG_CHANGE if operation.precondition == version + 1:
                self._apply_catalog_change(operation, done)
            case OperationType.CATALOG_SYNC if self._is_catalog_outdated(operation):
                self._replace_catalog(CatalogCopy(*msgpack.unpackb(operation.entry)))
                done(None)
            case _:
                done(PRECONDITION_FAILED)

    def _apply_catalog_change(self, operation: Operation, done: Done) -> None:
        metadata, entry = self.metadata, JournalEntry.decode(operation.entry)
        metadata.catalog_version, metadata.last_change = operation.precondition, operation.entry
        metadata.may_lack_catalog_changes = False
        self.append(entry, done)
        if entry.counter not in self._state.counters:
            metadata.revisions.pop(entry.counter, None)
        elif entry.method == "alter" or entry.counter not in metadata.revisions:
            metadata.revisions[entry.counter] = metadata.catalog_version

    def _replace_catalog(self, catalog: CatalogCopy) -> None:
        """A counter whose revision differs starts empty, since it may have been dropped and created again."""
        metadata = self.metadata
        for counter, revision in metadata.revisions.items():
            if catalog.revisions.get(counter) != revision:
                self.append(JournalEntry("drop", counter))
        for counter, revision in catalog.revisions.items():
            if metadata.revisions.get(counter) != revision:
                self.append(JournalEntry.decode(catalog.create_entries[counter]))
        metadata.catalog_version, metadata.last_change = catalog.version, catalog.last_change
        metadata.revisions, metadata.may_lack_catalog_changes = catalog.revisions, False

    async def dump(self) -> State:
        """No message may be applied meanwhile."""
        counters = [state async for state in self._state.dump_counters()]
        return {
            **_dump_history(self.history),
            _METADATA_KEY: self.metadata.dump(),
            "counters": counters,
        }

    def verify_snapshot(self, state: State) -> None:
        """A later snapshot of the same epoch must contain every write that this replica has applied."""
        metadata, own_writes = _PartitionMetadata.load(state), self.metadata.last_writes
        if state.get("epoch", 0) == self.epoch and not contains_writes(
            metadata.last_writes, metadata.time, own_writes
        ):
            raise DivergenceError(f"the snapshot at position {state['position']} lacks acknowledged writes")

    async def clear(self) -> None:
        self._reset_state()
        await self._state.clear()
        self._state.erased_position = 0  # a recovery may restart the positions

    async def load(self, state: State) -> None:
        await self.clear()
        for counter in state["counters"]:
            self._state.restore(
                await trio.to_thread.run_sync(ManagedCounter.load, counter), state["position"]
            )
        checkpoint = Checkpoint(state.get("epoch", 0), state["position"], state.get("checksum", 0))
        self.history = History(checkpoint, state.get("last_message_crc"))
        self.metadata = _PartitionMetadata.load(state)


def report_when_executed(table: RequestTable, state: StateMachine, routing_flags: bytes, done: Done) -> None:
    """Call it just before `table` is executed. `done` gets a TableResult."""
    execution = TableExecution(table, state.registry, routing_flags)

    def report_result(table: RequestTable) -> None:
        if result := execution.get_result(table):
            done(result)

    table.on_progress = report_result


def has_writes(operations: list[Operation]) -> bool:
    return any(operation.type != OperationType.READ_BARRIER for operation in operations)


def rebase_snapshot(state: State, checkpoint: Checkpoint) -> State:
    """Returns `state` as the first snapshot of a new epoch."""
    metadata = _PartitionMetadata.load(state)
    metadata.partial_groups, metadata.may_lack_catalog_changes = {}, True
    return state | _dump_history(History(checkpoint)) | {_METADATA_KEY: metadata.dump()}


def _dump_history(history: History) -> State:
    epoch, position, checksum = history.checkpoint
    return {
        "epoch": epoch,
        "position": position,
        "checksum": checksum,
        "last_message_crc": history.last_message_crc,
    }


def _remove_expired(table: dict[Any, tuple[Any, int]], oldest_time: int) -> list[Any]:
    expired_keys = [key for key, (_, time) in table.items() if time < oldest_time]
    for key in expired_keys:
        del table[key]
    return expired_keys
