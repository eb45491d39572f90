"""Small requests over RESP, driven by `redis-benchmark`, beside the same requests over MessagePack-RPC.

`redis-benchmark` repeats one command, so the workloads that mix methods are left out. The last column
drives RESP with the driver of the MessagePack-RPC side, which separates the server's cost from the tool's.
"""

import csv
import json
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache

import click
import numpy as np

from benchmarks import driver, report
from benchmarks.closed_loop import measure_rate
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.small_requests import SHAPES, USER_COUNT, WINDOWS
from tests.support.in_process_server import encode_command
from tests.support.method_cases import build_resp_command

TARGET = 0.8
RANDOM = "__rand_int__"  # `redis-benchmark` replaces it with 12 digits
LIMITS = [{"window": 60, "count": 1000}, {"window": 3600, "sum": 100_000}]
# The kind, the method, the name of the argument that has the random id, and the other arguments.
WORKLOADS = {
    "record": ("fixed", "record", "users", {}),
    "tags": ("fixed", "record", "users", {"tags": {"region": "eu", "platform": "pc"}}),
    "count": ("fixed", "count", None, {}),
    "last_seen": ("fixed", "last_seen", "user", {}),
    "velocity": ("events", "add", "keys", {"value": 19.99, "item": "shop-1", "windows": list(WINDOWS)}),
    "check": ("events", "check", "keys", {"value": 19.99, "limits": LIMITS}),
}
DEFAULT_WORKLOADS = ("record", "last_seen", "velocity", "check")
DRIVERS = ("msgpack", "redis-benchmark", "resp")


def build_words(workload):
    _, method, id_name, named = WORKLOADS[workload]
    words = build_resp_command(
        method, {"counter": "c", **({id_name: f"user-{RANDOM}"} if id_name else {}), **named}
    )
    return [json.dumps(json.loads(word), separators=(",", ":")) if word[0] == "{" else word for word in words]


@cache
def encode_requests(workload, is_resp):
    """Returns the request for each user."""
    _, method, id_name, named = WORKLOADS[workload]
    if is_resp:
        template = encode_command(build_words(workload))
    else:
        template = encode_frame(method, "c", *([f"user-{RANDOM}"] if id_name else []), **named)
    return [template.replace(RANDOM.encode(), b"%012d" % user) for user in range(USER_COUNT)]


def run_redis_benchmark(port, workload, shape, request_count):
    """It exits with a failure at the first error reply."""
    options = {
        "-p": port,
        "-c": shape.connection_count,
        "-P": shape.depth,
        "-n": request_count,
        "-r": USER_COUNT,
    }
    flags = [str(part) for option in options.items() for part in option]
    output = subprocess.check_output(
        ["redis-benchmark", "-h", "127.0.0.1", "--csv", *flags, *build_words(workload)], text=True
    )
    # The first field is the command, whose quotes are not escaped.
    return float(next(csv.reader([output.splitlines()[-1]]))[-7])


def run_closed_loop(port, workload, shape, request_count, is_resp):
    templates = encode_requests(workload, is_resp)
    requests = [templates[user] for user in np.random.default_rng(0).integers(USER_COUNT, size=request_count)]
    with ExitStack() as stack:
        connections = [stack.enter_context(driver.connect(port)) for _ in range(shape.connection_count)]
        return measure_rate(connections, shape.depth, requests)


def measure_driver(driver_name, workload, is_durable, scale):
    """Returns the rate of each shape, on a new server."""
    side, (kind, method, _, _), rates = FootfallSide(), WORKLOADS[workload], []
    with ExitStack() as stack:
        data_directory = stack.enter_context(tempfile.TemporaryDirectory()) if is_durable else None
        with driver.pin_to_cores(driver.CORES if is_durable else driver.SERVER_CORE):
            stack.enter_context(side.run_server(data_directory))
        stack.enter_context(driver.pin_to_cores(driver.DRIVER_CORE))
        side.call("create", "c", kind=kind)
        side.call(
            "add" if kind == "events" else "record", "c", [f"user-{user:012}" for user in range(USER_COUNT)]
        )
        for shape in SHAPES:
            request_count = int(scale * (shape.durable_request_count if is_durable else shape.request_count))
            accepted_before = side.call("info")["accepted"]
            if driver_name == "redis-benchmark":
                rates.append(run_redis_benchmark(side.port, workload, shape, request_count))
            else:
                rates.append(
                    run_closed_loop(side.port, workload, shape, request_count, driver_name == "resp")
                )
            info = side.call("info")
            assert not any(info["refused"].values()), info["refused"]
            if method in ("record", "add", "check"):
                assert (
                    info["accepted"] - accepted_before >= request_count - shape.connection_count * shape.depth
                )
    return rates


@click.command(help=__doc__)
@click.option("--rounds", default=3, show_default=True)
@click.option(
    "--workload", "workloads", multiple=True, default=DEFAULT_WORKLOADS, type=click.Choice(WORKLOADS)
)
@click.option("--durable", "is_durable", is_flag=True, help="Store to disk.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the number of requests.")
def main(rounds, workloads, is_durable, scale):
    if not shutil.which("redis-benchmark"):
        raise click.ClickException(
            "redis-benchmark is not on PATH; conda-forge's redis-server package has it"
        )
    report.print_header(
        "work", "connections x depth", "`redis-benchmark` to msgpack", "RESP to msgpack, same driver"
    )
    for workload in workloads:
        results = [
            [measure_driver(name, workload, is_durable, scale) for name in DRIVERS] for _ in range(rounds)
        ]
        for shape, msgpack_rate, tool_rate, resp_rate in zip(
            SHAPES, *np.median(results, axis=0), strict=True
        ):
            report.print_row(
                workload,
                f"{shape.connection_count} x {shape.depth}",
                report.format_comparison(tool_rate, msgpack_rate, TARGET),
                report.format_comparison(resp_rate, msgpack_rate, None),
            )


if __name__ == "__main__":
    main()
