"""Small requests share commits, and each connection's requests still take effect in order."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import trio

from footfall_server.cluster import table_transfer
from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.routing.partitioner import compute_partitions, get_partition
from footfall_server.counters.column_decoder import convert_ids
from footfall_server.structures.id_column import STABLE_SEED
from tests.cluster.nodes import PARTITION_COUNT, get_users_in_partition, wait_for_count
from tests.support.in_process_server import FakeTime, InProcessServer
from tests.support.raw_rpc_client import RawRpcClient

KINDS = ("fixed", "buckets", "sketch", "events")


@pytest.fixture
def nodes(shared_nodes):
    return shared_nodes


def draw_request(generator, prefix):
    kind = generator.choice([*KINDS, "missing"])
    user, users = generator.choice([*range(12), "ann"]), generator.sample([*range(12), "ann", None], 5)
    write, labels = ("add", "item") if kind == "events" else ("record", "key")
    method, required, named = generator.choice(
        [
            (write, [user], {}),
            (write, [users], {labels: "shared"}),
            (write, [users], {labels: [f"label-{other}" for other in users]}),
            ("add", [user], {"value": 3, "windows": [60, 600]}),
            ("leave", [user], {}),
            ("forget", [users[:2]], {}),
            ("forget", [["shared"]], {"role": labels}),
            ("count", [], {}),
            ("count", [], {"key": user if kind == "events" else "shared"}),
            ("count", [], {"key": [1, 2, "ann", "label-3"]}),
            (write, [users], {"tags": {"region": [generator.choice(["eu", "us"]) for _ in users]}}),
            ("count", [], {"where": {"region": generator.choice(["eu", ["eu", "us"]])}}),
            ("online", [users[:2]], {"where": {"region": "us"}}),
            ("stats", [user], {"windows": [60, 600]}),
            ("last_seen", [user], {}),
        ]
    )
    return method, [f"{prefix}-{kind}", *required, named]


def test_pipelined_mixes_on_concurrent_connections_equal_a_single_servers(nodes, name):
    single, pipelines = InProcessServer(nodes.time), []
    for number in range(6):
        generator, prefix = random.Random(number), f"{name}-{number}"
        for kind in KINDS:
            for server in (single, nodes[number % 3]):
                server.call("create", f"{prefix}-{kind}", kind=kind)
        pipelines.append([[0, index, *draw_request(generator, prefix)] for index in range(150)])

    def run_pipeline(number):
        with RawRpcClient(nodes.get_port(number % 3)) as wire:
            for start in range(0, 150, 25):
                wire.send(*pipelines[number][start : start + 25])
            return [wire.receive() for _ in pipelines[number]]

    with ThreadPoolExecutor(6) as pool:
        for frames, replies in zip(pipelines, pool.map(run_pipeline, range(6)), strict=True):
            for frame, reply in zip(frames, replies, strict=True):
                assert [reply] == single.exchange(frame), frame


def test_writes_and_queries_of_many_connections_share_commits(nodes, name):
    nodes[0].call("create", name)
    journal = nodes.backends[0]._replicas[0].journal
    with ExitStack() as stack:
        wires = [stack.enter_context(RawRpcClient(nodes.get_port(0))) for _ in range(40)]
        users, first_position = get_users_in_partition(0, len(wires)), journal.position

        def send_requests():  # on the nodes' loop, so that all arrive in one iteration
            for wire, user in zip(wires, users, strict=True):
                wire.send([0, 1, "record", [name, user]], [0, 2, "count", [name]])

        for wire in wires:
            wire.call("ping")
        nodes.run_sync(send_requests)
        for wire in wires:
            assert wire.receive()[2] is None
            assert wire.receive()[3]["count"] >= 1
    assert journal.position - first_position < 10  # periodic barriers are among them
    assert nodes[1].call("count", name)["count"] == len(wires)


def test_stalled_partition_holds_up_only_the_connections_that_need_it(nodes, name, monkeypatch):
    (ann,), (bob,) = get_users_in_partition(0), get_users_in_partition(1)
    nodes[0].call("create", name)
    replica, resumed = nodes.backends[0]._replicas[0], trio.Event()
    commit = replica.commit

    async def commit_when_resumed(*arguments):
        await resumed.wait()
        return await commit(*arguments)

    monkeypatch.setattr(replica, "commit", commit_when_resumed)
    with RawRpcClient(nodes.get_port(0)) as stalled:
        try:
            stalled.send([0, 1, "record", [name, ann]])
            assert nodes[0].call("record", name, bob)["accepted"] == 1
            assert nodes[0].call("last_seen", name, bob) is not None
        finally:
            nodes.run_sync(resumed.set)
        assert stalled.receive()[3]["accepted"] == 1


def test_slow_queries_are_sent_again_after_the_commit(nodes, name, monkeypatch):
    nodes[0].call("create", name)
    nodes[0].call("record", name, list(range(50)))
    monkeypatch.setattr("footfall_server.cluster.replication.replica._INLINE_QUERY_SECONDS_MAX", 0)
    assert nodes[2].call("count", name)["count"] == 50


def test_holder_refuses_queries_of_another_layout():
    queries = table_transfer.QueryTable(table_transfer.LAYOUT_CHECKSUM ^ 1, "", 0, b"", b"", b"", b"", [])
    with pytest.raises(UnavailableError, match="run one version"):
        queries.unpack()


@pytest.mark.parametrize("partition_count", [1, 3, 4, 7, 256])
def test_partition_is_the_unsigned_hash_modulo_the_count(partition_count):
    ids = convert_ids([*range(-50, 500), *(f"user-{number}" for number in range(500))])
    expected = ids.compute_hashes(STABLE_SEED).view(np.uint64) % np.uint64(partition_count)
    assert compute_partitions(ids, partition_count).tolist() == expected.tolist()


@pytest.mark.parametrize("counter", ["12345", "sketch-name"])
def test_sketch_lives_in_the_partition_of_its_name(nodes, counter):
    nodes[0].call("create", counter, kind="sketch")
    nodes[0].call("record", counter, list(range(20)))
    partition = get_partition(counter, PARTITION_COUNT)
    number = next(number for number in range(3) if partition in nodes.backends[number]._replicas)
    assert nodes[number].call("count", counter)["count"] == 20
    assert nodes.backends[number]._replicas[partition].state.counters[counter].managed.accepted_count == 20


def test_count_of_several_keys_uses_the_latest_partitions_time(nodes, name):
    keys, start_time = [get_users_in_partition(partition)[0] for partition in (0, 2)], nodes.time
    nodes[0].call("create", name, kind="events", window=10)
    nodes[0].call("add", name, keys)
    nodes.start(3, held=(0,), clock=FakeTime(start_time).create_clock())
    try:
        nodes.time += 11
        nodes[0].call("add", name, keys[1])  # advances only that partition's time
        reply = nodes[3].call("count", name, key=keys)
        assert (reply["count"], reply["end"]) == (1, nodes.time)
        assert nodes[3].call("count", name, key=keys, since=start_time)["count"] == 3
    finally:
        nodes.stop(3)


def test_count_of_today_uses_the_latest_partitions_day(nodes, name):
    users, start_time = [get_users_in_partition(partition)[0] for partition in (0, 2)], nodes.time
    nodes[0].call("create", name, bucket="1h", max_window="3d")
    nodes[0].call("record", name, users, tags={"region": "eu"})
    nodes.start(3, held=(0,), clock=FakeTime(start_time).create_clock())
    try:
        nodes.time += 86400
        nodes[0].call("record", name, users[1], tags={"region": "eu"})  # advances only that partition's time
        reply = nodes[3].call("count", name, day="today", tz="UTC", where={"region": "eu"})
        assert (reply["count"], reply["start"]) == (1, nodes.time // 86400 * 86400)
    finally:
        nodes.stop(3)


def test_numbered_write_does_not_overtake_a_failed_one(nodes, name, monkeypatch, short_timeouts):
    (ann,), (bob,) = get_users_in_partition(0), get_users_in_partition(1)
    nodes[0].call("create", name)

    async def refuse_commit(*_):
        raise UnavailableError("injected failure")

    with monkeypatch.context() as patch, nodes.connect_sender(0, name) as wire:
        patch.setattr(nodes.backends[0]._replicas[0], "commit", refuse_commit)
        wire.send(
            [0, 1, "record", [name, ann, {"seq": 1}]],
            [0, 2, "last_seen", [name, bob]],  # puts the next write into a later round
            [0, 3, "record", [name, bob, {"seq": 2}]],
        )
        errors = [wire.receive()[2] for _ in range(3)]
    assert [error and error.partition(":")[0] for error in errors] == ["unavailable", None, "unavailable"]
    assert wait_for_count(nodes[1], name) == 0
