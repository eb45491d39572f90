"""ClickHouse in this process (`pip install chdb`), with its default of one thread for each core."""

import json
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
from chdb.session import Session


class ClickHouseSide:
    name = "ClickHouse"

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory()
        self._session = Session(f"{self._directory.name}/data")
        return self

    def __exit__(self, *_):
        self._session.close()
        self._directory.cleanup()

    def query(self, sql):
        """Returns the rows as lists."""
        text = str(self._session.query(sql, "JSONCompactEachRow"))
        return [json.loads(line) for line in text.splitlines()]

    def load_table(self, table, order_by, **columns):
        """Stores numpy `columns`, with their types, in a MergeTree table of one part."""
        path = Path(self._directory.name) / f"{table}.parquet"
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
        self.query(
            "SET schema_inference_make_columns_nullable = 0, output_format_json_quote_64bit_integers = 0"
        )
        self.query(
            f"CREATE TABLE {table} ENGINE = MergeTree ORDER BY {order_by} AS SELECT * FROM file('{path}')"
        )
        self.query(f"OPTIMIZE TABLE {table} FINAL")
