"""Reads ids from a command's arguments, or else from standard input."""

import io
import sys
from collections.abc import Iterable, Iterator

import click

from footfall_protocol.ids import Id


def get_input_ids(ids: tuple[Id, ...]) -> Iterable[Id]:
    if not ids and sys.stdin.isatty():
        raise click.UsageError("give ids as arguments, or pipe them in, one a line")
    return ids or _read_lines()


def _read_lines() -> Iterator[str]:
    try:
        yield from filter(None, map(str.strip, io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig")))
    except UnicodeDecodeError:
        raise click.ClickException("standard input is not UTF-8; convert it with iconv") from None
