"""Tagged heartbeats and `online` against Redis, and `where` and `by` against ClickHouse. Needs `pip install chdb`."""

import time
from contextlib import ExitStack
from statistics import median

import click
import numpy as np

from benchmarks import driver, report
from benchmarks.clickhouse_side import ClickHouseSide
from benchmarks.closed_loop import measure_rate
from benchmarks.cohorts import time_call
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.redis_side import encode_command, find_peers

TAG_VALUE_COUNTS = {"region": 20, "platform": 5, "room": 100}  # 10,000 combinations
KINDS = ("fixed", "buckets")
CONNECTION_COUNT, DEPTH, FRIEND_COUNT, BATCH_LENGTH = 50, 64, 200, 50_000
WINDOW = 3600


def draw_tags(generator, count):
    return {
        name: generator.integers(size, size=count, dtype=np.uint8) for name, size in TAG_VALUE_COUNTS.items()
    }


def encode_presence_requests(user_count, heartbeat_count, *, is_resp):
    """Returns a heartbeat of each user, then those that are timed, then friend lists. Users keep their tags."""
    generator, start_time = np.random.default_rng(0), time.time()
    columns = draw_tags(generator, user_count)
    tags = [
        {name: f"{name[:2]}{column[user]}" for name, column in columns.items()} for user in range(user_count)
    ]
    users = [*range(user_count), *generator.integers(user_count, size=heartbeat_count).tolist()]
    friend_lists = [
        [f"user-{user}" for user in friends]
        for friends in generator.integers(2 * user_count, size=(heartbeat_count // 50, FRIEND_COUNT)).tolist()
    ]
    if is_resp:  # every write has a new score, or Redis would skip it
        heartbeats = [
            encode_command("ZADD", f"{name}:{value}", f"{start_time + index * 1e-5:.6f}", f"user-{user}")
            for index, user in enumerate(users)
            for name, value in tags[user].items()
        ]
        setup = [encode_command("ZADD", "online", start_time, f"user-{user}") for user in range(user_count)]
        lookups = [encode_command("ZMSCORE", "online", *friends) for friends in friend_lists]
        return setup + heartbeats[: 3 * user_count], heartbeats[3 * user_count :], lookups
    heartbeats = [encode_frame("record", "live", f"user-{user}", tags=tags[user]) for user in users]
    return (
        heartbeats[:user_count],
        heartbeats[user_count:],
        [encode_frame("online", "live", friends) for friends in friend_lists],
    )


def measure_presence(side, requests, kind, user_count):
    """Returns heartbeats and friend lists a second, on a new server."""
    is_resp, (setup, heartbeats, lookups) = side.recipe == "redis", requests
    with ExitStack() as stack:
        with driver.pin_to_cores(driver.SERVER_CORE):
            stack.enter_context(side.run_server())
        stack.enter_context(driver.pin_to_cores(driver.DRIVER_CORE))
        if not is_resp:
            side.call("create", "live", kind=kind)
        connections = [stack.enter_context(driver.connect(side.port)) for _ in range(CONNECTION_COUNT)]
        measure_rate(connections, 50, setup)
        commands_per_heartbeat = len(TAG_VALUE_COUNTS) if is_resp else 1
        rate = measure_rate(connections, DEPTH * commands_per_heartbeat, heartbeats)
        if not is_resp:
            assert sum(count for _, count in side.call("top", "live", by="platform")) == user_count
            assert side.call("online", "live", ["user-0", f"user-{user_count}"]) == [True, False]
        return rate / commands_per_heartbeat, measure_rate(connections, 1, lookups)


def compare_presence(user_count, heartbeat_count, rounds):
    own_requests, peer_requests = (
        encode_presence_requests(user_count, heartbeat_count, is_resp=is_resp) for is_resp in (False, True)
    )
    runs = [(FootfallSide(), own_requests, kind) for kind in KINDS]
    runs += [(peer, peer_requests, None) for peer in find_peers()]
    rates = np.median([[measure_presence(*run, user_count) for run in runs] for _ in range(rounds)], axis=0)
    report.print_header("work, against the better of Redis and Valkey", *(f"`{kind}`" for kind in KINDS))
    for column, label, target in (
        (0, f"heartbeat with three tags, {CONNECTION_COUNT} x {DEPTH}; three `ZADD`s", 5),
        (1, f"`online` for {FRIEND_COUNT} users, {CONNECTION_COUNT} x 1; `ZMSCORE`", 2),
    ):
        peer_rate = rates[len(KINDS) :, column].max()
        report.print_row(
            label,
            *(report.format_comparison(rate, peer_rate, target) for rate in rates[: len(KINDS), column]),
        )


def build_queries(number):
    """Returns each query's label, method, arguments and SQL. Each `number` below 100 gives other filters."""
    regions = [number % 20, (number % 20 + 1 + number // 20) % 20]
    condition = f"region IN ({regions[0]}, {regions[1]})"
    top_sql = """SELECT toString(region) AS name, uniqExact(user) AS users FROM events {}
                 GROUP BY region ORDER BY users DESC, name LIMIT 10"""
    rooms = list(range(number % 50, number % 50 + 50))
    return [
        (
            "`count` with `where`",
            "count",
            {"where": {"region": regions}},
            f"SELECT uniqExact(user) FROM events WHERE {condition}",
        ),
        ("`top` with `by`", "top", {"by": "region"}, top_sql.format("")),
        (
            "`top` with `by` and `where`",
            "top",
            {"by": "region", "where": {"room": rooms}},
            top_sql.format(f"WHERE room BETWEEN {rooms[0]} AND {rooms[-1]}"),
        ),
    ]


def time_query(side, clickhouse, kind, query, new_user):
    """Writes an event to both sides, then returns the seconds of each. Only the queries are timed."""
    _, method, arguments, sql = query
    tags = {name: new_user % size for name, size in TAG_VALUE_COUNTS.items()}
    side.call("record", kind, new_user, tags=tags)
    clickhouse.query(f"INSERT INTO events VALUES ({new_user}, {', '.join(map(str, tags.values()))})")
    own_seconds, reply = time_call(side.call, method, kind, **arguments)
    peer_seconds, rows = time_call(clickhouse.query, sql)
    assert rows == ([[reply["count"]]] if method == "count" else reply), (rows, reply)
    return own_seconds, peer_seconds


def compare_queries(kind, user_count, event_count, query_count):
    generator, side = np.random.default_rng(0), FootfallSide()
    users = generator.permutation(event_count).astype(np.uint32) % user_count
    tags, new_users = draw_tags(generator, event_count), iter(range(user_count, 2**31))
    with side.run_server(), ClickHouseSide() as clickhouse:
        side.call("create", kind, kind=kind, window=WINDOW)
        for start in range(0, event_count, BATCH_LENGTH):
            rows = slice(start, start + BATCH_LENGTH)
            columns = {name: column[rows].tolist() for name, column in tags.items()}
            side.call("record", kind, users[rows].tolist(), tags=columns)
        clickhouse.load_table("events", "(region, platform, room)", user=users, **tags)
        # A repeated query is kept up to date; one with a new filter reads its users.
        for index, is_repeated, target in ((0, True, 10), (1, True, 10), (0, False, 10), (2, False, None)):
            queries = [
                build_queries(0 if is_repeated else 1 + number)[index] for number in range(query_count)
            ]
            timings = [time_query(side, clickhouse, kind, query, next(new_users)) for query in queries]
            own, peer = map(median, zip(*timings, strict=True))
            report.print_row(
                f"{queries[0][0]}, {'repeated' if is_repeated else 'a new filter each time'}",
                f"`{kind}`",
                *(report.format_quantity(seconds, "s") for seconds in (own, peer)),
                report.format_quantity(peer / own, "x"),
                report.format_result(peer / own, target),
            )


@click.command(help=__doc__)
@click.option("--users", "user_count", default=1_000_000, show_default=True, help="A tenth send heartbeats.")
@click.option("--events", "event_count", default=3_000_000, show_default=True, help="A tenth are heartbeats.")
@click.option("--queries", "query_count", default=21, show_default=True, type=click.IntRange(1, 49))
@click.option("--rounds", default=3, show_default=True)
def main(user_count, event_count, query_count, rounds):
    compare_presence(user_count // 10, event_count // 10, rounds)
    print(
        f"\n{user_count:,} users, {event_count:,} events, a write before each query; medians of {query_count}"
    )
    report.print_header("work", "kind", "Footfall", "ClickHouse `uniqExact`", "ratio", "target")
    for kind in KINDS:
        compare_queries(kind, user_count, event_count, query_count)


if __name__ == "__main__":
    main()
