"""Resolves calendar arguments, the points of a series and the periods of a cohort table. Times are microseconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, tzinfo
from itertools import count, pairwise, takewhile
from typing import Any, NamedTuple

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.periods import (
    PERIOD_DAYS_MAX,
    find_zone,
    format_time,
    get_day_start,
    get_first_day,
    get_local_date,
    parse_period,
)
from footfall_protocol.times import AHEAD_SECONDS_MAX, FOREVER, SECOND_US
from footfall_server.counters import request as reasons
from footfall_server.counters.request import UNSET
from footfall_server.counters.request_errors import make_request_error
from footfall_server.counters.settings import Settings, format_duration_us
from footfall_server.native.work_budget import check_budget

POINTS_MAX = 10_000
COHORTS_MAX, COHORTS_DEFAULT = 400, 30
DAY_US = 86400 * SECOND_US

_PERIOD_NS = 4000


class SeriesPoints(NamedTuple):
    """Point `i` has the time `times[i]` and covers `starts[i] <= t < ends[i]`. Each is a `range` or a list."""

    times: Sequence[int]
    starts: Sequence[int]
    ends: Sequence[int]


def _make_window_error(message: str) -> RefusedError:
    return RefusedError(ErrorCode.BAD_WINDOW, message)


@dataclass(frozen=True)
class Timeline:
    """What one query can see of a counter. For `fixed`, `horizon` and `bucket` are those of its samples."""

    settings: Settings
    now: int
    horizon: int
    bucket: int
    default_span: int  # of a series without `since`
    tz: str | None = None

    @property
    def zone(self) -> tzinfo:
        return UTC if self.tz is None else find_zone(self.tz)

    def _require_zone(self, subject: str) -> tzinfo:
        if self.tz is None:
            raise RefusedError(ErrorCode.BAD_REQUEST, f"{subject} needs `tz`, such as UTC or Asia/Tokyo")
        return self.zone

    def get_today(self) -> tuple[int, int]:
        """Returns the start and the end of the local day that contains `now`."""
        today = get_local_date(self.now, self.zone)
        return get_day_start(today, self.zone), get_day_start(get_first_day("day", today, 1), self.zone)

    def _format(self, time: int) -> str:
        return format_time(time, self.zone)

    def check_horizon(self, start: int, subject: str = "the window") -> None:
        if start < self.horizon:
            setting = "history" if self.settings.spec.is_ordered else "grace"
            shortfall = format_duration_us(-((start - self.horizon) // DAY_US) * DAY_US)
            raise _make_window_error(
                f"{subject} starts at {self._format(start)} and reaches behind the horizon at "
                f"{self._format(self.horizon)}; ask for a later or shorter one, or keep more history from now "
                f"on: alter `{setting}` to {shortfall} more"
            )

    def _check_alignment(self, subject: str, edges: Sequence[int]) -> None:
        if (edge := next((edge for edge in edges if edge % self.bucket), None)) is not None:
            # At most an hour, for the days when clocks change.
            aligned_bucket = format_duration_us(math.gcd(*edges, 3600 * SECOND_US))
            raise _make_window_error(
                f"{subject} in {self.tz} is not on the edges of {format_duration_us(self.bucket)} buckets, at "
                f"{self._format(edge)}; a counter with bucket={aligned_bucket}, or a size that divides it, would work"
            )

    def resolve_bounds(
        self, since: int | str = UNSET, until: int | str = UNSET, **periods: str
    ) -> tuple[int, int]:
        """Converts dates, or one of `day`, `week` and `month`, to `since` and `until`. Either may be UNSET."""
        if not periods:
            return self._resolve_date("since", since), self._resolve_date("until", until)
        if len(periods) > 1 or (since, until) != (UNSET, UNSET):
            raise RefusedError(
                ErrorCode.BAD_REQUEST, "give only one of `day`, `week`, `month`, or `since` and `until`"
            )
        ((unit, text),) = periods.items()
        zone = self._require_zone(f"`{unit}`")
        first_day = parse_period(unit, text, get_local_date(self.now, zone))
        start, end = (get_day_start(get_first_day(unit, first_day, offset), zone) for offset in (0, 1))
        self._check_alignment(f"{unit} {text}", (start, end))
        return start, end

    def _resolve_date(self, name: str, value: int | str) -> int:
        if not isinstance(value, str):
            return value
        zone = self._require_zone(f"the date {value} in `{name}`")
        time = get_day_start(parse_period("day", value, get_local_date(self.now, zone), name), zone)
        self._check_alignment(f"{name} {value}", (time,))
        return time

    def resolve_points(
        self, window: int = UNSET, step: int | str = UNSET, *, is_peak: bool = False, **bounds: Any
    ) -> SeriesPoints:
        """With `is_peak` there may be over POINTS_MAX, and points after the latest possible event are left out."""
        since, until = self.resolve_bounds(**bounds)
        latest = self.now + AHEAD_SECONDS_MAX * SECOND_US if is_peak else None
        if isinstance(step, str):
            if window != UNSET:
                message = f"with step {step} each point counts one {step}; leave `window` out"
                raise RefusedError(ErrorCode.BAD_REQUEST, message)
            earliest = self.horizon if self.horizon > -FOREVER else self.now  # an event clock has no time yet
            edges = self._list_calendar_edges(step, since, until, earliest, POINTS_MAX, latest)
            return SeriesPoints(edges[:-1], edges[:-1], edges[1:])
        step = self.bucket if step == UNSET else step
        window = self.settings.window if window == UNSET else self.settings.check_window(window)
        if self.settings.spec.is_ordered:  # a point covers the samples of its step
            window = step
        self._check_step(step)
        if since == UNSET:
            end = self._get_range_end(since, until)
            held = min(self.default_span, end - self.horizon)
            since, until = end - (max(held - window, 0) // step + 1) * step, end
        times = self._list_regular_edges(step, since, until)[1:]
        if latest is not None:
            times = times[: max((latest + window - since) // step + 1, 1)]
        elif len(times) > POINTS_MAX:
            raise _make_length_error(POINTS_MAX)
        self.check_horizon(times[0] - window)
        return SeriesPoints(times, range(times.start - window, times.stop - window, step), times)

    def resolve_cohort_edges(self, step: int | str, lookback: int, **bounds: Any) -> list[int]:
        """Returns the start of each period of a cohort table, and the end of the last."""
        since, until = self.resolve_bounds(**bounds)
        if lookback % self.bucket:
            raise self.settings.make_window_error(lookback, "lookback")
        earliest = self.horizon + lookback
        if isinstance(step, str):
            edges = self._list_calendar_edges(
                step, since, until, earliest, COHORTS_MAX, None, COHORTS_DEFAULT
            )
        else:
            self._check_step(step)
            self.settings.check_window(step, "step")
            if since == UNSET:
                end = self._get_range_end(since, until)
                until = end + (-end % step if until == UNSET else 0)
                since = until - min(max((until - earliest) // step, 1), COHORTS_DEFAULT) * step
            if len(regular_edges := self._list_regular_edges(step, since, until)) > COHORTS_MAX + 1:
                raise _make_length_error(COHORTS_MAX)
            edges = list(regular_edges)
        subject = f"the first cohort's `lookback` of {format_duration_us(lookback)}"
        self.check_horizon(edges[0] - lookback, subject if lookback else "the first cohort")
        return edges

    def _check_step(self, step: int) -> None:
        if step <= 0 or step % self.bucket:
            raise _make_window_error(
                f"step must be one or more {format_duration_us(self.bucket)} buckets, not {format_duration_us(step)}"
            )

    def _get_range_end(self, since: int, until: int) -> int:
        for reason, time in ((reasons.SINCE_OFF_EDGE, since), (reasons.UNTIL_OFF_EDGE, until)):
            if time != UNSET and time % self.bucket:
                raise make_request_error(reason, time - time % self.bucket, self.settings, self.bucket)
        end = self.now - self.now % self.bucket + self.bucket if until == UNSET else until
        if since != UNSET and since >= end:
            raise _make_window_error(
                f"since must come before until, but they are {self._format(since)} and {self._format(end)}"
            )
        return end

    def _list_regular_edges(self, step: int, since: int, until: int) -> range:
        end = self._get_range_end(since, until)
        if until == UNSET:
            end += (since - end) % step
        if (end - since) % step:
            raise _make_window_error(
                f"since to until is {format_duration_us(end - since)}, and must be one or more steps of "
                f"{format_duration_us(step)}"
            )
        return range(since, end + 1, step)

    def _find_period(self, unit: str, name: str, time: int) -> date:
        """Returns the first day of the period that starts at `time`, which is the argument `name`."""
        first_day = get_first_day(unit, get_local_date(time, self.zone))
        if get_day_start(first_day, self.zone) != time:
            raise _make_window_error(
                f"{name} {self._format(time)} is not the start of a {unit} in {self.tz}; "
                f"use {first_day} or {get_first_day(unit, first_day, 1)}"
            )
        return first_day

    def _list_calendar_edges(
        self,
        unit: str,
        since: int,
        until: int,
        earliest: int,
        period_count_max: int,
        latest: int | None,
        default_period_count: int = POINTS_MAX,
    ) -> list[int]:
        """Without `since` they go back as far as `earliest`. With `latest` they stop there, and are not limited."""
        zone = self._require_zone(f"step {unit}")
        if until == UNSET:
            stop_day = get_first_day(unit, get_local_date(self.now, zone), 1)
        else:
            stop_day = self._find_period(unit, "until", until)
        end, period_us = get_day_start(stop_day, zone), PERIOD_DAYS_MAX[unit] * DAY_US
        if since == UNSET:
            start = max(min(earliest, end), end - default_period_count * period_us - DAY_US // 2)
            first_day = get_first_day(unit, get_local_date(start - 1, zone), 1)
            first_day = min(first_day, get_first_day(unit, stop_day, -1))
        elif (first_day := self._find_period(unit, "since", since)) >= stop_day:
            raise _make_window_error(f"since must come before until, but they are {first_day} and {stop_day}")
        self.check_horizon(start := get_day_start(first_day, zone), f"the first {unit}")
        if latest is not None:
            stop_day = min(stop_day, get_first_day(unit, get_local_date(max(latest, start), zone), 1))
        period_count_min = (stop_day - first_day).days // PERIOD_DAYS_MAX[unit]
        if latest is None and period_count_min > period_count_max:
            raise _make_length_error(period_count_max)
        check_budget(_PERIOD_NS * period_count_min)
        days = takewhile(stop_day.__ge__, (get_first_day(unit, first_day, offset) for offset in count()))
        edges = [get_day_start(day, zone) for day in days]
        if since == UNSET:
            edges = edges[-default_period_count - 1 :]
        if latest is None and len(edges) > period_count_max + 1:
            raise _make_length_error(period_count_max)
        self._check_alignment(f"a {unit}", edges)
        longest = max(end - start for start, end in pairwise(edges))
        if longest > self.settings.max_window and not self.settings.spec.is_ordered:
            raise self.settings.make_window_error(longest, f"a {unit} of")
        return edges


def _make_length_error(length_max: int) -> RefusedError:
    return RefusedError(
        ErrorCode.TOO_LARGE,
        f"since to until may have at most {length_max:,} points or periods; use a longer step or a shorter range",
    )
