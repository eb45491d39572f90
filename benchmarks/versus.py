"""Footfall beside each of Redis and Valkey that is on PATH, in one run. Exits 1 if a target is missed."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks import driver, embedded, report
from benchmarks.clients import compare_clients
from benchmarks.footfall_side import FootfallSide
from benchmarks.redis_side import find_peers
from benchmarks.report import format_quantity
from benchmarks.scenarios import Scenarios
from benchmarks.small_requests import compare_small_requests, compare_variants
from benchmarks.velocity import compare_checks
from benchmarks.workload import Workload


class Row(NamedTuple):
    label: str
    recipe: str
    scenario: str
    figure: str = "ingest"
    unit: str = "/s"
    target: float | None = None  # how many times better Footfall has to be
    peer_scenario: str | None = None


ROWS = [
    Row("`fixed` ingest, int ids", "`ZADD`", "fixed_int", target=20),
    Row("`fixed` ingest, UUID text", "`ZADD`", "fixed_uuid", target=10),
    Row("`buckets` ingest, int ids", "`SADD`", "buckets_int", target=3),
    Row("`buckets` ingest, 19-digit int ids", "`SADD`", "buckets_wide"),
    Row("`buckets` ingest, UUID text", "`SADD`", "buckets_uuid", target=2),
    Row("`sketch` ingest, int ids", "`PFADD`", "sketch_int", target=5),
    Row("`sketch` ingest, UUID text", "`PFADD`", "sketch_uuid", target=2),
    Row("`events` ingest, 100k keys", "`ZADD`", "events", target=5),
    Row("`buckets` ingest, durable", "`SADD`, `appendfsync always`", "durable", target=5),
    Row("one event a frame, pipelined", "`ZADD`", "one_event_frames", target=2),
    Row("one event a frame with its own `at`, pipelined", "`ZADD`", "one_event_frames_with_at"),
    Row("one request at a time on 50 connections", "`ZADD`", "fifty_connections", target=0.7),
    Row("`Client.record()`", "redis-py pipeline", "client", target=10),
    Row("`AsyncClient.record()`", "redis-py asyncio pipeline", "async_client", target=10),
    Row(
        "exact count of 60 buckets, new range, against sets",
        "`SUNIONSTORE`",
        "buckets_int",
        "union",
        "s",
        1000,
    ),
    Row(
        "exact count of 60 buckets, new range, against bitmaps",
        "`BITOP`, `BITCOUNT`",
        "buckets_int",
        "bitmaps",
        "s",
        2,
    ),
    Row("current `fixed` count under ingest, round trip", "`ZCOUNT`", "fixed_int", "current", "s", 1 / 1.5),
    Row(
        "current `buckets` count under ingest, round trip",
        "`ZCOUNT`",
        "buckets_int",
        "current",
        "s",
        1 / 1.5,
        "fixed_int",
    ),
    Row("sketch count of 60 buckets, pipelined", "`PFCOUNT`", "sketch_int", "counts", target=2),
    Row(
        "sketch count with a write before each",
        "`PFADD`, `PFCOUNT`",
        "sketch_int",
        "counts between writes",
        target=2,
    ),
    Row("memory for each `fixed` user, int", "sorted set", "fixed_int", "bytes a user", "B", 2),
    Row("memory for each `fixed` user, UUID", "sorted set", "fixed_uuid", "bytes a user", "B", 1 / 0.7),
    Row("memory of 60 buckets, int ids", "sets", "buckets_int", "bytes", "B", 1 / 0.3),
    Row("memory of 60 buckets, 19-digit int ids", "sets", "buckets_wide", "bytes", "B"),
    Row("idle memory", "", "fixed_int", "idle bytes", "B"),
    Row("start-up", "", "fixed_int", "start", "s"),
]
_SAME_WHEN_PLAIN = (
    "one_event_frames",
    "one_event_frames_with_at",
    "fifty_connections",
    "client",
    "async_client",
)


def compute_medians(rounds):
    measurements = defaultdict(list)
    for one_round in rounds:
        for name, value in one_round.items():
            measurements[name].append(value)
    return {name: statistics.median(values) for name, values in measurements.items()}


def run_scenario(name, work, sides, rounds):
    """Each side's median figures. The sides take turns, so that a slow minute hits them all."""
    click.echo(f"running {name}", err=True)
    scenario = getattr(Scenarios(work), f"measure_{name}")
    results = [{side.name: scenario(side) for side in sides} for _ in range(rounds)]
    return {side.name: compute_medians(result[side.name] for result in results) for side in sides}


