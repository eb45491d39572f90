"""The options that select the server. They are accepted before or after the subcommand."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy import ssl

import click

from footfall.cli.parameter_types import DURATION
from footfall.cli.repeated_options import RepeatedOptionError
from footfall.client import Client
from footfall.options import DEFAULT_ADDRESS, Options, get_default_address

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS: dict[str, dict[str, Any]] = {
    "--server": {
        "metavar": "HOST:PORT",
        "multiple": True,  # only `forget` accepts several; see `build_client_options`
        "help": f"The server, or several with commas. Default: FOOTFALL_SERVER, or {DEFAULT_ADDRESS}.",
    },
    "--token-file": {
        "type": EXISTING_FILE,
        "help": "A file that holds the access token. Default: FOOTFALL_TOKEN.",
    },
    "--tls": {"is_flag": True, "help": "Use TLS, and verify the server's certificate."},
    "--tls-ca": {"type": EXISTING_FILE, "help": "Use TLS, and trust the authorities in this PEM file."},
    "--timeout": {"type": DURATION, "help": "How long to wait for each answer. Default: 10s."},
    "--json": {"is_flag": True, "help": "Print JSON."},
}


def _store_option(context: click.Context, parameter: click.Parameter, value: object) -> None:
    """`context.meta` is shared by the group and its subcommand."""
    key = f"footfall.{parameter.name}"
    if isinstance(value, tuple):
        context.meta[key] = context.meta.get(key, ()) + value
    elif value is not None and value is not False:
        if key in context.meta and value is not True:
            raise RepeatedOptionError(parameter.opts[0])
        context.meta[key] = value


def _get_option(name: str) -> Any:
    return click.get_current_context().meta.get(f"footfall.{name}")


def add_connection_options[F: Callable[..., Any]](command: F) -> F:
    """Adds the shared options to a command. `connect` and `is_json_output` read them."""
    for flag, settings in reversed(_OPTIONS.items()):
        command = click.option(flag, expose_value=False, callback=_store_option, **settings)(command)
    return command


def is_json_output() -> bool:
    return bool(_get_option("json"))


def read_token(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig").strip()
    except OSError, UnicodeError:
        token = ""
    if not token:
        raise click.ClickException(f"{str(path)!r} holds no token; write it there as one line of UTF-8 text")
    return token


def _build_tls_option() -> bool | ssl.SSLContext:
    if not (ca_file := _get_option("tls_ca")):
        return bool(_get_option("tls"))
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise click.ClickException(f"{str(ca_file)!r} holds no PEM certificate") from None


def get_server_addresses() -> list[str]:
    """Returns one entry per `--server`. An entry with commas is a failover list."""
    return list(_get_option("server") or [get_default_address()])


def build_client_options(address: str | None = None) -> Options:
    if address is None:
        address, *other_addresses = get_server_addresses()
        if other_addresses:
            raise RepeatedOptionError("--server")
    token_file, timeout = _get_option("token_file"), _get_option("timeout")
    return Options(
        address,
        token=read_token(token_file) if token_file else None,
        tls=_build_tls_option(),
        timeout=Options.timeout if timeout is None else timeout,
        fail_fast=True,
    )


def connect(address: str | None = None, **overrides: Any) -> Client:
    """Returns a client for `address`, or for the single `--server`. `overrides` are arguments of `Client`."""
    return Client(**vars(build_client_options(address)) | overrides)
