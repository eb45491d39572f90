"""Time zones and local calendar periods. Times are Unix microseconds.

Zones come from the `tzdata` package and never from the system's files, so that queries, `replay` and all nodes of
a cluster agree on where a day starts.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
lazy from difflib import get_close_matches
lazy from importlib.resources import files
lazy from zoneinfo import ZoneInfo

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.times import SECOND_US

PERIOD_DAYS_MAX = {"day": 1, "week": 7, "month": 31}

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_YEARS = range(1000, 9000)  # far enough from the limits of `datetime` for arithmetic on periods
# By unit: its pattern, the suffix that makes it the ISO date of its first day, and its description.
_FORMATS = {
    "day": (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", "", "a date as YYYY-MM-DD, today or yesterday"),
    "week": (r"[0-9]{4}-W[0-9]{2}", "-1", "an ISO week as YYYY-Www, such as 2027-W01"),
    "month": (r"[0-9]{4}-[0-9]{2}", "-01", "a month as YYYY-MM"),
}


@cache
def _list_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text("ascii").split()}


@cache
def _load_zone(name: str) -> tzinfo:
    with files("tzdata").joinpath("zoneinfo", name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def find_zone(tz: str) -> tzinfo:
    """`tz` is an IANA name in any letter case, or a fixed offset such as `+05:30` or `UTC-03:00`."""
    names = _list_zone_names()
    if name := names.get(tz.lower()):
        return _load_zone(name)
    if match := re.fullmatch(r"(?:UTC)?([+-])([01][0-9]|2[0-3]):([0-5][0-9])", tz):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(offset if match[1] == "+" else -offset)
    cities = {name.rpartition("/")[2]: name for name in names}
    city = tz.lower().rpartition("/")[2].replace(" ", "_")[:40]
    similar = get_close_matches(city, [other for other in cities if other[:1] == city[:1]], 1, 0.8)
    example = names[cities[similar[0]]] if similar else "Europe/Oslo or UTC"
    raise RefusedError(ErrorCode.BAD_REQUEST, f"no time zone {tz!r}; use an IANA name such as {example}")


def _to_datetime(time_us: int, zone: tzinfo) -> datetime | None:
    try:
        local = (_EPOCH + time_us * _MICROSECOND).astimezone(zone)
    except OverflowError:
        return None
    return local if local.year in _YEARS else None


def format_time(time_us: int, zone: tzinfo = UTC) -> str:
    """Returns ISO 8601, or Unix seconds for a time outside the supported years."""
    if local := _to_datetime(time_us, zone):
        return local.isoformat().replace("+00:00", "Z")
    return f"Unix time {time_us // SECOND_US}"


def get_local_date(time_us: int, zone: tzinfo) -> date:
    if local := _to_datetime(time_us, zone):
        return local.date()
    raise RefusedError(
        ErrorCode.BAD_WINDOW,
        f"{format_time(time_us)} is outside the years {_YEARS[0]} to {_YEARS[-1]}; times are in Unix seconds",
    )


def get_day_start(day: date, zone: tzinfo) -> int:
    """Returns the first instant of `day`, also where a clock change skips or repeats midnight."""
    return (datetime.combine(day, time(), zone) - _EPOCH) // _MICROSECOND


def get_first_day(unit: str, day: date, offset: int = 0) -> date:
    """Returns the first day of the period that is `offset` periods after the one that contains `day`."""
    if unit == "month":
        year, month = divmod(12 * day.year + day.month - 1 + offset, 12)
        return date(year, month + 1, 1)
    return day + timedelta(days=offset if unit == "day" else 7 * offset - day.weekday())


def parse_period(unit: str, text: str, today: date, argument: str = "") -> date:
    """Returns the first day of the period that `text` names. `argument` is its name in an error."""
    if unit == "day" and text.lower() in _DAYS_AGO:
        return today - timedelta(days=_DAYS_AGO[text.lower()])
    pattern, suffix, description = _FORMATS[unit]
    try:
        if re.fullmatch(pattern, text.upper()) and int(text[:4]) in _YEARS:
            return date.fromisoformat(text.upper() + suffix)
    except ValueError:
        description = "a " + unit + " that exists"
    raise RefusedError(ErrorCode.BAD_REQUEST, f"`{argument or unit}` must be {description}, not {text!r}")
