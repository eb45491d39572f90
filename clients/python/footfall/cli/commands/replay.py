"""`footfall replay`: loads log files into a counter."""

import io
import os
import signal
import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from footfall.cli.commands.admin import create
from footfall.cli.connection import (
    EXISTING_FILE,
    add_connection_options,
    build_client_options,
    connect,
    is_json_output,
)
from footfall.cli.existing_counter import (
    check_history_is_kept,
    check_no_later_events,
    find_stored_events,
    get_existing_counter,
)
from footfall.cli.output import echo_json, escape_text, format_field, format_time
from footfall.cli.parameter_types import DURATIONS
from footfall.client import Client
from footfall.errors import WriteError, format_event_count
from footfall.replay.database import open_temporary_database
from footfall.replay.errors import ReplayError
from footfall.replay.event_ids import StoredEvents
from footfall.replay.event_table import EventTable, TimeRange
from footfall.replay.features import FEATURE_SUFFIXES, FeatureWriter
from footfall.replay.schema import TAG_ROLE_PREFIX, InputSchema
from footfall.replay.settings_inference import infer_settings
from footfall.replay.uploader import upload_events
from footfall_protocol.arguments import WINDOWS_MAX
from footfall_protocol.commands import COMMANDS
from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.errors import ErrorCode
from footfall_protocol.periods import find_zone
from footfall_protocol.times import to_seconds

_SINGLE_COLUMN_ROLES = ("user", "key", "value", "item", "event_id")
_EVENTS_ONLY_ROLES = ("value", "item", "event_id")
_FORMAT_OPTIONS = ("encoding", "time_format", "decimal", "sheet", "quoting")


def _check_encoding(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown; use a name such as cp1252 or utf-16") from None
    return name


@click.command()
@click.argument("counter")
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option(
    "--time",
    metavar="COLUMN",
    required=True,
    multiple=True,
    help="When each event happened. Repeat it to join a date column and a time column.",
)
@click.option("--user", metavar="COLUMN", help="The user's id.")
@click.option("--key", metavar="COLUMN", help="The region, room or page; on `events`, the card or such.")
@click.option("--tag", metavar="COLUMN", multiple=True, help="A tag, in place of --key. May be repeated.")
@click.option("--value", metavar="COLUMN", help="An amount to sum (`events`).")
@click.option("--item", metavar="COLUMN", help="A place or thing whose changes are counted (`events`).")
@click.option("--event-id", metavar="COLUMN", help="A key counts each event id once (`events`).")
@click.option(
    "--features",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write each row with its key's statistics as of that row to this .csv or .parquet file (`events`).",
)
@click.option("--windows", type=DURATIONS, help="The windows of --features, such as 1h,1d.")
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="A pattern such as '%d/%m/%Y %H:%M', or seconds, milliseconds, microseconds or nanoseconds.",
)
@click.option("--tz", metavar="ZONE", help="The zone of times that name none. Default: UTC.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of the values.")
@click.option("--encoding", default="utf-8", callback=_check_encoding, help="Of text files. Default: utf-8.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook. Default: the one with the columns.")
@click.option(
    "--quoting", type=click.Choice(["csv", "none"]), help="Whether quote marks enclose cells or are literal."
)
@add_connection_options
def replay(
    counter: str, files: tuple[Path, ...], time: tuple[str, ...], tz: str | None, **options: Any
) -> None:
    """Load tables, JSON, Parquet, workbooks or access logs into a counter, in time order.

    A COLUMN is a name, a dotted path in nested data, or a number from 1 in a table without a header.

    A counter that does not exist is created to fit the files. The options of `create` override that fit.
    """
    format_options = {name: options.pop(name) for name in _FORMAT_OPTIONS}
    tags, features, windows = options.pop("tag"), options.pop("features"), options.pop("windows")
    windows = list(dict.fromkeys(windows or ()))
    _check_feature_options(features, windows, files)
    given = {name: value for name, value in options.items() if value is not None}
    columns = {"time": time} | {role: (given.pop(role),) for role in _SINGLE_COLUMN_ROLES if role in given}
    if len(set(tags)) > TAGS_MAX or (tags and "key" in columns):
        raise click.UsageError(f"give --key, or --tag for up to {TAGS_MAX} columns, but not both")
    columns |= {f"{TAG_ROLE_PREFIX}{index}": (name,) for index, name in enumerate(dict.fromkeys(tags))}
    zone = find_zone(tz) if tz else None
    failures: deque[WriteError] = deque()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary directory is removed
    try:
        with connect(on_error=failures.append) as client, open_temporary_database() as (database, directory):
            existing = get_existing_counter(client, counter, given)
            implied_kind = (
                "events" if features or any(role in columns for role in _EVENTS_ONLY_ROLES) else "buckets"
            )
            known_settings = {"kind": implied_kind, "clock": "event", **(existing or given)}
            if features and known_settings["kind"] != "events":
                raise click.UsageError(
                    f"--features needs an events counter, and this is {known_settings['kind']}"
                )
            schema = InputSchema(_assign_roles(known_settings["kind"], columns), zone=zone, **format_options)
            table = EventTable(database, directory, schema, keeps_input=bool(features))
            writer = FeatureWriter(table, windows, features) if features else None
            try:
                stored = find_stored_events(client, counter, existing)
                time_range = _read_files(table, files, known_settings, stored)
                if existing and "max_window" not in given:
                    check_history_is_kept(counter, existing, time_range)
                if existing and features:
                    check_no_later_events(counter, existing, time_range)
                settings = existing or _create_counter(
                    client, counter, infer_settings(known_settings["kind"], time_range, given, windows)
                )
                with click.progressbar(
                    length=table.event_count, label="Sending", file=sys.stderr, hidden=not sys.stderr.isatty()
                ) as progress_bar:
                    accepted_count = (
                        writer.upload_events(client, build_client_options(), counter, progress_bar.update)
                        if writer
                        else upload_events(table, client, counter, failures, progress_bar.update)
                    )
                if writer:
                    _echo_progress(f"Writing {features}")
                    writer.write_file()
            finally:
                for line in table.report.format_lines():
                    _echo_notice(line)
    except ReplayError as error:
        raise click.ClickException(escape_text(str(error))) from None
    _echo_summary(counter, table, time_range, accepted_count, settings, is_created=not existing)
    sys.exit(1 if table.report.row_count else 0)


