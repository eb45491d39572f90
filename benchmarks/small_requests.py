"""Small requests in ordinary mixes, beside Redis and Valkey, at several numbers of connections and pipeline depths."""

import hashlib
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import click
import numpy as np

from benchmarks import driver, report
from benchmarks.closed_loop import measure_rate
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.redis_side import encode_command, find_peers
from benchmarks.workload import generate_uuids

USER_COUNT, COUNTER_COUNT, ROOM_COUNT, ITEM_COUNT = 100_000, 200, 5000, 50
WINDOWS = (60, 3600, 86400)
VELOCITY_SCRIPT = "redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2]) return {%s}" % ", ".join(  # noqa: UP031
    f"redis.call('ZCOUNT', KEYS[1], ARGV[1] - {window}, '+inf')" for window in WINDOWS
)
WORKLOADS = {
    "record": "`record`",
    "counters": f"`record` over {COUNTER_COUNT} counters",
    "mixed": "four `record`s to one `count`",
    "rooms": f"`record` and `count` in {ROOM_COUNT:,} rooms",
    "last_seen": "`last_seen`",
    "velocity": "velocity check",
}


class Shape(NamedTuple):
    connection_count: int
    depth: int
    request_count: int
    durable_request_count: int
    targets: tuple[float, float]  # in memory, and durable
    velocity_targets: tuple[float, float]


# The deepest first, which also fills the counters for the others.
SHAPES = [
    Shape(50, 64, 640_000, 640_000, (2, 2), (5, 5)),
    Shape(50, 1, 60_000, 30_000, (1, 1), (1.5, 1.5)),
    Shape(1, 1, 20_000, 2500, (0.8, 0.7), (1, 0.7)),
]


@dataclass(frozen=True)
class Variant:
    kind: str = "fixed"
    ids: str = "text"
    is_numbered: bool = False  # each write has `seq`, `settled` and `age`


VARIANTS = {
    "as above": Variant(),
    "with `seq` and `age`": Variant(is_numbered=True),
    "int ids": Variant(ids="int"),
    "UUID ids": Variant(ids="uuid"),
    "`buckets`": Variant(kind="buckets"),
    "`sketch`": Variant(kind="sketch"),
}


@cache
def draw_requests(workload):
    """Returns (operation, counter number, user number, room) for each request. The first USER_COUNT are not timed."""
    generator, count = np.random.default_rng(0), sum(shape.request_count for shape in SHAPES)
    users = np.append(generator.permutation(USER_COUNT), generator.integers(USER_COUNT, size=count))
    indexes, zeros = np.arange(len(users)), np.zeros(len(users), int)
    rooms = np.repeat(generator.integers(ROOM_COUNT, size=len(users)), 2)[: len(users)]
    is_query = {"mixed": indexes % 5 == 4, "rooms": indexes % 2 == 1, "last_seen": indexes >= USER_COUNT}
    query = "last_seen" if workload == "last_seen" else "count"
    operations = np.where(is_query.get(workload, zeros), query, "add" if workload == "velocity" else "record")
    counters = generator.integers(COUNTER_COUNT, size=len(users)) if workload == "counters" else zeros
    columns = (operations, counters, users, rooms if workload == "rooms" else zeros - 1)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def list_ids(id_type):
    return {"int": range(USER_COUNT), "uuid": generate_uuids(USER_COUNT)}.get(
        id_type, [f"user-{n}" for n in range(USER_COUNT)]
    )


@cache
def encode_for_footfall(workload, variant):
    ids, requests = list_ids(variant.ids), []
    for index, (operation, counter, user, room) in enumerate(draw_requests(workload)):
        named = {} if room < 0 else {"key": f"room-{room}"}
        if operation == "add":
            named |= {"value": index % 9973 / 100, "item": f"shop-{index % ITEM_COUNT}", "windows": WINDOWS}
        if variant.is_numbered and operation in ("record", "add"):
            named |= {"seq": index, "settled": index - index % 64, "age": 0.002}
        requests.append(
            encode_frame(operation, f"c{counter}", *([] if operation == "count" else [ids[user]]), **named)
        )
    return requests


@cache
def encode_for_redis(workload):
    """Every write has a new score, or Redis would skip it."""
    ids, requests, start = list_ids("text"), [], time.time()
    script = hashlib.sha1(VELOCITY_SCRIPT.encode()).hexdigest()
    for index, (operation, counter, user, room) in enumerate(draw_requests(workload)):
        key, score = f"c{counter}" if room < 0 else f"room-{room}", f"{start + index * 1e-5:.6f}"
        if operation == "add":
            member = f"{index}:{index % 9973 / 100}:shop-{index % ITEM_COUNT}"
            requests.append(encode_command("EVALSHA", script, 1, ids[user], score, member))
        elif operation == "count":
            requests.append(encode_command("ZCOUNT", key, int(start) - 3600, "+inf"))
        else:
            requests.append(
                encode_command(
                    *(("ZADD", key, score) if operation == "record" else ("ZSCORE", key)), ids[user]
                )
            )
    return requests


