"""What the snapshot stores keep and delete, and a full JetStream store."""

import os
import time

import pytest

from clients.examples.demo_cluster.nats_config import get_server_version
from footfall_server.cluster.replication.retention import OffsetIndex
from footfall_server.cluster.routing.partitioner import get_partition
from tests.cluster.checked_load import CheckedLoad
from tests.cluster.nodes import Nodes, get_count, get_error_code, wait_for_count, wait_until
from tests.cluster.processes import Nats

RETENTION = "footfall_server.cluster.replication.retention"
ERASE_SECONDS = "footfall_server.engine.snapshot_policy.ERASE_SECONDS"


def list_subjects(nats, nodes, kind, partition=0):
    """`kind` is C for uploads' chunks, or M for snapshots' metadata."""
    subjects = nats.get_stream_state(f"OBJ_{nodes.get_stream_name(partition)}").subjects or {}
    return {subject for subject in subjects if subject.split(".")[2] == kind}


def list_streams(nats):
    return [info.config.name for info in nats.run_jetstream(lambda js: js.streams_info())]


def take_snapshots(nats, nodes):
    """`drop` makes a snapshot of every partition due."""
    previous = [list_subjects(nats, nodes, "M", partition) for partition in range(4)]
    nodes[0].call("create", "dropped")
    nodes[0].call("drop", "dropped")
    wait_until(lambda: all(list_subjects(nats, nodes, "M", n) - previous[n] for n in range(4)))


@pytest.fixture
def single_node(single_nats, monkeypatch):
    monkeypatch.setattr(ERASE_SECONDS, 0)
    with Nodes(single_nats.urls, autostart=False) as nodes:
        nodes.start(0, held=(0, 1, 2, 3))
        nodes[0].call("create", "online")
        nodes[0].call("record", "online", list(range(50)))
        yield nodes


def test_losing_the_newest_snapshot_loses_no_data(single_nats, single_node, monkeypatch):
    nodes, store = single_node, f"OBJ_{single_node.get_stream_name(0)}"
    monkeypatch.setattr(f"{RETENTION}.RETENTION_SECONDS", 0)
    take_snapshots(single_nats, nodes)
    wait_until(lambda: single_nats.get_stream_state(nodes.get_stream_name(0)).first_seq > 1)
    monkeypatch.undo()
    monkeypatch.setattr(ERASE_SECONDS, 0)
    synced_position = single_nats.get_stream_state(store).last_seq
    for first_user in (50, 100):  # the second round gives the holder time to trim after the first
        nodes[0].call("record", "online", list(range(first_user, first_user + 50)))
        take_snapshots(single_nats, nodes)
    nodes.stop(0)
    for position in range(synced_position + 1, single_nats.get_stream_state(store).last_seq + 1):
        single_nats.run_jetstream(lambda js, position=position: js.delete_msg(store, position))
    nodes.start(0, held=(0, 1, 2, 3))
    assert nodes[0].call("count", "online")["count"] == 150


def test_holder_replaces_a_deleted_snapshot_store(single_nats, single_node, no_retention):
    nodes, stream = single_node, single_node.get_stream_name(0)
    take_snapshots(single_nats, nodes)
    wait_until(lambda: single_nats.get_stream_state(stream).first_seq > 1)
    single_nats.run_jetstream(lambda js: js.delete_stream(f"OBJ_{stream}"))
    wait_until(lambda: f"OBJ_{stream}" in list_streams(single_nats))
    wait_until(lambda: list_subjects(single_nats, nodes, "M"))
    nodes.stop(0)
    nodes.start(0, held=(0, 1, 2, 3))
    assert nodes[0].call("count", "online")["count"] == 50


def test_abandoned_upload_is_deleted(single_nats, single_node, monkeypatch):
    take_snapshots(single_nats, single_node)
    complete_uploads = list_subjects(single_nats, single_node, "C")
    single_nats.publish(f"$O.{single_node.get_stream_name(0)}.C.abandoned", [b"chunk"] * 3)
    assert list_subjects(single_nats, single_node, "C") != complete_uploads
    monkeypatch.setattr(f"{RETENTION}.ABANDONED_UPLOAD_SECONDS", 1)
    wait_until(lambda: list_subjects(single_nats, single_node, "C") == complete_uploads)


