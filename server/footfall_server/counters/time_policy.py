"""The rules of time, for every kind: the clock, the horizon, which events are accepted, what a window covers."""

from typing import Any, NamedTuple

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.periods import find_zone
from footfall_protocol.times import (
    AHEAD_SECONDS_MAX,
    CLOCK_JUMP_DAYS_MAX,
    FOREVER,
    NEVER,
    SECOND_US,
    to_seconds,
)
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.request import UNSET
from footfall_server.counters.request_errors import make_request_error
from footfall_server.counters.settings import Settings
from footfall_server.counters.timeline import SeriesPoints, Timeline
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.structures.id_table import State

_EARLIEST = -2 * FOREVER  # the horizon of a counter that has no time yet
_AHEAD_US_MAX = AHEAD_SECONDS_MAX * SECOND_US
_CLOCK_JUMP_US_MAX = CLOCK_JUMP_DAYS_MAX * 86400 * SECOND_US
_STORED_FIELDS = {"clock": "clock", "floor": "horizon_min", "begun": "data_start_time", "newest": "newest"}


class TimeRange(NamedTuple):
    """The times `start <= t < end`, in microseconds."""

    start: int
    end: int


@struct
class TimePolicy(Struct):
    clock: int
    horizon: int  # at `clock`
    horizon_min: int  # the horizon never falls below this, whatever `alter` does
    data_start_time: int
    newest: int  # the time of the newest event
    window: int
    min_window: int
    max_window: int
    retention: int
    bucket: int
    is_event_clock: bool
    is_ordered: bool
    includes_window_start: bool

    def __init__(self, settings: Settings, server_time: int) -> None:
        self.horizon_min, self.newest = _EARLIEST, NEVER
        self.clock, self.data_start_time = (
            (server_time,) * 2 if settings.clock == "wall" else (NEVER, FOREVER)
        )
        self._configure(settings)

    def alter(self, settings: Settings, server_time: int) -> None:
        advance_wall_clock(self, server_time)
        if self.newest != NEVER:  # what is behind the horizon may be gone
            self.horizon_min = self.horizon
        if settings.clock == "wall" and self.is_event_clock:
            self.clock, self.data_start_time = server_time, min(self.data_start_time, server_time)
        elif settings.clock == "event" and not self.is_event_clock:
            self.clock = self.newest
            self.data_start_time = FOREVER if self.newest == NEVER else self.data_start_time
        self._configure(settings)

    def evict(self, now: int) -> None:
        """Expires the events before the longest window at `now`. Only for a counter with a single owner."""
        if self.newest != NEVER:
            edge = min(now + self.bucket - self.max_window, self.newest + self.bucket)
            self.horizon_min = max(self.horizon_min, edge - edge % self.bucket)
            self.horizon = max(self.horizon, self.horizon_min)

    def get_timeline(self, server_time: int, tz: str | None = None, clock_time: int = UNSET) -> Timeline:
        """`clock_time` replaces the counter's clock, so that several partitions or pages agree on now and today."""
        if tz is not None:
            find_zone(tz)  # an unknown zone is refused even if no argument uses it
        now = get_now(self, server_time) if clock_time == UNSET else clock_time
        horizon = get_horizon(self, max(server_time, clock_time))
        return Timeline(self.settings, now, horizon, self.bucket, self.max_window, tz)

    def convert_calendar(
        self,
        server_time: int,
        window: int = UNSET,
        now: int = UNSET,
        tz: str | None = None,
        clock_time: int = UNSET,
        **bounds: Any,
    ) -> dict[str, int]:
        """Returns the `window`, `now`, `since` and `until` that compiled code takes for a query's arguments."""
        since = until = UNSET
        if bounds and self.is_ordered:
            raise make_request_error(reasons.RANGE_UNSUPPORTED, 0, self.settings)
        if bounds or tz is not None:
            timeline = self.get_timeline(server_time, tz, clock_time)
            since, until = timeline.resolve_bounds(**bounds)
            if since != UNSET and window == now == UNSET:
                timeline.check_horizon(since, "the range")
            elif unit := next((name for name in bounds if name not in ("since", "until")), None):
                raise RefusedError(ErrorCode.BAD_REQUEST, f"give either `{unit}`, or `window` and `now`")
        if clock_time != UNSET and not self.is_ordered and now == until == UNSET:
            if since == UNSET:
                now = clock_time
            else:
                until = get_bucket_end(clock_time, self.bucket)
        return {"window": window, "now": now, "since": since, "until": until}

    def resolve(self, server_time: int, **when: Any) -> TimeRange:
        """Returns what a window, a range or a period covers. Refuses one that the counter cannot answer in full."""
        reason, start, end = resolve_range(
            self, server_time, *self.convert_calendar(server_time, **when).values()
        )
        if reason:
            raise make_request_error(reason, start, self.settings)
        return TimeRange(start, end)

    def resolve_points(
        self, server_time: int, tz: str | None = None, clock_time: int = UNSET, **arguments: Any
    ) -> SeriesPoints:
        return self.get_timeline(server_time, tz, clock_time).resolve_points(**arguments)

    def check_horizon(self, start: int, server_time: int) -> None:
        self.get_timeline(server_time).check_horizon(start)

    def dump(self) -> State:
        return {key: getattr(self, name) for key, name in _STORED_FIELDS.items()}

    def load(self, state: State) -> None:
        for key, name in _STORED_FIELDS.items():
            setattr(self, name, state[key])
        self._configure(self.settings)

    def _configure(self, settings: Settings) -> None:
        self.settings: Settings = settings
        self.window, self.min_window, self.max_window = (
            settings.window,
            settings.min_window,
            settings.max_window,
        )
        self.retention, self.bucket = settings.max_window + settings.grace, settings.bucket
        self.is_event_clock, self.is_ordered = settings.clock == "event", settings.spec.is_ordered
        self.includes_window_start = settings.spec.includes_window_start
        edge = max(self.clock, -FOREVER) - self.retention
        self.horizon = max(edge - edge % self.bucket, self.horizon_min)