def open_connections(stack, side, count, variant):
    connections = [stack.enter_context(driver.connect(side.port)) for _ in range(count)]
    for connection in connections if variant.is_numbered else ():
        driver.time_round_trip(
            connection, encode_frame("hello", sender=f"sender-{connection.getsockname()[1]}")
        )
    return connections


def measure_side(side, workload, shapes, *, is_durable, variant=Variant()):
    """Returns the rate of each shape, on a new server."""
    is_resp = side.recipe == "redis"
    requests = encode_for_redis(workload) if is_resp else encode_for_footfall(workload, variant)
    with ExitStack() as stack:
        data_directory = stack.enter_context(tempfile.TemporaryDirectory()) if is_durable else None
        with driver.pin_to_cores(driver.CORES if is_durable else driver.SERVER_CORE):
            stack.enter_context(side.run_server(data_directory))
        stack.enter_context(driver.pin_to_cores(driver.DRIVER_CORE))
        if is_resp:
            driver.time_round_trip(
                stack.enter_context(driver.connect(side.port)),
                encode_command("SCRIPT", "LOAD", VELOCITY_SCRIPT),
            )
        for counter in range(0 if is_resp else COUNTER_COUNT if workload == "counters" else 1):
            side.call("create", f"c{counter}", kind="events" if workload == "velocity" else variant.kind)
        measure_rate(open_connections(stack, side, 50, variant), 50, requests[:USER_COUNT])
        rates, start = [], USER_COUNT
        for shape in shapes:
            stop = start + (shape.durable_request_count if is_durable else shape.request_count)
            connections = open_connections(stack, side, shape.connection_count, variant)
            rates.append(measure_rate(connections, shape.depth, requests[start:stop]))
            start = stop
        return rates


def measure_sides(sides, rounds, *arguments, **named):
    """Returns each side's median rates. The sides alternate, so that a slow minute hits them all."""
    results = [[measure_side(side, *arguments, **named) for side in sides] for _ in range(rounds)]
    return np.median(results, axis=0).tolist()


def compare_small_requests(peers, rounds, workloads=WORKLOADS, storages=("in memory", "durable")):
    """Prints the table, and returns each cell's label, ratio and target."""
    ratios = []
    report.print_header(
        "work", "storage", *(f"{shape.connection_count} x {shape.depth}" for shape in reversed(SHAPES))
    )
    for workload in workloads:
        for storage in storages:
            is_durable, cells = storage == "durable", []
            own_rates, *peer_rates = measure_sides(
                [FootfallSide(), *peers], rounds, workload, SHAPES, is_durable=is_durable
            )
            for shape, rate, peer_rate in zip(SHAPES, own_rates, np.max(peer_rates, axis=0), strict=True):
                target = (shape.velocity_targets if workload == "velocity" else shape.targets)[is_durable]
                cells.append(report.format_comparison(rate, peer_rate, target))
                label = f"{WORKLOADS[workload]}, {storage}, {shape.connection_count} x {shape.depth}"
                ratios.append((label, rate / peer_rate, target))
            report.print_row(WORKLOADS[workload], storage, *reversed(cells))
        encode_for_redis.cache_clear()
        encode_for_footfall.cache_clear()
    return ratios


def compare_variants(rounds, workloads=WORKLOADS):
    """Prints Footfall's own rates in memory at the deepest shape."""
    report.print_header("work", *VARIANTS)
    for workload in workloads:
        cells = []
        for variant in VARIANTS.values():
            if (workload == "velocity" and replace(variant, kind="fixed") != variant) or (
                workload,
                variant.kind,
            ) == ("last_seen", "sketch"):
                cells.append("")
                continue
            rates = [
                measure_side(FootfallSide(), workload, SHAPES[:1], is_durable=False, variant=variant)[0]
                for _ in range(rounds)
            ]
            cells.append(report.format_quantity(statistics.median(rates), "/s"))
            encode_for_footfall.cache_clear()
        report.print_row(WORKLOADS[workload], *cells)


@click.command(help=__doc__)
@click.option("--rounds", default=3, show_default=True)
@click.option("--workload", "workloads", multiple=True, default=WORKLOADS, type=click.Choice(WORKLOADS))
@click.option("--storage", "storages", multiple=True, default=["in memory", "durable"])
@click.option("--variants", is_flag=True, help="Vary the kind, the ids and the numbering instead.")
def main(rounds, workloads, storages, variants):
    if variants:
        compare_variants(rounds, workloads)
    else:
        compare_small_requests(find_peers(), rounds, workloads, storages)


if __name__ == "__main__":
    main()
