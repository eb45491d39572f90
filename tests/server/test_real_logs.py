"""Three public logs, against known answers and against SQL over the same files."""

import csv
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import batched

import duckdb
import pytest

from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

DAY = 86400
CONNECTION_COUNT, PIPELINE_DEPTH = 32, 8


@pytest.fixture(scope="module")
def port(real_logs, tmp_path_factory):
    with ServerProcess(data=tmp_path_factory.mktemp("data")) as server:
        yield server.port


@pytest.fixture
def rpc(port):
    with RawRpcClient(port) as rpc:
        yield rpc


def read_rows(path, delimiter=","):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def send_concurrently(port, request_groups):
    """Each group of (method, params) goes on one connection."""
    with ExitStack() as stack:
        wires = [stack.enter_context(RawRpcClient(port)) for _ in range(CONNECTION_COUNT)]
        for groups in batched(request_groups, CONNECTION_COUNT * PIPELINE_DEPTH, strict=False):
            for index, group in enumerate(groups):
                wires[index % CONNECTION_COUNT].send(*([0, 1, *request] for request in group))
            for index, group in enumerate(groups):
                assert [wires[index % CONNECTION_COUNT].receive()[2] for _ in group] == [None] * len(group)


def count_windows(rpc, counter, windows, **named):
    return [rpc.call("count", counter, window=window, **named)["count"] for window in windows]


def test_wikipedia_edits_give_known_answers(port, rpc, real_logs):
    rows, english = read_rows(real_logs / "wikipedia_edits.csv"), "#en.wikipedia"
    times = [datetime.fromisoformat(row["time"]).timestamp() for row in rows]
    rpc.call("create", "online", kind="fixed", window=300, clock="event")
    rpc.call("create", "editors", bucket=60, max_window=DAY, clock="event")
    rpc.call("create", "edits", kind="events", clock="event")
    send_concurrently(
        port,
        (
            [
                ("record", ["editors", row["user"], {"at": at, "key": row["channel"]}]),
                ("count", ["editors", {"key": row["channel"]}]),
                (
                    "add",
                    ["edits", row["channel"], {"at": at, "value": int(row["delta"]), "item": row["user"]}],
                ),
                ("last_seen", ["editors", row["user"]]),
            ]
            for row, at in zip(rows, times, strict=True)
        ),
    )
    for part in batched(zip(rows, times, strict=True), 500, strict=False):  # `fixed` needs time order
        for row, at in part:
            rpc.send([2, "record", ["online", row["user"], {"at": at}]], [0, 1, "count", ["online"]])
        assert all(rpc.receive()[3]["count"] for _ in part)
    windows = (300, 3600, DAY)
    assert rpc.call("count", "online")["count"] == 72
    assert count_windows(rpc, "editors", windows) == [72, 631, 10531]
    assert count_windows(rpc, "editors", windows, key=english) == [35, 318, 4343]
    assert count_windows(rpc, "editors", windows, key=[english, "#de.wikipedia"]) == [39, 355, 5213]
    assert count_windows(rpc, "editors", [3600], now=1442059199) == [799]
    (stats,) = rpc.call("stats", "edits", english, windows=[3600])
    assert stats.items() >= {"count": 528, "sum": 97607, "min": -482, "max": 8620, "distinct": 318}.items()


def test_movie_ratings_give_known_answers(port, rpc, real_logs):
    rows = [list(row.values()) for row in read_rows(real_logs / "movie_ratings.tsv", "\t")]
    rpc.call("create", "raters", bucket=DAY, max_window=365 * DAY, clock="event")
    send_concurrently(
        port,
        ([("record", ["raters", int(row[0]), {"at": int(row[-1])}]), ("count", ["raters"])] for row in rows),
    )
    assert count_windows(rpc, "raters", [days * DAY for days in (1, 7, 30, 365)]) == [624, 2735, 6014, 16554]


def test_festival_payments_give_known_answers(port, rpc, real_logs):
    def build_requests(row):
        at = datetime.strptime(row["timestamp"], "%m/%d/%Y %H:%M:%S").replace(tzinfo=UTC).timestamp()
        named = {"at": at, "value": int(row["amount"]), "item": row["booth"] or None, "windows": [60, 3600]}
        return [("add", ["payments", row["user"], named]), ("stats", ["payments", row["user"]])]

    rpc.call("create", "payments", kind="events", max_window=7 * DAY, clock="event")
    send_concurrently(port, map(build_requests, read_rows(real_logs / "festival_payments.csv")))
    (stats,) = rpc.call("stats", "payments", "user#284", windows=[7 * DAY])
    assert (stats["count"], stats["sum"], stats["distinct"]) == (11, 4295020294, 5)


