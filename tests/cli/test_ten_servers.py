import csv
import random
import subprocess
from contextlib import ExitStack
from datetime import datetime

from footfall import Client
from tests.support.processes import BIN, ServerProcess, build_clean_environment

KINDS = ("fixed", "buckets", "sketch")


def record_rows(server, rows):
    with Client(server.address) as client:
        for kind in KINDS:
            history = {} if kind == "fixed" else {"bucket": 60, "max_window": 86400}
            client.create(kind, kind=kind, clock="event", **history)
            users, keys = [row["user"] for row in rows], [row["channel"] for row in rows]
            client.record_many(
                kind, users, key=keys, at=[datetime.fromisoformat(row["time"]) for row in rows]
            )


def query_counters(server):
    with Client(server.address) as client:
        results = {
            "fixed": (client.count("fixed"), set(client.users("fixed")), client.top("fixed", limit=100))
        }
        for kind in KINDS[1:]:
            results[kind] = [client.count(kind, window=window) for window in (300, 3600, 86400)]
            results[kind] += [client.top(kind, window=86400, limit=100), client.series(kind, window=4 * 3600)]
        return results


def test_pull_from_ten_servers_equals_single_server(real_logs):
    with (real_logs / "wikipedia_edits.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assignments = random.Random(10).choices(range(10), k=len(rows))
    with ExitStack() as stack:
        single, total, *sources = (stack.enter_context(ServerProcess()) for _ in range(12))
        record_rows(single, rows)
        for number, source in enumerate(sources):
            record_rows(
                source,
                [row for row, server_index in zip(rows, assignments, strict=True) if server_index == number],
            )
        for kind in KINDS:
            pull = [BIN / "footfall", "--server", total.address, "pull", kind]
            subprocess.run(
                pull + [f"--from={source.address}" for source in sources],
                check=True,
                env=build_clean_environment(),
            )
        expected = query_counters(single)
        assert query_counters(total) == expected
        assert (expected["fixed"][0], expected["buckets"][:3]) == (72, [72, 631, 10531])
