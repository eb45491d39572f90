"""Times `footfall replay` from start to exit on generated, unsorted CSV files.

It compares a replay with DuckDB's own read and sort, and `--features` with a plain replay of the same payments.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import duckdb

from benchmarks.report import format_quantity, format_result, print_header, print_row
from footfall import Client
from tests.support.processes import BIN, ServerProcess, build_clean_environment

START = 1_700_000_000
SPAN_SECONDS = 80_000
USERS = 1_000_000
EVENTS_PER_CARD = 20
DUCKDB_TARGET, FEATURES_TARGET = 0.5, 0.1  # replay's rate over the peer's

IDS = {"integers": f"hash(n) % {USERS}", "text": f"'user-' || hash(n) % {USERS}"}
SECONDS = f"{START} + (hash(n, 1) % {SPAN_SECONDS})::BIGINT"
TIMES = {"epoch": SECONDS, "iso": f"strftime(make_timestamp(({SECONDS}) * 1000000), '%Y-%m-%dT%H:%M:%SZ')"}


def connect_small_database() -> duckdb.DuckDBPyConnection:
    """A child's peak memory starts from its parent's, so this process stays small."""
    return duckdb.connect(config={"memory_limit": "128MB", "threads": 1})


def generate_csv(path: Path, row_count: int, columns: str) -> int:
    """Returns the number of distinct values of the column `id`."""
    with connect_small_database() as database:
        table = database.sql(f"SELECT {columns} FROM range({row_count}) AS t(n)")
        table.write_csv(str(path))
        [(id_count,)] = table.aggregate("count(DISTINCT id)").fetchall()
    return int(id_count)


def time_replay(server: ServerProcess, counter: str, path: Path, *options: str | Path) -> tuple[float, int]:
    """Returns the seconds and the peak resident bytes."""
    command = [BIN / "footfall", "--server", server.address, "replay", counter, path, "--time", "time"]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *options], env=build_clean_environment(), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise click.ClickException("the replay failed")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def check_features(path: Path, row_count: int) -> None:
    """All events fall within one day, so the counts of a card's n rows are 1 to n."""
    with connect_small_database() as database:
        [result] = database.execute(
            """SELECT sum(n), bool_and(total = n * (n + 1) // 2)
            FROM (SELECT count(*) AS n, sum(count_1d) AS total FROM read_parquet(?) GROUP BY id)""",
            [str(path)],
        ).fetchall()
    if result != (row_count, True):
        raise click.ClickException("the features have wrong counts")


def print_comparison(
    label: str, row_count: int, replay: tuple[float, int], peer: str, peer_seconds: float, target: float
) -> None:
    seconds, peak_bytes = replay
    ratio = peer_seconds / seconds
    print_row(
        f"{label}, {row_count:,} rows",
        f"{format_quantity(seconds, 's')}, {format_quantity(row_count / seconds, '/s')}",
        format_quantity(peak_bytes, "B"),
        f"{peer}: {format_quantity(peer_seconds, 's')}",
        format_quantity(ratio, "x"),
        format_result(ratio, target),
    )


def time_duckdb_sort(path: Path) -> float:
    """Returns the seconds that DuckDB, with its default settings, takes to read `path` into a sorted table."""
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        started = time.perf_counter()
        database.execute("CREATE TABLE events AS FROM read_csv(?) ORDER BY time", [str(path)])
        return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--rows", type=click.IntRange(1), default=10_000_000, show_default=True)
@click.option("--ids", type=click.Choice(list(IDS)), default="integers", show_default=True)
@click.option("--times", type=click.Choice(list(TIMES)), default="epoch", show_default=True)
@click.option("--feature-rows", type=click.IntRange(EVENTS_PER_CARD), default=2_000_000, show_default=True)
def main(rows: int, ids: str, times: str, feature_rows: int) -> None:
    with tempfile.TemporaryDirectory() as directory, ServerProcess() as server:
        log, payments, output = (Path(directory, name) for name in ("log.csv", "payments.csv", "out.parquet"))
        user_count = generate_csv(log, rows, f"{IDS[ids]} AS id, {TIMES[times]} AS time")
        details = "hash(n, 2) % 10000 / 100 AS amount, hash(n, 3) % 50 AS shop"
        card = f"hash(n) % {feature_rows // EVENTS_PER_CARD}"
        generate_csv(payments, feature_rows, f"{card} AS id, {TIMES[times]} AS time, {details}")
        log_replay = time_replay(server, "log", log, "--user", "id")
        columns = ("--key", "id", "--value", "amount", "--item", "shop")
        plain_seconds, _ = time_replay(server, "plain", payments, *columns)
        with Client(server.address) as client:
            counted = client.count("log", window=client.info("log")["max_window"])
            client.drop("plain")
        if counted != user_count:
            raise click.ClickException(f"the server counts {counted:,} users and the file has {user_count:,}")
        features_replay = time_replay(
            server, "features", payments, *columns, "--features", output, "--windows", "1h,1d"
        )
        check_features(output, feature_rows)
        duckdb_seconds = time_duckdb_sort(log)  # after the replays, whose peak memory it would inflate
    print_header("work", "time, rate", "peak memory", "peer", "rate over the peer's", "target")
    print_comparison(f"replay ({ids}, {times})", rows, log_replay, "DuckDB", duckdb_seconds, DUCKDB_TARGET)
    print_comparison("`--features`", feature_rows, features_replay, "replay", plain_seconds, FEATURES_TARGET)


if __name__ == "__main__":
    main()
