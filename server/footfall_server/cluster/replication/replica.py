"""A partition that this node holds: the engine of a single server, fed by a stream."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgpack
import numpy as np
import trio

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import TEXT_ERRORS
from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.messages import (
    PRECONDITION_FAILED,
    CommitGroup,
    CommitReply,
    Operation,
    OperationType,
)
from footfall_server.cluster.replication.committer import Committer
from footfall_server.cluster.replication.follower import Follower
from footfall_server.cluster.replication.history import WriteVector
from footfall_server.cluster.replication.journal import StreamJournal, report_when_executed
from footfall_server.cluster.settings import TZDATA_VERSION, ClusterSettings
from footfall_server.cluster.table_transfer import CATALOG_CHANGED, QueryTable
from footfall_server.cluster.transport.jetstream import JournalStream
from footfall_server.cluster.transport.nats_connection import NatsConnection
from footfall_server.cluster.transport.snapshot_store import SnapshotStore
from footfall_server.counters.base import Counter
from footfall_server.counters.event_batch import MEMORY_AVAILABLE
from footfall_server.counters.kind_spec import SKETCH
from footfall_server.counters.request import COUNT
from footfall_server.counters.settings import Settings
from footfall_server.counters.time_policy import get_horizon
from footfall_server.engine.callbacks import Done, IsAbandoned, await_callback
from footfall_server.engine.clock import Clock
from footfall_server.engine.journal_entry import JournalEntry, decode_entry
from footfall_server.engine.local_backend import LocalBackend
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_codec import TableEncoder
from footfall_server.limits import Limits
from footfall_server.native.arrays import I64
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.id_column import STABLE_SEED

# Queries that only nodes send.
LIVE_KEYS = "live_keys"
RECREATE = "recreate"
CATALOG = "catalog"

_INLINE_QUERY_SECONDS_MAX = 0.02  # slower queries are sent again, so that they do not delay the next commit


class ReplicaStatus(NamedTuple):
    is_ready: bool
    is_complete: bool
    epoch: int
    position: int
    time: int
    last_writes: WriteVector


class _JournalClock(Clock):
    def __init__(self, journal: StreamJournal) -> None:
        self._journal = journal

    def now(self) -> int:
        return self._journal.time


class Replica(LocalBackend):
    def __init__(
        self,
        connection: NatsConnection,
        settings: ClusterSettings,
        partition: int,
        limits: Limits,
        get_node_memory_level: Callable[[], int],
    ) -> None:
        self.journal = StreamJournal()
        super().__init__(self.journal, _JournalClock(self.journal), limits)
        self.stream = JournalStream(connection, settings, partition)
        self.store = SnapshotStore(connection, self.stream.name)
        self.follower = Follower(self.stream, self.store, self.journal)
        subject = settings.get_subject("commits", partition)
        self._committer = Committer(connection, self.stream, self.journal, self.follower, subject)
        self._get_node_memory_level, self._encoder = get_node_memory_level, TableEncoder()

    def _get_memory_level(self) -> int:
        return self._get_node_memory_level()

    async def follow_stream(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Call it after `run` has started."""
        self._committer.subscribe_to_commits()
        await self.follower.run(self.state, task_status=task_status)

    def get_status(self) -> ReplicaStatus:
        follower, journal = self.follower, self.journal
        follower.request_stream_check()  # so that a repeated call sees a fence
        last_writes = dict(journal.metadata.last_writes)
        return ReplicaStatus(
            follower.is_ready,
            follower.is_complete,
            journal.epoch,
            journal.position,
            journal.time,
            last_writes,
        )

    async def commit(self, group_fields: Any, query_tables: Sequence[Any] = ()) -> CommitReply:
        """Commits a group, and then answers `query_tables`, for which the group is the read barrier."""
        group = CommitGroup(*group_fields)
        if self._get_memory_level() != MEMORY_AVAILABLE or self.is_sender_memory_full:
            group = group._replace(
                operations=[self._admit_operation(Operation(*fields)) for fields in group.operations]
            )
        epoch, results = await self._committer.commit(group)
        position = self.journal.position
        answers: list[Any] = []
        for queries in query_tables:
            answers.append(None)
            with trio.move_on_after(_INLINE_QUERY_SECONDS_MAX), suppress(UnavailableError):
                answers[-1] = await self.answer_queries(position, queries)
        return CommitReply(epoch, results, position, self.journal.metadata.catalog_version, answers)

    async def answer_queries(self, position: int, fields: Any) -> Any:
        """Returns the TableResult of the QueryTable in `fields`, at `position` or later."""
        await self.follower.wait_for_position(position)
        queries = QueryTable(*fields)
        table = queries.unpack()
        table.batch.stamp = self.journal.time
        if queries.catalog_version != self.journal.metadata.catalog_version:
            self._skip_changed_counters(table, queries.catalog_version)
        if queries.zone_version != TZDATA_VERSION:
            for index in np.flatnonzero(table.requests["period"]).tolist():
                table.fail_request(index, self._make_zone_conflict_error(queries.zone_version))

        def execute_table(done: Done) -> None:
            report_when_executed(table, self.state, queries.is_unpartitioned, done)
            self.state.execute(table)

        return await await_callback(execute_table)

    def _make_zone_conflict_error(self, zone_version: str) -> RefusedError:
        return RefusedError(
            ErrorCode.CONFLICT,
            f"the holder of partition {self.stream.partition} has tzdata {TZDATA_VERSION} and this node has "
            f"{zone_version}, so they may disagree on `tz`; install one version on all nodes",
        )

    def _skip_changed_counters(self, table: RequestTable, common_version: int) -> None:
        """A `count` adds all partitions, so each must have the same revision of its counter."""
        is_behind = self.journal.metadata.catalog_version < common_version
        for index in np.flatnonzero(table.requests["method"] == COUNT).tolist():
            target = self.state.counters.get(table.get_counter_name(index).decode(errors="surrogateescape"))
            if not target or target.managed.counter.kind == SKETCH:
                continue
            if is_behind or self.journal.get_revision(target.managed.name) > common_version:
                table.requests["error"][index], table.requests["is_done"][index] = CATALOG_CHANGED, True

    def _admit_operation(self, operation: Operation) -> Operation:
        """The memory cap is this node's own, so what it allows is stored in the entry for all replicas."""
        if operation.type not in (OperationType.WRITE, OperationType.TABLE):
            return operation
        self.admit(entry := decode_entry(operation.entry))
        return operation._replace(
            entry=entry.encode() if isinstance(entry, JournalEntry) else self._encoder.encode(entry)
        )

    async def query_at(
        self, position: int, revision: int, method: str, encoded_arguments: bytes, zone_version: str
    ) -> Any:
        """Returns PRECONDITION_FAILED if the counter no longer has `revision`."""
        await self.follower.wait_for_position(position)
        arguments = msgpack.unpackb(encoded_arguments, unicode_errors=TEXT_ERRORS)
        selections = (arguments, *arguments.get("also_in", ()), *arguments.get("not_in", ()))
        if zone_version != TZDATA_VERSION and any("tz" in selection for selection in selections):
            raise self._make_zone_conflict_error(zone_version)
        if self.journal.get_revision(arguments.get("counter", "")) != revision:
            return PRECONDITION_FAILED
        return await await_callback(partial(self.query, method, arguments))

    def query(
        self, method: str, arguments: dict[str, Any], done: Done, is_abandoned: IsAbandoned | None = None
    ) -> None:
        if method == RECREATE:
            done(self.state.recreate(arguments["counter"], Settings(**arguments["settings"])))
        elif method == LIVE_KEYS:
            target = self.state.get_entry(arguments["counter"])
            target.lock.run(partial(_hash_live_keys, target.managed.counter, self.journal.time), done)
        elif method == CATALOG:
            metadata = self.journal.metadata
            catalog = metadata.catalog_version, metadata.last_change, dict(metadata.revisions)
            super().query("counters", {}, lambda counters: done((*catalog, counters)))
        else:
            super().query(method, arguments, done)


def _hash_live_keys(counter: Counter, time: int) -> I64:
    check_budget(20 * counter.keys.size)
    live_mask = counter.keys.get_live_mask(get_horizon(counter.policy, time))
    return counter.keys.take(live_mask).compute_hashes(STABLE_SEED)
