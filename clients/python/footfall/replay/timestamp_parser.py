"""Parses the time column as microseconds since 1970."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from footfall.replay.database import build_coalesce, quote_literal
from footfall.replay.errors import ReplayError
from footfall.replay.format_inference import FormatInferrer

UNITS_US = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}

# Between 1980 and 2286 no two units overlap, and dates such as 202401021030 fall outside all of them.
_EPOCH_US_MIN, _EPOCH_US_MAX = 315_532_800e6, 1e16
_RELATIVE_START_MAX = 10_000  # below the day numbers of spreadsheets, where 25569 is 1970
# `time_number` of the view `cells`. DuckDB's cast would read 1_5 as 15, and is slow to fail on a time of day.
TIME_NUMBER_SQL = """CASE WHEN NOT (contains(time_text, ':') OR contains(time_text, '_'))
    THEN try_cast(time_text AS DOUBLE) END"""
_OFFSET = r"(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)"  # DuckDB accepts up to +99:99
# Zone names are excluded: DuckDB reads BST as Bangladesh.
_ISO_DATE, _ISO_TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d?:\d\d(:\d\d(\.\d+)?)?"
# The type to cast to, by pattern. TIMESTAMPTZ goes through ICU, which only a numeric offset needs.
_ISO_TYPES = {f"{_ISO_DATE}({_ISO_TIME}Z?)?": "TIMESTAMP", _ISO_DATE + _ISO_TIME + _OFFSET: "TIMESTAMPTZ"}

_TIMES_OF_DAY = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S,%g", "%I:%M:%S %p", "%I:%M %p", "%I:%M%p")
_ZONES = ("", "%z", " %z", "Z", " UTC", " GMT")
_UNAMBIGUOUS_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y", "%a, %d %b %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_COMPLETE_PATTERNS = ("%d/%b/%Y:%H:%M:%S %z", "%Y%m%dT%H%M%SZ", "%Y%m%dT%H%M%S%z", "%Y%m%dT%H%M%S")
# Two-digit years come first, since %Y would read 19 as the year 19.
_DATES_BY_ORDER = {
    order: [date.replace("/", separator) for separator in "/.-" for date in dates]
    for order, dates in {
        "month first": ("%m/%d/%y", "%m/%d/%Y"),
        "day first": ("%d/%m/%y", "%d/%m/%Y"),
        "year first": ("%y/%m/%d",),
    }.items()
}


@dataclass(frozen=True)
class TimestampSql:
    """`timestamp_us` reads a time without a zone as UTC, and `is_local` is true for such a time."""

    timestamp_us: str
    is_local: str


def build_timestamp_sql(inferrer: FormatInferrer, time_format: str | None) -> TimestampSql:
    if time_format in UNITS_US:
        return TimestampSql(_build_unit_parser(time_format), "false")
    if time_format:
        if "%Z" in time_format:
            raise ReplayError(
                "%Z is unsupported, since zones share names; put the name itself in the pattern, with --tz"
            )
        has_zone = "%z" in time_format or time_format.endswith(("Z", "UTC", "GMT"))
        return TimestampSql(_build_pattern_parser([time_format]), str(not has_zone))
    if _is_relative_seconds(inferrer):
        return TimestampSql(_build_unit_parser("seconds"), "false")
    by_magnitude = " ".join(
        f"WHEN time_number BETWEEN {_EPOCH_US_MIN / unit_us:e} AND {_EPOCH_US_MAX / unit_us:e} "
        f"THEN {_build_unit_parser(unit)}"
        for unit, unit_us in UNITS_US.items()
    )
    by_pattern = " ".join(
        f"WHEN regexp_full_match(time_text, '{pattern}') THEN epoch_us(try_cast(time_text AS {type_name}))"
        for pattern, type_name in _ISO_TYPES.items()
    )
    standard = f"CASE {by_magnitude} {by_pattern} END"
    inferrer.database.execute(f"CREATE OR REPLACE TABLE dates AS FROM head WHERE {standard} ISNULL")
    patterns = [
        *_infer_date_order(inferrer),
        *_expand_patterns(inferrer, _UNAMBIGUOUS_DATES),
        *_COMPLETE_PATTERNS,
    ]
    zone = r"(Z|UTC|GMT|(:\d\d|T\d{6})[\d.,]* ?([AP]M)? ?[+-][\d:]+)$"
    is_local = f"time_number ISNULL AND NOT regexp_matches(time_text, '{zone}', 'i')"
    return TimestampSql(build_coalesce([standard, _build_pattern_parser(patterns)]), is_local)


def _build_unit_parser(unit: str) -> str:
    return f"try_cast(time_number * {UNITS_US[unit]:e} AS BIGINT)"


def _is_relative_seconds(inferrer: FormatInferrer) -> bool:
    """Returns whether the times are seconds from about zero. Other small numbers could be in any unit."""
    query = "SELECT arg_min(time_text, time_number), min(time_number), max(time_number) FROM "
    for table in ("head", "cells"):
        [(text, minimum, maximum)] = inferrer.database.execute(query + table).fetchall()
        if maximum is None or not maximum < _EPOCH_US_MIN / UNITS_US["seconds"]:
            return False
    [(is_mostly_numeric,)] = inferrer.database.execute(
        "SELECT 2 * count(time_number) > count(time_text) FROM head"
    ).fetchall()
    if is_mostly_numeric and minimum > _RELATIVE_START_MAX:
        remedy = (
            "--time-format seconds, --time-format milliseconds or a pattern such as --time-format %Y%m%d. "
            "If it is a spreadsheet's day number, format the column as dates and save it again"
        )
        raise inferrer.make_ambiguity_error("time_text", text, remedy)
    return bool(is_mostly_numeric)


def _infer_date_order(inferrer: FormatInferrer) -> list[str]:
    """Returns the patterns for all-digit dates, in the file's order of day, month and year."""
    candidates = {
        order: patterns
        for order, dates in _DATES_BY_ORDER.items()
        if (patterns := _expand_patterns(inferrer, dates))
    }
    if len(candidates) < 2:
        return next(iter(candidates.values()), [])

    def format_remedy(orders: list[str]) -> str:
        return " or ".join(f"--time-format {shlex.quote(candidates[order][0])} ({order})" for order in orders)

    parsers = {order: _build_pattern_parser(patterns) for order, patterns in candidates.items()}
    return candidates[inferrer.select_format("time_text", parsers, format_remedy)]


