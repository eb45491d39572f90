"""The chart of a counter's history. Each point is the highest of its step, so the chart contains the peak."""

from itertools import batched
from operator import itemgetter
from typing import Any

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.replies import CounterInfo
from footfall_protocol.times import format_duration, parse_duration, to_microseconds, to_seconds
from footfall_server.counters import timeline
from footfall_server.counters.fixed.history import SAMPLE_US
from footfall_server.web.dashboard.counter_view import CounterView

POINTS_MAX = 720
ALL = "all"
_RANGES = {text: parse_duration(text) for text in ("1h", "6h", "1d", "7d", "30d")}
_RANGE_STEPS_MIN = 12

type Point = tuple[float, int]


def _get_resolution(info: CounterInfo) -> float:
    return info.get("bucket", to_seconds(SAMPLE_US))


def _get_retention(info: CounterInfo) -> float:
    return info["history"] if info["kind"] == "fixed" else info["max_window"] + info["grace"]


def list_ranges(info: CounterInfo) -> list[str]:
    shortest, longest = _RANGE_STEPS_MIN * _get_resolution(info), 0.9 * _get_retention(info)
    return [*(text for text, seconds in _RANGES.items() if shortest <= seconds <= longest), ALL]


def select_range(info: CounterInfo, requested: str | None) -> str:
    """The default is the longest range that one `series` covers."""
    ranges = list_ranges(info)
    if requested in ranges:
        return requested
    seconds_max = timeline.POINTS_MAX * _get_resolution(info)
    fitting = [text for text in ranges if _RANGES.get(text, _get_retention(info)) <= seconds_max]
    return fitting[-1] if fitting else ranges[0]


async def compute_history(view: CounterView, time_range: str) -> dict[str, Any]:
    info = await view.query("info")
    if info.get("history_since", info["data_since"]) is None:
        return {"points": [], "step": None, "today": None}
    compute = _compute_stored_history if info["kind"] == "fixed" else _compute_bucket_history
    points, step = await compute(view, info, _RANGES.get(time_range, _get_retention(info)))
    # The last step is still open, so its end is in the future.
    points = [(min(time, info["now"]), count) for time, count in points]
    today = await _find_todays_peak(view) if info["kind"] == "fixed" else None
    return {"points": points, "step": format_duration(to_seconds(step)), "today": today}


async def _compute_bucket_history(view: CounterView, info: Any, seconds: float) -> tuple[list[Point], int]:
    now, horizon, data_since, bucket, window, span = map(
        to_microseconds,
        (info["now"], info["horizon"], info["data_since"], info["bucket"], view.window, seconds),
    )
    # In buckets. The horizon gets one bucket of margin, as it moves between the queries.
    end = now // bucket + 1
    start = max(end + -span // bucket, data_since // bucket, (horizon + window) // bucket)
    start = min(start, end - 1)
    group_size = -((start - end) // POINTS_MAX)
    chunk_size = timeline.POINTS_MAX // group_size * group_size
    points: list[Point] = []
    for chunk_start in range(start, end, chunk_size):
        since, until = (
            to_seconds(bucket * edge) for edge in (chunk_start, min(chunk_start + chunk_size, end))
        )
        try:
            series = await view.query_filtered("series", window=view.window, since=since, until=until)
        except FootfallError as error:
            if error.code != ErrorCode.BAD_WINDOW or chunk_start != start:
                raise
            # The horizon has passed `since`: a replay is running, or the buckets are very short.
            series = await view.query_filtered("series", window=view.window)
            group_size = -(-len(series) // POINTS_MAX)
            return _downsample(series, group_size), group_size * bucket
        points += _downsample(series, group_size)
    return points, group_size * bucket


def _downsample(series: list[Point], group_size: int) -> list[Point]:
    return [max(group, key=itemgetter(1)) for group in batched(series, group_size, strict=False)]


async def _compute_stored_history(view: CounterView, info: Any, seconds: float) -> tuple[list[Point], int]:
    now, span, history, first_sample_time = map(
        to_microseconds, (info["now"], seconds, info["history"], info["history_since"])
    )
    # The horizon gets one sample of margin, as it moves between the queries.
    earliest = max(first_sample_time - SAMPLE_US, ((now - history) // SAMPLE_US + 1) * SAMPLE_US)
    step = max(-(-min(span, now - earliest) // (POINTS_MAX * SAMPLE_US)), 1) * SAMPLE_US
    since = max((now - span) // step * step, earliest)
    points: list[Point] = await view.query("series", step=to_seconds(step), since=to_seconds(since))
    index = max(range(len(points)), key=lambda index: points[index][1])
    step_end, count = points[index]
    if count:  # moves the highest point to the time of its sample
        peak = await view.query("peak", since=step_end - to_seconds(step), until=step_end)
        points[index] = peak["at"], peak["count"]
    return points, step


async def _find_todays_peak(view: CounterView) -> Any:
    """Returns None if `history` does not reach back to midnight."""
    try:
        return await view.query("peak", day="today", tz=view.tz)
    except FootfallError as error:
        if error.code != ErrorCode.BAD_WINDOW:
            raise
        return None
