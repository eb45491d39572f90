"""Tagged counts on a public log equal SQL over the same file."""

from itertools import batched

import duckdb
import pytest

from tests.support.in_process_server import InProcessServer

HOUR = 3600


@pytest.mark.parametrize("settings", [{"kind": "fixed"}, {"kind": "buckets", "bucket": 60}])
def test_wikipedia_editors_by_channel_and_size(real_logs, settings):
    database, server = duckdb.connect(), InProcessServer()
    database.execute(
        """CREATE TABLE edits AS
           SELECT "user", epoch_us(time::TIMESTAMPTZ) / 1e6 AS seconds, channel, sign(delta)::TEXT AS direction,
                  length(delta::TEXT)::TEXT AS digits, row_number() OVER (ORDER BY time) AS position
           FROM read_csv(?)""",
        [str(real_logs / "wikipedia_edits.csv")],
    )
    server.call("create", "c", window=3 * HOUR, clock="event", **settings)
    for rows in batched(database.sql("FROM edits ORDER BY position").fetchall(), 2000, strict=False):
        users, times, channels, directions, digits, positions = zip(*rows, strict=True)
        tags = {"channel": channels, "direction": directions, "digits": digits}
        assert server.call("record", "c", users, at=times, tags=tags)["refused"] == []
        server.sweep(eager=False)
        start = server.call("count", "c")["start"]
        comparison = ">" if settings["kind"] == "fixed" else ">="
        window = f"edits WHERE position <= {positions[-1]} AND seconds {comparison} {start}"
        count = server.count("c", where={"channel": ["#en.wikipedia", "#de.wikipedia"], "direction": -1})
        condition = "channel IN ('#en.wikipedia', '#de.wikipedia') AND direction = '-1'"
        assert [(count,)] == database.sql(
            f'SELECT count(DISTINCT "user") FROM {window} AND {condition}'
        ).fetchall()
        expected = database.sql(
            f"""SELECT [channel, direction], count(DISTINCT "user") FROM {window} AND digits = '2'
                GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 30"""
        ).fetchall()
        assert expected
        assert server.call("top", "c", by=["channel", "direction"], where={"digits": 2}, limit=30) == list(
            map(list, expected)
        )
