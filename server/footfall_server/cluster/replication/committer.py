"""Publishes commit groups to a partition's stream, and returns their results from the local replica."""

import math
import secrets
import zlib
from time import perf_counter_ns

import msgpack
import trio

from footfall_server.cluster.errors import DivergenceError, UnavailableError
from footfall_server.cluster.messages import Checkpoint, CommitGroup, Fragment, OperationResult
from footfall_server.cluster.replication.follower import Follower
from footfall_server.cluster.replication.journal import StreamJournal
from footfall_server.cluster.transport.jetstream import JournalStream
from footfall_server.cluster.transport.nats_connection import NatsConnection
from footfall_server.cluster.transport.rpc import split_chunks
from footfall_server.engine.latency import COMMIT_HISTOGRAM, record_latency

# A stream loses messages only across a restart of NATS or an election, and is not refilled within this time.
_VERIFICATION_LEASE_SECONDS = 0.5


class Committer:
    def __init__(
        self,
        connection: NatsConnection,
        stream: JournalStream,
        journal: StreamJournal,
        follower: Follower,
        notification_subject: str,
    ) -> None:
        self._connection, self._stream, self._journal, self._follower = connection, stream, journal, follower
        self._notification_subject = notification_subject
        self._lease_deadline = -math.inf

    def subscribe_to_commits(self) -> None:
        """Holders send each other what they have committed, which saves fetching it."""
        self._connection.subscribe(
            self._notification_subject, lambda data, _: self._follower.record_commit(*msgpack.unpackb(data))
        )

    async def commit(self, group: CommitGroup) -> tuple[int, list[OperationResult]]:
        """Returns the epoch and the results of `group`. Idempotent, here and on any other holder."""
        self._follower.check_ready()
        results = self._journal.group_results.get(group.node_id)
        if not results or results.number < group.number:
            await self._follower.wait_for_position(await self._publish_group(group))
            results = self._journal.group_results.get(group.node_id)
        if not results or results.number != group.number:
            raise UnavailableError(
                f"stream {self._stream.name} has no result for commit group {group.number} of node {group.node_id}"
            )
        return self._journal.epoch, await results.wait()

    async def _publish_group(self, group: CommitGroup) -> int:
        """Returns the position of the last fragment of `group`."""
        history = self._journal.history
        checkpoint, last_message_crc = history.checkpoint, history.last_message_crc
        attempt_id, chunks = secrets.token_bytes(12), split_chunks(msgpack.packb(group))
        for chunk in chunks:
            message = msgpack.packb(Fragment(attempt_id, len(chunks), chunk, checkpoint))
            start_time, start_ns = trio.current_time(), perf_counter_ns()
            try:
                position = await self._stream.publish(message)
            except UnavailableError:
                self._follower.request_stream_check()
                raise
            record_latency(COMMIT_HISTOGRAM, perf_counter_ns() - start_ns)
            divergence = await self._find_divergence(position, checkpoint, last_message_crc)
            if checkpoint.epoch != self._journal.epoch:
                raise UnavailableError(f"stream {self._stream.name} was being recovered; try again")
            if divergence:
                self._follower.report_loss(DivergenceError(divergence))
            self._follower.check_ready()
            self._lease_deadline = start_time + _VERIFICATION_LEASE_SECONDS
            self._connection.publish(
                self._notification_subject, msgpack.packb((checkpoint.epoch, position, message))
            )
            self._follower.record_commit(checkpoint.epoch, position, message)
        return position

    async def _find_divergence(
        self, position: int, checkpoint: Checkpoint, expected_crc: int | None
    ) -> str | None:
        """Describes how the stream, which stored a new message at `position`, contradicts `checkpoint`."""
        if position <= checkpoint.position:
            return f"it went back from position {checkpoint.position} to {position - 1}"
        # If another holder refilled exactly the lost positions, no later checkpoint reveals it.
        if expected_crc is not None and trio.current_time() > self._lease_deadline:
            stored = (await self._stream.fetch_messages([checkpoint.position])).get(checkpoint.position)
            if stored and zlib.crc32(stored.data or b"") != expected_crc:
                return f"the message at position {checkpoint.position} has been replaced"
        return None