def load_events(rpc, counter, database, **settings):
    """Records the rows of the table `events`. Its columns after `user` and `time` are tags."""
    rpc.call("create", counter, clock="event", **settings)
    columns = {name: values.tolist() for name, values in database.sql("FROM events").fetchnumpy().items()}
    users, times = columns.pop("user"), columns.pop("time")
    assert rpc.call("record", counter, users, at=times, tags=columns)["accepted"] == len(users)


@pytest.mark.parametrize(
    ("step", "cohort", "ratings"), [("day", "new", None), ("week", "active", None), ("day", "new", [9, 10])]
)
def test_cohorts_of_movie_raters_equal_sql(rpc, name, real_logs, step, cohort, ratings):
    """The range includes the start of summer time in Berlin."""
    database, since, until = duckdb.connect(), "2013-03-11", "2013-08-26"
    database.execute(
        "CREATE TABLE events AS SELECT user, ts AS time, rating FROM read_csv(?)",
        [str(real_logs / "movie_ratings.tsv")],
    )
    load_events(rpc, name, database, bucket="1h", max_window="32d", grace="365d")
    rows = database.sql(
        f"""WITH selected AS (
                SELECT user, time, date_trunc('{step}', timezone('Europe/Berlin', to_timestamp(time))) AS local
                FROM events WHERE rating IN {tuple(ratings or range(11))}),
            active AS (
                SELECT DISTINCT user, local, epoch(timezone('Europe/Berlin', local::TIMESTAMP))::BIGINT AS start
                FROM selected WHERE local >= '{since}' AND local < '{until}'),
            cohorts AS (
                FROM active WHERE {cohort == "active"} OR NOT EXISTS (
                    FROM selected WHERE selected.user = active.user
                    AND time >= start - {30 * DAY} AND time < start))
            SELECT cohorts.start, date_diff('{step}', cohorts.local, active.local), count(*)
            FROM cohorts JOIN active ON cohorts.user = active.user AND active.start >= cohorts.start
            GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    arguments = {"step": step, "cohort": cohort, "where": ratings and {"rating": ratings}}
    reply = rpc.call("retention", name, since=since, until=until, tz="Europe/Berlin", **arguments)
    assert len(rows) > 200
    assert rows == [
        (row["start"], offset, count)
        for row in reply["cohorts"]
        for offset, count in enumerate([row["size"], *row["returned"]])
        if count
    ]


def test_audiences_of_wikipedia_editors_equal_sql(rpc, name, real_logs):
    database = duckdb.connect()
    database.execute(
        """CREATE TABLE events AS
           SELECT user, epoch(time) AS time, channel, if(delta < 0, 'removal', 'addition') AS change
           FROM read_csv(?)""",
        [str(real_logs / "wikipedia_edits.csv")],
    )
    load_events(rpc, name, database, bucket="30m", max_window="2d")
    today = "time >= epoch(TIMESTAMPTZ '2015-09-13 00:00:00+05:30')"
    arguments = {"day": "today", "tz": "Asia/Kolkata", "where": {"change": "removal"}}
    removals = f"FROM events WHERE {today} AND change = 'removal'"
    groups = database.sql(f"SELECT channel, count(DISTINCT user) {removals} GROUP BY ALL").fetchall()
    assert dict(rpc.call("top", name, by="channel", limit=100, **arguments)) == dict(groups)
    rows = database.sql(
        f"""SELECT user {removals} INTERSECT SELECT user FROM events WHERE NOT {today}
            EXCEPT SELECT user FROM events WHERE channel = '#en.wikipedia'"""
    ).fetchall()
    arguments |= {
        "also_in": [{"day": "yesterday"}],
        "not_in": [{"window": "2d", "where": {"channel": "#en.wikipedia"}}],
    }
    assert sorted(rpc.call("users", name, **arguments)["users"]) == sorted(user for (user,) in rows)
    assert rpc.call("count", name, **arguments)["count"] == len(rows) > 50
