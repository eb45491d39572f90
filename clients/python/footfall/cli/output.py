"""Text for a terminal, and JSON for programs."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime, tzinfo
from typing import Any

import click

from footfall.results import Stats
from footfall_protocol.ids import format_id
from footfall_protocol.times import format_duration

_DURATION_FIELDS = {"window", "max_window", "bucket", "grace", "history"}
_TIME_FIELDS = {"now", "horizon", "data_since", "history_since", "start", "end", "at", "time"}
_ID_FIELDS = {"key", "user", "item", "event_id"}
_PERIOD_PATTERNS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def escape_text(text: str) -> str:
    """Escapes non-printable characters, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_error(error: Exception) -> str:
    return escape_text(" ".join([str(error), *getattr(error, "__notes__", [])]))


def echo_json(value: object, *, err: bool = False) -> None:
    click.echo(json.dumps(value, default=format_id), err=err)


def echo_result(values: Mapping[str, Any], as_json: bool, zone: tzinfo = UTC) -> None:
    if as_json:
        echo_json(values)
    else:
        echo_fields(values, zone)


def echo_stats(by_window: Mapping[Any, Stats], as_json: bool) -> None:
    rows = [asdict(stats) for stats in by_window.values()]
    if as_json:
        echo_json(rows)
    else:
        echo_table(rows, [field.name for field in fields(Stats)])


def format_time(seconds: float, zone: tzinfo = UTC) -> str:
    try:
        return datetime.fromtimestamp(seconds, zone).isoformat().replace("+00:00", "Z")
    except ValueError, OverflowError:
        return str(seconds)


def format_period(seconds: float, zone: tzinfo, step: object) -> str:
    """Returns the calendar period that starts at `seconds`, or the time if `step` is a duration."""
    if pattern := _PERIOD_PATTERNS.get(str(step)):
        return datetime.fromtimestamp(seconds, zone).strftime(pattern)
    return format_time(seconds, zone)


def format_field(name: str, value: Any, zone: tzinfo = UTC) -> str:
    if value is None:
        return "-"
    if isinstance(value, str | bytes) or name in _ID_FIELDS:
        return escape_text(format_id(value))
    if isinstance(value, dict):
        return ", ".join(f"{key} {format_field(key, item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(format_field(name, item) for item in value) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name in _TIME_FIELDS:
        return format_time(value, zone)
    if name in _DURATION_FIELDS or name == "uptime":
        return format_duration(round(value) if name == "uptime" else value)
    if "_bytes" in name:
        return f"{value / 2**20:,.1f} MiB"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.15g}"


def echo_fields(values: Mapping[str, Any], zone: tzinfo = UTC) -> None:
    echo_aligned_rows(
        [[name, format_field(name, value, zone)] for name, value in values.items()], [False, False]
    )


def echo_table(rows: Sequence[Mapping[str, Any]], names: Sequence[str], zone: tzinfo = UTC) -> None:
    """Numbers are aligned to the right."""
    cells = [[format_field(name, row.get(name), zone) for name in names] for row in rows]
    numeric = [
        name not in _ID_FIELDS | _TIME_FIELDS and any(isinstance(row.get(name), int | float) for row in rows)
        for name in names
    ]
    echo_aligned_rows([[name.upper() for name in names], *cells], numeric)


def echo_aligned_rows(rows: list[list[str]], right_aligned: list[bool]) -> None:
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = []
        for cell, width, right in zip(row, widths, right_aligned, strict=True):
            padding = " " * (width - _get_display_width(cell))
            cells.append(padding + cell if right else cell + padding)
        click.echo("  ".join(cells).rstrip())


def _get_display_width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char) for char in text
    )
