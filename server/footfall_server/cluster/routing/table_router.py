"""Executes request tables in rounds. A round has one commit for each partition that its requests need.

That commit carries the round's writes and is the read barrier of its queries. One round is in flight at a time, so
that the next gathers many requests. A slow round holds up only the connections that wait for its slow partitions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import trio

from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_server.cluster.errors import UnavailableError, capture_result, make_changed_counter_error
from footfall_server.cluster.messages import Operation, OperationType
from footfall_server.cluster.routing.catalog import Catalog
from footfall_server.cluster.routing.partition_client import PartitionClient, PendingOperation
from footfall_server.cluster.routing.round_planner import (
    ALL_PARTITIONS,
    PendingTable,
    RoundPlan,
    find_unroutable_request,
    plan_round,
)
from footfall_server.cluster.routing.table_parts import (
    Origins,
    PartTable,
    finish_requests,
    merge_results,
)
from footfall_server.cluster.table_transfer import CATALOG_CHANGED, QueryTable, RequestResult, TableResult
from footfall_server.counters.request import COUNT, METHODS, WindowStats
from footfall_server.engine.counter_registry import CounterRegistry
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_codec import TableEncoder
from footfall_server.engine.table_runner import resume_request

_SLOW_ROUND_SECONDS = 0.05  # after which other connections' requests start without it
# After a round, the next waits for as many new requests as were answered, for this share of the round's duration.
_COMMIT_DELAY_SHARE, _COMMIT_DELAY_SECONDS_MAX = 0.25, 0.002


class TableRouter:
    def __init__(
        self,
        clients: Sequence[PartitionClient],
        catalog: Catalog,
        get_registry: Callable[[], CounterRegistry],
    ) -> None:
        self._clients, self._catalog, self._get_registry = clients, catalog, get_registry
        self._tables: list[PendingTable] = []
        self._part, self._encoder = PartTable(), TableEncoder()
        self._wakeup = trio.Event()
        self._expected_count = 0  # of new requests, before `_wakeup` is set

    def execute(self, table: RequestTable) -> None:
        pending, index = PendingTable(table), -1
        while (index := find_unroutable_request(table, index + 1, len(self._clients))) >= 0:
            _refuse_request(table, index)
            pending.unfinished_count -= 1
        if pending.unfinished_count:
            self._tables.append(pending)
            self._expected_count -= pending.unfinished_count
            if self._expected_count <= 0:
                self._wakeup.set()
        table.on_progress(table)

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            for number in count(1):
                plan = RoundPlan(number, self._tables.copy(), len(self._clients))
                plan_round(plan, self._get_registry())
                if plan.request_count:
                    await self._run_round(plan)
                else:
                    self._expected_count, self._wakeup = 0, trio.Event()
                    await self._wakeup.wait()

    async def _run_round(self, plan: RoundPlan) -> None:
        start_time = trio.current_time()
        for client, write_count, query_count in zip(
            self._clients, plan.write_counts.tolist(), plan.query_counts.tolist(), strict=True
        ):
            if write_count or query_count:
                self._submit_part(plan, client, has_writes=write_count > 0, has_queries=query_count > 0)
        with trio.move_on_after(_SLOW_ROUND_SECONDS):
            await plan.answered.wait()
        plan.is_detached = True
        self._expected_count, self._wakeup = plan.request_count, trio.Event()
        self._finish_round(plan)
        # A table that is still unfinished belongs to a client that waits, and will send nothing meanwhile.
        if not any(table.unfinished_count for table in plan.tables):
            delay = (trio.current_time() - start_time) * _COMMIT_DELAY_SHARE
            with trio.move_on_after(min(delay, _COMMIT_DELAY_SECONDS_MAX)):
                await self._wakeup.wait()

    def _submit_part(
        self, plan: RoundPlan, client: PartitionClient, *, has_writes: bool, has_queries: bool
    ) -> None:
        part, operation, queries = self._part, Operation(OperationType.READ_BARRIER), None
        write_origins = query_origins = None
        if has_writes:
            write_origins, flags = part.fill(plan, client.partition, has_queries=False)
            operation = Operation(OperationType.TABLE, "", self._encoder.encode(part), routing_flags=flags)
        if has_queries:
            query_origins, flags = part.fill(plan, client.partition, has_queries=True)
            queries = QueryTable.pack(part, flags, min(other.catalog_version for other in self._clients))
        plan.part_count += 1
        submitted = client.submit(operation, queries)
        self._nursery.start_soon(self._await_part, plan, client, submitted, write_origins, query_origins)

    async def _await_part(
        self,
        plan: RoundPlan,
        client: PartitionClient,
        submitted: PendingOperation,
        write_origins: Origins | None,
        query_origins: Origins | None,
    ) -> None:
        result = await submitted.wait()
        if write_origins is not None:
            await self._merge_part(plan, client.partition, write_origins, result)
        if query_origins is not None:
            if not isinstance(result, FootfallError):
                result = await client.get_answers(submitted)
            await self._merge_part(plan, client.partition, query_origins, result)
        plan.part_count -= 1
        if plan.is_detached:
            self._finish_round(plan)
            self._wakeup.set()
        elif not plan.part_count:
            plan.answered.set()

    async def _merge_part(self, plan: RoundPlan, partition: int, origins: Origins, outcome: Any) -> None:
        try:
            if isinstance(outcome, FootfallError):
                raise outcome.with_traceback(None)
            result = TableResult(*outcome)
            results = np.frombuffer(result.requests, RequestResult.DTYPE)
            errors = await self._confirm_errors(plan, origins, result.errors)
            if CATALOG_CHANGED in results["error"]:
                await self._catalog.synchronize()
        except FootfallError as error:
            result, errors = TableResult(b"", b"", b"", []), dict.fromkeys(range(len(origins)), error)
            results = np.zeros(len(origins), RequestResult.DTYPE)
            results["error"] = CATALOG_CHANGED  # any error: `merge_results` then reads nothing else
        for index, failure in errors.items():
            table_index, request_index = origins.item(index)
            pending = plan.tables[table_index]
            pending.routes["has_error"][request_index] = True
            if request_index not in pending.errors or failure.code == ErrorCode.UNAVAILABLE:
                pending.errors[request_index] = failure
        statuses = np.frombuffer(result.statuses, np.uint8)
        merge_results(
            plan, partition, origins, results, statuses, np.frombuffer(result.windows, WindowStats.DTYPE)
        )

    async def _confirm_errors(
        self, plan: RoundPlan, origins: Origins, reported: list[tuple[int, str, str]]
    ) -> dict[int, FootfallError]:
        """A partition may lack a counter because its `create` was interrupted. A query is then repeated."""
        errors: dict[int, FootfallError] = {}
        existence: dict[tuple[str, bool], object] = {}  # a boolean, or why that is not known
        for index, code, message in reported:
            errors[index] = RefusedError(code, message)
            if code != ErrorCode.NO_SUCH_COUNTER:
                continue
            table_index, request_index = origins.item(index)
            table, routes = plan.tables[table_index].table, plan.tables[table_index].routes
            name = table.get_counter_name(request_index).decode()
            lookup = name, bool(routes["partition"][request_index] == ALL_PARTITIONS)
            if lookup not in existence:
                existence[lookup] = await capture_result(partial(self._catalog.has_counter, *lookup))
            if isinstance(exists := existence[lookup], FootfallError):
                errors[index] = exists
            elif exists and table.requests["method"][request_index] >= COUNT:
                del errors[index]
            elif exists:
                errors[index] = UnavailableError(f"counter {name!r} was still being created; try again")
        return errors

    def _finish_round(self, plan: RoundPlan) -> None:
        changed = dict.fromkeys(table for table in plan.tables if table.unfinished_count)
        for pending in plan.tables:
            if finish_requests(pending, plan.number):
                _fail_finished_requests(pending, plan)
        for pending in self._tables if plan.write_failures else ():
            if pending.unfinished_count and _fail_queued_requests(pending, plan.write_failures):
                changed[pending] = None
        self._tables = [table for table in self._tables if table.unfinished_count]
        for pending in changed:
            pending.table.on_progress(pending.table)


def _fail_finished_requests(pending: PendingTable, plan: RoundPlan) -> None:
    routes = pending.routes
    is_finished = (routes["round_number"] == plan.number) & (routes["pending_count"] == 0)
    for index in np.flatnonzero(is_finished & routes["has_error"]).tolist():
        counter = pending.table.get_counter_name(index).decode(errors="replace")
        error = pending.errors.pop(index, None) or make_changed_counter_error(counter)
        _fail_request(pending, index, error)
        request = pending.table.requests[index]
        if error.code == ErrorCode.UNAVAILABLE and request["sender"]:
            plan.write_failures[int(routes["connection"][index])] = error


def _fail_queued_requests(pending: PendingTable, errors: dict[int, FootfallError]) -> bool:
    """A sender's later writes must not be applied before it resends a failed one, on a new connection."""
    routes = pending.routes
    is_queued = ~pending.table.requests["is_done"][: len(routes)] & (routes["round_number"] == 0)
    indexes = np.flatnonzero(is_queued & np.isin(routes["connection"], list(errors))).tolist()
    for index in indexes:
        _fail_request(pending, index, errors[int(routes["connection"][index])])
    return bool(indexes)


def _fail_request(pending: PendingTable, index: int, error: FootfallError) -> None:
    pending.table.fail_request(index, error)
    pending.routes["round_number"][index] = 0
    pending.unfinished_count -= 1


def _refuse_request(table: RequestTable, index: int) -> None:
    request = table.requests[index]
    if request["error"]:
        resume_request(None, table, index)
        return
    message = (
        f"`{METHODS[request['method']]}` with {request['event_count']} keys cannot be atomic in a cluster of "
        "several partitions; send one key, or run the cluster with --partitions 1"
    )
    table.fail_request(index, RefusedError(ErrorCode.UNSUPPORTED, message))
