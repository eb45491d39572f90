"""The operations that write or administer, written once for both clients and their pipelines.

A call yields all of its requests at once, so that a pipeline keeps its calls in order. Only further pages take
another round trip.
"""

from collections.abc import Iterable
from time import monotonic
from typing import Any, Literal

from footfall._api.queries import DIRECT_BATCH_EVENTS_MAX, list_windows, map_stats, send_request
from footfall._encoding.batch_encoder import EncodedBatch, encode_batches, make_refusals
from footfall._encoding.conversion import is_collection
from footfall._encoding.request import Request, build_request
from footfall._state.steps import Call
from footfall.arguments import (
    AmountColumn,
    Duration,
    IdColumn,
    IdLike,
    Ids,
    Limit,
    TagColumns,
    Time,
    TimeColumn,
)
from footfall.errors import RefusedWriteError, format_event_count
from footfall.results import Decision, StatsByWindow
from footfall_protocol.commands import ROLES
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import CounterReply, SettingsReply, WriteReply


def ping(*, timeout: float | None = None) -> Call[str]:
    """Checks that the server answers."""
    return (yield from send_request(Request("ping", [], {}, timeout)))


def create(
    counter: str,
    *,
    kind: str | None = None,
    window: Duration | None = None,
    max_window: Duration | None = None,
    bucket: Duration | None = None,
    grace: Duration | None = None,
    clock: str | None = None,
    precision: int | None = None,
    max_keys: int | None = None,
    max_events: int | None = None,
    history: Duration | None = None,
    metric_tags: Iterable[str] | None = None,
    timeout: float | None = None,
) -> Call[SettingsReply]:
    """Creates a counter, and creates it again on a server that has lost it. It is idempotent."""
    durations = {"window": window, "max_window": max_window, "bucket": bucket, "grace": grace}
    sizes = {"precision": precision, "max_keys": max_keys, "max_events": max_events}
    named = {"kind": kind, "clock": clock, "history": history, "metric_tags": metric_tags}
    return (yield from send_request(build_request("create", [counter], named | durations | sizes, timeout)))


def alter(
    counter: str,
    *,
    window: Duration | None = None,
    max_window: Duration | None = None,
    grace: Duration | None = None,
    clock: str | None = None,
    history: Duration | None = None,
    metric_tags: Iterable[str] | None = None,
    now: Time | None = None,
    timeout: float | None = None,
) -> Call[SettingsReply]:
    """Changes a counter's settings. `now` moves an event clock across a gap."""
    durations = {"window": window, "max_window": max_window, "grace": grace, "history": history}
    named = {**durations, "clock": clock, "metric_tags": metric_tags, "now": now}
    return (yield from send_request(build_request("alter", [counter], named, timeout)))


def drop(counter: str, *, timeout: float | None = None) -> Call[None]:
    """Deletes a counter and its data."""
    request = build_request("drop", [counter], {}, timeout)
    # A drop is never resent, so the ping first replaces a connection that died while idle.
    yield Request("ping", [], {}, timeout), request
    request.get_result()


def counters(*, timeout: float | None = None) -> Call[list[CounterReply]]:
    """Lists the counters and their settings."""
    return (yield from send_request(Request("counters", [], {}, timeout)))


def info(counter: str | None, timeout: float | None) -> Call[Any]:
    return (yield from send_request(build_request("info", [], {"counter": counter}, timeout)))


def add_with_stats(
    counter: str, key: IdLike, named: dict[str, object], windows: Iterable[Duration], timeout: float | None
) -> Call[StatsByWindow]:
    named["windows"] = window_list = list_windows(windows)
    # It has no `age`. Statistics are as of the event's time, and an age could put it before earlier writes.
    yield ((request := build_request("add", [counter, key], named, timeout)),)
    return map_stats(window_list, request.get_result().get("stats", []))


