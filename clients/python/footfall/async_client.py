"""The client for asyncio and trio."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

from footfall._api.base_client import BaseClient
from footfall._api.base_pipeline import BasePipeline
from footfall._api.methods import Awaited, mark_coroutine_methods
from footfall._api.queries import Page
from footfall._state.steps import Call, Operation
from footfall._transport.asynchronous import AsyncDriver
from footfall._transport.event_loops import get_running_loop
from footfall.errors import CLOSED
from footfall.results import StatsByWindow
from footfall_protocol.errors import FootfallError, RefusedError
from footfall_protocol.replies import CounterInfo, ServerInfo


class AsyncClient(
    BaseClient[Awaited[None], Awaited[StatsByWindow], Awaited[ServerInfo], Awaited[CounterInfo]]
):
    """`Client` for asyncio and trio. Use it inside `async with`, from any task of that event loop."""

    _driver: AsyncDriver

    def __post_init__(self) -> None:
        super().__post_init__()
        self._driver = AsyncDriver(self._create_state(), None)

    def pipeline(self, *, timeout: float | None = None) -> AsyncPipeline:
        """Returns a pipeline: its calls are sent in one write when its `async with` block ends."""
        return AsyncPipeline(self._driver, self._run, timeout)

    async def __aenter__(self) -> Self:
        if self._driver.loop:
            raise RefusedError(CLOSED, "an AsyncClient is entered only once; make a new one")
        self._driver = AsyncDriver(self._create_state(), get_running_loop())
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with suppress(*([FootfallError] if error_type else [])):  # the block's own error takes precedence
            await self._driver.close_shielded()

    def _get_driver(self) -> AsyncDriver:
        return self._driver

    def _run[T](self, operation: Operation[T]) -> Awaited[T]:
        return self._driver.run(operation)

    async def _return_none(self) -> None:
        return None

    async def _iterate_pages[T](self, first_page: Call[Page[T]]) -> AsyncIterator[T]:
        next_page: Call[Page[T]] | None = first_page
        while next_page:
            page = await self._run(next_page)
            for item in page.items:
                yield item
            next_page = page.next_page


mark_coroutine_methods(AsyncClient, excluded={"declare", "users", "events", "export"})


class AsyncPipeline(BasePipeline):
    """Queues calls for one round trip. Its calls are not awaited; each returns a `PipelineResult`."""

    async def execute(self) -> None:
        """Sends the queued calls and waits for their outcomes. A failed call raises from its own `result()`."""
        await self._run_on_client(self._execute_calls())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not error_type:
            await self.execute()
