"""The subcommands that move a counter's data between servers."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgpack

from footfall.cli.command_factory import build_command
from footfall.cli.connection import EXISTING_FILE, add_connection_options, connect, is_json_output, read_token
from footfall.cli.output import echo_json, escape_text
from footfall.cli.parameter_types import DURATION
from footfall.client import Client
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, FootfallError

_EXPORT_ATTEMPTS = 3


@build_command("export")
def export(counter: str, since: float | None) -> None:
    """Writes the chunks to standard output, and the --since of the next export to standard error."""
    if sys.stdout.isatty():
        raise click.UsageError("an export is binary; redirect it to a file, or pipe it to footfall merge")
    as_of = None
    with connect() as client:
        for page in client.export(counter, since=since):
            as_of = page["as_of"] if as_of is None else as_of
            click.echo(msgpack.packb(page), nl=False)
    if is_json_output():
        echo_json({"as_of": as_of}, err=True)
    else:
        click.echo(f"exported as of {as_of}", err=True)


@click.command()
@click.argument("counter")
@click.argument("files", nargs=-1, required=True, type=click.File("rb"))
@add_connection_options
def merge(counter: str, files: tuple[BinaryIO, ...]) -> None:
    """Add exported data to a counter. A FILE of - is standard input."""
    chunk_count = 0
    with connect() as client:
        for file in files:
            for chunk in _read_chunks(file):
                client.merge(counter, chunk)
                chunk_count += 1
    if is_json_output():
        echo_json({"chunks": chunk_count})
    else:
        click.echo(f"chunks merged: {chunk_count:,}")


def _read_chunks(file: BinaryIO) -> Iterator[bytes]:
    is_complete, pages = False, msgpack.Unpacker(file, max_buffer_size=2**24)
    try:
        for page in pages:
            yield page["chunk"]
            is_complete = page["cursor"] is None
    except ValueError, TypeError, KeyError, msgpack.UnpackException:
        is_complete = False
    if not is_complete:
        raise click.ClickException(f"{file.name!r} is not a whole export; run footfall export again")


@dataclass
class _Source:
    address: str
    client: Client
    since: float | None = None

    def copy_changes(self, counter: str, target: Client, attempts: int = _EXPORT_ATTEMPTS) -> int:
        """Merges what may have changed into `target`, and returns its size in bytes."""
        as_of, size = None, 0
        try:
            for page in self.client.export(counter, since=self.since):
                as_of = page["as_of"] if as_of is None else as_of
                target.merge(counter, page["chunk"])
                size += len(page["chunk"])
        except FootfallError as error:
            if error.code == ErrorCode.CURSOR_EXPIRED and attempts > 1:
                return self.copy_changes(counter, target, attempts - 1)
            raise
        self.since = as_of
        return size


@click.command()
@click.argument("counter")
@click.option("--from", "addresses", multiple=True, required=True, metavar="HOST:PORT", help="A source.")
@click.option("--every", type=DURATION, help="Keep pulling at this interval, until a source fails.")
@click.option("--from-token-file", type=EXISTING_FILE, help="The sources' token. Default: the target's.")
@add_connection_options
def pull(counter: str, addresses: tuple[str, ...], every: float | None, from_token_file: Path | None) -> None:
    """Keep one total of a counter that several servers hold.

    The total is on --server. If the counter is not there, it is created with a source's settings.
    """
    if every == 0:
        raise click.UsageError("--every must be above zero")
    token_override = {"token": read_token(from_token_file)} if from_token_file else {}
    with ExitStack() as exit_stack:
        target = exit_stack.enter_context(connect())
        sources = [
            _Source(address, exit_stack.enter_context(connect(address=address, **token_override)))
            for address in addresses
        ]
        target.ping()
        complete_since = time.monotonic()
        while True:
            started_at = time.monotonic()
            server = target.info()
            if server["storage"] == "memory" and server["uptime"] < started_at - complete_since:
                complete_since = started_at  # the target restarted and lost what it had been sent
                for source in sources:
                    source.since = None
            _pull_once(counter, sources, target)
            if every is None:
                return
            time.sleep(max(0, started_at + every - time.monotonic()))


def _pull_once(counter: str, sources: list[_Source], target: Client) -> None:
    sizes, failures = {}, []
    for source in sources:
        try:
            if source.since is None:
                _create_missing_counter(counter, source.client, target)
            sizes[source.address] = source.copy_changes(counter, target)
        except FootfallError as error:
            failures.append(f"pulling from {source.address} failed: {error}")
    if failures:
        raise click.ClickException(escape_text("the total is incomplete; " + "; ".join(failures)))
    if is_json_output():
        echo_json({"bytes": sizes})
    else:
        summary = ", ".join(f"{size:,} bytes from {address}" for address, size in sizes.items())
        click.echo(escape_text(f"pulled {summary}"))


def _create_missing_counter(counter: str, source: Client, target: Client) -> None:
    if all(existing["name"] != counter for existing in target.counters()):
        source_info = source.info(counter)
        settings: dict[str, Any] = {
            name: value for name, value in source_info.items() if name in COMMANDS["create"].named_by_name
        }
        target.create(counter, **settings)
