"""Node restarts, snapshots and interrupted operations."""

from dataclasses import asdict

import msgpack
import pytest
import trio

from footfall_server.cluster.messages import CommitGroup, Fragment, Operation, OperationType
from footfall_server.cluster.transport.jetstream import JournalStream
from footfall_server.counters.settings import Settings
from footfall_server.engine.journal_entry import JournalEntry
from tests.cluster.nodes import Nodes, get_error_code, get_users_in_partition, wait_for_count, wait_until
from tests.support.in_process_server import InProcessServer
from tests.support.raw_rpc_client import RawRpcClient


def test_a_partition_without_a_holder_is_unavailable_and_the_rest_goes_on(nodes):
    nodes[0].call("create", "tx", kind="events")
    nodes[0].call("add", "tx", get_users_in_partition(0) + get_users_in_partition(2))
    nodes.stop(1)
    nodes.stop(2)
    for method, *required in [
        ("top",),
        ("info",),
        ("stats", *get_users_in_partition(2)),
        ("add", get_users_in_partition(2)),
        ("drop",),
    ]:
        assert get_error_code(nodes[0].call, method, "tx", *required) == "unavailable"
    assert nodes[0].call("add", "tx", get_users_in_partition(0)[0], windows=[60])["stats"][0]["count"] == 2
    assert nodes[0].call("create", "tx", kind="events")["kind"] == "events"
    nodes.start(2)
    assert nodes[0].call("top", "tx") == [[*get_users_in_partition(0), 2], [*get_users_in_partition(2), 1]]


def test_a_batch_that_reached_only_some_partitions_is_completed_by_its_resend(nodes):
    keys = list(range(40))
    nodes[0].call("create", "tx", kind="events")
    nodes.stop(1)
    nodes.stop(2)
    with nodes.connect_sender(0, "till") as wire:
        assert get_error_code(wire.call, "add", "tx", keys, seq=1) == "unavailable"
    assert nodes[0].call("stats", "tx", *get_users_in_partition(0))[0]["count"] == 1
    nodes.start(2)
    with nodes.connect_sender(2, "till") as wire:
        assert wire.call("add", "tx", keys, seq=1) == {"accepted": 40, "refused": []}
    assert sorted(nodes[0].call("top", "tx", limit=100)) == [[key, 1] for key in keys]


def test_a_cursor_expires_with_the_node_that_made_it(nodes):
    nodes[0].call("create", "online")
    nodes[0].call("record", "online", list(range(100)))
    cursor = nodes[0].call("users", "online", limit=2)["cursor"]
    nodes.stop(0)
    assert get_error_code(nodes[1].call, "users", "online", cursor=cursor) == "cursor_expired"


@pytest.mark.parametrize("noticed_by", ["query", "write", "change"])
def test_a_create_that_reached_only_the_first_partition_is_finished(shared_nodes, name, noticed_by):
    nodes = shared_nodes
    node, wire = nodes.backends[0], nodes[2]
    entry = JournalEntry("create", name, {"settings": asdict(Settings.resolve("fixed")), "counters_max": 100})

    async def start_change():
        version = (await node._catalog.synchronize()).catalog_version
        operation = Operation(OperationType.CATALOG_CHANGE, "", entry.encode(), version + 1)
        await node._clients[0].submit(operation).wait()

    nodes.run(start_change)
    if noticed_by == "query":
        assert wire.call("last_seen", name, *get_users_in_partition(2)) is None
    elif noticed_by == "write":
        assert get_error_code(wire.call, "record", name, get_users_in_partition(2)) in ("unavailable", None)
    else:
        assert get_error_code(wire.call, "create", name, kind="sketch") == "conflict"
    assert wire.call("record", name, list(range(40)))["accepted"] == 40
    assert wire.call("count", name)["count"] == 40


def test_repeated_late_and_unfinished_publishes_change_nothing(nats, shared_nodes, name):
    nodes, (key,) = shared_nodes, get_users_in_partition(0)
    nodes[0].call("create", name, kind="events")

    def encode_group(number, value):
        server = InProcessServer()
        server.exchange([2, "add", [name, key, {"value": value}]])
        return msgpack.packb(
            CommitGroup(name, number, 0, [Operation(OperationType.WRITE, name, server.entries[0])])
        )

    fragments = [
        Fragment(b"first", 1, encode_group(1, 1)),
        Fragment(b"repeated", 1, encode_group(1, 1)),
        Fragment(b"unfinished", 2, encode_group(2, 10)[:50]),
        Fragment(b"large", 2, encode_group(3, 100)[:50]),
        Fragment(b"large", 2, encode_group(3, 100)[50:]),
        Fragment(b"late", 1, encode_group(2, 10)),
    ]

    nats.publish(nodes.settings.get_subject("journal", 0), map(msgpack.packb, fragments))
    assert [nodes[number].call("stats", name, key)[0]["sum"] for number in (0, 1)] == [101, 101]


