"""Settings for a new counter that holds all of the files, with capacity for later ones. Durations are seconds."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from footfall.replay.errors import ReplayError
from footfall.replay.event_table import TimeRange
from footfall_protocol.times import BUCKETS_MAX, format_duration, to_microseconds, to_seconds

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_MONTH, _YEAR = 31 * _DAY, 365 * _DAY
_ROUND_BUCKETS = (300, 900, _HOUR, _DAY, 7 * _DAY)
_FINE_BUCKETS = (_MINUTE, 10, 1)  # for a `window` that no round bucket divides


def infer_settings(
    kind: str, time_range: TimeRange, given: dict[str, Any], windows: Sequence[float] = ()
) -> dict[str, Any]:
    """Returns the `given` settings, and round values for the others. `windows` will be queried on `events`."""
    settings = {"kind": kind, "clock": "event"} | given
    span = to_seconds(time_range.last_us - time_range.first_us)
    if kind == "events":
        max_window = _round_up_window(max(span, given.get("window", 0), *windows))
        return settings | {"max_window": max_window} | given
    if kind == "fixed" or {"bucket", "max_window"} <= given.keys() or given.get("bucket") == 0:
        return settings  # the server validates them
    window_us = to_microseconds(given.get("window", 0))
    for bucket_us, max_window_us in _generate_candidates(time_range, given):
        is_aligned = not (max_window_us % bucket_us or window_us % bucket_us)
        if is_aligned and max_window_us <= BUCKETS_MAX * bucket_us:
            return settings | {"bucket": to_seconds(bucket_us), "max_window": to_seconds(max_window_us)}
    raise ReplayError(
        f"the files span {format_duration(round(span))}, and no counter of at most {BUCKETS_MAX:,} whole "
        "buckets fits both them and the given settings; choose with --bucket and --max-window"
    )


def compute_covering_window_us(time_range: TimeRange, bucket_us: int) -> int:
    """Returns the shortest `max_window` that includes both ends. `bucket_us` is 0 for `events`."""
    if not bucket_us:
        return time_range.last_us - time_range.first_us
    return (time_range.last_us // bucket_us - time_range.first_us // bucket_us + 1) * bucket_us


def _generate_candidates(time_range: TimeRange, given: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """Yields `(bucket_us, max_window_us)` in order of preference."""
    if "max_window" in given:
        for bucket in (10, _MINUTE, *_ROUND_BUCKETS, 1):
            yield to_microseconds(bucket), to_microseconds(given["max_window"])
        return
    is_short = time_range.last_us - time_range.first_us <= to_microseconds(_HOUR)
    buckets = [*([_MINUTE] if is_short else []), *_ROUND_BUCKETS, *_FINE_BUCKETS]
    for bucket in [given["bucket"]] if "bucket" in given else buckets:
        bucket_us = to_microseconds(bucket)
        required_us = max(
            compute_covering_window_us(time_range, bucket_us), to_microseconds(given.get("window", 0))
        )
        round_us = to_microseconds(_round_up_window(to_seconds(required_us)))
        yield bucket_us, round_us + -round_us % bucket_us
        if "bucket" in given or bucket in _FINE_BUCKETS:  # too short for a round window: take the longest
            longest_us = BUCKETS_MAX * bucket_us
            for unit_us in (to_microseconds(_DAY), to_microseconds(_HOUR), bucket_us):
                if (max_window_us := longest_us - longest_us % unit_us) >= required_us:
                    yield bucket_us, max_window_us


def _round_up_window(seconds: float) -> float:
    return _MONTH if seconds <= _MONTH else math.ceil(seconds / _YEAR) * _YEAR
