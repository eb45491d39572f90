"""Cohort tables of 30 days, against ClickHouse over the rows and over prepared bitmaps. Needs `pip install chdb`."""

import time
from statistics import median

import click
import numpy as np

from benchmarks import report
from benchmarks.clickhouse_side import ClickHouseSide
from benchmarks.report import format_quantity
from footfall import Client
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

HOUR, DAY = 3600, 86400
COHORT_DAYS = LOOKBACK_DAYS = 30
DAY_COUNT = LOOKBACK_DAYS + COHORT_DAYS
START = 1_699_920_000  # a midnight in UTC
END = START + DAY_COUNT * DAY

# Each query returns rows of (cohort's day, later day, users). The row of a cohort's own day has its size.
# With a lookback as long as the table, only a user's first day in the table can be a new one.
_NEW_COHORT_SQL = f"""SELECT cohort, later, count() FROM (
            SELECT groupBitOr(bitShiftLeft(toUInt64(1), intDiv(time - {START}, {DAY}))) AS days,
                   bitAnd(days, bitNot({(1 << LOOKBACK_DAYS) - 1}::UInt64)) AS recent,
                   bitCount(bitXor(recent, toUInt64(recent - 1))) - 1 AS cohort
            FROM events GROUP BY user
            HAVING recent != 0
               AND bitAnd(bitShiftRight(days, cohort - {LOOKBACK_DAYS}), {(1 << LOOKBACK_DAYS) - 1}) = 0)
        ARRAY JOIN bitPositionsToArray(recent) AS later
        GROUP BY cohort, later"""
NEW_COHORT_QUERIES = [f"{_NEW_COHORT_SQL} SETTINGS optimize_aggregation_in_order = {flag}" for flag in (0, 1)]
ACTIVE_COHORT_QUERIES = (
    """SELECT cohorts.day, periods.day, bitmapAndCardinality(cohorts.users, periods.users)
       FROM bitmaps AS cohorts CROSS JOIN bitmaps AS periods WHERE periods.day >= cohorts.day""",
)


def generate_events(user_count, event_count):
    """Users join at any time and come back at exponential intervals. Returns ids and times, in time order."""
    generator = np.random.default_rng(0)
    join_times = generator.integers(START, END, user_count)
    returning = generator.integers(user_count, size=event_count - user_count)
    delays = generator.exponential(10 * DAY, len(returning)).astype(np.int64) % (END - join_times[returning])
    users = np.concatenate([np.arange(user_count), returning])
    times = np.concatenate([join_times, join_times[returning] + delays])
    order = np.argsort(times)
    return users[order], times[order]


def load_counter(client, name, bucket, users, times):
    client.create(name, bucket=bucket, max_window=32 * DAY, grace=32 * DAY, clock="event")
    for start in range(0, len(users), 100_000):
        client.record_many(name, users[start : start + 100_000], at=times[start : start + 100_000])
        client.flush()
    client.alter(name, now=END)


def convert_cohorts(reply):
    """Returns the nonzero rows that the SQL queries return."""
    return sorted(
        [day, day + offset, count]
        for day, cohort in enumerate(reply["cohorts"], LOOKBACK_DAYS)
        for offset, count in enumerate([cohort["size"], *cohort["returned"]])
        if count
    )


def time_call(function, *arguments, **named):
    start_time = time.perf_counter()
    result = function(*arguments, **named)
    return time.perf_counter() - start_time, result


def compare_cohorts(wire, clickhouse, counter, cohort, queries, rounds, last_user):
    """Returns the median seconds of Footfall, and of the fastest of `queries`."""
    own_seconds, peer_seconds = [], {sql: [] for sql in queries}
    arguments = {"step": "day", "tz": "UTC", "since": END - COHORT_DAYS * DAY, "until": END, "cohort": cohort}
    for _ in range(rounds):
        wire.call("record", counter, last_user, at=END - 1)
        seconds, reply = time_call(wire.call, "retention", counter, **arguments)
        own_seconds.append(seconds)
        for sql in queries:
            seconds, rows = time_call(clickhouse.query, sql)
            peer_seconds[sql].append(seconds)
            assert sorted(row for row in rows if row[2]) == convert_cohorts(reply)
    return median(own_seconds), min(map(median, peer_seconds.values()))


@click.command(help=__doc__)
@click.option("--users", "user_count", default=1_000_000, show_default=True)
@click.option("--events", "event_count", default=6_000_000, show_default=True)
@click.option("--rounds", default=25, show_default=True)
def main(user_count, event_count, rounds):
    users, times = generate_events(user_count, event_count)
    with (
        ServerProcess() as server,
        Client(server.address, timeout=120) as client,
        RawRpcClient(server.port) as wire,
        ClickHouseSide() as clickhouse,
    ):
        load_counter(client, "hourly", HOUR, users, times)
        load_counter(client, "daily", DAY, users, times)
        clickhouse.load_table(
            "events", "(user, time)", user=users.astype(np.uint32), time=times.astype(np.uint32)
        )
        clickhouse.query(
            f"""CREATE TABLE bitmaps ENGINE = Memory AS
                SELECT intDiv(time - {START}, {DAY}) AS day, groupBitmapState(user) AS users
                FROM events WHERE day >= {LOOKBACK_DAYS} GROUP BY day"""
        )
        print(
            f"{user_count:,} users, {event_count:,} events over {DAY_COUNT} days; medians of {rounds} rounds"
        )
        report.print_header("work", "Footfall", "ClickHouse", "ratio", "target")
        for label, counter, cohort, queries, target in (
            ("30 x 30 new-user cohorts, hourly buckets; rows", "hourly", "new", NEW_COHORT_QUERIES, 10),
            ("30 x 30 active cohorts, daily buckets; bitmaps", "daily", "active", ACTIVE_COHORT_QUERIES, 2),
        ):
            own, peer = compare_cohorts(wire, clickhouse, counter, cohort, queries, rounds, int(users[-1]))
            ratio = peer / own
            report.print_row(
                label,
                format_quantity(own, "s"),
                format_quantity(peer, "s"),
                format_quantity(ratio, "x"),
                report.format_result(ratio, target),
            )


if __name__ == "__main__":
    main()
