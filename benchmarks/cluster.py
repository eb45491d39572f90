"""A cluster on loopback: small requests beside another version's, then batches, latency and memory."""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from itertools import islice

import click
import numpy as np
import psutil

from benchmarks import driver, report
from benchmarks.closed_loop import measure_rate
from benchmarks.footfall_side import encode_frame
from benchmarks.small_requests import WINDOWS, WORKLOADS
from footfall import Client
from tests.cluster.processes import Cluster, Nats
from tests.support.processes import BIN, ServerProcess, build_clean_environment

LOADS = {
    "batches of 10,000": ["--connections", 4, "--batch", 10_000],
    "batches of 1,000": ["--connections", 16, "--batch", 1_000],
    "sketch, batches of 10,000": ["--connections", 4, "--batch", 10_000, "--kind", "sketch"],
    "one at a time, half queries": ["--connections", 1, "--batch", 1, "--queries", 0.5],
}
TARGETS = {"record": 5, "mixed": 10, "velocity": 10}  # times the baseline's rate
CONNECTION_COUNT, USER_COUNT = 50, 100_000
_BATCH = 1_000_000
_WARM_UP_REQUEST_COUNT = 20 * CONNECTION_COUNT


def generate_requests(workload, users):
    for index, user in enumerate(users):
        if workload == "velocity":
            details = {"value": index % 9973 / 100, "item": f"shop-{index % 50}", "windows": WINDOWS}
            yield encode_frame("add", workload, f"user-{user}", **details)
        elif workload == "mixed" and index % 5 == 4:
            yield encode_frame("count", workload)
        else:
            yield encode_frame("record", workload, f"user-{user}")


def measure_workload(node, workload, seconds):
    """Returns requests a second through one node, and checks what the cluster has counted."""
    users = np.random.default_rng(0).integers(USER_COUNT, size=_BATCH)
    requests = generate_requests(workload, users.tolist())
    with ExitStack() as stack:
        client = stack.enter_context(Client(node.address, timeout=60))
        client.create(workload, kind="events" if workload == "velocity" else "fixed", window=3600)
        connections = [stack.enter_context(driver.connect(node.port)) for _ in range(CONNECTION_COUNT)]
        rate = measure_rate(connections, 1, list(islice(requests, _WARM_UP_REQUEST_COUNT)))
        timed = list(islice(requests, max(int(rate * seconds), CONNECTION_COUNT)))
        rate = measure_rate(connections, 1, timed)
        written = users[: _WARM_UP_REQUEST_COUNT + len(timed)]
        if workload == "mixed":
            written = np.delete(written, np.s_[4::5])
        counted, expected = client.info(workload)["accepted"], len(written)
        if counted == expected and workload != "velocity":
            counted, expected = client.count(workload), len(np.unique(written))
        if counted != expected:
            raise click.ClickException(f"{workload}: the cluster counted {counted:,} of {expected:,}")
        client.drop(workload)
    return rate


def measure_program(program, seconds):
    with Nats() as nats, Cluster(nats.urls, program=(program,)) as cluster:
        return [measure_workload(cluster.nodes[0], workload, seconds) for workload in TARGETS]


def compare_small_requests(baseline, rounds, seconds):
    """The versions alternate, so that a slow minute affects both."""
    programs = [BIN / "footfall-server", *([baseline] if baseline else [])]
    results = [[measure_program(program, seconds) for program in programs] for _ in range(rounds)]
    report.print_header(
        f"{CONNECTION_COUNT} connections", "cluster", *(["baseline", "ratio", "target"] if baseline else [])
    )
    for workload, rates in zip(TARGETS, np.median(results, axis=0).T, strict=True):
        cells = [report.format_quantity(rate, "/s") for rate in rates]
        if baseline:
            ratio = rates[0] / rates[1]
            cells += [report.format_quantity(ratio, "x"), report.format_result(ratio, TARGETS[workload])]
        report.print_row(WORKLOADS[workload], *cells)


def run_load(address, flags, users, seconds):
    command = [
        BIN / "footfall",
        "--server",
        address,
        "load",
        "--json",
        "--users",
        users,
        "--duration",
        seconds,
    ]
    command = [str(part) for part in (*command, *flags)]
    done = subprocess.run(command, capture_output=True, text=True, env=build_clean_environment())
    if done.returncode:
        raise click.ClickException(done.stderr)
    return json.loads(done.stdout)


def format_latency(milliseconds):
    return f"{milliseconds['p50']:.2f} / {milliseconds['p99']:.2f}" if milliseconds else ""


def measure_memory(setup, nodes, users):
    """With `users` integer ids in one `buckets` counter."""
    with Client(nodes[0].address, timeout=120) as client:
        client.create("online")
        for first in range(0, users, _BATCH):
            client.record_many("online", np.arange(first, min(first + _BATCH, users)))
        if (counted := client.count("online")) != users:
            raise click.ClickException(f"{setup} counted {counted:,} of {users:,} users")
        for number, node in enumerate(nodes):
            with Client(node.address) as own:
                own.count("online")  # after which its replicas have caught up
                info = own.info()
            held = [part["held"] for part in info.get("partitions", [{"held": True}])]
            share, resident = sum(held) / len(held), psutil.Process(node.process.pid).memory_info().rss
            yield (
                f"{setup}, node {number}" if len(nodes) > 1 else setup,
                f"{share:.0%}",
                f"{info['memory_bytes'] / 1e6:,.0f}",
                f"{info['memory_bytes'] / (users * share):.1f}",
                f"{resident / 1e6:,.0f}",
            )
        client.drop("online")


def measure_setup(setup, nodes, users, seconds):
    """Prints the rows of the loads, and returns those of memory."""
    memory = list(measure_memory(setup, nodes, users))
    for name, flags in LOADS.items():
        results = run_load(nodes[0].address, flags, min(users, 1_000_000), seconds)
        latencies = (format_latency(results[f"{kind}_latency_ms"]) for kind in ("write", "query"))
        report.print_row(setup, name, f"{results['events_per_second']:,.0f}", *latencies)
    return memory


def compare_with_single_server(users, seconds):
    report.print_header("setup", "load", "events/s", "write p50 / p99 ms", "query p50 / p99 ms")
    with tempfile.TemporaryDirectory() as data_directory, ServerProcess(data=data_directory) as server:
        memory = measure_setup("single server", [server], users, seconds)
    with Nats() as nats, Cluster(nats.urls) as cluster:
        memory += measure_setup("cluster", cluster.nodes, users, seconds)
        for server in nats.servers:
            resident = psutil.Process(server.process.pid).memory_info().rss
            memory.append((f"{server.name}, after the loads", "", "", "", f"{resident / 1e6:,.0f}"))
    print(f"\nMemory with {users:,} users\n")
    report.print_header("process", "share held", "counters MB", "bytes a held user", "resident MB")
    for row in memory:
        report.print_row(*row)


@click.command(help=__doc__)
@click.option("--users", type=click.IntRange(1000), default=10_000_000, show_default=True, help="For memory.")
@click.option("--seconds", type=float, default=3, show_default=True, help="Of each load.")
@click.option("--rounds", default=1, show_default=True, help="Of the small requests.")
@click.option("--only", type=click.Choice(["small", "batches"]), help="Run one of the two parts.")
@click.option(
    "--baseline",
    type=click.Path(exists=True),
    help="Also run this other `footfall-server` on the small requests.",
)
def main(users, seconds, rounds, only, baseline):
    if only != "batches":
        compare_small_requests(baseline, rounds, seconds)
        print()
    if only != "small":
        compare_with_single_server(users, seconds)


if __name__ == "__main__":
    main()
