"""The operations that read a counter."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from footfall._encoding.batch_encoder import encode_id_columns
from footfall._encoding.conversion import is_collection
from footfall._encoding.periods import resolve_unnamed_zone
from footfall._encoding.request import Request, build_request
from footfall._state.steps import Call
from footfall.arguments import Bounds, Duration, IdLike, Ids, Range, Selection, TagFilter, Time
from footfall.results import Cohort, Count, Event, Peak, Retention, Stats, StatsByWindow
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import Id
from footfall_protocol.replies import ExportReply, StatsReply

DIRECT_BATCH_EVENTS_MAX = 4000  # that many of the longest ids and keys fit the default frame


@dataclass(frozen=True)
class Page[T]:
    items: list[T]
    next_page: Call[Page[T]] | None


def count(
    counter: str,
    *,
    also_in: Iterable[Selection] | None = None,
    not_in: Iterable[Selection] | None = None,
    timeout: float | None = None,
    **selection: Unpack[Selection],
) -> Call[Count]:
    """Counts distinct users in a window, a range or a calendar period; on `events`, the events of `key`."""
    named = {**selection, "also_in": also_in, "not_in": not_in}
    yield ((request := _build_query("count", [counter], named, timeout)),)
    return Count.from_reply(request.get_result())


def users(
    counter: str,
    *,
    also_in: Iterable[Selection] | None = None,
    not_in: Iterable[Selection] | None = None,
    as_strings: bool | None = None,
    page_size: int | None = None,
    timeout: float | None = None,
    **selection: Unpack[Selection],
) -> Call[Page[Id]]:
    """Iterates over the users that `count` would count, fetching a page at a time."""
    named = {**selection, "also_in": also_in, "not_in": not_in, "as_strings": as_strings, "limit": page_size}
    request = _build_query("users", [counter], named, timeout)
    return (yield from _fetch_page(request, lambda reply: reply["users"]))


def online(
    counter: str, users: Iterable[IdLike], *, timeout: float | None = None, **selection: Unpack[Selection]
) -> Call[list[bool]]:
    """Returns, for each of `users` in order, whether `count` includes them."""
    named = _build_query("count", [counter], selection, timeout).named
    requests = [
        Request("online", [counter, column], named, timeout)
        for column in encode_id_columns("online", users, DIRECT_BATCH_EVENTS_MAX)
    ]
    if requests:
        yield requests
    return [*request.get_result() for request in requests]


def series(
    counter: str,
    *,
    step: Duration | None = None,
    key: Ids | None = None,
    where: TagFilter | None = None,
    timeout: float | None = None,
    **time_range: Unpack[Range],
) -> Call[list[tuple[float, int]]]:
    """Returns points `(t, count)`: the users of `[t - window, t)`, or of the calendar period that starts at t."""
    named = {**time_range, "step": step, "key": key, "where": where}
    yield ((request := _build_query("series", [counter], named, timeout)),)
    return [(time, count) for time, count in request.get_result()]


def peak(
    counter: str,
    *,
    step: Duration | None = None,
    key: Ids | None = None,
    where: TagFilter | None = None,
    timeout: float | None = None,
    **time_range: Unpack[Range],
) -> Call[Peak]:
    """Returns the first highest point of `series`."""
    named = {**time_range, "step": step, "key": key, "where": where}
    yield ((request := _build_query("peak", [counter], named, timeout)),)
    return Peak(**request.get_result())


def retention(
    counter: str,
    *,
    step: Duration | None = None,
    key: Ids | None = None,
    where: TagFilter | None = None,
    cohort: Literal["new", "active"] | None = None,
    lookback: Duration | None = None,
    timeout: float | None = None,
    **bounds: Unpack[Bounds],
) -> Call[Retention]:
    """Returns a cohort for each period of a range, with how many of its users were active in each later one."""
    named = {**bounds, "step": step, "key": key, "where": where, "cohort": cohort, "lookback": lookback}
    yield ((request := build_request("retention", [counter], named, timeout)),)
    reply = request.get_result()
    return Retention(reply["data_since"], [Cohort(**fields) for fields in reply["cohorts"]])


def top(
    counter: str,
    *,
    now: Time | None = None,
    where: TagFilter | None = None,
    by: str | Iterable[str] | None = None,
    limit: int | None = None,
    prefix: str | None = None,
    as_strings: bool | None = None,
    timeout: float | None = None,
    **time_range: Unpack[Range],
) -> Call[list[tuple[Any, int]]]:
    """Returns the keys with the highest counts; with `by`, the values of that tag, or tuples for a list of tags."""
    named = {**time_range, "now": now, "where": where, "by": by, "limit": limit}
    named |= {"prefix": prefix or None, "as_strings": as_strings}
    yield ((request := _build_query("top", [counter], named, timeout)),)
    return [(tuple(key) if type(key) is list else key, count) for key, count in request.get_result()]


def last_seen(
    counter: str,
    user: IdLike,
    *,
    key: Ids | None = None,
    where: TagFilter | None = None,
    timeout: float | None = None,
) -> Call[float | None]:
    """Returns when a user was last active, or None."""
    request = build_request("last_seen", [counter, user], {"key": key, "where": where}, timeout)
    return (yield from send_request(request))


def stats(
    counter: str,
    key: IdLike,
    *,
    windows: Iterable[Duration] | None = None,
    now: Time | None = None,
    timeout: float | None = None,
) -> Call[StatsByWindow]:
    """Returns the statistics of a key's events, by each of `windows` as it was passed."""
    window_list = list_windows(windows)
    request = build_request("stats", [counter, key], {"windows": window_list, "now": now}, timeout)
    yield (request,)
    return map_stats(window_list, request.get_result())


