"""Loads events one at a time, and writes each input row with the statistics that the server returned for it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from footfall.client import Client
from footfall.options import Options
from footfall.replay.database import get_column_types, quote_identifier, quote_literal
from footfall.replay.errors import ReplayError
from footfall.replay.event_table import Batch, EventTable
from footfall.replay.stats_requests import (
    STATS_FIELDS,
    StatsArray,
    build_frame_sql,
    decode_replies,
    open_stats_connection,
)
from footfall.replay.uploader import FATAL_CODES, add_unsent_note, confirm_gap, split_at_gaps
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.times import SECOND_US, format_duration

FEATURE_SUFFIXES = (".csv", ".parquet")

_BATCH_STATS_COUNT = 65_536  # events times windows; the replies take about 100 B for each
_INTEGER_FIELDS = ("count", "distinct", "changes")
_TEXT_TYPES = ("VARCHAR", "BLOB")
_FATAL_CODES = (*FATAL_CODES, ErrorCode.BAD_WINDOW, ErrorCode.UNAVAILABLE, ErrorCode.POSSIBLY_APPLIED)
# Text that a spreadsheet would evaluate, and the numbers that begin in the same way.
_FORMULA, _SIGNED_NUMBER = r"^[=+\-@\t\r]", r"[+-][\d.,]*([eE][+-]?\d+)?"


@dataclass(frozen=True)
class FeatureWriter:
    """`table` must keep its input. The statistics are stored in the table `features`, by row id."""

    table: EventTable
    windows: Sequence[float]
    path: Path

    @property
    def _columns(self) -> dict[str, tuple[int, int]]:
        """Maps each name to its window's index and its field's index."""
        return {
            f"{name}_{format_duration(window)}": (window_index, field_index)
            for window_index, window in enumerate(self.windows)
            for field_index, name in enumerate(STATS_FIELDS)
            if name != "window"
        }

    def upload_events(
        self, client: Client, options: Options, counter: str, on_progress: Callable[[int], None]
    ) -> int:
        """Returns the number of accepted events."""
        database = self.table.database
        definitions = [
            f"{quote_identifier(name)} {'BIGINT' if STATS_FIELDS[index] in _INTEGER_FIELDS else 'DOUBLE'}"
            for name, (_, index) in self._columns.items()
        ]
        database.execute(f"CREATE TABLE features (row_id BIGINT, {', '.join(definitions)})")
        frame = build_frame_sql(counter, self.windows, get_column_types(database, "events"))
        query = f"""SELECT unhex(string_agg(hex({frame}), '' ORDER BY rowid))
            FROM events WHERE rowid >= ? AND rowid < ?"""
        sent_count = refused_count = 0
        try:
            with open_stats_connection(options) as exchange_frames:
                for batch, gap_end in split_at_gaps(self._iterate_batches()):
                    if gap_end is not None:
                        confirm_gap(client, counter, gap_end)
                    event_count = len(batch["time"])
                    [(frames,)] = database.execute(query, [sent_count, sent_count + event_count]).fetchall()
                    sent_count += event_count
                    stats, refusals = decode_replies(exchange_frames(frames), event_count, len(self.windows))
                    self._report_refusals(batch["row_id"], refusals)
                    self._store_stats(batch["row_id"], stats)
                    refused_count += len(refusals)
                    on_progress(event_count)
        except FootfallError as error:
            add_unsent_note(error, self.table, sent_count)
            raise
        return sent_count - refused_count

    def _iterate_batches(self) -> Iterator[Batch]:
        query = f"SELECT time / {SECOND_US} AS time, row_id FROM events WHERE rowid >= ? AND rowid < ?"
        batch_size = _BATCH_STATS_COUNT // len(self.windows)
        for start in range(0, self.table.event_count, batch_size):
            yield self.table.database.execute(query, [start, start + batch_size]).fetchnumpy()

    def _report_refusals(self, row_ids: Any, refusals: dict[int, RefusedError]) -> None:
        indexes_by_code = defaultdict(list)
        for index, error in refusals.items():
            if error.code in _FATAL_CODES:
                raise FootfallError(error.code, error.message)
            indexes_by_code[error.code].append(index)
        for code, indexes in indexes_by_code.items():
            locations = map(self.table.get_location, row_ids[indexes].tolist())
            self.table.report.add_rows(str(refusals[indexes[0]]), len(indexes), locations, code)

    def _store_stats(self, row_ids: Any, stats: StatsArray) -> None:
        arrays = {f"c{number}": stats[indexes] for number, indexes in enumerate(self._columns.values())}
        values = ", ".join(f"nullif({name}, 'NaN'::DOUBLE)" for name in arrays)
        self.table.database.register("batch_stats", {"row_id": np.asarray(row_ids), **arrays})
        self.table.database.execute(f"INSERT INTO features SELECT row_id, {values} FROM batch_stats")

    def write_file(self) -> None:
        """Writes the rows in the order of the input. A refused row has no statistics."""
        is_csv = self.path.suffix.lower() == ".csv"
        query, input_columns = self.table.build_input_query(reserved_names=self._columns)
        types = get_column_types(self.table.database, query)
        outputs = {
            name: _build_inert_text_sql(f"{column}::VARCHAR")
            if is_csv and types[column] in _TEXT_TYPES
            else column
            for name, column in input_columns.items()
        } | {name: f"features.{quote_identifier(name)}" for name in self._columns}
        selected = ", ".join(
            f"{sql} AS {quote_identifier("'" * (is_csv and name[0] in '=+-@\t\r') + name)}"
            for name, sql in outputs.items()
        )
        try:
            self.table.database.execute(
                f"""COPY (SELECT {selected} FROM ({query}) AS input LEFT JOIN features USING (row_id)
                    ORDER BY input.row_id)
                TO {quote_literal(str(self.path.absolute()))} (FORMAT {"csv" if is_csv else "parquet"})"""
            )
        except duckdb.Error as error:
            raise ReplayError(f"cannot write {self.path}: {str(error).partition('\n')[0]}") from None


def _build_inert_text_sql(column: str) -> str:
    """A leading apostrophe makes a spreadsheet show a formula as text."""
    return f"""CASE WHEN NOT regexp_matches({column}, '{_FORMULA}') THEN {column}
        WHEN regexp_full_match({column}, '{_SIGNED_NUMBER}') THEN {column} ELSE '''' || {column} END"""
