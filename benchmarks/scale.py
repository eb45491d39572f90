"""Idle connections, restarts, and how much long work on one large counter holds up the others."""

import multiprocessing
import re
import resource
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime

import click
import numpy as np
import psutil

from benchmarks import driver, report
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.inputs import LONG_ID
from benchmarks.report import format_quantity
from benchmarks.stalls import START, prepare_stalls
from footfall import Client
from footfall_server.engine.snapshot_policy import ERASE_SECONDS
from tests.support.processes import ServerProcess

_PROBES_A_SECOND = 1000
_PROBE_SECONDS_MAX = 300


def _send_probes(port, stop, results):
    """A count on a small counter and a ping, every millisecond. Latency runs from when they were due."""
    samples, pair = [], encode_frame("count", "small") + FootfallSide.PING
    with driver.connect(port) as connection:
        start_time = time.time()
        while not stop.is_set() and time.time() < start_time + _PROBE_SECONDS_MAX:
            time.sleep(max(0, start_time + len(samples) / _PROBES_A_SECOND - time.time()))
            due = range(len(samples), int((time.time() - start_time) * _PROBES_A_SECOND) + 1)
            connection.sendall(pair * len(due))
            replies = b""
            while replies.count(FootfallSide.PONG) < len(due):
                replies += connection.recv(1 << 16)
            times = [start_time + number / _PROBES_A_SECOND for number in due]
            samples += [(due_time, time.time() - due_time) for due_time in times]
    results.put(np.array(samples))


@contextmanager
def probe_latency(server, client):
    """Yields a map to fill with the start and end of each piece of work, and reports on each."""
    client.create("small")
    client.record("small", "ann")
    client.flush()
    context, periods = multiprocessing.get_context("fork"), {}
    stop, results = context.Event(), context.Queue()
    prober = context.Process(target=_send_probes, args=(server.port, stop, results))
    prober.start()
    time.sleep(0.2)
    try:
        yield periods
    finally:
        stop.set()
        due, latencies = results.get().T
        prober.join()
    for work, spans in periods.items():
        during = np.concatenate([latencies[(due >= start) & (due <= end + 0.001)] for start, end in spans])
        took = np.median([end - start for start, end in spans])
        report.print_row(
            work,
            format_quantity(took, "s"),
            format_quantity(np.percentile(during, 99), "s"),
            format_quantity(during.max(), "s"),
        )


def time_spans(work, times=1):
    spans = []
    for repeat in range(times):
        start_time = time.time()
        work(repeat)
        spans.append((start_time, time.time()))
    return spans


