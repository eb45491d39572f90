"""The throughput of each method under concurrency, through each protocol, on counters with tags and history."""

import json
import tempfile
import time
from contextlib import ExitStack

import click
import numpy as np

from benchmarks import driver, report
from benchmarks.closed_loop import measure_rate
from benchmarks.footfall_side import encode_frame
from footfall_protocol.commands import COMMANDS
from tests.cluster.processes import Cluster, Nats
from tests.support.in_process_server import encode_command
from tests.support.method_cases import build_resp_command
from tests.support.processes import BIN, ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

DAY, DAY_COUNT, CONNECTION_COUNT, BATCH_LENGTH = 86400, 35, 50, 50_000
TAG_VALUE_COUNTS = {"region": 8, "platform": 4}
INTERFACES = ("msgpack", "durable", "RESP", "HTTP", "cluster")
REQUESTS_PER_WRITE = 10  # so that no query is answered from a counter that never changes
_TOKEN, _VARIANT_COUNT = "benchmark", 1000


def fill_counters(rpc, user_count):
    generator, now = np.random.default_rng(1), time.time()
    rpc.call("create", "live", kind="fixed", window=3600)
    rpc.call("create", "active", bucket=3600, max_window=32 * DAY, grace=32 * DAY)
    rpc.call("create", "tx", kind="events")
    event_count = 5 * user_count
    for ages in np.array_split(np.linspace(DAY_COUNT * DAY, 0, event_count), -(-event_count // BATCH_LENGTH)):
        users, event_ids = (generator.integers(stop, size=len(ages)) for stop in (user_count, 2**60))
        tags = {name: (users // 7 % count).tolist() for name, count in TAG_VALUE_COUNTS.items()}
        rpc.call("record", "live", users.tolist(), tags=tags)
        rpc.call("record", "active", users.tolist(), tags=tags, at=(now - ages).tolist())
        rpc.call("add", "tx", (users // 4).tolist(), value=1.5, event_id=event_ids.tolist())


def build_write(counter, number):
    if counter == "tx":
        return "add", {"counter": counter, "keys": number, "value": 1.5}
    tags = {name: number // 7 % count for name, count in TAG_VALUE_COUNTS.items()}
    return "record", {"counter": counter, "users": number, "tags": tags}


def build_requests(number):
    """Returns each method with its arguments, by label. `number` varies the ids and the filters."""
    live, active, tx = ({"counter": name} for name in ("live", "active", "tx"))
    where, today = {"where": {"region": number % TAG_VALUE_COUNTS["region"]}}, {"day": "today", "tz": "UTC"}
    friends = {"users": list(range(number, number + 50))}
    return {
        "`record` with tags": build_write("live", number),
        "`count`": ("count", live),
        "`count` with `where`": ("count", live | where),
        "`count` of today": ("count", active | today),
        "`count` of today with `where`": ("count", active | today | where),
        "`count` with `also_in`": ("count", active | today | {"also_in": {"day": "yesterday"}}),
        "`top` with `by`": ("top", live | {"by": "region"}),
        "`online` for 50 users": ("online", live | friends),
        "`online` with `where`": ("online", live | friends | where),
        "`last_seen`": ("last_seen", live | {"user": number}),
        "`users`, 100 with `where`": ("users", live | where | {"limit": 100}),
        "`peak` of today": ("peak", live | today),
        "`series` of 30 days": ("series", active | {"step": "day", "tz": "UTC"}),
        "`retention`": ("retention", active | {"tz": "UTC", "cohort": "active"}),
        "`stats`": ("stats", tx | {"key": number, "windows": ["1h", "1d"]}),
        "`events`": ("events", tx | {"key": 5000 + number, "window": "1d"}),
        "`check`": ("check", tx | {"keys": number, "limits": {"window": 60, "count": 10}}),
        "`retract`": ("retract", tx | {"keys": number, "event_id": "unknown"}),
        "`info`": ("info", live),
        "`leave`": ("leave", live | {"users": number}),
        "`forget`": ("forget", live | {"users": number}),
    }


def encode_request(interface, method, arguments):
    if interface == "RESP":
        return encode_command(build_resp_command(method, arguments))
    if interface == "HTTP":
        head = f"POST /api/{method} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {_TOKEN}\r\n"
        body = json.dumps(arguments)
        return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    named = dict(arguments)
    return encode_frame(
        method, *(named.pop(argument.name) for argument in COMMANDS[method].required), **named
    )


def encode_variants(interface, label):
    requests = [build_requests(number)[label] for number in range(_VARIANT_COUNT)]
    for number in range(0, _VARIANT_COUNT, REQUESTS_PER_WRITE):
        requests[number] = build_write(requests[number][1]["counter"], number)
    return [encode_request(interface, *request) for request in requests]


def start_server(stack, interface, program):
    options = {"program": [program], "env": {"FOOTFALL_TOKEN": _TOKEN} if interface == "HTTP" else {}}
    if interface == "cluster":
        return stack.enter_context(Cluster(stack.enter_context(Nats()).urls, program=[program])).nodes[0]
    data = stack.enter_context(tempfile.TemporaryDirectory()) if interface == "durable" else None
    return stack.enter_context(ServerProcess(data=data, http=interface == "HTTP", **options))


def measure_methods(interface, labels, user_count, seconds, program):
    """Returns the rate of each of `labels`."""
    rates = []
    with ExitStack() as stack:
        server = start_server(stack, interface, program)
        with RawRpcClient(server.port) as rpc:
            rpc.call("hello", token=_TOKEN)
            fill_counters(rpc, user_count)
        port = int(server.http_url.rpartition(":")[2]) if interface == "HTTP" else server.port
        for label in labels:
            variants, count = encode_variants(interface, label), 2 * CONNECTION_COUNT
            with ExitStack() as sockets:
                connections = [sockets.enter_context(driver.connect(port)) for _ in range(CONNECTION_COUNT)]
                for share in (0.1, 0.3, 1, 0):  # the first runs warm the caches, and size the next
                    rate = measure_rate(
                        connections, 1, [variants[index % len(variants)] for index in range(count)]
                    )
                    count = max(int(rate * seconds * share), 2 * CONNECTION_COUNT)
            rates.append(rate)
    return rates


@click.command(help=__doc__)
@click.option("--users", "user_counts", default=[100_000, 1_000_000], multiple=True, show_default=True)
@click.option("--interface", "interfaces", type=click.Choice(INTERFACES), default=INTERFACES, multiple=True)
@click.option("--only", default="", help="Only the requests whose label contains this.")
@click.option("--seconds", default=0.5, show_default=True, help="For each request, interface and size.")
@click.option("--program", default=BIN / "footfall-server", help="The server to measure.")
def main(user_counts, interfaces, only, seconds, program):
    labels = [label for label in build_requests(0) if only in label]
    for user_count in user_counts:
        columns = [
            measure_methods(interface, labels, user_count, seconds, program) for interface in interfaces
        ]
        report.print_header(f"{user_count:,} users, {CONNECTION_COUNT} x 1", *interfaces)
        for label, *rates in zip(labels, *columns, strict=True):
            report.print_row(label, *(report.format_quantity(rate, "/s") for rate in rates))
        print()


if __name__ == "__main__":
    main()
