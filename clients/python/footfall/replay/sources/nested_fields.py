"""Selects dotted paths from JSON records. A path through a list yields one row for each element."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from footfall.replay.database import quote_literal
from footfall.replay.errors import ReplayError
from footfall.replay.sources.base import Cell, InputFile, Source
from footfall.replay.sources.columns import find_column_indexes, has_requested_names

type FieldPath = tuple[str, ...]

_SAMPLE_RECORD_COUNT = 1000


def build_json_cell(json_value: str) -> Cell:
    return Cell(f"({json_value} ->> '$')", f"starts_with({json_value}, '\"')")


class NestedSource(Source):
    """`records` is an SQL table with one column, `json`."""

    unparsed_reason = (
        "the line is not a JSON object, or has a field name in another letter case than other lines"
    )

    def __init__(self, file: InputFile, records: str) -> None:
        super().__init__(file)
        self._records = records
        all_paths, list_paths = self._discover_paths()
        indexes = find_column_indexes(file, [".".join(path) for path in all_paths])
        paths = {column: all_paths[index] for column, index in indexes.items()}
        self._lists = self._select_lists(paths, list_paths)
        self.cells = {}
        unparsed = ["node0 ISNULL OR NOT starts_with(node0, '{')"]
        pointers: list[list[str]] = [[] for _ in self._lists]
        for column, path in paths.items():
            level = max(level for level, prefix in enumerate(self._lists) if _is_ancestor(prefix, path))
            pointer = _build_pointer(path[len(self._lists[level]) :])
            pointers[level].append(pointer)
            value = f"values{level}[{len(pointers[level])}]"
            self.cells[column] = build_json_cell(value)
            has_other_case = f"json_exists(lower(node{level}), lower({pointer}))"
            unparsed.append(f"CASE WHEN {value} ISNULL THEN {has_other_case} ELSE false END")
            if level and column in file.schema.columns["time"]:
                self.is_skipped = " OR ".join(f"is_empty{outer}" for outer in range(1, level + 1))
        self.is_unparsed = " OR ".join(unparsed)
        extracted = ", ".join(
            f"json_extract(node{level}, [{', '.join(level_pointers)}]) AS values{level}"
            for level, level_pointers in enumerate(pointers)
            if level_pointers
        )
        self.table = f"(SELECT *, {extracted} FROM {self._unnest_lists('json AS node0')})"

    def list_input_columns(self) -> list[tuple[str, str]]:
        return [*super().list_input_columns(), ("record", "node0::VARCHAR")]

    def _discover_paths(self) -> tuple[list[FieldPath], set[FieldPath]]:
        """Returns the path of every field, and the subset that are lists."""
        paths: set[FieldPath] = set()
        list_paths: set[FieldPath] = set()
        for limit in (f"LIMIT {_SAMPLE_RECORD_COUNT}", ""):  # an optional field may be absent from the sample
            query = (
                f"SELECT DISTINCT json_structure(json) FROM (FROM {self._records} {limit}) WHERE json NOTNULL"
            )
            result = self.file.database.execute(query)
            while structures := result.fetchmany(_SAMPLE_RECORD_COUNT):
                for (structure,) in structures:
                    for path, is_list in _walk_structure(json.loads(structure), ()):
                        paths.add(path)
                        if is_list:
                            list_paths.add(path)
            if has_requested_names(self.file, map(".".join, paths)):
                break
        # If a key with a dot has the same name as a nested path, the key wins.
        by_name = {".".join(path): path for path in sorted(paths, key=lambda path: (-len(path), path))}
        return sorted(by_name.values()), list_paths

    def _select_lists(self, paths: dict[str, FieldPath], list_paths: set[FieldPath]) -> list[FieldPath]:
        """Returns the root, then the lists that the requested paths pass through, outermost first."""
        lists = sorted(
            prefix for prefix in list_paths if any(_is_ancestor(prefix, path) for path in paths.values())
        )
        for outer, inner in pairwise(lists):
            if not _is_ancestor(outer, inner):
                raise ReplayError(
                    f"{self.file.name} has the requested columns in two separate lists, {'.'.join(outer)!r} and "
                    f"{'.'.join(inner)!r}; select columns from one list and the objects that contain it"
                )
        return [(), *lists]

    def _unnest_lists(self, root_columns: str) -> str:
        """Adds `node1`, `node2`, ...: the element of each list, or NULL if that list is empty."""
        table = f"(SELECT {root_columns} FROM {self._records})"
        for level, (outer, inner) in enumerate(pairwise(self._lists), 1):
            value = f"json_extract(node{level - 1}, {_build_pointer(inner[len(outer) :])})"
            elements = (
                f"CASE WHEN starts_with({value}, '[') THEN json_extract({value}, '$[*]') ELSE [{value}] END"
            )
            table = f"""(SELECT * EXCLUDE (elements), len(elements) = 0 AS is_empty{level},
                unnest(CASE WHEN len(elements) = 0 THEN [NULL::JSON] ELSE elements END) AS node{level}
                FROM (SELECT *, {elements} AS elements FROM {table}))"""
        return table

    def get_row_location(self, row_index: int) -> str:
        if len(self._lists) > 1:
            table = self._unnest_lists("json AS node0, row_number() OVER () - 1 AS record_index")
            query = f"SELECT record_index FROM {table} LIMIT 1 OFFSET {row_index}"
            [(row_index,)] = self.file.database.execute(query).fetchall()
        return self._get_record_location(row_index)

    def _get_record_location(self, record_index: int) -> str:
        return super().get_row_location(record_index)


def _walk_structure(structure: Any, path: FieldPath) -> Iterator[tuple[FieldPath, bool]]:
    """Yields the path of each field below `structure`, and whether it is a list."""
    if isinstance(structure, dict):
        for key, child in structure.items():
            is_list = isinstance(child, list)
            yield (*path, key), is_list
            yield from _walk_structure(child[0] if is_list and child else child, (*path, key))


def _is_ancestor(prefix: FieldPath, path: FieldPath) -> bool:
    return len(prefix) < len(path) and path[: len(prefix)] == prefix


def _build_pointer(path: FieldPath) -> str:
    """Returns an RFC 6901 JSON Pointer as an SQL constant."""
    return quote_literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))
