"""Format 1 clusters open whole, and their nodes cannot run beside this version's.

`format-1.msgpack.gz` has the streams and snapshots that release 0.1.0 wrote, and its answers to some queries.
"""

import gzip
from pathlib import Path

import msgpack
import pytest
from nats.js.errors import NoStreamResponseError

from tests.cluster.nodes import Nodes
from tests.cluster.processes import Nats

RELEASED = msgpack.unpackb(gzip.decompress(Path(__file__).with_name("format-1.msgpack.gz").read_bytes()))


async def import_streams(js):
    for stream in RELEASED["streams"]:
        config = stream["config"]
        await js.add_stream(**config)
        trimmed_positions = range(1, stream["first_seq"])
        placeholders = [(config["subjects"][0], b"", None)] * len(trimmed_positions)
        for subject, data, headers in placeholders + stream["messages"]:
            await js.publish(subject, data, headers=headers)
        for position in trimmed_positions:
            await js.delete_msg(config["name"], position)


@pytest.fixture
def nats():
    with Nats(1) as server:
        server.run_jetstream(import_streams)
        yield server


@pytest.fixture
def nodes(nats):
    with Nodes(nats.urls, name="released", autostart=False) as nodes:
        nodes.time = RELEASED["time"]
        yield nodes


def add_new_settings(settings):
    """Format 1 had no `metric_tags` and no `history`, so its counters get the defaults."""
    if settings["kind"] == "events":
        return settings
    return settings | {"metric_tags": []} | ({"history": 32 * 86400} if settings["kind"] == "fixed" else {})


def check_released_answers(wire):
    for method, required, named, expected in RELEASED["answers"]:
        expected_reply = list(map(add_new_settings, expected)) if method == "counters" else expected
        assert wire.call(method, *required, **named) == expected_reply


def test_format_1_cluster_opens_whole(nodes):
    nodes.start_all()
    with nodes.connect_sender(2, "till") as wire:
        wire.call("add", "events", list(range(20)), value=2, seq=2)  # a resend of a format 1 write
    for number in range(3):
        check_released_answers(nodes[number])
    nodes[0].call("record", "buckets", list(range(1000, 1020)))
    nodes.stop_all()
    nodes.start(0, held=(0, 1, 2, 3))
    assert nodes[0].call("count", "buckets")["count"] == 152 + 20


def test_upgrade_locks_out_format_1_nodes(nats, nodes):
    nodes.start(0)
    for partition in range(4):
        info = nats.run_jetstream(
            lambda js, partition=partition: js.stream_info(nodes.get_stream_name(partition))
        )
        assert info.config.description == "4 partitions in format 2"  # which they compare when they join
        with pytest.raises(NoStreamResponseError):
            nats.publish(f"footfall.released.journal.{partition}", [b""])


def test_upgrade_is_refused_while_a_format_1_holder_runs(nats, nodes):
    async def start_beside_holder(js):
        await js._nc.subscribe("footfall.released.holders.2")
        await js._nc.flush()
        return nodes.get_startup_error()

    assert "has running nodes of format 1" in nats.run_jetstream(start_beside_holder)
    info = nats.run_jetstream(lambda js: js.stream_info("footfall_released_0"))
    assert info.config.description.endswith("1.1")