def format_optional_time(time: int) -> float | None:
    return None if time == UNSET else to_seconds(time)


@inline
def _round_down(time: int, bucket: int) -> int:
    return time if bucket == 1 else time - time % bucket


@kernel
def get_bucket_end(time: int, bucket: int) -> int:
    """Returns where a window at `time` ends: it includes the whole of the bucket that holds `time`."""
    return _round_down(time, bucket) + bucket


@inline
def _get_horizon_at_clock(policy: TimePolicy, clock: int) -> int:
    edge = clock - policy.retention
    return policy.horizon if edge < policy.horizon + policy.bucket else _round_down(edge, policy.bucket)


@kernel
def get_horizon(policy: TimePolicy, server_time: int) -> int:
    return policy.horizon if policy.is_event_clock else _get_horizon_at_clock(policy, server_time)


@inline
def get_horizon_after_event(policy: TimePolicy, time: int) -> int:
    return _get_horizon_at_clock(policy, time) if policy.is_event_clock else policy.horizon


@kernel
def get_now(policy: TimePolicy, server_time: int) -> int:
    now = policy.clock if policy.is_event_clock else max(policy.clock, server_time)
    if policy.is_ordered:
        now = max(now, policy.newest)
    return 0 if now == NEVER else now


@kernel
def get_data_since(policy: TimePolicy, server_time: int) -> int:
    """Returns UNSET while an event clock has seen no event."""
    if policy.data_start_time == FOREVER:
        return UNSET
    return max(policy.data_start_time, get_horizon(policy, server_time))


@kernel
def advance_clock(policy: TimePolicy, time: int) -> None:
    if time > policy.clock:
        policy.clock, policy.horizon = time, _get_horizon_at_clock(policy, time)


@kernel
def advance_wall_clock(policy: TimePolicy, server_time: int) -> None:
    if not policy.is_event_clock:
        advance_clock(policy, server_time)