def compare_servers(rows, work, peers, rounds, baseline):
    """Prints the table, and returns each row's label, ratio and target."""
    ours, results, ratios = [FootfallSide(), FootfallSide("plain", packs=False)], {}, []
    baselines = [FootfallSide("baseline", program=baseline)] if baseline else []
    for name in dict.fromkeys(name for row in rows for name in (row.scenario, row.peer_scenario) if name):
        results[name] = run_scenario(
            name, work, ours[: 1 if name in _SAME_WHEN_PLAIN else 2] + baselines + peers, rounds
        )
    report.print_header(
        "work",
        "recipe",
        *(peer.name for peer in peers),
        "Footfall",
        "times better",
        "target",
        "plain arrays",
        *(side.name for side in baselines),
    )
    for row in rows:
        own = {side: measurements.get(row.figure) for side, measurements in results[row.scenario].items()}
        theirs = [results[row.peer_scenario or row.scenario][peer.name][row.figure] for peer in peers]

        def compute_ratio(value, theirs=theirs, unit=row.unit):
            return value / max(theirs) if unit == "/s" else min(theirs) / max(value, 1e-9)

        ratio, plain = compute_ratio(own["footfall"]), own.get("plain") if row.figure == "ingest" else None
        cells = [format_quantity(value, row.unit) for value in (*theirs, own["footfall"])]
        plain_cell = (
            f"{format_quantity(plain, row.unit)}, {format_quantity(compute_ratio(plain), 'x')}"
            if plain
            else ""
        )
        report.print_row(
            row.label,
            row.recipe,
            *cells,
            format_quantity(ratio, "x"),
            report.format_result(ratio, row.target),
            plain_cell,
            *(format_quantity(own[side.name], row.unit) for side in baselines),
        )
        ratios.append((row.label, ratio, row.target))
    return ratios


def compare_embedded(work, rounds):
    ratios, targets = [], {"single": 0.5, "arrays": 5, "lists": 2}
    print()
    report.print_header(
        "class", "plain version", "one event a call", "batches of numpy arrays", "batches of lists"
    )
    for name in embedded.CLASSES:
        with driver.pin_to_cores(driver.DRIVER_CORE):
            rates = compute_medians(embedded.measure(name, work) for _ in range(rounds))
        own = [(way, rates[way] / rates["plain"], target) for way, target in targets.items()]
        cells = [
            f"{format_quantity(rates[way], '/s')}, {format_quantity(ratio, 'x')}"
            + f" ({report.format_result(ratio, target)})" * bool(target)
            for way, ratio, target in own
        ]
        report.print_row(f"`{name}`", format_quantity(rates["plain"], "/s"), *cells)
        ratios += own
    return ratios


@click.command(help=__doc__)
@click.option("--users", default=Workload.users, show_default=True)
@click.option("--events", default=Workload.events, show_default=True)
@click.option("--batch", default=Workload.batch, show_default=True)
@click.option("--skewed", is_flag=True, help="Draw users by Zipf's law.")
@click.option("--keys", default=0, help="Give each user one of this many keys.")
@click.option(
    "--shuffled", is_flag=True, help="Give each event a time of its own, out of order where allowed."
)
@click.option("--rounds", default=3, show_default=True)
@click.option("--only", default="", help="Scenarios to run, such as fixed_int,embedded.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Write an SVG chart here.")
@click.option(
    "--baseline",
    type=click.Path(exists=True),
    help="Also run this other `footfall-server` on the batch rows.",
)
def main(rounds, only, chart, baseline, **shape):
    work, selected, peers = Workload(**shape), only.split(","), find_peers()
    ratios = []
    if "small_requests" in selected or (not only and work == Workload()):
        ratios += compare_small_requests(peers, rounds)
        print()
        compare_variants(rounds)
        print()
    if "check" in selected or (not only and work == Workload()):
        ratios += compare_checks(peers, rounds)
        print()
    if rows := [row for row in ROWS if not only or row.scenario in selected]:
        ratios += compare_servers(rows, work, peers, rounds, baseline)
    if chart:
        chart.write_text(report.draw_chart([(label, ratio) for label, ratio, _ in ratios]))
    if not only or "clients" in selected:
        print()
        ratios += compare_clients(peers, rounds)
    if not only or "embedded" in selected:
        ratios += compare_embedded(work, rounds)
    # The targets are set for the default workload.
    sys.exit(work == Workload() and any(target and ratio < target for _, ratio, target in ratios))


if __name__ == "__main__":
    main()