@pytest.mark.parametrize(
    ("server_count", "limits"),
    [(1, {"max_file_store": "8MB", "max_file": "-1"}), (3, {"max_file": "42MB"})],
    ids=["server_limit", "account_limit"],
)
def test_store_that_fills_during_a_snapshot_under_load_recovers(server_count, limits, monkeypatch, caplog):
    with Nats(server_count, **limits) as nats, Nodes(nats.urls) as nodes:
        nodes[0].call("create", "online")
        nodes[0].call("create", "large")
        nodes[0].call("record", "large", [os.urandom(500).hex() for _ in range(7000)])
        with CheckedLoad([nodes.get_port(number) for number in range(3)], "online").run_in_background():
            nodes[0].call("create", "dropped")
            nodes[0].call("drop", "dropped")
            monkeypatch.setattr(f"{RETENTION}.ABANDONED_UPLOAD_SECONDS", 3)
            monkeypatch.setattr(f"{RETENTION}.RETENTION_SECONDS", 5)
            monkeypatch.setattr(ERASE_SECONDS, 0)
            wait_until(lambda: "no space for stream OBJ_" in caplog.text)
        assert wait_for_count(nodes[1], "large") == 7000
        wait_until(
            lambda: get_error_code(nodes[2].call, "drop", "large") in (None, "no_such_counter"), seconds=60
        )


def test_journal_that_fills_the_store_under_load_is_refused_until_the_limit_is_raised(short_timeouts, caplog):
    with Nats(1, max_file="100KB") as nats, Nodes(nats.urls) as nodes:
        nodes[0].call("create", "online")
        with CheckedLoad(
            [nodes.get_port(number) for number in range(3)], "online"
        ).run_in_background() as load:
            load.wait_for_refusals()
            leaves_gaps = get_server_version() < (2, 10)  # it stores a rejected message, then deletes it
            assert leaves_gaps or "JetStream has no space" in caplog.text
            (server,) = nats.servers
            server.kill()
            server.config_file.write_text(server.config_file.read_text().replace("100KB", "1GB"))
            server.start()
            if leaves_gaps:
                wait_until(lambda: nodes.recover(0, 1, 2, 3) and get_count(nodes[0], "online") is not None)


def test_offset_index_finds_a_position_one_block_earlier():
    index = OffsetIndex()
    for position in range(1, 21):
        index.record_offset(10 * position, position * 1024 * 1024)
    assert [index.find_earlier_block(position) for position in (5, 89, 90, 159, 500)] == [0, 0, 10, 70, 120]


def test_forgotten_user_is_erased_from_the_stream_files(nats, nodes, no_retention, monkeypatch):
    def is_stored(user):
        pattern = f"jetstream/*/streams/*{nodes.settings.name}*/msgs/*.blk"
        try:
            return any(
                user in file.read_bytes()
                for server in nats.servers
                for file in server.store_directory.glob(pattern)
            )
        except FileNotFoundError:  # NATS deleted it meanwhile
            return True

    monkeypatch.setattr(ERASE_SECONDS, 0)
    nodes[0].call("create", "online")
    nodes[0].call("record", "online", ["first-forgotten", "second-forgotten", "retained-user"])
    for user in ("first-forgotten", "second-forgotten"):
        wait_until(lambda user=user: is_stored(user.encode()))
        nodes[2].call("forget", "online", user)
        wait_until(lambda user=user: not is_stored(user.encode()))
    assert is_stored(b"retained-user")
    nodes[0].call("record", "online", "third-forgotten")
    partition = get_partition("third-forgotten", 4)
    filler = next(key for key in map("{:x>1000}".format, range(40)) if get_partition(key, 4) == partition)
    nodes[0].call("create", "filler", kind="events")
    for _ in range(6):  # several blocks, of which the first is deleted without being overwritten
        nodes[0].call("add", "filler", [filler] * 3000)
        time.sleep(0.5)
    nodes[2].call("forget", "online", "third-forgotten")
    wait_until(lambda: not is_stored(b"third-forgotten"))
