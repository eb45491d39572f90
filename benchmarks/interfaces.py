"""Times the methods through each interface, on awkward inputs, at one size and at ten times that."""

import http.client
import inspect
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from urllib.parse import urlencode

import anyio
import click
import msgpack
import numpy as np

from benchmarks import driver, report
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.inputs import CHUNK, INPUTS, START
from benchmarks.report import format_quantity
from footfall import AsyncClient, Client
from footfall_protocol.commands import COMMANDS
from footfall_server import BucketedCounter, FixedWindowCounter, SketchCounter, SlidingCounter
from tests.support.processes import BIN, ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

INTERFACES = ("wire", "Client", "trio", "asyncio", "embedded", "command", "HTTP")
_BATCH = 1000
_TOKEN, _POST_CONNECTIONS, _POST_TARGET = "benchmark", 4, 0.1
_REPEATS, _SECONDS_PER_CELL = 9, 0.3
_PAGED = ("users", "export")  # timed to their first page


async def measure_median_seconds(call):
    """Of up to nine calls. It may return something to await, or to take one item from."""
    seconds = []
    while len(seconds) < _REPEATS and sum(seconds) < _SECONDS_PER_CELL:
        start_time = time.perf_counter()
        result = call()
        if inspect.isawaitable(result):
            await result
        elif inspect.isasyncgen(result):
            await anext(result, None)
            await result.aclose()
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)


async def measure_seconds(call):
    start_time = time.perf_counter()
    if inspect.isawaitable(result := call()):
        await result
    return time.perf_counter() - start_time


class Run:
    """One input at one size, on one server."""

    def __init__(self, workload, events, server):
        self.workload, self.events, self.server = workload, events, server
        self.method = "add" if workload.settings["kind"] == "events" else "record"
        ids, named = workload.columns(np.arange(events))
        size = workload.events_a_counter or _BATCH
        self.batches = [
            (
                f"c{n // size if workload.events_a_counter else 0}",
                ids[n : n + size],
                {k: v[n : n + size] for k, v in named.items()},
            )
            for n in range(0, events, size)
        ]
        self.counters = dict.fromkeys(name for name, _, _ in self.batches)

    @contextmanager
    def recreate_counters(self):
        side = FootfallSide()
        side.port = self.server.port
        with RawRpcClient(side.port) as wire:
            drops = [encode_frame("drop", counter["name"]) for counter in wire.call("counters")]
            creates = [
                encode_frame("create", name, clock="event", **self.workload.settings)
                for name in self.counters
            ]
            driver.time_pipeline(side, b"".join(drops + creates))
            yield side
            assert wire.call("info", "c0")["accepted"] >= self.events // len(self.counters)

    async def measure_methods(self, load, create_call):
        """Seconds by label. `create_call` gives a call for a query, or None if this interface lacks it."""
        seconds = {self.method: await measure_seconds(load)} if load else {}
        for label, (method, required, named) in self.workload.queries.items():
            if required == [CHUNK]:
                with RawRpcClient(self.server.port) as wire:
                    required = [wire.call("export", "c0")["chunk"]]
            if call := create_call(method, [] if required is None else ["c0", *required], named):
                seconds[label] = await measure_median_seconds(call)
        return seconds

    async def measure_wire(self):
        def to_list(values):
            return values if isinstance(values, list) else values.tolist()

        frames = [
            encode_frame(self.method, c, to_list(ids), **{k: to_list(v) for k, v in named.items()})
            for c, ids, named in self.batches
        ]
        with self.recreate_counters() as side, RawRpcClient(side.port) as wire:
            return await self.measure_methods(
                partial(driver.time_pipeline, side, b"".join(frames)),
                lambda m, r, n: partial(wire.call, m, *r, **n),
            )

    async def _measure_client(self, client):
        async def load():
            for counter, ids, named in self.batches:
                await measure_seconds(partial(getattr(client, f"{self.method}_many"), counter, ids, **named))
            await measure_seconds(client.flush)

        await measure_seconds(client.ping)
        drop = {
            "drop": await measure_seconds(partial(client.drop, "c0"))
        }  # as the interface before filled it
        with self.recreate_counters():
            return (
                await self.measure_methods(load, lambda m, r, n: partial(getattr(client, m), *r, **n)) | drop
            )

    async def measure_blocking_client(self):
        with Client(self.server.address, timeout=300) as client:
            return await self._measure_client(client)

    async def measure_async_client(self):
        async with AsyncClient(self.server.address, timeout=300) as client:
            return await self._measure_client(client)

    async def measure_embedded(self):
        """The classes take no keys, values or items."""
        settings, last = (
            {"bucket": 10, "max_window": 3600} | self.workload.settings,
            self.batches[-1][2]["at"].max(),
        )
        create_counter = {
            "fixed": lambda: FixedWindowCounter(settings["window"]),
            "buckets": lambda: BucketedCounter(settings["bucket"], settings["max_window"]),
            "sketch": lambda: SketchCounter(settings["bucket"], settings["max_window"]),
            "events": lambda: SlidingCounter(3600),
        }[settings["kind"]]
        counters = {name: create_counter() for name in self.counters}

        def load():
            for name, ids, named in self.batches:
                counters[name].add_many(named["at"]) if self.method == "add" else counters[name].record_many(
                    ids, named["at"]
                )

        return await self.measure_methods(
            load, lambda m, r, n: m == "count" and not n and partial(counters["c0"].count, last)
        )

    async def measure_command_line(self):
        def call(method, required, named, stdin=None):
            if method == "merge":
                required, stdin = ["c0", "-"], msgpack.packb({"chunk": required[1], "cursor": None})
            flags = [f"--{k}={','.join(map(str, v)) if isinstance(v, list) else v}" for k, v in named.items()]
            command_line = [
                BIN / "footfall",
                "--server",
                self.server.address,
                "--timeout=5m",
                method.replace("_", "-"),
                *map(str, required),
                *flags,
            ]
            return partial(
                subprocess.run,
                command_line,
                input=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                check=True,
            )

        seconds = await self.measure_methods(None, lambda m, r, n: m not in _PAGED and call(m, r, n))
        with RawRpcClient(self.server.port) as wire:
            wire.call("create", "piped", clock="event", **self.workload.settings)
            lines = "".join(f"{member}\n" for _, ids, _ in self.batches for member in list(ids)).encode()
            return seconds | {
                self.method: await measure_seconds(call(self.method, ["piped"], {"at": START}, lines)),
                "drop": await measure_seconds(call("drop", ["piped"], {})),
            }

    async def measure_http(self):
        def create_call(method, required, named):
            named = (
                dict(zip((argument.name for argument in COMMANDS[method].required), required, strict=False))
                | named
            )
            return not COMMANDS[method].writes and partial(
                get, f"/api/{method}?{urlencode(named | ({'counter': 'c0'} if required else {}), True)}"
            )

        def get(path):
            connection.request("GET", path)
            with connection.getresponse() as response:
                body = response.read()
            assert response.status == 200, body

        with closing(http.client.HTTPConnection(self.server.http_url.removeprefix("http://"))) as connection:
            return await self.measure_methods(None, create_call)

    def measure(self):
        """Seconds by interface and label."""
        measurements = (
            self.measure_wire,
            self.measure_blocking_client,
            self.measure_async_client,
            self.measure_async_client,
            self.measure_embedded,
            self.measure_command_line,
            self.measure_http,
        )
        results = {
            name: anyio.run(measurement, backend="trio" if name == "trio" else "asyncio")
            for name, measurement in zip(INTERFACES, measurements, strict=True)
        }
        with RawRpcClient(self.server.port) as wire:
            results["wire"]["drop"] = anyio.run(measure_seconds, partial(wire.call, "drop", "c0"))
        return results