replay.params += [option for option in create.params if option.name in COMMANDS["create"].named_by_name]


def _echo_notice(text: str) -> None:
    click.echo(escape_text(text), err=True)


def _echo_progress(text: str) -> None:
    if sys.stderr.isatty():
        _echo_notice(text)


def _check_feature_options(features: Path | None, windows: list[float], files: tuple[Path, ...]) -> None:
    if bool(features) != bool(windows) or len(windows) > WINDOWS_MAX:
        raise click.UsageError(
            f"--features and --windows go together, with up to {WINDOWS_MAX} windows such as 1h,1d"
        )
    if not features:
        return
    if features.suffix.lower() not in FEATURE_SUFFIXES:
        raise click.UsageError(f"the name for --features must end in {' or '.join(FEATURE_SUFFIXES)}")
    if not os.access(features.parent, os.W_OK):
        raise click.UsageError(
            f"the directory of --features, {str(features.parent)!r}, is missing or read-only"
        )
    if features.exists() and any(map(features.samefile, files)):
        raise click.UsageError(f"--features names an input file, {str(features)!r}; choose another name")


def _assign_roles(kind: str, columns: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    if kind == "events":
        if any(role.startswith(TAG_ROLE_PREFIX) for role in columns):
            raise click.UsageError("an events counter has no tags; use --key and --item")
        key = columns.get("key", columns.get("user"))
        if key is None:
            raise click.UsageError("an events counter needs --key, the column of the card or such")
        if columns.get("user", key) not in (key, columns.get("item")):
            _echo_notice(
                "An events counter has no users, so --user is not read. --item counts them for each key."
            )
        return {role: names for role, names in columns.items() if role != "user"} | {"key": key}
    if any(role in columns for role in _EVENTS_ONLY_ROLES):
        raise click.UsageError(f"--value, --item and --event-id need an events counter, and this is {kind}")
    if "user" not in columns:
        raise click.UsageError("name the column of the users' ids with --user, or pass --kind events")
    return columns


def _read_files(
    table: EventTable, files: tuple[Path, ...], settings: Mapping[str, Any], stored: StoredEvents | None
) -> TimeRange:
    for number, path in enumerate(files, 1):
        _echo_progress(f"Reading {path} ({number} of {len(files)})")
        if not table.read_file(path):
            _echo_notice(f"{path} has no rows.")
    _echo_progress("Sorting")
    if settings["clock"] == "event":  # a wall clock does not depend on the files' times
        table.reject_outliers(settings.get("max_window", settings.get("window", 0)))
    table.sort_events(generate_event_ids=settings["kind"] == "events", stored=stored)
    if time_range := table.get_time_range():
        return time_range
    raise ReplayError(
        "every time is in the future; check --time, --time-format and --tz"
        if table.event_count
        else "the files have no events to load"
    )


def _create_counter(client: Client, counter: str, inferred: dict[str, Any]) -> Mapping[str, Any]:
    settings = client.create(counter, **inferred)
    _echo_notice(f"Created {counter!r}: {format_field('', inferred)}.")
    return settings


def _echo_summary(
    counter: str,
    table: EventTable,
    time_range: TimeRange,
    accepted_count: int,
    settings: Mapping[str, Any],
    is_created: bool,
) -> None:
    first, last = to_seconds(time_range.first_us), to_seconds(time_range.last_us)
    max_window = settings.get("max_window", settings["window"])
    if last - first > max_window:
        _echo_notice(
            f"The files span more than the {format_field('window', max_window)} that {counter!r} keeps."
        )
    if settings["clock"] == "wall" and ErrorCode.TOO_OLD in table.report.rejections:
        _echo_notice(f"{counter!r} follows the server's clock. For old events, name a new counter.")
    if is_json_output():
        refused = [asdict(rejection) for rejection in table.report.rejections.values()]
        echo_json(
            {
                "accepted": accepted_count,
                "refused": refused,
                "first": first,
                "last": last,
                "created": is_created,
            }
        )
    else:
        period = f"The files run from {format_time(first)} to {format_time(last)}."
        click.echo(escape_text(f"Loaded {format_event_count(accepted_count)} into {counter!r}. {period}"))
