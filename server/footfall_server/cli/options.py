"""The flags of `footfall-server`. Each can also be a `FOOTFALL_*` variable or a key of the config file."""

import re
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import click
import platformdirs

from footfall_protocol import DEFAULT_PORT
from footfall_server.cli.config_file import read_config
from footfall_server.engine.snapshot_policy import SNAPSHOT_BYTES_MIN
from footfall_server.errors import ConfigError
from footfall_server.limits import Limits

DECLARED_COUNTERS_KEY = "footfall.counters"  # in the context's meta

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)


def _parse_size(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d{1,2})?) *(?:([kmgt])(i?)b?|b)?", str(value).strip().lower())
    if match:
        number, prefix, binary = match.groups()
        if size := int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")):
            return size
    raise ValueError(f"{value!r} is not a size; write bytes, or a number with a unit such as 512MiB or 2GB")


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    if path is None:
        return None
    options = {option.name: option for option in OPTIONS if option.name and option.name != "config"}
    try:
        values, context.meta[DECLARED_COUNTERS_KEY] = read_config(path, options)
        for name, value in values.items():
            if isinstance(value, list | dict):
                raise ConfigError(f"{path}: {name} takes one value")
            # As text, so that it is checked just as a flag is. A path is relative to the file.
            is_path = isinstance(options[name].type, click.Path)
            values[name] = path.parent / Path(str(value)).expanduser() if is_path else str(value)
    except ConfigError as error:
        raise click.ClickException(str(error)) from error
    context.default_map = values
    return path


class _Option(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Ignores a link such as FOOTFALL_PORT=tcp://10.0.0.1:7440, which Kubernetes sets for a Service's name."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


def _define_option(name: str, help_text: str, **settings: Any) -> click.Option:
    return _Option([f"--{name}"], help=help_text, show_default="default" in settings, **settings)


def _create_limit_options() -> list[click.Option]:
    return [
        _define_option(
            limit.name.replace("_", "-"),
            limit.metadata["help"],
            type=_parse_size if "bytes" in limit.name else click.IntRange(1),
            metavar="SIZE" if "bytes" in limit.name else "N",
            **({} if limit.default is MISSING else {"default": limit.default}),
        )
        for limit in fields(Limits)
    ]


OPTIONS = [
    _define_option(
        "config",
        "A TOML file of settings, counters and tokens.",
        type=_FILE,
        callback=_load_config,
        is_eager=True,
    ),
    _define_option("host", "The address to listen on.", default="127.0.0.1"),
    _define_option("port", "The TCP port; 0 picks a free one.", type=_PORT, default=DEFAULT_PORT),
    _define_option(
        "http-port", "The port of the dashboard, metrics and JSON.", type=_PORT, default=DEFAULT_PORT + 1
    ),
    _define_option("no-http", "Serve no HTTP.", is_flag=True),
    _define_option(
        "data", "The data directory.", type=_DIRECTORY, default=platformdirs.user_data_path("footfall")
    ),
    _define_option("memory", "Keep nothing on disk.", is_flag=True),
    _define_option("compile", "Fill the cache of compiled code, and exit.", is_flag=True),
    _define_option("backup", "Copy the data directory to this new one, and exit.", type=_DIRECTORY),
    _define_option(
        "snapshot-bytes",
        "Take a snapshot once the journal has grown to this size.",
        type=_parse_size,
        metavar="SIZE",
        default=SNAPSHOT_BYTES_MIN,
    ),
    _define_option("nats", "Join a cluster on these NATS servers.", metavar="URL[,URL...]"),
    _define_option("cluster", "The cluster's name.", metavar="NAME"),
    _define_option(
        "partitions",
        "Its number of partitions, which can never change.",
        type=click.IntRange(1, 256),
        metavar="N",
    ),
    _define_option("hold", "The partitions that this node holds, from 0. Default: all.", metavar="N[,N...]"),
    _define_option(
        "nats-replicas", "The copies that NATS keeps of a new cluster.", type=click.IntRange(1, 5), default=3
    ),
    _define_option(
        "recover", "Restore these partitions after NATS has lost data, and exit.", metavar="N[,N...]"
    ),
    _define_option(
        "accept-loss", "With --recover: continue even if acknowledged writes are lost.", is_flag=True
    ),
    _define_option(
        "nats-creds", "A NATS credentials file. A password or a token goes in the URL.", type=_FILE
    ),
    _define_option("nats-tls-ca", "A PEM file of the authorities to verify NATS against.", type=_FILE),
    _define_option("nats-tls-cert", "A PEM certificate chain to present to NATS.", type=_FILE),
    _define_option("nats-tls-key", "Its private key, unless that is in the same file.", type=_FILE),
    _define_option("token-file", "A file with the token for full access. Or set FOOTFALL_TOKEN.", type=_FILE),
    _define_option(
        "read-token-file", "A file with a token that may only read. Or set FOOTFALL_READ_TOKEN.", type=_FILE
    ),
    _define_option("insecure", "Listen beyond loopback without a token.", is_flag=True),
    _define_option("tls-cert", "A PEM certificate chain, to serve TLS on both ports.", type=_FILE),
    _define_option("tls-key", "Its private key, unless that is in the same file.", type=_FILE),
    _define_option(
        "log-level",
        "The lowest level of message that is logged.",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
    ),
    *_create_limit_options(),
]
