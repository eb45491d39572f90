"""The events of all files, in time order."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from footfall.replay.database import Database, clear_csv_rejects
from footfall.replay.errors import ReplayError
from footfall.replay.event_ids import StoredEvents, select_id_base
from footfall.replay.id_parser import build_is_sent_as_sql, build_output_id_sql, find_zero_filled_ids
from footfall.replay.number_parser import check_single_currency
from footfall.replay.outliers import find_outlier_clusters
from footfall.replay.rejection_report import EXAMPLES_MAX, RejectionReport, format_example
from footfall.replay.row_validation import RowCheck, build_event_query, format_rounded_reason
from footfall.replay.schema import InputSchema
from footfall.replay.sources import InputFile, Source, open_source
from footfall_protocol.ids import Id
from footfall_protocol.times import AHEAD_SECONDS_MAX, SECOND_US, to_microseconds, to_seconds

type Batch = dict[str, Any]  # by role: an array, or a list if some values are None

_BATCH_EVENT_COUNT = 61_440  # half of a DuckDB row group
_DAY_US = 86400 * SECOND_US
_REJECTED_LATER = 255  # `failed_check` of a row that passed the per-row checks


@dataclass(frozen=True)
class TimeRange:
    first_us: int
    last_us: int


class EventTable:
    """Call `read_file` for each file, optionally `reject_outliers`, then `sort_events`.

    The table `rows` has one row for each input row, so its rowid identifies a location in a file. With
    `keeps_input`, each file's own columns are stored too, and `events` has that rowid as `row_id`.
    """

    def __init__(
        self, database: Database, directory: Path, schema: InputSchema, keeps_input: bool = False
    ) -> None:
        self.schema = schema
        self.report = RejectionReport()
        self.event_count = 0
        self.database = database
        self._directory = directory
        self._keeps_input = keeps_input
        self._input_names: list[list[str]] = []  # by source
        self._skipped_checks: list[int] = []  # the same for every source
        self._sources: list[Source] = []
        self._start_rowids = [0]  # of each source, followed by the row count
        self._latest_us = to_microseconds(time.time() + AHEAD_SECONDS_MAX)  # the server refuses later times
        columns = [f"{role} VARCHAR" for role in schema.id_roles] + ["time BIGINT", "failed_check UTINYINT"]
        if "value" in schema.columns:
            columns += ["value DOUBLE", "currency VARCHAR"]
        database.execute(f"CREATE TABLE rows ({', '.join(columns)})")

    def read_file(self, path: Path) -> int:
        """Returns the file's row count, including invalid rows."""
        file = InputFile(str(path), self._directory / f"file{len(self._sources)}", self.database, self.schema)
        try:
            source = open_source(path, file)
            if source is None:
                return 0
            query, checks = build_event_query(self.database, source, self.schema)
            clear_csv_rejects(self.database)
            [(row_count,)] = self.database.execute(f"INSERT INTO rows BY NAME {query}").fetchall()
            malformed = source.collect_malformed_lines()
            if self._keeps_input:
                self._store_input(source, checks)
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(str(file.copy_path), str(path))
            raise ReplayError(f"cannot read {path}: {cause}") from None
        file_rows = f"rowid >= {self._start_rowids[-1]}"
        self._sources.append(source)
        self._start_rowids.append(self._start_rowids[-1] + row_count)
        if malformed:
            reason = "the row does not have the table's columns, or has a stray quote mark"
            self.report.add_rows(reason, len(malformed), (format_example(*line) for line in malformed))
        self._report_failed_checks(file_rows, checks)
        valid_rows = f"{file_rows} AND failed_check ISNULL"
        for role in self.schema.id_roles if source.may_be_spreadsheet_export else ():
            if is_rounded := find_zero_filled_ids(self.database, role, valid_rows):
                self._reject_rows(
                    f"{valid_rows} AND {is_rounded}",
                    format_rounded_reason(self.schema.describe_role(role)),
                    role,
                )
        return int(row_count) + len(malformed)

    def _store_input(self, source: Source, checks: list[RowCheck]) -> None:
        """Scans the source again, which yields the same rows in the same order."""
        columns = source.list_input_columns()
        selected = ", ".join(f"{sql} AS c{index}" for index, (_, sql) in enumerate(columns))
        self.database.execute(
            f"CREATE TABLE input{len(self._sources)} AS SELECT {selected} FROM {source.table}"
        )
        self._input_names.append([name for name, _ in columns])
        self._skipped_checks = [index for index, check in enumerate(checks) if not check.reason]

    def build_input_query(self, reserved_names: Iterable[str]) -> tuple[str, dict[str, str]]:
        """Returns a query for `row_id` and the columns of all files, and its column for each output name.

        Files share the columns that have the same name. A repeated, empty or reserved name gets a number.
        """
        columns: dict[str, tuple[str, str]] = {}  # by case-folded name
        queries = []
        for number, names in enumerate(self._input_names):
            taken_names, selected = {"", *map(str.casefold, reserved_names)}, []
            for index, name in enumerate(names):
                while name.casefold() in taken_names:
                    name += f"_{index + 1}"
                taken_names.add(name.casefold())
                _, alias = columns.setdefault(name.casefold(), (name, f"input_column{len(columns)}"))
                selected.append(f"c{index} AS {alias}")
            row_id = f"rowid + {self._start_rowids[number]} AS row_id"
            queries.append(f"SELECT {row_id}, {', '.join(selected)} FROM input{number}")
        skipped = f"SELECT rowid FROM rows WHERE failed_check IN {self._skipped_checks}"
        query = f"FROM ({' UNION ALL BY NAME '.join(queries)}) WHERE row_id NOT IN ({skipped})"
        return query, dict(columns.values())

    def _report_failed_checks(self, condition: str, checks: list[RowCheck]) -> None:
        failures = self.database.execute(
            f"""SELECT failed_check, count(*), arg_min((rowid, {self.schema.required_role}), rowid, {EXAMPLES_MAX})
            FROM rows WHERE {condition} AND failed_check NOTNULL GROUP BY ALL ORDER BY failed_check"""
        )
        for index, row_count, examples in failures.fetchall():
            if reason := checks[index].reason:
                self._report_rows(reason, row_count, examples)

    def _report_rows(self, reason: str, row_count: int, examples: list[tuple[int, str]]) -> None:
        self.report.add_rows(
            reason, row_count, (format_example(self.get_location(rowid), text) for rowid, text in examples)
        )

    def _reject_rows(self, condition: str, reason: str, text_sql: str) -> None:
        query = f"SELECT rowid, {text_sql} FROM rows WHERE {condition} ORDER BY rowid LIMIT {EXAMPLES_MAX}"
        examples = self.database.execute(query).fetchall()
        update = f"UPDATE rows SET failed_check = {_REJECTED_LATER} WHERE {condition}"
        [(row_count,)] = self.database.execute(update).fetchall()
        self._report_rows(reason, row_count, examples)

    def get_location(self, rowid: int) -> str:
        index = bisect_right(self._start_rowids, rowid) - 1
        return self._sources[index].get_row_location(rowid - self._start_rowids[index])

    def reject_outliers(self, window_seconds: float) -> None:
        """Rejects stray times that a window of `window_seconds` cannot hold together with the other rows."""
        valid_rows = f"failed_check ISNULL AND time <= {self._latest_us}"
        query = f"SELECT time // {_DAY_US}, count(*) FROM rows WHERE {valid_rows} GROUP BY ALL ORDER BY 1"
        window_days = to_microseconds(window_seconds) / _DAY_US
        for cluster in find_outlier_clusters(self.database.execute(query).fetchall(), window_days):
            self._reject_rows(
                f"{valid_rows} AND time // {_DAY_US} BETWEEN {cluster.first_day} AND {cluster.last_day}",
                "the time is more than a year from the other rows; correct it, or pass a --max-window that covers it",
                "strftime(make_timestamp(time), '%Y-%m-%dT%H:%M:%SZ')",
            )

    def sort_events(self, generate_event_ids: bool = False, stored: StoredEvents | None = None) -> None:
        """Equal times keep the order of the files and of their rows. `stored` is None for an empty counter."""
        columns = {role: role for role in self.schema.columns}
        columns |= {role: build_output_id_sql(self.database, role) for role in self.schema.id_roles}
        if "value" in columns:
            query = """SELECT currency, min(rowid) FROM rows
                WHERE failed_check ISNULL AND currency NOTNULL GROUP BY ALL ORDER BY 2 LIMIT 2"""
            check_single_currency(
                {name: self.get_location(rowid) for name, rowid in self.database.execute(query).fetchall()}
            )
        if generate_event_ids and self._sources:
            columns["event_id"] = self._build_event_id_sql(columns, stored)
        if self._keeps_input:
            columns["row_id"] = "rowid"
        row_number = "rowid::UINTEGER" if self._start_rowids[-1] < 2**32 else "rowid"  # a shorter sort key
        selected = ", ".join(f"{sql} AS {role}" for role, sql in columns.items())
        query = f"""CREATE TABLE events AS
            SELECT {selected} FROM rows WHERE failed_check ISNULL ORDER BY time, {row_number}"""
        [(self.event_count,)] = self.database.execute(query).fetchall()

    def _build_event_id_sql(self, columns: dict[str, str], stored: StoredEvents | None) -> str:
        """`columns` has the SQL of each role. A row's own event id takes precedence over the generated one."""
        branches = []
        for source, (start, end) in zip(self._sources, pairwise(self._start_rowids), strict=True):
            stored_ids: list[Id] = []
            rowid = start
            if stored and (row := self._find_first_retained_row(columns, start, end, stored)):
                rowid, key, time_us = row
                stored_ids = stored.fetch_ids(key, to_seconds(time_us))
            base = select_id_base(source, stored_ids, rowid - start)
            branches.append(f"WHEN rowid < {end} THEN rowid + {base - start}")
        generated_id = f"CASE {' '.join(branches)} END"
        if "event_id" not in columns:
            return generated_id
        return f"coalesce(({columns['event_id']})::VARCHAR, ({generated_id})::VARCHAR)"

    def _find_first_retained_row(
        self, columns: dict[str, str], start: int, end: int, stored: StoredEvents
    ) -> tuple[int, Id, int] | None:
        """Returns the rowid, key and time of the first unexpired row in `[start, end)` that needs an id."""
        has_no_id = "event_id ISNULL" if "event_id" in columns else "true"
        query = f"""SELECT rowid, {columns["key"]}, time FROM rows
            WHERE rowid >= {start} AND rowid < {end} AND failed_check ISNULL AND {has_no_id}
            AND time BETWEEN {stored.fetch_retained_since_us()} AND {self._latest_us} ORDER BY rowid LIMIT 1"""
        return self.database.execute(query).fetchone()

    def get_time_range(self) -> TimeRange | None:
        """Ignores future times, which the server refuses."""
        query = f"SELECT min(time), max(time) FROM events WHERE time <= {self._latest_us}"
        [(first_us, last_us)] = self.database.execute(query).fetchall()
        return None if first_us is None else TimeRange(first_us, last_us)

    def iterate_batches(self) -> Iterator[Batch]:
        """Times are in seconds."""
        query = f"SELECT * REPLACE (time / {SECOND_US} AS time) FROM events WHERE rowid >= ? AND rowid < ?"
        for start in range(0, self.event_count, _BATCH_EVENT_COUNT):
            columns = self.database.execute(query, [start, start + _BATCH_EVENT_COUNT]).fetchnumpy()
            yield {
                role: column.tolist() if np.ma.is_masked(column) else np.asarray(column)
                for role, column in columns.items()
            }

    def locate_events(self, events: Iterator[tuple[float, Id]]) -> Iterator[str]:
        """Yields a formatted example for each sent event, given as its time and its required id."""
        role = self.schema.required_role
        query = f"""SELECT rowid FROM rows WHERE failed_check ISNULL AND time / {SECOND_US} = $at
            AND {build_is_sent_as_sql(role, "$id")}
            AND NOT list_contains($located::BIGINT[], rowid) LIMIT 1"""
        located: list[int] = []
        for at, id_value in events:
            parameters = {"id": str(id_value), "at": at, "located": located}
            for (rowid,) in self.database.execute(query, parameters).fetchall():
                located.append(rowid)
                yield format_example(self.get_location(rowid), str(id_value))
