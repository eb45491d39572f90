"""The temporary DuckDB database that reads and sorts the files, and helpers that build its SQL."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection

MEMORY_LIMIT = "512MB"  # above it, DuckDB spills to the temporary directory
_THREADS_MAX = 4  # each thread needs its own share of MEMORY_LIMIT


@contextmanager
def open_temporary_database() -> Iterator[tuple[Database, Path]]:
    """Yields a database that never downloads an extension, and its directory, which is removed on exit."""
    with tempfile.TemporaryDirectory(prefix="footfall-replay-") as directory:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "threads": min(os.cpu_count() or 1, _THREADS_MAX),
            "temp_directory": f"{directory}/spill",
        }
        with duckdb.connect(config=config) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield database, Path(directory)


def clear_csv_rejects(database: Database) -> None:
    """Every `read_csv` scan with `store_rejects` appends to these tables."""
    database.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")


def get_column_types(database: Database, relation: str) -> dict[str, str]:
    """Maps each column of `relation`, a table or a query, to its SQL type."""
    return {name: type_name for name, type_name, *_ in database.execute(f"DESCRIBE {relation}").fetchall()}


def quote_literal(text: str) -> str:
    """Returns an SQL string constant, for views and format arguments, which take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(quote_literal, texts))}]"


def build_coalesce(expressions: Iterable[str]) -> str:
    """DuckDB evaluates each argument only for the rows that are still NULL."""
    return f"coalesce({', '.join([*expressions, 'NULL'])})"
