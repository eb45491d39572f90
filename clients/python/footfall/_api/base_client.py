"""The members of `Client` and `AsyncClient` that their pipelines lack."""

from abc import abstractmethod
from collections.abc import Callable
from time import monotonic
from typing import Any, Concatenate

from footfall._api import operations
from footfall._api.commands import Commands
from footfall._api.methods import copy_signature
from footfall._encoding.batch_encoder import encode_batches
from footfall._state.client_state import ClientState
from footfall._state.declarations import Declarations
from footfall._state.steps import Call, Operation
from footfall._transport.driver import Driver
from footfall.options import Options


def _define_declare[**P](create: Callable[P, Call[Any]]) -> Callable[Concatenate[Any, P], None]:
    def declare(self: BaseClient[Any, Any, Any, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        [request] = next(create(*args, **kwargs))
        self._declarations.declare(request.required[0], request.named)

    copy_signature(create, declare)
    declare.__name__ = declare.__qualname__ = "declare"
    declare.__doc__ = (
        """Like `create`, but does no I/O: the counter is created before the client's next request."""
    )
    return declare


class BaseClient[NoResult, StatsResult, ServerInfoResult, CounterInfoResult](
    Options, Commands[NoResult, StatsResult, ServerInfoResult, CounterInfoResult]
):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._options = Options(**vars(self))  # a copy, so that the driver does not keep the client alive
        self._declarations = Declarations()
        self._is_buffered = True

    @property
    def buffered(self) -> int:
        """The number of events that the server has not acknowledged yet."""
        return self._get_driver().state.queue.buffered_event_count

    @property
    def dropped(self) -> int:
        """The number of events that `drop_when_full` has dropped."""
        return self._get_driver().state.dropped_count

    declare = _define_declare(operations.create)

    def flush(self, *, timeout: float | None = None) -> NoResult:
        """Waits until buffered events are acknowledged, and raises the first failure since the last flush."""
        return self._run_without_result(self._get_driver().flush(timeout))

    def close(self, *, timeout: float | None = None) -> NoResult:
        """Flushes and disconnects. Events that are still unacknowledged go to `on_error`."""
        return self._run_without_result(self._get_driver().close(timeout))

    @abstractmethod
    def _get_driver(self) -> Driver: ...

    @abstractmethod
    def _run(self, operation: Operation[Any]) -> Any: ...

    def _create_state(self) -> ClientState:
        return ClientState(self._options, self._declarations)

    def _run_without_result(self, operation: Operation[None]) -> NoResult:
        result: NoResult = self._run(operation)
        return result

    def _write_event(self, method: str, row: tuple[Any, ...], timeout: float | None) -> NoResult:
        driver = self._get_driver()
        buffer = driver.records if method == "record" else driver.adds
        return self._run_without_result(driver.buffer_event(buffer, row, timeout))

    def _write_events(
        self, method: str, counter: str, ids: object, named: dict[str, object], timeout: float | None
    ) -> NoResult:
        driver = self._get_driver()
        batches = encode_batches(method, counter, ids, named, monotonic(), driver.state.batch_events_max)
        return self._run_without_result(driver.buffer_batches(batches, timeout))
