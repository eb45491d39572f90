"""Ingest at full speed, with and without open dashboards, each on a different view of a month of tagged history."""

import html.parser
import itertools
import json
import multiprocessing
import statistics
import time
from contextlib import contextmanager

import click
import httpx
import numpy as np
import trio

from benchmarks import driver
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.report import format_quantity, print_header, print_row
from benchmarks.workload import Workload, count_distinct
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

LOSS_MAX = 0.05
REGION_COUNT, PLATFORM_COUNT = 10, 4
FIRST_INTERVAL_SECONDS = 5
HISTORY_SECONDS = 30 * 86400


class PollIntervalParser(html.parser.HTMLParser):
    """Reads from the page how often it polls each view."""

    def __init__(self):
        super().__init__()
        self.seconds_by_path = {}

    def handle_starttag(self, tag, attrs):
        if seconds := (attributes := dict(attrs)).get("data-poll-seconds"):
            path = f"/view/{attributes['data-view']}" if "data-view" in attributes else "/api/info"
            self.seconds_by_path[path] = float(seconds)


async def poll_dashboards(url, dashboard_count, is_polling, response_count):
    """Polls every panel, as if all were on screen. Each dashboard but the first filters by another region."""

    async def poll(http, path, parameters, interval_seconds):
        for poll_index in itertools.count():
            while not is_polling.is_set():
                await trio.sleep(0.1)
            (await http.get(path, params=parameters)).raise_for_status()
            response_count.value += 1
            # The cache throttles a view from its second refresh on, which must fall within the warm-up.
            await trio.sleep(
                interval_seconds if poll_index else min(interval_seconds, FIRST_INTERVAL_SECONDS)
            )

    async with (
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=120) as http,
        trio.open_nursery() as nursery,
    ):
        parser = PollIntervalParser()
        parser.feed((await http.get("/")).text)
        del parser.seconds_by_path["/view/key"]  # only for kind `events`
        for index, (path, seconds) in itertools.product(
            range(dashboard_count), parser.seconds_by_path.items()
        ):
            parameters = {"counter": "players", "tz": "Europe/Oslo"}
            if index:
                parameters["where"] = json.dumps({"region": [index % REGION_COUNT]})
            nursery.start_soon(poll, http, path, parameters if "view" in path else {}, seconds)


@contextmanager
def run_dashboards(url, dashboard_count):
    """In a process of their own, so that they do not hold the driver's GIL."""
    is_polling, response_count = multiprocessing.Event(), multiprocessing.Value("q", 0)
    arguments = poll_dashboards, url, dashboard_count, is_polling, response_count
    process = multiprocessing.Process(target=trio.run, args=arguments, daemon=True)
    process.start()
    try:
        yield is_polling, response_count
        assert process.is_alive(), "a dashboard's request failed"
    finally:
        process.terminate()


def encode_records(workload, times=None):
    frames = []
    for batch in workload.list_batches():
        users = workload.numbers[batch]
        tags = {
            "region": (users % REGION_COUNT).tolist(),
            "platform": (users // 10 % PLATFORM_COUNT).tolist(),
        }
        at = {} if times is None else {"at": times[batch].tolist()}
        frames.append(encode_frame("record", "players", users.tolist(), tags=tags, **at))
    return b"".join(frames)


def measure_rate(side, requests, event_count, seconds):
    elapsed = total_count = 0
    while elapsed < seconds:
        elapsed += driver.time_pipeline(side, requests)
        total_count += event_count
    return total_count / elapsed


@click.command(help=__doc__)
@click.option("--rounds", default=3, show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="Of each measurement.")
@click.option("--dashboards", default=10, show_default=True)
@click.option("--users", default=1_000_000, show_default=True)
def main(rounds, seconds, dashboards, users):
    workload, side, rates = Workload(users=users, events=3 * users), FootfallSide(), {False: [], True: []}
    requests = encode_records(workload)
    with driver.pin_to_cores(driver.SERVER_CORE):
        server = ServerProcess(http=True).start()
    try:
        with driver.pin_to_cores(driver.DRIVER_CORE), RawRpcClient(server.port) as client:
            side.port = server.port
            client.call("create", "players", bucket=900, window=3600, max_window="32d", grace="60d")
            times = np.linspace(time.time() - HISTORY_SECONDS, time.time(), workload.events)
            driver.time_pipeline(side, encode_records(workload, times))
            with run_dashboards(server.http_url, dashboards) as (is_polling, response_count):
                # The target is for dashboards that are open: the first two refreshes of each view are not measured.
                is_polling.set()
                measure_rate(side, requests, workload.events, 2 * seconds)
                for is_watched in [True, False] * rounds:
                    is_polling.set() if is_watched else is_polling.clear()
                    rates[is_watched].append(measure_rate(side, requests, workload.events, seconds))
            view = httpx.get(f"{server.http_url}/view/counter?counter=players", trust_env=False).json()
            assert view["count"]["count"] == count_distinct(workload.numbers)
            assert response_count.value > dashboards
    finally:
        server.kill()
    print_header("dashboards", "events", "lowest", "highest", "loss", "target")
    baseline = statistics.mean(rates[False])
    for is_watched, samples in rates.items():
        loss = 1 - statistics.mean(samples) / baseline
        result = f"{loss:.1%}", f"under {LOSS_MAX:.0%} {'met' if loss < LOSS_MAX else 'MISSED'}"
        rate_texts = (format_quantity(select(samples), "/s") for select in (statistics.mean, min, max))
        print_row(dashboards * is_watched, *rate_texts, *(result if is_watched else ("", "")))


if __name__ == "__main__":
    main()