def _expand_patterns(inferrer: FormatInferrer, dates: Sequence[str]) -> list[str]:
    """Combines the `dates` that the first rows use with times of day and zones, most frequent first."""
    date_part = r"regexp_replace(time_text, '(T|,? +)\d\d?:.*', '')"
    dates = [date for date, count in _count_matches(inferrer, date_part, dates).items() if count]
    common = [date + suffix for date in dates for suffix in ("", *(" " + time for time in _TIMES_OF_DAY))]
    rare = [
        date + separator + time + zone
        for date in dates
        for separator in (" ", "T", ", ")
        for time in _TIMES_OF_DAY
        for zone in _ZONES
    ]
    counts = _count_matches(inferrer, "time_text", common + rare)
    patterns = [pattern for pattern, count in counts.items() if count or pattern in common]
    return sorted(patterns, key=lambda pattern: -counts[pattern])


def _count_matches(inferrer: FormatInferrer, text: str, patterns: Sequence[str]) -> dict[str, int]:
    if not patterns:
        return {}
    counts = ", ".join(f"count({_build_pattern_parser([pattern])})" for pattern in patterns)
    query = f"SELECT {counts} FROM (SELECT {text} AS time_text FROM dates)"
    return dict(zip(patterns, inferrer.database.execute(query).fetchall()[0], strict=True))


def _build_pattern_parser(patterns: Sequence[str]) -> str:
    parsers = []
    for pattern in patterns:
        # A year before 1970 means that the pattern does not fit; the unsigned cast makes it NULL.
        parser = f"try_cast(epoch_us(try_strptime(time_text, {quote_literal(pattern)})) AS UBIGINT)::BIGINT"
        if "%z" in pattern:
            offset = _OFFSET + ("$" if pattern.endswith("%z") else r"[^\d:-]")
            parser = f"CASE WHEN regexp_matches(time_text, '{offset}') THEN {parser} END"
        parsers.append(parser)
    # `strptime` accepts the words `epoch` and `infinity` under every pattern.
    return rf"CASE WHEN regexp_matches(time_text, '\d') THEN {build_coalesce(parsers)} END"
