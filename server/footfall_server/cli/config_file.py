"""The TOML file: any flag as a key, and a table for each counter and token that it declares."""

import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from footfall_protocol.arguments import DURATION, TEXT
from footfall_protocol.commands import ACCESS_LEVELS, COMMANDS
from footfall_protocol.errors import RefusedError
from footfall_protocol.times import parse_duration
from footfall_server.auth import Grant
from footfall_server.declared_counters import DeclaredCounters, resolve_declared_settings
from footfall_server.errors import ConfigError

_CREATE = COMMANDS["create"]


class TokenTable(NamedTuple):
    file: Path
    grant: Grant


def read_config(path: Path, flags: Collection[str]) -> tuple[dict[str, Any], DeclaredCounters]:
    """Returns the values that the file at `path` gives to `flags`, by name, and the counters that it declares."""
    with _open_config(path) as document:
        values = _normalize_names(document, [*flags, "counters", "tokens"], "the file")
        values.pop("tokens", None)
        counters = _check_tables("counters", values.pop("counters", {}))
        return values, {name: _read_counter(name, table) for name, table in counters.items()}


def read_token_tables(path: Path) -> list[TokenTable]:
    with _open_config(path) as document:
        return [
            _read_token_table(path.parent, name, table)
            for key, tables in document.items()
            if key.lower() == "tokens"
            for name, table in _check_tables("tokens", tables).items()
        ]


@contextmanager
def _open_config(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the parsed file. A ValueError in the `with` block also becomes a ConfigError that names `path`."""
    try:
        yield tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f'{path} is not valid TOML: {error}. Write `name = 1.5` or `name = "text"`, and `#` before a comment'
        ) from error
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from error


def _check_tables(section: str, tables: object) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError(f"declare each of the {section} as a table: [{section}.NAME]")
    return tables


def _read_token_table(directory: Path, name: str, table: dict[str, Any]) -> TokenTable:
    heading = f"[tokens.{name}]"
    values = _normalize_names(table, ("file", "access", "counters"), heading)
    if not isinstance(values.get("file"), str):
        raise ValueError(f'{heading} needs `file = "PATH"`, a file with one token a line')
    if (access := str(values.get("access")).strip().lower()) not in ACCESS_LEVELS:
        raise ValueError(
            f"{heading} needs `access`, one of: {', '.join(ACCESS_LEVELS)}; it has {values.get('access', 'none')!r}"
        )
    patterns = values.get("counters", "*")
    patterns = patterns if isinstance(patterns, list) else [patterns]
    if not (patterns and all(isinstance(pattern, str) and pattern.strip() for pattern in patterns)):
        raise ValueError(f'`counters` of {heading} must be names or patterns, such as ["game.*"]')
    file = directory / Path(values["file"].strip()).expanduser()
    return TokenTable(file, Grant(name, access, tuple(map(str.strip, patterns))))


def _normalize_names(table: dict[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in known:
            raise ValueError(f"{where} has an unknown setting {key!r}; there are: {', '.join(known)}")
        if name in values:
            raise ValueError(f"{where} sets {name} twice")
        values[name] = value
    return values


def _read_counter(name: str, table: dict[str, Any]) -> dict[str, Any]:
    named = _normalize_names(table, _CREATE.named_by_name, f"[counters.{name}]")
    try:
        for setting, value in named.items():
            argument_type = _CREATE.named_by_name[setting].type
            if isinstance(value, str) and argument_type is DURATION:
                named[setting] = parse_duration(value)
            elif isinstance(value, str) and argument_type is TEXT:
                named[setting] = value.strip().lower()
        resolve_declared_settings(name, named)
    except ValueError as error:
        raise ValueError(
            f"[counters.{name}]: {error.message if isinstance(error, RefusedError) else error}"
        ) from error
    return named
