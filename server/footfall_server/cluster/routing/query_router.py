"""Answers a query about one counter from all the partitions that it needs, or refuses it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import FootfallError
from footfall_server.cluster.errors import ATTEMPTS_MAX, make_changed_counter_error, raise_if_unavailable
from footfall_server.cluster.messages import Operation, OperationType, ReadBarrier
from footfall_server.cluster.routing import pagination, reducers
from footfall_server.cluster.routing.catalog import Catalog, submit_to_all
from footfall_server.cluster.routing.partition_client import PartitionClient
from footfall_server.cluster.routing.partitioner import get_partition, is_unpartitioned
from footfall_server.cluster.routing.read_view import Arguments, CounterChanged, ReadView
from footfall_server.counters.request_errors import make_missing_counter_error

Reducer = Callable[[ReadView, str, Arguments], Awaitable[Any]]  # takes the view, the method and its arguments

REDUCERS: dict[str, Reducer] = {
    "sum": reducers.sum_counts,
    "series": reducers.sum_series,
    "peak": reducers.sum_series,
    "online": reducers.merge_online,
    "retention": reducers.sum_retention,
    "top": reducers.merge_top_keys,
    "info": reducers.merge_info,
    "users_pages": pagination.paginate_users,
    "export_pages": pagination.paginate_export,
    "owner": reducers.query_owner,
}
_ALL_PARTITIONS = sentinel("_ALL_PARTITIONS")


class QueryRouter:
    def __init__(
        self, clients: Sequence[PartitionClient], catalog: Catalog, get_local_kind: Callable[[str], str]
    ) -> None:
        self._clients, self._catalog, self._get_local_kind = clients, catalog, get_local_kind

    async def query(self, method: str, arguments: Arguments) -> Any:
        command, counter = COMMANDS[method], arguments["counter"]
        routing_id = arguments[command.required[1].name] if command.combine == "owner" else _ALL_PARTITIONS
        for _ in range(ATTEMPTS_MAX):
            with suppress(CounterChanged):
                view = await self._open_view(counter, routing_id, self._get_local_kind(counter))
                if view.kind not in command.kinds:
                    raise command.make_unsupported_error(view.kind)
                # A page needs a cluster cursor even if there is one partition.
                is_combined = len(view.clients) > 1 or command.combine.endswith("_pages")
                return await REDUCERS[command.combine if is_combined else "owner"](view, method, arguments)
        raise make_changed_counter_error(counter)

    def _select_clients(self, counter: str, routing_id: object, kind: str) -> list[PartitionClient]:
        if is_unpartitioned(kind):
            routing_id = counter
        if routing_id is _ALL_PARTITIONS:
            return list(self._clients)
        return [self._clients[get_partition(routing_id, len(self._clients))]]

    async def _open_view(self, counter: str, routing_id: object, kind: str) -> ReadView:
        clients = self._select_clients(counter, routing_id, kind)
        results = await submit_to_all(clients, Operation(OperationType.READ_BARRIER, counter))
        barriers = {
            client: ReadBarrier(*result)
            for client, result in results.items()
            if not isinstance(result, FootfallError)
        }
        revisions = {barrier.revision for barrier in barriers.values()}
        if len(revisions) > 1:
            await self._catalog.synchronize()
            raise CounterChanged
        if revisions == {0}:
            if await self._catalog.has_counter(counter):
                raise CounterChanged
            raise make_missing_counter_error(counter)
        if barriers and self._select_clients(counter, routing_id, kind := ReadView(barriers).kind) != clients:
            return await self._open_view(counter, routing_id, kind)
        raise_if_unavailable(results.values())
        return ReadView(barriers)
