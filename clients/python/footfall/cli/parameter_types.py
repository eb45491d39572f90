"""Click parameter types for ids, durations, times, tags and limits."""

import os
import re
import time
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import click

from footfall.arguments import Limit
from footfall_protocol.compound_arguments import CALENDAR_STEPS, LIMIT_STATISTICS
from footfall_protocol.ids import Id
from footfall_protocol.periods import find_zone
from footfall_protocol.times import parse_duration


class _Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _Durations(click.ParamType[list[float]]):
    name = "duration,..."

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> list[float]:
        return [DURATION.convert(part, param, ctx) for part in str(value).split(",")]


class _Id(click.ParamType[str | bytes]):
    """Text, since `42` and `"42"` are one id, or the bytes of an argument that is not text."""

    name = "id"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str | bytes:
        try:
            value.encode()
        except UnicodeEncodeError:
            return os.fsencode(value)
        return value


class RelativeTime(float):
    """A time given as `now` or `-1h`, which need not be aligned to a bucket edge."""


def _get_invocation_time(ctx: click.Context | None) -> float:
    """Reads the clock once, so that all relative times of a command share one base."""
    return float((ctx.meta if ctx else {}).setdefault("footfall.invocation_time", time.time()))


def get_zone_name(ctx: click.Context | None) -> str | None:
    zone = ctx and ctx.params.get("tz")
    return zone if isinstance(zone, str) else None


class _Time(click.ParamType[float]):
    """Unix seconds, ISO 8601, `now`, or a duration ago such as `-1h`."""

    name = "time"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            return float(text)
        try:
            if text == "now" or text.startswith("-"):
                return RelativeTime(
                    _get_invocation_time(ctx) - (0 if text == "now" else parse_duration(text[1:]))
                )
            parsed = datetime.fromisoformat(text)
        except ValueError:
            self.fail(f"{text!r} is not a time; write Unix seconds, ISO 8601, now, or -1h for an hour ago")
        if parsed.tzinfo is None:
            if not (zone := get_zone_name(ctx)):
                self.fail(f"{text!r} has no time zone; add Z or an offset such as +02:00, or pass --tz")
            parsed = parsed.replace(tzinfo=find_zone(zone))
            if parsed.utcoffset() != parsed.replace(fold=1).utcoffset():
                self.fail(f"the clocks change at {text} in {zone}; add an offset such as +02:00")
        return parsed.timestamp()


class _TimeOrDate(click.ParamType[float | str]):
    """A date stays text, for the server's calendar."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", value) and get_zone_name(ctx):
            with suppress(ValueError):
                return date.fromisoformat(value).isoformat()
        return TIME.convert(value, param, ctx)


class _Step(click.ParamType[float | str]):
    name = "duration|day|week|month"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float | str:
        return value.lower() if value.lower() in CALENDAR_STEPS else DURATION.convert(value, param, ctx)


class _Tag(click.ParamType[tuple[str, Id]]):
    name = "name=value"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Id]:
        name, _, tag_value = value.partition("=")
        if not (name and tag_value):
            self.fail(f"{value!r} is not NAME=VALUE, such as region=eu")
        return name, ID.convert(tag_value, param, ctx)


def combine_tags(pairs: tuple[tuple[str, Id], ...]) -> dict[str, Id]:
    for name, values in combine_tag_filter(pairs).items():
        if len(values) > 1:
            raise click.BadParameter(f"{name!r} is given more than once; an event has one value for each tag")
    return dict(pairs)


def combine_tag_filter(pairs: tuple[tuple[str, Id], ...]) -> dict[str, list[Id]]:
    values_by_name: dict[str, list[Id]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, []).append(value)
    return values_by_name


class _TagNames(click.ParamType[list[str]]):
    name = "tag,..."

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[str]:
        return [name.strip() for name in value.split(",")] if value else []


class _Limit(click.ParamType[Limit]):
    """`key` is last, so that it may contain commas."""

    name = "window,count=N,..."

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Limit:
        head, has_key, key = value.partition(",key=")
        window, *parts = head.split(",")
        bounds: dict[str, Any] = {}
        for name, _, number in (part.strip().partition("=") for part in parts):
            if name in LIMIT_STATISTICS and name not in bounds:
                bounds[name] = (click.FLOAT if name == "sum" else COUNT)(number, param, ctx)
        if not bounds or len(bounds) != len(parts):
            self.fail(
                f"{value!r} is not a limit; write a window, then any of {', '.join(LIMIT_STATISTICS)} once "
                "each, then an optional key, such as 1h,count=3,sum=1000,key=card-1"
            )
        limit_key = ID.convert(key, param, ctx) if has_key else None
        return Limit(DURATION.convert(window, param, ctx), key=limit_key, **bounds)


COUNT = click.IntRange(0, 2**63 - 1)
DURATION = _Duration()
DURATIONS = _Durations()
ID = _Id()
LIMIT = _Limit()
STEP = _Step()
TAG = _Tag()
TAG_NAMES = _TagNames()
TIME = _Time()
TIME_OR_DATE = _TimeOrDate()
