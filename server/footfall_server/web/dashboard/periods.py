"""Active users and retention by local calendar period."""

from datetime import date
from typing import Any

from footfall_protocol.compound_arguments import CALENDAR_STEPS
from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.periods import PERIOD_DAYS_MAX, find_zone, get_day_start, get_first_day, get_local_date
from footfall_protocol.replies import CounterInfo
from footfall_protocol.times import to_microseconds
from footfall_server.web.dashboard.counter_view import CounterView

DAY_SECONDS = 86400
_ACTIVES_PERIODS_MAX = {"day": 90, "week": 26, "month": 12}
_COHORTS_MAX = 15
_COHORTS_MIN = 7  # that a `lookback` must leave of the history
_LOOKBACK_DAYS = (30, 14, 7, 1)


def has_calendar_history(info: CounterInfo) -> bool:
    return "bucket" in info and info["max_window"] >= DAY_SECONDS


def _find_first_day(view: CounterView, unit: str, period_count_max: int, lookback_seconds: int = 0) -> date:
    """Returns the start of the earliest period that has data and is, with its lookback, after the horizon."""
    info: Any = view.info
    zone = find_zone(view.tz)
    today, first_data_day = (
        get_local_date(to_microseconds(info[name]), zone) for name in ("now", "data_since")
    )
    # A minute of margin, as `info` is cached and the horizon moves.
    earliest = to_microseconds(info["horizon"] + lookback_seconds + 60)
    starts = (get_first_day(unit, today, offset) for offset in range(1 - period_count_max, 0))
    first_with_data = get_first_day(unit, first_data_day)
    return next(
        (day for day in starts if day >= first_with_data and get_day_start(day, zone) >= earliest),
        get_first_day(unit, today),
    )


async def compute_actives(view: CounterView) -> dict[str, Any]:
    """Returns for each calendar step its `points`, or the `error` that says which setting it needs."""
    return {unit: await _compute_period_counts(view, unit) for unit in CALENDAR_STEPS}


async def _compute_period_counts(view: CounterView, unit: str) -> dict[str, Any]:
    if view.info["now"] is None:
        return {"points": []}
    since = _find_first_day(view, unit, _ACTIVES_PERIODS_MAX[unit]).isoformat()
    try:
        return {"points": await view.query_filtered("series", step=unit, since=since, tz=view.tz)}
    except FootfallError as error:
        if error.code != ErrorCode.BAD_WINDOW:
            raise
        return {"points": [], "error": error.message}


async def compute_retention(view: CounterView, unit: str, cohort: str) -> dict[str, Any]:
    """New users get the longest `lookback` that leaves the counter enough history for a grid."""
    info = view.info
    if info["now"] is None:
        return {"cohorts": [], "lookback_days": 0, "data_since": None}
    spare_days = (info["max_window"] + info["grace"]) / DAY_SECONDS - _COHORTS_MIN * PERIOD_DAYS_MAX[unit]
    lookbacks = [days for days in _LOOKBACK_DAYS if days >= PERIOD_DAYS_MAX[unit]]
    fitting_days = next((days for days in lookbacks if days <= spare_days), lookbacks[-1])
    lookback_days = fitting_days if cohort == "new" else 0
    lookback = lookback_days * DAY_SECONDS
    since = _find_first_day(view, unit, _COHORTS_MAX, lookback).isoformat()
    retention = await view.query_filtered(
        "retention", step=unit, since=since, tz=view.tz, cohort=cohort, lookback=lookback or None
    )
    return {**retention, "lookback_days": lookback_days}
