"""Converts dates and time zones to the text that the server's calendar takes."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from footfall_protocol.errors import ErrorCode, RefusedError

_DAYS_AGO = {"today": 0, "yesterday": 1}


def make_period_converter(pattern: str) -> Callable[[object], str]:
    """Returns a converter that formats a date with `pattern`, and passes text through."""

    def convert_period(value: object) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, date) and not isinstance(value, datetime):  # its date depends on the zone
            return value.strftime(pattern)
        raise RefusedError(ErrorCode.BAD_REQUEST, f"{value!r} is not a calendar period; pass a date or text")

    return convert_period


def convert_zone(zone: object) -> str:
    if name := _get_zone_name(zone):
        return name
    raise RefusedError(
        ErrorCode.BAD_REQUEST, f"`tz` must be a zone name such as Europe/Oslo or a ZoneInfo, not {zone!r}"
    )


def resolve_unnamed_zone(named: Mapping[str, Any]) -> Mapping[str, Any]:
    """Replaces `day` with its range if `tz` is a tzinfo without an IANA name, which cannot be sent."""
    zone, day = named.get("tz"), named.get("day")
    if not isinstance(zone, tzinfo) or day is None or _get_zone_name(zone):
        return named
    if named.get("since") is not None or named.get("until") is not None:
        raise RefusedError(ErrorCode.BAD_REQUEST, "give `day`, or `since` and `until`, but not both")
    try:
        if day in _DAYS_AGO:
            day = datetime.now(zone).date() - timedelta(_DAYS_AGO[day])
        start = datetime.combine(date.fromisoformat(str(day)), time(), zone)
        return {**named, "day": None, "tz": None, "since": start, "until": start + timedelta(days=1)}
    except ValueError, TypeError, OverflowError:
        advice = "pass a date, YYYY-MM-DD, today or yesterday"
        raise RefusedError(ErrorCode.BAD_REQUEST, f"{day!r} is not a day; {advice}") from None


def _get_zone_name(zone: object) -> str | None:
    if isinstance(zone, timezone):
        return str(timezone(zone.utcoffset(None)))  # such as UTC+05:30, whatever its own name is
    name = getattr(zone, "key", zone)
    return name if isinstance(name, str) else None
