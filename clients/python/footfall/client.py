"""The blocking client."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from footfall._api.base_client import BaseClient
from footfall._api.base_pipeline import BasePipeline
from footfall._api.queries import Page
from footfall._state.steps import Call, Operation
from footfall._transport.blocking import BlockingDriver
from footfall.results import StatsByWindow
from footfall_protocol.errors import FootfallError
from footfall_protocol.replies import CounterInfo, ServerInfo


class Client(BaseClient[None, StatsByWindow, ServerInfo, CounterInfo]):
    """A connection to Footfall that threads and green threads may share. It connects when it is first used.

    `record`, `add` and their `_many` forms are buffered. Every other method waits for its answer, and sees
    this client's earlier writes.
    """

    _driver: BlockingDriver

    def __post_init__(self) -> None:
        super().__post_init__()
        self._successors: dict[tuple[int, BlockingDriver], BlockingDriver] = {}
        self._driver = self._create_driver()

    def pipeline(self, *, timeout: float | None = None) -> Pipeline:
        """Returns a pipeline: its calls are sent in one write when its `with` block ends."""
        return Pipeline(self._get_driver(), self._run, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with suppress(*([FootfallError] if error_type else [])):  # the block's own error takes precedence
            self.close()

    def _create_driver(self) -> BlockingDriver:
        driver = BlockingDriver(self._create_state())
        weakref.finalize(self, driver.orphan).atexit = False
        return driver

    def _get_driver(self) -> BlockingDriver:
        """After a fork, replaces the driver. The inherited socket, sender id and events stay the parent's."""
        driver = self._driver
        if not driver.is_same_process():
            successor = self._create_driver()
            if driver.state.queue.is_closed:
                successor.state.close()
            driver.release_inherited_socket()
            # Threads that race here must agree on one successor.
            driver = self._driver = self._successors.setdefault((os.getpid(), driver), successor)
        return driver

    def _run[T](self, operation: Operation[T]) -> T:
        return self._get_driver().run(operation)

    def _return_none(self) -> None:
        return None

    def _iterate_pages[T](self, first_page: Call[Page[T]]) -> Iterator[T]:
        def iterate_items(page: Page[T]) -> Iterator[T]:
            yield from page.items
            while page.next_page:
                page = self._run(page.next_page)
                yield from page.items

        return iterate_items(self._run(first_page))


class Pipeline(BasePipeline):
    """Queues calls for one round trip. Each call returns a `PipelineResult`."""

    def execute(self) -> None:
        """Sends the queued calls and waits for their outcomes. A failed call raises from its own `result()`."""
        self._run_on_client(self._execute_calls())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not error_type:
            self.execute()
