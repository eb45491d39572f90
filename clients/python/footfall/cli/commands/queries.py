"""The subcommands that query a counter."""

import shutil
import sys
from dataclasses import asdict
from functools import partial
from typing import Any

import click

from footfall.cli.chart import render_chart
from footfall.cli.command_factory import build_command
from footfall.cli.connection import connect, is_json_output
from footfall.cli.input_ids import get_input_ids
from footfall.cli.output import (
    echo_aligned_rows,
    echo_json,
    echo_result,
    echo_stats,
    echo_table,
    escape_text,
    format_field,
    format_period,
    format_time,
)
from footfall.cli.time_range import resolve_range
from footfall.results import Cohort
from footfall_protocol.ids import Id, format_id


@build_command("count")
def count(**arguments: Any) -> None:
    """Prints the bare number. Warnings go to standard error."""
    with connect() as client:
        zone = resolve_range(client, arguments)
        result = client.count(**arguments)
    if is_json_output():
        echo_json(vars(result))
        return
    click.echo(int(result))
    if not result.exact:
        click.echo(f"An estimate, with a standard error of {result.error:.2%}.", err=True)
    is_range = any(arguments[name] is not None for name in ("since", "day", "week", "month"))
    if is_range and result.data_since is not None and result.data_since > result.start:
        click.echo(f"The counter's history begins at {format_time(result.data_since, zone)}.", err=True)


@build_command("users", exclude=("limit",))
def users(**arguments: Any) -> None:
    """Prints one id a line."""
    with connect() as client:
        resolve_range(client, arguments)
        user_ids = client.users(**arguments)
        if is_json_output():
            echo_json(list(user_ids))
        else:
            sys.stdout.writelines(f"{escape_text(format_id(user))}\n" for user in user_ids)
            sys.stdout.flush()  # here, click ends quietly on a closed pipe


@build_command("online")
def online(users: tuple[Id, ...], **arguments: Any) -> None:
    """Without USERS, reads one id a line from standard input."""
    user_ids = list(get_input_ids(users))
    with connect() as client:
        resolve_range(client, arguments)
        flags = client.online(users=user_ids, **arguments)
    if is_json_output():
        echo_json(flags)
    else:
        rows = [{"user": user, "online": flag} for user, flag in zip(user_ids, flags, strict=True)]
        echo_table(rows, ["user", "online"])


@build_command("stats")
def stats(**arguments: Any) -> None:
    with connect() as client:
        echo_stats(client.stats(**arguments), is_json_output())


@build_command("series")
@click.option("--table", is_flag=True, help="Print every point instead of a chart.")
def series(table: bool, **arguments: Any) -> None:
    with connect() as client:
        zone = resolve_range(client, arguments)
        points = client.series(**arguments)
    format_point = partial(format_period, zone=zone, step=arguments["step"])
    if is_json_output():
        echo_json(points)
    elif table or not points:
        echo_table(
            [{"time": format_point(time), "count": count} for time, count in points], ["time", "count"]
        )
    else:
        click.echo(render_chart(points, shutil.get_terminal_size().columns, format_point))


@build_command("peak")
def peak(**arguments: Any) -> None:
    with connect() as client:
        zone = resolve_range(client, arguments)
        result = asdict(client.peak(**arguments))
    if not is_json_output():
        result["at"] = format_period(result["at"], zone, arguments["step"])
    echo_result(result, is_json_output())


@build_command("retention")
@click.option("--counts", is_flag=True, help="Print numbers of users instead of shares.")
def retention(counts: bool, **arguments: Any) -> None:
    """Prints a row for each cohort. Column +N is the share that was active N periods later."""
    arguments["step"] = "day" if arguments["step"] is None else arguments["step"]
    with connect() as client:
        zone = resolve_range(client, arguments)
        result = client.retention(**arguments)
    if is_json_output():
        echo_json(asdict(result))
        return
    width = max((len(cohort.returned) for cohort in result.cohorts), default=0)
    rows = [["COHORT", "SIZE", *(f"+{number}" for number in range(1, width + 1))]]
    for cohort in result.cohorts:
        cells = _format_returned(cohort, counts) + [""] * (width - len(cohort.returned))
        rows.append([format_period(cohort.start, zone, arguments["step"]), f"{cohort.size:,}", *cells])
    echo_aligned_rows(rows, [False] + [True] * (width + 1))


def _format_returned(cohort: Cohort, as_counts: bool) -> list[str]:
    if as_counts:
        return [f"{count:,}" for count in cohort.returned]
    return [f"{count / cohort.size:.1%}" if cohort.size else "-" for count in cohort.returned]


@build_command("top")
def top(**arguments: Any) -> None:
    names = arguments["by"] or ["key"]
    if len(names) == 1 and arguments["by"]:
        arguments["by"] = names[0]
    with connect() as client:
        resolve_range(client, arguments)
        ranking = client.top(**arguments)
    if is_json_output():
        echo_json(ranking)
        return
    rows = [[*(escape_text(name.upper()) for name in names), "COUNT"]]
    for key, count in ranking:
        values = key if isinstance(key, tuple) else [key]
        rows.append([*(format_field("key", value) for value in values), f"{count:,}"])
    echo_aligned_rows(rows, [False] * len(names) + [True])


@build_command("last_seen")
def last_seen(**arguments: Any) -> None:
    with connect() as client:
        time = client.last_seen(**arguments)
    if is_json_output():
        echo_json(time)
    else:
        click.echo("not seen" if time is None else format_field("time", time))
