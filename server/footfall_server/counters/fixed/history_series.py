"""Turns the samples of a `fixed` counter, or of each of its partitions, into a series or a peak.

A point is the highest sample after its start, up to and including its end. Partitions are added first.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import PeakReply
from footfall_protocol.times import to_seconds
from footfall_server.counters.fixed.history import SAMPLE_US
from footfall_server.counters.fixed.state import FixedState
from footfall_server.counters.request import UNSET
from footfall_server.counters.time_policy import get_now
from footfall_server.native.arrays import I64
from footfall_server.native.work_budget import check_budget

POINTS_DEFAULT = 360


class Samples(TypedDict):
    step: int  # 0 for calendar periods
    edges: list[int]  # of the periods; with a `step`, only the first and the last
    starts: I64  # the first sample of each run
    counts: I64


def get_sample_clock(counter: FixedState, server_time: int) -> int:
    """Unlike the end of the window, it is not moved by a merged event that is ahead of the server."""
    policy = counter.policy
    return get_now(policy, server_time) if policy.is_event_clock else max(policy.clock, server_time)


def read_samples(
    counter: FixedState,
    server_time: int,
    key: object = None,
    where: object = None,
    tz: str | None = None,
    as_of: int = UNSET,
    **arguments: Any,
) -> Samples:
    """`as_of` replaces the counter's clock, so that partitions agree on the points."""
    if key is not None or where is not None:
        raise RefusedError(
            ErrorCode.UNSUPPORTED,
            "a fixed counter keeps the history of its total only; leave out `key` and `where`, or use kind buckets",
        )
    if not counter.history.length:
        raise RefusedError(ErrorCode.UNSUPPORTED, "the counter's `history` is 0; raise it with alter")
    clock = get_sample_clock(counter, server_time)
    now, step = clock if as_of == UNSET else as_of, arguments.get("step", SAMPLE_US)
    is_calendar_step, newest_sample_time = isinstance(step, str), now - now % SAMPLE_US
    timeline = replace(
        counter.policy.get_timeline(server_time, tz, now),
        horizon=counter.history.get_horizon(now) // SAMPLE_US * SAMPLE_US,
        bucket=SAMPLE_US,
        default_span=0 if is_calendar_step else POINTS_DEFAULT * step,
    )
    if not is_calendar_step and step > 0 and arguments.keys().isdisjoint(("until", "day", "week", "month")):
        since = timeline.resolve_bounds(arguments.get("since", UNSET))[0]
        # The last point is the one with the newest sample.
        arguments["until"] = (
            newest_sample_time
            if since == UNSET
            else since + step * max(-((since - newest_sample_time) // step), 1)
        )
    points = timeline.resolve_points(**arguments)
    edges = [*(points.starts if is_calendar_step else points.starts[:1]), points.ends[-1]]
    first = edges[0] // SAMPLE_US + 1
    stop = max(first, min(edges[-1], now) // SAMPLE_US + 1)
    starts, counts = counter.history.read_runs(counter.timestamps, counter.policy, first, stop)
    return {"step": 0 if is_calendar_step else step, "edges": edges, "starts": starts, "counts": counts}


def _add_runs(parts: Sequence[Samples]) -> tuple[I64, I64]:
    if len(parts) == 1:
        return parts[0]["starts"], parts[0]["counts"]
    starts = np.unique(np.concatenate([part["starts"] for part in parts]))
    counts = [part["counts"][part["starts"].searchsorted(starts, "right") - 1] for part in parts]
    return starts, np.sum(counts, axis=0)


def build_series(parts: Sequence[Samples]) -> list[tuple[float, int]]:
    step, edges = parts[0]["step"], parts[0]["edges"]
    if step:
        edges = list(range(edges[0], edges[-1] + 1, step))
    check_budget(400 * len(edges))
    starts, counts = _add_runs(parts)
    first_samples = np.array(edges) // SAMPLE_US + 1
    # With a run that starts at each point's first sample, a point is the maximum of whole runs.
    split_starts = np.insert(starts, starts.searchsorted(first_samples), first_samples)
    split_counts = counts[starts.searchsorted(split_starts, "right") - 1]
    maxima = np.maximum.reduceat(split_counts, split_starts.searchsorted(first_samples))[:-1]
    return list(zip(map(to_seconds, edges[1:] if step else edges[:-1]), maxima.tolist(), strict=True))


def find_peak(parts: Sequence[Samples]) -> PeakReply:
    step, edges = parts[0]["step"], parts[0]["edges"]
    starts, counts = _add_runs(parts)
    run = int(counts.argmax())
    time = int(starts[run]) * SAMPLE_US
    point_time = time + (edges[0] - time) % step if step else edges[bisect_left(edges, time) - 1]
    return {"count": int(counts[run]), "at": to_seconds(point_time)}
