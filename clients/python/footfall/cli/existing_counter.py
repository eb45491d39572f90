"""Checks that a replay can load its files into a counter that already exists."""

from collections.abc import Mapping
from typing import Any

from footfall.cli.output import format_field, format_time
from footfall.client import Client
from footfall.replay.errors import ReplayError
from footfall.replay.event_ids import StoredEvents
from footfall.replay.event_table import TimeRange
from footfall.replay.settings_inference import compute_covering_window_us
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.times import BUCKETS_MAX, to_microseconds, to_seconds


def get_existing_counter(client: Client, counter: str, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Returns the `info` of `counter`, or None if it is missing. Raises if it differs from `given`."""
    try:
        info: Mapping[str, Any] = client.info(counter)
    except RefusedError as error:
        if error.code == ErrorCode.NO_SUCH_COUNTER:
            return None
        raise
    if differing := {name: info.get(name) for name, value in given.items() if info.get(name) != value}:
        raise ReplayError(
            f"{counter!r} exists with other settings ({format_field('', differing)}); "
            "omit those options, or name a new counter"
        )
    return info


def find_stored_events(client: Client, counter: str, info: Mapping[str, Any] | None) -> StoredEvents | None:
    """Returns None unless `info` is that of an `events` counter with data."""
    if not info or info["kind"] != "events" or info["data_since"] is None:
        return None
    return StoredEvents(client, counter)


def check_history_is_kept(counter: str, info: Mapping[str, Any], time_range: TimeRange) -> None:
    """Raises if the files would advance an event clock so far that stored events expire."""
    if info["clock"] != "event" or info["kind"] == "fixed" or info["data_since"] is None:
        return
    bucket_us = to_microseconds(info.get("bucket", 0))
    history = TimeRange(to_microseconds(info["data_since"]), time_range.last_us)
    required_us = compute_covering_window_us(history, bucket_us)
    advances_clock = time_range.last_us > to_microseconds(info["now"])
    if not advances_clock or required_us <= to_microseconds(info["max_window"]):
        return
    required = format_field("max_window", to_seconds(required_us))
    max_window = format_field("max_window", info["max_window"])
    remedy = (
        f"load all files into a new counter with a --max-window of at least {required}"
        if bucket_us and required_us > BUCKETS_MAX * bucket_us
        else f"raise it with `footfall alter` to at least --max-window {required}"
    )
    raise ReplayError(
        f"{counter!r} has events from {format_time(info['data_since'])} that these files would expire, because "
        f"its max_window is {max_window}. To keep them, {remedy}; to let them expire, pass --max-window {max_window}"
    )


def check_no_later_events(counter: str, info: Mapping[str, Any], time_range: TimeRange) -> None:
    """If the files were loaded before, a row's statistics would include later rows that have the same time."""
    if info["data_since"] is not None and info["accepted"]:
        now_us = to_microseconds(info["now"])
        if now_us > time_range.first_us or now_us == time_range.last_us:
            raise ReplayError(
                f"{counter!r} has events up to {format_time(info['now'])}, and --features needs rows that "
                "follow all stored events; name a new counter, or drop this one"
            )
