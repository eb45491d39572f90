"""Collects calls, and runs them as one operation."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from footfall._api.commands import Commands
from footfall._api.operations import write_batches
from footfall._api.queries import DIRECT_BATCH_EVENTS_MAX, Page
from footfall._encoding.batch_encoder import encode_batches
from footfall._encoding.request import Request, build_request
from footfall._encoding.tag_columns import convert_event_tags
from footfall._state.error_reporter import logger
from footfall._state.steps import Call
from footfall._transport.driver import Driver
from footfall.results import PipelineResult, StatsByWindow
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import FootfallError
from footfall_protocol.replies import CounterInfo, ServerInfo

type _QueuedCall = tuple[Call[Any], PipelineResult[Any], Sequence[Request]]


class BasePipeline(
    Commands[
        PipelineResult[None],
        PipelineResult[StatsByWindow],
        PipelineResult[ServerInfo],
        PipelineResult[CounterInfo],
    ]
):
    def __init__(self, driver: Driver, run: Callable[[Call[None]], Any], timeout: float | None) -> None:
        self._driver, self._is_buffered = driver, False
        self._run_on_client = run
        self._timeout = timeout
        self._calls: list[_QueuedCall] = []

    def _execute_calls(self) -> Call[None]:
        calls, self._calls = self._calls, []
        while calls:
            requests = [request for _, _, call_requests in calls for request in call_requests]
            if self._timeout is not None:
                for request in requests:
                    request.timeout = self._timeout if request.timeout is None else request.timeout
            yield requests
            finished, calls = calls, []
            for call, result, call_requests in finished:
                _resume_call(call, result, calls)
                if result.error and COMMANDS[call_requests[-1].method].writes:
                    _log_failed_write(result.error)

    def _run[T](self, operation: Call[T]) -> PipelineResult[T]:
        result: PipelineResult[T] = PipelineResult()
        _resume_call(operation, result, self._calls)  # validates and encodes the arguments now
        if result.error:
            logger.warning("a pipelined call is invalid: %s", result.error)
        return result

    def _iterate_pages[T](self, first_page: Call[Page[T]]) -> PipelineResult[list[T]]:
        return self._run(_collect_pages(first_page))

    def _return_none(self) -> PipelineResult[None]:
        result: PipelineResult[None] = PipelineResult()
        result._value = None
        return result

    def _write_event(self, method: str, row: tuple[Any, ...], timeout: float | None) -> PipelineResult[None]:
        return self._run(_send_event(method, row, timeout))

    def _write_events(
        self, method: str, counter: str, ids: object, named: dict[str, object], timeout: float | None
    ) -> PipelineResult[None]:
        def send_events() -> Call[None]:
            events_max = min(DIRECT_BATCH_EVENTS_MAX, self._driver.state.batch_events_max)
            batches = encode_batches(method, counter, ids, named, monotonic(), events_max)
            yield from write_batches(list(batches), timeout)

        return self._run(send_events())


def _resume_call(call: Call[Any], result: PipelineResult[Any], unfinished: list[_QueuedCall]) -> None:
    try:
        unfinished.append((call, result, next(call)))
    except StopIteration as stop:
        result._value = stop.value
    except FootfallError as error:
        result.error = error


def _log_failed_write(error: FootfallError) -> None:
    """Callers rarely read the result of a write, so its failure would go unseen."""
    logger.warning("a pipelined write failed: %s", error)


def _send_event(method: str, row: tuple[Any, ...], timeout: float | None) -> Call[None]:
    if method == "record":
        counter, timestamp, subject, at, key, tags = row
        named = {"at": at, "key": key}
    else:
        counter, timestamp, subject, at, value, item, event_id = row
        tags = None
        named = {"at": at, "value": value, "item": item, "event_id": event_id}
    request = build_request(method, [counter, subject], named, timeout)
    if tags is not None and (converted := convert_event_tags(tags, key)):
        request.named["tags"] = converted
    if at is None:
        request.timestamps = ((timestamp, 1),)
    yield (request,)
    request.get_result()


def _collect_pages[T](next_page: Call[Page[T]] | None) -> Call[list[T]]:
    items: list[T] = []
    while next_page:
        page = yield from next_page
        items += page.items
        next_page = page.next_page
    return items