def check(
    counter: str,
    keys: Ids,
    *,
    limits: Iterable[Limit] = (),
    windows: Iterable[Duration] | None = None,
    at: Time | None = None,
    value: AmountColumn = None,
    item: IdColumn = None,
    event_id: IdLike | None = None,
    timeout: float | None = None,
) -> Call[Decision]:
    """Adds one event to all of `keys`, or to none if it would exceed one of `limits`.

    After MaybeAppliedError the event may be stored: repeat the call with its `event_id`, or `retract` it.
    """
    key_list, limit_list, window_list = _list_values(keys), _list_values(limits), list_windows(windows)
    event = {"at": at, "value": value, "item": item, "event_id": event_id}
    named = {**event, "limits": limit_list or None, "windows": window_list}
    yield ((request := build_request("check", [counter, key_list], named, timeout)),)
    reply = request.get_result()
    return Decision(
        reply["allowed"],
        [(limit_list[limit_index], key_list[key_index]) for limit_index, key_index in reply["exceeded"]],
        reply["retry_after"],
        dict(zip(key_list, reply["previous"], strict=True)),
        {key: map_stats(window_list, stats) for key, stats in zip(key_list, reply["stats"], strict=True)},
    )


def retract(counter: str, keys: Ids, event_id: IdLike, *, timeout: float | None = None) -> Call[int]:
    """Removes an event from each of `keys`, as if it had not been added. Returns how many keys held it."""
    yield ((request := build_request("retract", [counter, _list_values(keys), event_id], {}, timeout)),)
    removed_count: int = request.get_result()["removed"]
    return removed_count


def leave(
    counter: str,
    users: Ids,
    *,
    key: Ids | None = None,
    tags: TagColumns | None = None,
    at: TimeColumn = None,
    timeout: float | None = None,
) -> Call[int]:
    """Takes users offline: in `key`, wherever `tags` match, or everywhere. Returns how many were accepted."""
    batches = _encode_removals("leave", counter, users, {"key": key, "tags": tags, "at": at})
    return sum(reply["accepted"] for reply in (yield from write_batches(batches, timeout)))


def forget(
    counter: str,
    users: Ids,
    *,
    role: Literal["user", "key", "item"] | None = None,
    timeout: float | None = None,
) -> Call[int]:
    """Erases one id or many, as if never recorded. Returns how many were found."""
    if role is not None and role not in ROLES:
        raise RefusedError(ErrorCode.BAD_REQUEST, f"`role` must be one of {', '.join(ROLES)}, not {role!r}")
    batches = _encode_removals("forget", counter, users, {})
    for batch in batches:
        if role and batch.request:
            batch.request.named["role"], batch.request.required_feature = role, "forget_role"
    replies = yield from write_batches(batches, timeout)
    return sum(reply.get("found", reply["accepted"]) for reply in replies)


def merge(counter: str, chunk: bytes, *, timeout: float | None = None) -> Call[WriteReply]:
    """Adds an exported chunk to a counter. Order and repeats do not matter."""
    return (yield from send_request(build_request("merge", [counter, chunk], {}, timeout)))


def write_batches(batches: list[EncodedBatch], timeout: float | None) -> Call[list[Any]]:
    """Sends `batches` unbuffered and returns their replies. Raises the first refusal."""
    requests = [batch.request for batch in batches if batch.request]
    for request in requests:
        request.timeout = timeout
    if requests:
        yield requests
    refusals: list[RefusedWriteError] = []
    for batch in batches:
        refusals += batch.refusals
        if batch.request:
            refusals += make_refusals(batch.request, batch.request.get_result())
    replies = [request.result for request in requests]
    if refusals:
        refused = format_event_count(sum(refusal.count for refusal in refusals))
        refusals[0].add_note(
            f"In all, {refused} refused and {sum(reply['accepted'] for reply in replies):,} accepted."
        )
        raise refusals[0]
    return replies


def _list_values(values: Any) -> list[Any]:
    return list(values) if is_collection(values) else [values]


def _encode_removals(method: str, counter: str, users: Ids, named: dict[str, object]) -> list[EncodedBatch]:
    ids = users if is_collection(users) else [users]
    return list(encode_batches(method, counter, ids, named, monotonic(), DIRECT_BATCH_EVENTS_MAX))
