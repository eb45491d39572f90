"""Resolves the range options of a query against its counter and time zone."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import click

from footfall.cli.parameter_types import RelativeTime
from footfall.client import Client
from footfall_protocol.compound_arguments import CALENDAR_STEPS
from footfall_protocol.periods import find_zone

_SAMPLE_SECONDS = 10  # of a fixed counter's history


def resolve_range(client: Client, arguments: dict[str, Any]) -> tzinfo:
    """Rounds a relative `since` or `until` in `arguments` up to an edge. Returns the zone for output."""
    zone = find_zone(arguments["tz"]) if arguments["tz"] else UTC
    for selection in (arguments, *(arguments.get("also_in") or ()), *(arguments.get("not_in") or ())):
        if not selection["tz"] and (flag := _find_calendar_flag(selection)):
            raise click.UsageError(f"{flag} needs a time zone; pass one such as --tz Europe/Oslo or --tz UTC")
        for name in ("since", "until"):
            if not isinstance(time := selection[name], RelativeTime):
                continue
            if (step := selection.get("step")) in CALENDAR_STEPS:
                selection[name] = _get_next_period_start(datetime.fromtimestamp(time, zone).date(), step)
            elif (info := client.info(arguments["counter"]))["kind"] != "events":
                bucket = info.get("bucket", _SAMPLE_SECONDS)
                # A window ends with the bucket that contains now.
                selection[name] = (time // bucket + 1) * bucket
    return zone


def _find_calendar_flag(selection: dict[str, Any]) -> str | None:
    if selection.get("step") in CALENDAR_STEPS:
        return f"--step {selection['step']}"
    return next((f"--{name}" for name in CALENDAR_STEPS if selection.get(name)), None)


def _get_next_period_start(day: date, step: str) -> date:
    if step == "month":
        return (day.replace(day=28) + timedelta(4)).replace(day=1)
    return day + timedelta(7 - day.weekday() if step == "week" else 1)
