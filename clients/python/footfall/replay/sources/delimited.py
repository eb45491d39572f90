"""CSV and TSV. DuckDB's sniffer is not used, because it drops leading rows that differ from the rest."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from footfall.replay.database import clear_csv_rejects, quote_literal
from footfall.replay.errors import ReplayError
from footfall.replay.rejection_report import format_example
from footfall.replay.sources.base import Cell, InputFile, Source
from footfall.replay.sources.columns import count_requested_names, find_header_columns, find_numbered_columns

_SEPARATORS = ",\t;|"
_REJECTS_MAX = 10_000  # DuckDB records one reject for each missing cell


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    line_count: int = 0  # of the header and the titles above it; 0 if columns are selected by number


def find_header(file: InputFile, head: list[str]) -> Header:
    """Selects the leading row, under any separator, that has the most requested names."""
    for separators in (_SEPARATORS, " "):
        if numbered := _find_headerless_layout(file, head, separators):
            return numbered
    return max(
        _parse_each_line(head, _SEPARATORS),
        key=lambda header: (count_requested_names(file, header.names), len(header.names)),
        default=Header(",", []),
    )


def _parse_each_line(head: list[str], separators: str) -> Iterator[Header]:
    """Restarts the parser at each line, so that an unbalanced quote in a title cannot hide the header."""
    for separator in separators:
        for index in range(len(head)):
            reader = csv.reader(head[index:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                if names := next(reader):
                    yield Header(separator, names, index + reader.line_num)


def _find_headerless_layout(file: InputFile, head: list[str], separators: str) -> Header | None:
    """If columns are requested by number, selects the separator and width that most lines have."""
    rows = [row for row in _parse_each_line(head, separators) if len(row.names) > 1]
    counts = Counter((row.separator, len(row.names)) for row in rows)
    first_row = max(
        rows,
        key=lambda row: (counts[row.separator, len(row.names)], row.separator == "\t", len(row.names)),
        default=None,
    )
    if first_row and find_numbered_columns(file, first_row.names):
        return Header(first_row.separator, first_row.names)
    return None


class DelimitedSource(Source):
    may_be_spreadsheet_export = True

    def __init__(self, file: InputFile, header: Header, has_quotes: bool) -> None:
        super().__init__(file)
        self._header = header
        self._rejected_lines: set[int] = set()
        numbered = None if header.line_count else find_numbered_columns(file, header.names)
        indexes = numbered or find_header_columns(file, header.names)
        self._is_quoted = file.schema.quoting != "none"
        if file.schema.quoting is None and header.separator == "\t" and has_quotes:
            self._is_quoted = self._infer_tsv_quoting(indexes[file.schema.columns["time"][0]])
        self.table = self._build_scan(self._is_quoted)
        self.cells = {column: Cell(self._build_cell_text(index)) for column, index in indexes.items()}

    def list_input_columns(self) -> list[tuple[str, str]]:
        return [
            (name.strip() if self._header.line_count else str(index + 1), self._build_cell_text(index))
            for index, name in enumerate(self._header.names)
        ]

    def _build_scan(self, is_quoted: bool) -> str:
        quote = quote_literal('"' if is_quoted else "")
        types = dict.fromkeys((f"c{index}" for index in range(len(self._header.names))), "VARCHAR")
        return f"""read_csv(
            {self.file.path_sql}, auto_detect = false, header = false, columns = {types},
            delim = {quote_literal(self._header.separator)}, quote = {quote}, escape = {quote},
            new_line = '\\n', store_rejects = true, rejects_limit = {_REJECTS_MAX}, hive_partitioning = false)"""

    def _build_cell_text(self, index: int) -> str:
        cell = f"c{index}"
        if self._is_quoted or self.file.schema.quoting == "none":
            # `trim` decodes every character, so ASCII cells without an outer space bypass it.
            is_ascii = f"strlen({cell}) = length({cell})"
            has_outer_space = f"starts_with({cell}, ' ') OR ends_with({cell}, ' ')"
            return f"CASE WHEN {has_outer_space} OR NOT {is_ascii} THEN trim({cell}) ELSE {cell} END"
        # The file may be quoted TSV with one corrupt row, so a correctly quoted cell still loses its quotes.
        return f"""trim(CASE WHEN regexp_full_match({cell}, '"([^"]|"")*"')
            THEN replace({cell}[2:-2], '""', '"') ELSE {cell} END)"""

    def _infer_tsv_quoting(self, time_index: int) -> bool:
        """TSV has two dialects: quoted like CSV, or with literal quotes. Selects the one with more rows."""
        database, row_counts = self.file.database, {}
        for is_quoted in (False, True):
            clear_csv_rejects(database)
            [(row_counts[is_quoted],)] = database.execute(
                rf"SELECT count(*) FILTER (regexp_matches(c{time_index}, '\d')) FROM {self._build_scan(is_quoted)}"
            ).fetchall()
        if row_counts[True] >= row_counts[False]:
            return True
        if database.execute("FROM reject_errors LIMIT 1").fetchall():
            return False
        query = f"""SELECT cell FROM (SELECT unnest([*COLUMNS(*)]) AS cell FROM {self._build_scan(True)})
            WHERE contains(cell, '\t') LIMIT 1"""
        [(cell,)] = database.execute(query).fetchall() or [(None,)]
        raise ReplayError(
            f"{format_example(self.file.name, cell)} is either one quoted cell or several rows with "
            "literal quote marks; choose with --quoting csv or --quoting none"
        )

    def collect_malformed_lines(self) -> list[tuple[str, str]]:
        query = "SELECT line, csv_line[:2000] FROM reject_errors ORDER BY line"
        rejects = self.file.database.execute(query).fetchall()
        self._rejected_lines = {line for line, _ in rejects}
        separator, offset = self._header.separator, self._header.line_count
        lines = {f"{self.file.name} line {line + offset}": text.strip("\n") for line, text in rejects}
        for location, text in lines.items():
            if "\n" in text:  # the number of rows inside the quote is unknown
                raise ReplayError(
                    f"{format_example(location, text)} opens a quote that continues over later rows; close it, "
                    'write a quote mark as "" inside quotes, or pass --quoting none'
                )
        if len(rejects) >= _REJECTS_MAX:
            raise ReplayError(
                f"{format_example(*next(iter(lines.items())))} and at least {len(lines) - 1:,} more rows do not "
                f"have the table's {len(self._header.names)} columns; give each row that many, "
                f"and quote values that contain {separator!r}"
            )
        return [(location, text) for location, text in lines.items() if text.strip(f" \t{separator}")]

    def get_row_location(self, row_index: int) -> str:
        width = len(self._header.names)
        with self.file.copy_path.open(encoding="utf-8") as lines, suppress(csv.Error):
            quote = '"' if self._is_quoted else None
            rows = csv.reader(lines, delimiter=self._header.separator, skipinitialspace=True, quotechar=quote)
            line_numbers = (
                number + self._header.line_count
                for number, cells in enumerate(rows, 1)
                if len(cells) >= width and not any(cells[width:]) and number not in self._rejected_lines
            )
            return self._get_line_location(line_numbers, row_index)
        return super().get_row_location(row_index)
