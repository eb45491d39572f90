"""The interface of a source: one input file as an SQL table."""

import glob
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from footfall.replay.database import Database, quote_literal
from footfall.replay.schema import InputSchema


@dataclass(frozen=True)
class InputFile:
    """DuckDB reads only `copy_path`, so a user's file name is never interpreted as a glob or a URL."""

    name: str
    copy_path: Path  # decompressed, and UTF-8 if it is text
    database: Database
    schema: InputSchema

    @property
    def path_sql(self) -> str:
        return quote_literal(glob.escape(str(self.copy_path)))


@dataclass(frozen=True)
class Cell:
    """SQL for a cell's text, and for whether it was stored as text rather than as a float or other type."""

    text: str
    is_text: str = "true"


class Source:
    table: str  # SQL
    cells: dict[str, Cell]  # by requested column name
    is_skipped = "false"  # SQL: the row is no event and no error
    is_unparsed = "false"  # SQL: the row is invalid for `unparsed_reason`
    unparsed_reason: str | None = None
    may_be_spreadsheet_export = False

    def __init__(self, file: InputFile) -> None:
        self.file = file

    def list_input_columns(self) -> list[tuple[str, str]]:
        """Returns the name and SQL of each column that `--features` copies from `table`."""
        return [(name, cell.text) for name, cell in self.cells.items()]

    def collect_malformed_lines(self) -> list[tuple[str, str]]:
        """Returns the location and text of each line that the last scan of `table` omitted."""
        return []

    def get_row_location(self, row_index: int) -> str:
        return f"{self.file.name} row {row_index + 1}"

    def compute_digest(self) -> bytes:
        with self.file.copy_path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    def iterate_prefix_digests(self) -> Iterator[bytes]:
        """Yields the digest that the file had when it ended with each line, with and without its newline."""
        digest = hashlib.sha256()
        with self.file.copy_path.open("rb") as lines:
            for line in lines:
                digest.update(line.removesuffix(b"\n"))
                yield digest.digest()
                digest.update(b"\n")
                yield digest.digest()

    def _get_line_location(self, line_numbers: Iterable[int], row_index: int) -> str:
        """`line_numbers` has the line of each row."""
        number = next(islice(line_numbers, row_index, None), None)
        return f"{self.file.name} line {number}" if number else Source.get_row_location(self, row_index)