def events(
    counter: str,
    key: IdLike,
    *,
    now: Time | None = None,
    as_strings: bool | None = None,
    page_size: int | None = None,
    timeout: float | None = None,
    **time_range: Unpack[Range],
) -> Call[Page[Event]]:
    """Iterates over a key's events, newest first, fetching a page at a time."""
    named = {**time_range, "now": now, "as_strings": as_strings, "limit": page_size}
    request = _build_query("events", [counter, key], named, timeout)
    return (yield from _fetch_page(request, lambda reply: [Event(**fields) for fields in reply["events"]]))


def export(
    counter: str, *, since: Time | None = None, timeout: float | None = None
) -> Call[Page[ExportReply]]:
    """Iterates over a counter's data in chunks for `merge`. The first `as_of` is the next `since`."""
    request = build_request("export", [counter], {"since": since}, timeout)
    return (yield from _fetch_page(request, lambda reply: [reply]))


def send_request[T](request: Request) -> Call[T]:
    yield (request,)
    result: T = request.get_result()
    return result


def list_windows(windows: Iterable[Duration] | None) -> list[Duration] | None:
    if windows is not None and not is_collection(windows):
        raise RefusedError(
            ErrorCode.BAD_WINDOW, "`windows` must be a sequence; put a single window in a list"
        )
    return None if windows is None else list(windows)


def map_stats(windows: list[Duration] | None, replies: list[StatsReply]) -> StatsByWindow:
    keys = windows or [reply["window"] for reply in replies]
    return {window: Stats(**reply) for window, reply in zip(keys, replies, strict=True)}


def _build_query(
    method: str, required: list[Any], named: Mapping[str, Any], timeout: float | None
) -> Request:
    return build_request(method, required, resolve_unnamed_zone(named) if "tz" in named else named, timeout)


def _fetch_page[T](request: Request, get_items: Callable[[Any], list[T]]) -> Call[Page[T]]:
    yield (request,)
    reply = request.get_result()
    if reply["cursor"] is None:
        return Page(get_items(reply), None)
    named = request.named | {"cursor": reply["cursor"]}
    next_request = Request(request.method, request.required, named, request.timeout)
    return Page(get_items(reply), _fetch_page(next_request, get_items))
