"""One counter as a query sees it: the partitions that the query needs, each with a read barrier."""

from collections.abc import Iterable
from typing import Any

import trio

from footfall_protocol.errors import FootfallError
from footfall_server.cluster.messages import PRECONDITION_FAILED
from footfall_server.cluster.routing.catalog import Barriers
from footfall_server.cluster.routing.partition_client import PartitionClient

Arguments = dict[str, Any]


class CounterChanged(Exception):
    """The counter was altered or dropped during the query, which needs new read barriers."""


class ReadView:
    def __init__(self, barriers: Barriers) -> None:
        self._barriers, self.clients = barriers, list(barriers)
        latest = max(barriers.values(), key=lambda barrier: barrier.time)
        self.now, self.revision = latest.time, latest.revision
        self.kind, self.bucket = latest.kind, latest.bucket
        # No later write has a timestamp before this.
        self.earliest_time = min(barrier.time for barrier in barriers.values())

    def pin_time(self, arguments: Arguments, time: int | None = None) -> Arguments:
        """Returns `arguments` with one clock for all partitions, so that they agree on now and on today.

        A `fixed` partition cannot answer for a time before its newest event, so its window ignores this.
        """
        return arguments | {"clock_time": self.now if time is None else time}

    async def query(
        self, client: PartitionClient, method: str, arguments: Arguments, holder: str | None = None
    ) -> tuple[str, Any]:
        holder, answer = await client.query(self._barriers[client], method, arguments, holder)
        if isinstance(answer, str) and answer == PRECONDITION_FAILED:
            raise CounterChanged
        return holder, answer

    async def query_all(
        self, method: str, arguments: Arguments, clients: Iterable[PartitionClient] | None = None
    ) -> list[Any]:
        answers: dict[PartitionClient, Any] = dict.fromkeys(self.clients if clients is None else clients)

        async def query_partition(client: PartitionClient) -> None:
            try:
                _, answers[client] = await self.query(client, method, arguments)
            except (FootfallError, CounterChanged) as error:
                answers[client] = error

        async with trio.open_nursery() as nursery:
            for client in answers:
                nursery.start_soon(query_partition, client)
        for answer in answers.values():
            if isinstance(answer, Exception):
                raise answer
        return list(answers.values())
