"""Parquet."""

import re
from collections.abc import Sequence

from footfall.replay.sources.base import Cell, InputFile, Source
from footfall.replay.sources.columns import find_column_indexes, has_requested_names
from footfall.replay.sources.nested_fields import NestedSource

_EXACT_TYPES = r"VARCHAR|BLOB|UUID|DATE|\w*INT|U?INTEGER"  # their text needs no float handling


def open_parquet(file: InputFile) -> Source:
    scan = f"read_parquet({file.path_sql}, hive_partitioning = false)"
    names, types, *_ = zip(*file.database.execute(f"DESCRIBE FROM {scan}").fetchall(), strict=True)
    if not has_requested_names(file, names) and any(re.match(r"STRUCT|MAP", name) for name in types):
        return NestedSource(file, f"(SELECT to_json(struct_pack(*COLUMNS(*))) AS json FROM {scan})")
    return ParquetSource(file, scan, names, types)


class ParquetSource(Source):
    def __init__(self, file: InputFile, scan: str, names: Sequence[str], types: Sequence[str]) -> None:
        super().__init__(file)
        self._names = names
        self.table = f"{scan} AS file({', '.join(f'c{index}' for index in range(len(names)))})"
        self.cells = {
            column: Cell(
                f"decode(c{index})" if types[index] == "BLOB" else f"c{index}::VARCHAR",
                "true" if re.fullmatch(_EXACT_TYPES, types[index]) else "false",
            )
            for column, index in find_column_indexes(file, names).items()
        }

    def list_input_columns(self) -> list[tuple[str, str]]:
        return [(name, f"c{index}") for index, name in enumerate(self._names)]
