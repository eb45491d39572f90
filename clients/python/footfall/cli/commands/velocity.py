"""The subcommands that decide on, remove and list the events of a key."""

import sys
from dataclasses import asdict, fields
from itertools import islice
from typing import Any

import click

from footfall.arguments import Limit
from footfall.cli.command_factory import build_command
from footfall.cli.connection import connect, is_json_output
from footfall.cli.output import echo_json, echo_result, echo_table, format_field
from footfall.cli.parameter_types import COUNT, ID
from footfall.cli.time_range import resolve_range
from footfall.results import Decision, Event, Stats
from footfall_protocol.ids import Id

_DECLINED_EXIT_STATUS = 3  # 1 is a failure and 2 is a usage error
_PAGE_SIZE_MAX = 5000


@build_command("check", exclude=("item",))
@click.option("--item", type=ID, multiple=True, help="The event's item. Give it once, or once for each key.")
def check(counter: str, keys: tuple[Id, ...], item: tuple[Id, ...], **named: Any) -> None:
    """The exit status is 0 if the event was allowed and 3 if it was declined.

    A limit is a window and bounds: --limit 1h,count=3,sum=1000. A final key=KEY applies it to one key.
    """
    if len(item) not in (0, 1, len(keys)):
        raise click.UsageError(f"--item is given {len(item)} times; give it once, or once for each key")
    limits = named.pop("limits") or []
    with connect() as client:
        decision = client.check(
            counter, keys, limits=limits, item=item[0] if len(item) == 1 else item or None, **named
        )
    if is_json_output():
        echo_json(_convert_decision(decision, limits, keys))
    else:
        _echo_decision(decision)
    sys.exit(0 if decision else _DECLINED_EXIT_STATUS)


def _convert_decision(decision: Decision, limits: list[Limit], keys: tuple[Id, ...]) -> dict[str, Any]:
    """Returns `decision` in the shape of the server's reply."""
    return {
        "allowed": decision.allowed,
        "exceeded": [[limits.index(limit), keys.index(key)] for limit, key in decision.exceeded],
        "retry_after": decision.retry_after,
        "previous": list(decision.previous.values()),
        "stats": [list(map(asdict, by_window.values())) for by_window in decision.stats.values()],
    }


def _echo_decision(decision: Decision) -> None:
    if decision:
        click.echo("allowed")
    elif decision.retry_after is None:
        click.echo("declined; waiting will not help")
    else:
        click.echo(f"declined; retry after {format_field('window', decision.retry_after)}")
    for limit, key in decision.exceeded:
        bounds = {name: value for name, value in asdict(limit).items() if value is not None and name != "key"}
        click.echo(f"{format_field('key', key)} would exceed: {format_field('', bounds)}")
    rows = [
        {"key": key, **asdict(stats)}
        for key, by_window in decision.stats.items()
        for stats in by_window.values()
    ]
    if rows:
        echo_table(rows, ["key", *(field.name for field in fields(Stats))])


@build_command("retract")
def retract(**arguments: Any) -> None:
    """Prints how many of KEYS held it."""
    with connect() as client:
        echo_result({"removed": client.retract(**arguments)}, is_json_output())


@build_command("events", exclude=("limit",))
@click.option("--limit", type=COUNT, default=100, metavar="N", help="The most events. Default: 100.")
def events(limit: int, **arguments: Any) -> None:
    with connect() as client:
        zone = resolve_range(client, arguments)
        listing = client.events(**arguments, page_size=min(limit + 1, _PAGE_SIZE_MAX))
        rows = list(map(asdict, islice(listing, limit)))
        has_more = next(listing, None) is not None
    if is_json_output():
        echo_json(rows)
    else:
        echo_table(rows, [field.name for field in fields(Event)], zone)
    if has_more:
        click.echo(f"There are more than {limit:,} events; raise --limit to list them.", err=True)