def prepare_ingest(port, users):
    """A call that sends them over 60 buckets, encoded beforehand so that the driver leaves the cores alone."""
    side, parts = FootfallSide(), np.array_split(np.random.default_rng(0).permutation(users), users // 1000)
    side.port = port
    frames = [
        encode_frame("record", "large", part.tolist(), at=START + n * 60 // len(parts) * 10)
        for n, part in enumerate(parts)
    ]
    requests = b"".join(frames)
    return lambda _: driver.time_pipeline(side, requests)


def fill_buckets(client, name, buckets, keys=0):
    """50,000 of a million users in each bucket."""
    generator = np.random.default_rng(0)
    for bucket in range(buckets):
        ids = generator.integers(10**6, size=50_000)
        client.record_many(name, ids, at=START + 10 * bucket, key=ids % keys if keys else None)
    client.flush()


def find_snapshot_spans(log):
    times = [
        datetime.fromisoformat(text.replace(",", ".")).timestamp()
        for text in re.findall(r"(.{23}) DEBUG t\w+ a snapshot", log)
    ]
    return list(zip(times[::2], times[1::2], strict=False))


def measure_large_counter(kind, users):
    """Returns the seconds of an empty start, and of a start after `kill -9`."""
    with tempfile.TemporaryDirectory() as directory:
        server = ServerProcess("--log-level", "debug", data=directory)
        [(start_time, listening)] = time_spans(lambda _: server.start())
        try:
            with Client(server.address, timeout=120) as client:
                client.create("large", kind=kind, window=600, clock="event")
                ingest = prepare_ingest(server.port, users)
                with probe_latency(server, client) as periods:
                    periods[f"`{kind}`: ingest with table growth"] = time_spans(ingest)
                    client.forget("large", "nobody")  # which calls for a snapshot
                    time.sleep(ERASE_SECONDS + 3)
                    periods[f"`{kind}`: snapshot"] = find_snapshot_spans(server.log)
                server.kill()
                [(killed, restarted)] = time_spans(lambda _: server.start())
                assert client.count("large") == users
                with probe_latency(server, client) as periods:
                    if kind == "buckets":
                        periods["`buckets`: union of 50 buckets"] = time_spans(
                            lambda n: client.count("large", since=START + 10 * n, until=START + 10 * n + 500),
                            10,
                        )
                    periods[f"`{kind}`: mass expiry"] = time_spans(lambda _: expire_all_users(client))
        finally:
            server.kill()
    return listening - start_time, restarted - killed


def expire_all_users(client):
    client.record("large", "last", at=START + 100_000)
    while client.info("large")["memory_bytes"] > 1_000_000:
        time.sleep(0.01)


def measure_history_queries():
    with ServerProcess() as server, Client(server.address, timeout=120) as client:
        client.create("history", max_window=4200, clock="event")
        fill_buckets(client, "history", 420)
        for kind in ("buckets", "fixed", "sketch"):
            client.create(kind, kind=kind, window=600, clock="event")
            fill_buckets(client, kind, 60, keys=10_000)

        def query_series(_):
            assert len(client.series("history", window=300, since=START + 600, until=START + 4200)) == 360

        with probe_latency(server, client) as periods:
            periods["360-point exact series, 1M users, 50k a bucket"] = time_spans(query_series, 9)
            for name in ("buckets", "fixed", "sketch"):
                periods[f"`top` of 10,000 keys, `{name}`, 3M events"] = time_spans(
                    lambda _, name=name: client.top(name), 9
                )


def measure_stalls():
    with ServerProcess() as server, Client(server.address, timeout=120) as client:
        client.create("history", max_window=4200, clock="event")
        fill_buckets(client, "history", 420)
        for label, work in prepare_stalls(client, server.port):
            with probe_latency(server, client) as periods:
                periods[label] = time_spans(work)


def compare_long_ids():
    """Prints the ingest rate of 2M events over 100,000 ids of about 160 bytes, in memory and durable."""
    generator, side = np.random.default_rng(0), FootfallSide()
    report.print_header("160-byte ids", "durable to in memory")
    for label, ids in (
        ("text with common parts", [LONG_ID % number for number in range(100_000)]),
        ("random hexadecimal", [generator.bytes(80).hex() for _ in range(100_000)]),
    ):
        batches = generator.integers(len(ids), size=(2000, 1000)).tolist()
        requests, rates = (
            b"".join(encode_frame("record", "c", [ids[n] for n in batch]) for batch in batches),
            [],
        )
        for is_durable in (True, False):
            with (
                tempfile.TemporaryDirectory() as directory,
                side.run_server(directory if is_durable else None),
            ):
                side.call("create", "c")
                rates.append(2_000_000 / driver.time_pipeline(side, requests))
        report.print_row(label, report.format_comparison(*rates, 0.5))


def measure_idle_connection_bytes(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ServerProcess() as server:
        process = psutil.Process(server.process.pid)
        before, connections = process.memory_info().rss, [driver.connect(server.port) for _ in range(count)]
        for connection in connections:
            driver.time_round_trip(connection, encode_frame("ping") * 100)
        grown = process.memory_info().rss - before
        for connection in connections:
            connection.close()
    return grown / count


@click.command(help=__doc__)
@click.option("--users", default=10_000_000, show_default=True)
def main(users):
    with ServerProcess():
        pass  # so that no timed start has to compile
    report.print_header("long work", "takes", "ping and count elsewhere: p99", "worst")
    starts = {kind: measure_large_counter(kind, users) for kind in ("fixed", "buckets")}
    measure_history_queries()
    measure_stalls()
    print()
    compare_long_ids()
    print()
    for kind, (empty, full) in starts.items():
        print(
            f"restart with {users:,} `{kind}` users: {format_quantity(full, 's')}; empty: {format_quantity(empty, 's')}"
        )
    print(f"each of 10,000 idle connections: {format_quantity(measure_idle_connection_bytes(10_000), 'B')}")


if __name__ == "__main__":
    main()
