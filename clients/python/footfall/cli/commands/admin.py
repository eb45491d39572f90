"""The subcommands that manage counters and inspect the server."""

from typing import Any

import click

from footfall.cli.command_factory import build_command
from footfall.cli.connection import connect, is_json_output
from footfall.cli.output import echo_json, echo_result, echo_table


@build_command("create")
def create(**arguments: Any) -> None:
    with connect() as client:
        echo_result(client.create(**arguments), is_json_output())


@build_command("alter")
def alter(**arguments: Any) -> None:
    with connect() as client:
        echo_result(client.alter(**arguments), is_json_output())


@build_command("drop")
def drop(counter: str) -> None:
    with connect() as client:
        client.drop(counter)
    echo_result({"dropped": counter}, is_json_output())


@build_command("counters")
def counters() -> None:
    with connect() as client:
        rows = client.counters()
    if is_json_output():
        echo_json(rows)
    elif rows:
        echo_table(rows, ["name", "kind", "window", "max_window", "bucket", "clock"])
    else:
        click.echo("No counters yet. Make one with: footfall create NAME")


@build_command("info", exclude=("counter",))
@click.argument("counter", required=False)
def info(counter: str | None) -> None:
    with connect() as client:
        echo_result(client.info(counter), is_json_output())


@build_command("ping")
def ping() -> None:
    with connect() as client:
        reply = client.ping()
    if is_json_output():
        echo_json(reply)
    else:
        click.echo(reply)