@inline
def validate_event_time(policy: TimePolicy, time: int, status: int, stamp: int, is_merged: bool) -> int:
    """Returns `status`, which is AT or AGED, or the status that refuses the event."""
    needs_order = policy.is_ordered and not is_merged
    latest = stamp if needs_order else stamp + _AHEAD_US_MAX
    if status == event_status.AGED and policy.is_event_clock:
        return event_status.NEEDS_AT
    if time > latest:
        is_like_milliseconds = stamp // 2 <= time // 1000 <= 2 * latest
        return event_status.MILLISECONDS if is_like_milliseconds else event_status.IN_FUTURE
    if needs_order and time < policy.newest and status == event_status.AT:
        return event_status.OUT_OF_ORDER
    if time < policy.horizon:
        return event_status.SKIPPED if is_merged else event_status.TOO_OLD
    return status


@inline
def is_clock_jump(policy: TimePolicy, time: int) -> bool:
    """Whether an event at `time` would move the event clock so far that all data expires."""
    is_long_step = policy.is_event_clock and time > policy.clock + _CLOCK_JUMP_US_MAX
    return is_long_step and policy.horizon <= policy.newest < get_horizon_after_event(policy, time)


@inline
def accept_event_time(policy: TimePolicy, time: int) -> None:
    policy.data_start_time, policy.newest = min(policy.data_start_time, time), max(policy.newest, time)
    if policy.is_event_clock:
        advance_clock(policy, time)


# These return `(0, start, end)`, or the reason for a refusal and the value that its message names.


@inline
def _is_valid_window(policy: TimePolicy, window: int) -> bool:
    return policy.min_window <= window <= policy.max_window and _round_down(window, policy.bucket) == window


@inline
def _check_horizon(policy: TimePolicy, server_time: int, start: int, end: int) -> tuple[int, int, int]:
    horizon = get_horizon(policy, server_time)
    return (reasons.BEHIND_HORIZON, horizon, 0) if start < horizon else (0, start, end)


@subroutine
def resolve_window(policy: TimePolicy, server_time: int, window: int, now: int) -> tuple[int, int, int]:
    if window == UNSET:
        window = policy.window
    elif not _is_valid_window(policy, window):
        return reasons.INVALID_WINDOW, window, 0
    if now == UNSET:
        now = get_now(policy, server_time)
    elif policy.is_ordered and now < policy.newest:
        return reasons.NOW_BEFORE_NEWEST, policy.newest, 0
    end = get_bucket_end(now, policy.bucket)
    return _check_horizon(policy, server_time, end - window - policy.includes_window_start, end)


@inline
def _resolve_range_end(policy: TimePolicy, server_time: int, since: int, until: int) -> tuple[int, int, int]:
    if since != UNSET and since % policy.bucket:
        return reasons.SINCE_OFF_EDGE, _round_down(since, policy.bucket), 0
    if until == UNSET:
        until = get_bucket_end(get_now(policy, server_time), policy.bucket)
    elif until % policy.bucket:
        return reasons.UNTIL_OFF_EDGE, _round_down(until, policy.bucket), 0
    return (reasons.SINCE_AFTER_UNTIL if since > until else 0), since, until


@kernel
def resolve_range(
    policy: TimePolicy, server_time: int, window: int, now: int, since: int, until: int
) -> tuple[int, int, int]:
    if since == UNSET and until == UNSET:
        return resolve_window(policy, server_time, window, now)
    if policy.is_ordered:
        return reasons.RANGE_UNSUPPORTED, 0, 0
    if since == UNSET or window != UNSET or now != UNSET:
        return reasons.RANGE_WITH_WINDOW, 0, 0
    reason, start, end = _resolve_range_end(policy, server_time, since, until)
    if reason:
        return reason, start, end
    if not _is_valid_window(policy, end - start):
        return reasons.INVALID_RANGE_LENGTH, end - start, 0
    return _check_horizon(policy, server_time, start, end)