def test_snapshots_trim_the_streams_and_new_nodes_start_from_them(nats, no_retention):
    with Nodes(nats.urls, snapshot_bytes=100_000) as nodes:
        nodes[0].call("create", "tx", kind="events")
        with nodes.connect_sender(0, "till") as wire:
            wire.call("add", "tx", [number % 100 for number in range(100_000)], value=1, seq=1)
            wire.call("add", "tx", [number % 100 for number in range(100_000)], value=1, seq=2)
        nodes[0].call("create", "filler")
        for _ in range(12):  # a long journal for little state
            nodes[0].call("record", "filler", list(range(2**40, 2**40 + 100)) * 1000)
        wait_until(
            lambda: all(nats.get_stream_state(nodes.get_stream_name(n)).first_seq > 1 for n in range(4))
        )
        for number in range(3):
            nodes.stop(number)
        nodes.start(0, held=(0, 1, 2, 3))
        with nodes.connect_sender(0, "till") as wire:
            wire.call("add", "tx", [number % 100 for number in range(100_000)], value=1, seq=1)
        assert nodes[0].call("count", "tx", key=list(range(100)))["count"] == 200_000


def test_a_running_node_whose_position_was_trimmed_loads_the_snapshot(
    nats, no_retention, caplog, monkeypatch
):
    caplog.set_level("INFO", "footfall_server")
    monkeypatch.setattr("footfall_server.cluster.routing.partition_client.RETRY_TIMEOUT_SECONDS", 40)
    with Nodes(nats.urls, snapshot_bytes=20_000) as nodes, RawRpcClient(nodes.get_port(2)) as early:
        nodes[0].call("create", "online")
        follower = nodes.backends[2]._replicas[1].follower

        async def pause_reading(task_status):
            async with follower._read_lock:
                task_status.started()
                await resume.wait()

        resume = trio.Event()
        nodes.run(nodes._nursery.start, pause_reading)
        paused_at = nats.get_stream_state(nodes.get_stream_name(1)).last_seq
        early.send([0, 1, "count", ["online"]])  # its read barrier ends up inside the snapshot
        for first in range(0, 2000, 10):  # far more messages than a node buffers
            nodes[0].call("record", "online", list(range(first, first + 10)) * 20)
        assert nodes[2].call("info")["partitions"][1]["lag"] != 0
        wait_until(lambda: nats.get_stream_state(nodes.get_stream_name(1)).first_seq > paused_at + 100)
        nodes.stop(0)
        nodes.run_sync(resume.set)
        wait_until(lambda: f"loaded the snapshot of {nodes.get_stream_name(1)}" in caplog.text)
        assert nodes[2].call("count", "online")["count"] == 2000
        assert early.receive()[2] is None


def test_idle_data_expires_on_every_replica(nats, monkeypatch):
    monkeypatch.setattr("footfall_server.cluster.node.TICK_SECONDS", 0.2)
    with Nodes(nats.urls) as nodes:
        nodes[0].call("create", "online", kind="fixed")
        nodes[0].call("record", "online", list(range(100_000)))
        full = nodes[0].call("info")["memory_bytes"]
        nodes.time += 1000
        wait_until(lambda: all(nodes[n].call("info")["memory_bytes"] < full // 4 for n in range(3)))


def test_starting_holder_reads_another_copy_if_the_leaders_has_diverged(nats, nodes, name, monkeypatch):
    stream_name = nodes.get_stream_name(1)
    nodes[0].call("create", name)
    nodes[0].call("record", name, list(range(100)))
    position = nodes.backends[0]._replicas[1].journal.last_write_position
    assert nodes[0].call("count", name)["count"] == 100
    nodes.stop_all()
    diverged_server, fetch_messages = nats.find_leader(stream_name), JournalStream.fetch_messages

    async def fetch_with_divergence(stream, positions):
        messages = await fetch_messages(stream, positions)
        is_affected = stream.name == stream_name and position in messages
        if is_affected and (await stream.get_info()).cluster.leader == diverged_server.name:
            messages[position].data = b""
        return messages

    monkeypatch.setattr(JournalStream, "fetch_messages", fetch_with_divergence)
    nodes.start_all()
    assert nodes.get_data_loss(0, 1) is None
    assert [wait_for_count(nodes[number], name) for number in range(3)] == [100] * 3
    assert nats.find_leader(stream_name) is not diverged_server
