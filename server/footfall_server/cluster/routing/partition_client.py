"""This node's client for one partition, through its own replica or through another holder.

Operations are queued and committed in groups, one group at a time, which keeps their order. When a group fails,
so do all operations queued behind it.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any

import trio

from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.framing import encode
from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.messages import AcknowledgedWrite, CommitGroup, Operation, ReadBarrier
from footfall_server.cluster.replication.journal import has_writes
from footfall_server.cluster.replication.replica import Replica
from footfall_server.cluster.settings import TZDATA_VERSION
from footfall_server.cluster.table_transfer import QueryTable
from footfall_server.cluster.transport.nats_connection import RETRY_INTERVAL_SECONDS, NatsConnection
from footfall_server.cluster.transport.rpc import RpcEndpoint
from footfall_server.engine.clock import Clock
from footfall_server.limits import MIB

log = logging.getLogger(__name__)

RETRY_TIMEOUT_SECONDS = 3  # while a partition is known to be down, each request gets one attempt instead
_GROUP_BYTES_MAX = 2 * MIB


class PendingOperation:
    def __init__(self, operation: Operation, queries: QueryTable | None) -> None:
        self.operation, self.queries = operation, queries
        self.position = 0  # at or after the operation's
        self.answers: Any = None
        self._finished = trio.Event()

    def set_result(self, result: object) -> None:
        self._result = result
        self._finished.set()

    async def wait(self) -> Any:
        """Returns the result, which may be a FootfallError."""
        await self._finished.wait()
        return self._result


class PartitionClient:
    def __init__(
        self,
        partition: int,
        replica: Replica | None,
        connection: NatsConnection,
        rpc: RpcEndpoint,
        clock: Clock,
        discovery_subject: str,
    ) -> None:
        """The partition's holders reply with their node ids on `discovery_subject`."""
        self.partition, self._replica = partition, replica
        self._connection, self._rpc, self._clock = connection, rpc, clock
        self._discovery_subject = discovery_subject
        self._queue: list[PendingOperation] = []
        self._wakeup = trio.Event()
        self._group_numbers = count(1)
        self._remote_holder: str | None = None
        self.last_write = AcknowledgedWrite()
        self.catalog_version = 0  # as of the last commit
        self.is_down = False

    def submit(self, operation: Operation, queries: QueryTable | None = None) -> PendingOperation:
        """`queries` are answered after `operation`; see `get_answers`."""
        self._queue.append(PendingOperation(operation, queries))
        self._wakeup.set()
        return self._queue[-1]

    async def run(self) -> None:
        while True:
            if not self._queue:
                self._wakeup = trio.Event()
                await self._wakeup.wait()
            batch = self._dequeue_batch()
            operations = [pending.operation for pending in batch]
            number, timestamp = next(self._group_numbers), self._clock.now()
            group = CommitGroup(self._rpc.node_id, number, timestamp, operations, self.last_write)
            query_tables = [pending.queries for pending in batch if pending.queries]
            try:
                _, fields = await self._retry_on_holders(partial(self._commit, group, query_tables))
            except FootfallError as failure:
                failed, self._queue = batch + self._queue, []
                for pending in failed:
                    pending.set_result(failure)
            else:
                epoch, results, position, self.catalog_version, answers = fields
                if has_writes(operations):
                    self.last_write = AcknowledgedWrite(epoch, number, timestamp)
                for pending, (error, value) in zip(batch, results, strict=True):
                    if pending.queries:
                        pending.position, pending.answers = position, answers.pop(0)
                    pending.set_result(RefusedError(*error) if error else value)

    async def get_answers(self, committed: PendingOperation) -> Any:
        """Returns the TableResult of `committed.queries`, or a FootfallError."""
        if committed.answers:
            return committed.answers
        call = partial(self._call_holder, "answer_queries", (committed.position, committed.queries))
        try:
            return (await self._retry_on_holders(call))[1]
        except FootfallError as error:
            return error

    async def _commit(self, group: CommitGroup, query_tables: list[QueryTable], holder: str) -> Any:
        # A holder that loaded a group in a snapshot has no results for it. Read barriers are safe to repeat.
        if not has_writes(group.operations):
            group = group._replace(number=next(self._group_numbers))
        return await self._call_holder("commit", (group, query_tables), holder)

    def _dequeue_batch(self) -> list[PendingOperation]:
        size = length = 0
        while length < len(self._queue) and size < _GROUP_BYTES_MAX:
            size += len(self._queue[length].operation.entry)
            length += 1
        batch, self._queue = self._queue[:length], self._queue[length:]
        return batch

    async def query(
        self, barrier: ReadBarrier, method: str, arguments: dict[str, Any], holder: str | None = None
    ) -> tuple[str, Any]:
        """Returns the id of the node that answered, and its answer. With `holder`, only that node is queried."""
        call = partial(
            self._call_holder,
            "query_at",
            (barrier.position, barrier.revision, method, encode(arguments), TZDATA_VERSION),
        )
        return (holder, await call(holder)) if holder else await self._retry_on_holders(call)

    async def _call_holder(self, method: str, arguments: tuple[object, ...], holder: str) -> Any:
        if self._replica and holder == self._rpc.node_id:
            return await getattr(self._replica, method)(*arguments)
        return await self._rpc.call(holder, self.partition, method, *arguments)

    async def _retry_on_holders[T](self, call: Callable[[str], Awaitable[T]]) -> tuple[str, T]:
        deadline = trio.current_time() + (0 if self.is_down else RETRY_TIMEOUT_SECONDS)
        while True:
            try:
                holder = await self._find_holder()
                result = await call(holder)
            except FootfallError as error:
                if error.code != ErrorCode.UNAVAILABLE:
                    raise
                self._remote_holder = None
                if trio.current_time() >= deadline:
                    raise self._mark_down(error) from error
                await trio.sleep(RETRY_INTERVAL_SECONDS)
            else:
                if self.is_down:
                    log.info("partition %d is available again", self.partition)
                self.is_down = False
                return holder, result

    async def _find_holder(self) -> str:
        # A replica that has found data loss refuses, and must not defer to a holder that is unaware of it.
        if self._replica and (self._replica.follower.is_ready or self._replica.follower.data_loss):
            return self._rpc.node_id
        if self._remote_holder is None:
            try:
                self._remote_holder = (await self._connection.request(self._discovery_subject, b"")).decode()
            except UnavailableError as error:
                raise UnavailableError(
                    f"no holder answers; it needs a node with --hold {self.partition} ({error.message})"
                ) from error
        return self._remote_holder

    def _mark_down(self, cause: FootfallError) -> UnavailableError:
        error = UnavailableError(f"partition {self.partition} cannot be served: {cause.message}")
        if not self.is_down:
            log.warning("%s", error.message)
        self.is_down = True
        return error
