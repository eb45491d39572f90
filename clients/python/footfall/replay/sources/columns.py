"""Matches the requested column names against those of a file."""

import unicodedata
from collections.abc import Iterable, Sequence

from footfall.replay.errors import ReplayError
from footfall.replay.sources.base import InputFile

HEAD_LINE_COUNT = 50  # a header must be among this many leading lines
_LISTED_NAMES_MAX = 40


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def count_requested_names(file: InputFile, names: Iterable[str]) -> int:
    normalized_names = set(map(normalize_name, names))
    return sum(normalize_name(column) in normalized_names for column in file.schema.flags_by_column)


def has_requested_names(file: InputFile, names: Iterable[str]) -> bool:
    return count_requested_names(file, names) == len(file.schema.flags_by_column)


def find_column_indexes(file: InputFile, names: Sequence[str], hint: str = "") -> dict[str, int]:
    """Maps each requested column to its index in `names`. An exact match wins over a case-insensitive one."""
    indexes = {}
    for column, flag in file.schema.flags_by_column.items():
        matches = [index for index, name in enumerate(names) if name == column] or [
            index for index, name in enumerate(names) if normalize_name(name) == normalize_name(column)
        ]
        if len(matches) != 1:
            problem = "more than one column" if matches else "no column"
            listed = ", ".join(repr(name[:60]) for name in names[:_LISTED_NAMES_MAX]) or "none"
            raise ReplayError(
                f"{file.name} has {problem} {column!r} for {flag}; its columns are: {listed}{hint}"
            )
        indexes[column] = matches[0]
    return indexes


def find_numbered_columns(file: InputFile, first_row: Sequence[str]) -> dict[str, int] | None:
    """Returns the indexes if every requested column is a 1-based number within `first_row`, else None."""
    if first_row == [str(index) for index in range(len(first_row))]:
        return None  # the header that pandas writes for unnamed columns
    indexes = {str(index + 1): index for index in range(len(first_row))}
    columns = file.schema.flags_by_column
    return {column: indexes[column] for column in columns} if columns.keys() <= indexes.keys() else None


def find_header_columns(file: InputFile, header: Sequence[str]) -> dict[str, int]:
    """`find_column_indexes` for formats in which the header is optional."""
    hint = ". Without a header, pass numbers: --user 1 --time 2"
    return find_column_indexes(file, header, "" if count_requested_names(file, header) else hint)
