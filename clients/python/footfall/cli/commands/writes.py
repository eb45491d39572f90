"""The subcommands that send events."""

import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import click

from footfall.cli.command_factory import build_command
from footfall.cli.connection import connect, is_json_output
from footfall.cli.input_ids import get_input_ids
from footfall.cli.output import echo_json, echo_stats, escape_text
from footfall.client import Client
from footfall.errors import WriteError
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import Id


@build_command("record")
def record(counter: str, users: tuple[Id, ...], **named: Any) -> None:
    """Without USERS, reads one id a line from standard input."""
    _stream_writes(Client.record, counter, get_input_ids(users), named)


@build_command("add")
def add(counter: str, keys: tuple[Id, ...], windows: list[float] | None, **named: Any) -> None:
    """Without KEYS, reads one key a line from standard input. With --windows, prints the key's stats."""
    if windows is None:
        _stream_writes(Client.add, counter, get_input_ids(keys), named)
    elif len(keys) != 1:
        raise click.UsageError(f"--windows takes exactly one key, not {len(keys)}")
    else:
        with connect() as client:
            echo_stats(client.add(counter, keys[0], windows=windows, **named), is_json_output())


@build_command("leave")
def leave(counter: str, users: tuple[Id, ...], **named: Any) -> None:
    """Without USERS, reads one id a line from standard input."""
    with connect() as client:
        _echo_summary(client.leave(counter, get_input_ids(users), **named), {})


def _stream_writes(
    write: Callable[..., object], counter: str, ids: Iterable[Id], named: dict[str, Any]
) -> None:
    """Calls `write` for each of `ids` as it arrives, since the input may never end."""
    failed: Counter[str] = Counter()
    sent_count = 0

    def count_failure(error: WriteError) -> None:
        if error.code not in failed:
            click.echo(escape_text(f"Error: {error.code}: {error.message}"), err=True)
        failed[error.code] += error.count

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that buffered events are flushed
    with suppress(WriteError), connect(on_error=count_failure) as client:
        _check_counter_exists(client, counter)  # fails now, not at the end of the input
        for id_value in ids:
            write(client, counter, id_value, **named)
            sent_count += 1
    _echo_summary(sent_count - failed.total(), failed)


def _check_counter_exists(client: Client, counter: str) -> None:
    client.ping()
    try:
        client.info(counter)
    except RefusedError as error:
        if error.code != ErrorCode.UNAUTHORIZED:  # a `send` token may write without access to `info`
            raise


def _echo_summary(accepted: int, refused: Mapping[str, int]) -> None:
    if is_json_output():
        echo_json({"accepted": accepted, "refused": refused})
    else:
        click.echo(
            ", ".join([f"{accepted:,} accepted", *(f"{count:,} {code}" for code, count in refused.items())])
        )
    if refused:
        sys.exit(1)
