"""The methods that both clients and their pipelines have."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any, overload

from footfall._api import operations, queries
from footfall._api.methods import define_method, define_paged_method
from footfall._api.queries import Page
from footfall._state.steps import Call
from footfall._transport.driver import Driver
from footfall.arguments import (
    Amount,
    AmountColumn,
    Duration,
    IdColumn,
    IdLike,
    TagColumns,
    Tags,
    Time,
    TimeColumn,
)


def _copy_tags(tags: Any) -> Any:
    """Returns `tags` unchanged unless it is a mapping, for the encoder to refuse."""
    return dict(tags) if isinstance(tags, Mapping) else tags


class Commands[NoResult, StatsResult, ServerInfoResult, CounterInfoResult](ABC):
    """The type parameters are the return types of the methods that `define_method` cannot describe."""

    __slots__ = ("_driver", "_is_buffered")  # `record` reads slots faster than a dataclass's dict

    _driver: Driver
    _is_buffered: bool  # False in a pipeline

    def record(
        self,
        counter: str,
        user: IdLike,
        *,
        at: Time | None = None,
        key: IdLike | None = None,
        tags: Tags | None = None,
        timeout: float | None = None,
    ) -> NoResult:
        """Records that a user was active. A client buffers the event, and waits only if the buffer is full."""
        if tags is not None:  # copied, since the caller may change it while the event is buffered
            tags = tags.copy() if type(tags) is dict else _copy_tags(tags)
        driver = self._driver
        buffer = driver.records
        if self._is_buffered and len(buffer.cells) < buffer.cells_max and driver.is_usable_here():
            buffer.cells.extend((counter, monotonic(), user, at, key, tags))
            if driver.is_idle:
                driver.wake()
            return self._return_none()
        return self._write_event("record", (counter, monotonic(), user, at, key, tags), timeout)

    def record_many(
        self,
        counter: str,
        users: Iterable[IdLike],
        *,
        at: TimeColumn = None,
        key: IdColumn = None,
        tags: TagColumns | None = None,
        timeout: float | None = None,
    ) -> NoResult:
        """Records many events. Each named argument, and each tag, is one value or one for each user."""
        return self._write_events("record", counter, users, {"at": at, "key": key, "tags": tags}, timeout)

    @overload
    def add(
        self,
        counter: str,
        key: IdLike,
        *,
        at: Time | None = None,
        value: Amount | None = None,
        item: IdLike | None = None,
        event_id: IdLike | None = None,
        timeout: float | None = None,
    ) -> NoResult: ...

    @overload
    def add(
        self,
        counter: str,
        key: IdLike,
        *,
        at: Time | None = None,
        value: Amount | None = None,
        item: IdLike | None = None,
        event_id: IdLike | None = None,
        windows: Iterable[Duration],
        timeout: float | None = None,
    ) -> StatsResult: ...

    def add(
        self,
        counter: str,
        key: IdLike,
        *,
        at: Time | None = None,
        value: Amount | None = None,
        item: IdLike | None = None,
        event_id: IdLike | None = None,
        windows: Iterable[Duration] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Adds an event to a key, buffered. With `windows` it waits, and returns statistics that include it."""
        if windows is not None:
            named: dict[str, object] = {"at": at, "value": value, "item": item, "event_id": event_id}
            return self._run(operations.add_with_stats(counter, key, named, windows, timeout))
        driver, row = self._driver, (counter, monotonic(), key, at, value, item, event_id)
        buffer = driver.adds
        if not (self._is_buffered and len(buffer.cells) < buffer.cells_max and driver.is_usable_here()):
            return self._write_event("add", row, timeout)
        buffer.cells.extend(row)
        if driver.is_idle:
            driver.wake()
        return self._return_none()

    def add_many(
        self,
        counter: str,
        keys: Iterable[IdLike],
        *,
        at: TimeColumn = None,
        value: AmountColumn = None,
        item: IdColumn = None,
        event_id: IdColumn = None,
        timeout: float | None = None,
    ) -> NoResult:
        """Adds many events. Each named argument is one value, or one for each key."""
        named: dict[str, object] = {"at": at, "value": value, "item": item, "event_id": event_id}
        return self._write_events("add", counter, keys, named, timeout)

    @overload
    def info(self, counter: None = None, *, timeout: float | None = None) -> ServerInfoResult: ...

    @overload
    def info(self, counter: str, *, timeout: float | None = None) -> CounterInfoResult: ...

    def info(self, counter: str | None = None, *, timeout: float | None = None) -> Any:
        """Returns the metrics of the server, or of one counter."""
        return self._run(operations.info(counter, timeout))

    ping = define_method(operations.ping)
    create = define_method(operations.create)
    alter = define_method(operations.alter)
    drop = define_method(operations.drop)
    counters = define_method(operations.counters)
    count = define_method(queries.count)
    users = define_paged_method(queries.users)
    stats = define_method(queries.stats)
    series = define_method(queries.series)
    peak = define_method(queries.peak)
    top = define_method(queries.top)
    last_seen = define_method(queries.last_seen)
    online = define_method(queries.online)
    retention = define_method(queries.retention)
    events = define_paged_method(queries.events)
    check = define_method(operations.check)
    retract = define_method(operations.retract)
    leave = define_method(operations.leave)
    forget = define_method(operations.forget)
    export = define_paged_method(queries.export)
    merge = define_method(operations.merge)

    @abstractmethod
    def _run(self, operation: Call[Any]) -> Any: ...

    @abstractmethod
    def _iterate_pages(self, first_page: Call[Page[Any]]) -> Any: ...

    @abstractmethod
    def _return_none(self) -> NoResult: ...

    @abstractmethod
    def _write_event(self, method: str, row: tuple[Any, ...], timeout: float | None) -> NoResult: ...

    @abstractmethod
    def _write_events(
        self, method: str, counter: str, ids: object, named: dict[str, object], timeout: float | None
    ) -> NoResult: ...