def post_batches(server, bodies):
    """Returns the seconds for all, with one request outstanding on each of a few connections."""
    head = f"POST /api/record HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {_TOKEN}\r\n".encode()
    requests = [b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies]
    with ExitStack() as stack:
        port = int(server.http_url.rpartition(":")[2])
        connections = [stack.enter_context(driver.connect(port)) for _ in range(_POST_CONNECTIONS)]
        start_time = time.perf_counter()
        for index in range(len(requests) + _POST_CONNECTIONS):
            connection = connections[index % _POST_CONNECTIONS]
            if index >= _POST_CONNECTIONS:
                response = connection.recv(4096)
                assert response.endswith(b'{"accepted":%d,"refused":[]}' % _BATCH), response
            if index < len(requests):
                connection.sendall(requests[index])
        return time.perf_counter() - start_time


def compare_post_with_msgpack(event_count, is_durable):
    """Prints the rates of the same batches by POST and over pipelined msgpack."""
    users = np.random.default_rng(0).integers(1_000_000, size=(max(event_count // _BATCH, 1), _BATCH))
    user_count = len(np.unique(users))
    report.print_header("`record` of 1,000 events", "POST to msgpack")
    for label, batches in (("int ids", users.tolist()), ("text ids", np.char.mod("user-%d", users).tolist())):
        with ExitStack() as stack:
            data = stack.enter_context(tempfile.TemporaryDirectory()) if is_durable else None
            server = stack.enter_context(ServerProcess(data=data, http=True, env={"FOOTFALL_TOKEN": _TOKEN}))
            wire, side = stack.enter_context(RawRpcClient(server.port)), FootfallSide()
            side.port = server.port
            wire.call("hello", token=_TOKEN), wire.call("create", "msgpack"), wire.call("create", "http")
            frames = [
                encode_frame("hello", token=_TOKEN),
                *(encode_frame("record", "msgpack", batch) for batch in batches),
            ]
            bodies = [json.dumps({"counter": "http", "users": batch}).encode() for batch in batches]
            msgpack_seconds = driver.time_pipeline(side, b"".join(frames))
            post_seconds = post_batches(server, bodies)
            assert wire.call("count", "msgpack")["count"] == wire.call("count", "http")["count"] == user_count
        rates = (users.size / post_seconds, users.size / msgpack_seconds)
        report.print_row(label, report.format_comparison(*rates, _POST_TARGET))
    print()


@click.command(help=__doc__)
@click.option("--events", default=1_000_000, show_default=True, help="The smaller size.")
@click.option("--scales", default="1,10", show_default=True)
@click.option("--durable", is_flag=True)
@click.option("--only", default="", help="Only the inputs whose name holds this, or `POST`.")
def main(events, scales, durable, only):
    if only in "POST":
        compare_post_with_msgpack(3 * events, durable)
    report.print_header("input", "events", "method", *INTERFACES)
    for workload in (workload for workload in INPUTS if only in workload.name):
        for size in (events * int(scale) for scale in scales.split(",")):
            with tempfile.TemporaryDirectory() as directory:
                flags = ("--counters-max", 10**6, "--memory-bytes-max", "16GB")
                with ServerProcess(*flags, data=directory if durable else None, http=True) as server:
                    results = Run(workload, size, server).measure()
            for index, label in enumerate(results["wire"]):
                seconds = [results[name].get(label) for name in INTERFACES]
                cells = [
                    ""
                    if not cell
                    else format_quantity(cell, "s")
                    if index
                    else format_quantity(size / cell, "/s")
                    for cell in seconds
                ]
                report.print_row(*((workload.name, f"{size:,}") if index == 0 else ("", "")), label, *cells)


if __name__ == "__main__":
    main()
