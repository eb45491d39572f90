"""When NATS loses data, every answer is right or refused, and recovery restores what a holder has."""

import subprocess
from dataclasses import replace

import httpx
import pytest

from footfall_server.cluster.errors import DivergenceError
from tests.cluster.checked_load import CheckedLoad
from tests.cluster.nodes import Nodes, get_count, get_users_in_partition, wait_for_count, wait_until
from tests.cluster.processes import Cluster, Nats, NodeProcess, create_patched_program, freeze_process
from tests.support.processes import build_clean_environment
from tests.support.raw_rpc_client import RawRpcClient

pytestmark = pytest.mark.usefixtures("short_timeouts")


@pytest.fixture
def own_nats():
    with Nats(1) as server:
        yield server


def run_recover(nats, cluster, *flags):
    command = [str(part) for part in NodeProcess(nats.urls, cluster.name, "--recover", *flags).command]
    return subprocess.run(command, capture_output=True, text=True, env=build_clean_environment(), timeout=120)


def get_health(node):
    return httpx.get(f"{node.http_url}/healthz", trust_env=False, timeout=30)


def test_rolled_back_store_under_load_is_refused_then_restored(tmp_path):
    with Nats() as nats, Nodes(nats.urls) as nodes:
        nodes[0].call("create", "online")
        with CheckedLoad(
            [nodes.get_port(number) for number in range(3)], "online"
        ).run_in_background() as load:
            nats.copy_stores(tmp_path)
            for _ in range(3):
                load.wait_for_answers()
            nats.roll_back_stores(tmp_path)
            holders = {0: 0, 1: 2, 2: 1, 3: 0}
            wait_until(lambda: all(nodes.get_data_loss(holders[part], part) for part in holders), seconds=60)
            load.wait_for_refusals()
            assert nodes.recover(0, 1, 2, 3).count("with every known write") == 4
        nodes.stop_all()
        nodes.start(0, held=(0, 1, 2, 3))
        assert load.acknowledged_count <= wait_for_count(nodes[0], "online") <= load.sent_count


def test_deleted_stream_under_load_is_reported_then_restored_by_the_command(nats):
    with Cluster(nats.urls, http=True) as cluster, RawRpcClient(cluster.nodes[1].port) as wire:
        holder, stream = cluster.nodes[0], cluster.get_stream_name(1)
        wire.call("create", "online")
        assert "needs no recovery" in run_recover(nats, cluster, "1").stdout
        with CheckedLoad([node.port for node in cluster.nodes], "online").run_in_background() as load:
            nats.run_jetstream(lambda js: js.delete_stream(stream))
            load.wait_for_refusals()
            wait_until(lambda: all("--recover 1" in get_health(cluster.nodes[n]).text for n in (0, 2)))
            assert get_health(holder).status_code == 503
            assert f"stream {stream} does not exist" in holder.log
            with pytest.raises(ValueError, match=f"unavailable: .*{stream}.*--recover 1"):
                wire.call("count", "online")
            result = run_recover(nats, cluster, "1")
            assert (result.returncode, "with every known write" in result.stdout) == (0, True), result.stderr
        assert get_health(holder).status_code == 200


@pytest.mark.parametrize(("partition", "is_recreated"), [(0, False), (2, False), (2, True)])
def test_restarted_nodes_refuse_a_lost_stream_until_the_loss_is_accepted(
    single_nats, partition, is_recreated
):
    async def lose_stream(js):
        config = (await js.stream_info(stream)).config
        await js.delete_stream(stream)
        if is_recreated:
            await js.add_stream(config)

    with Nodes(single_nats.urls, autostart=False) as nodes:
        stream = nodes.get_stream_name(partition)
        nodes.start(0, held=(0, 1, 2, 3))
        nodes[0].call("create", "online", kind="fixed", window=90)
        nodes[0].call("create", "other", kind="events")
        nodes[0].call("record", "online", get_users_in_partition(partition, 5) + get_users_in_partition(1, 7))
        settings = nodes[0].call("counters")
        nodes.stop(0)
        single_nats.run_jetstream(lose_stream)
        nodes.start(0, held=(0, 1, 2, 3))
        assert get_count(nodes[0], "online") is None
        assert stream in nodes.get_data_loss(0, partition)
        assert "add --accept-loss" in nodes.recover(partition)
        assert get_count(nodes[0], "online") is None
        assert "may be lost" in nodes.recover(partition, accepts_loss=True)
        assert wait_for_count(nodes[0], "online") == 7
        nodes[0].call("record", "online", get_users_in_partition(partition, 2))
        assert (get_count(nodes[0], "online"), nodes[0].call("counters")) == (9, settings)


def test_running_holder_restores_a_cluster_that_nats_lost_entirely(own_nats, tmp_path, monkeypatch):
    monkeypatch.setattr("footfall_server.cluster.transport.provisioning.JOIN_TIMEOUT_SECONDS", 3)
    (tmp_path / own_nats.servers[0].name).mkdir()
    with Nodes(own_nats.urls, autostart=False) as nodes:
        nodes.start(0, held=(0, 1, 2, 3))
        nodes[0].call("create", "online")
        nodes[0].call("record", "online", list(range(100)))
        own_nats.roll_back_stores(tmp_path)
        wait_until(
            lambda: not get_count(nodes[0], "online") and all(nodes.get_data_loss(0, n) for n in range(4))
        )
        assert "NATS has lost every stream" in nodes.get_startup_error()
        assert nodes.recover(0, 1, 2, 3).count("with every known write") == 4
        assert wait_for_count(nodes[0], "online") == 100


def test_recovery_stops_a_ready_holder_before_it_restores(single_nats):
    with Nodes(single_nats.urls) as nodes:
        nodes[0].call("create", "online")
        nodes[0].call("record", "online", list(range(100)))
        follower = nodes.backends[0]._replicas[0].follower
        follower._is_fence_published = True  # so that the other holder stays ready
        nodes.run_sync(follower.report_loss, DivergenceError("injected", is_replica_incomplete=True))
        nodes[1].call("record", "online", list(range(100, 200)))
        assert "with every known write" in nodes.recover(0)
        assert [wait_for_count(nodes[number], "online") for number in range(3)] == [200] * 3


def test_node_that_does_not_hold_the_partition_detects_its_lost_write(own_nats, tmp_path):
    with Nodes(own_nats.urls, autostart=False) as nodes:
        nodes.start(0, held=(0, 1, 2))
        nodes.start(1, held=(3,))
        nodes[1].call("create", "online")
        own_nats.copy_stores(tmp_path)
        nodes[1].call("record", "online", get_users_in_partition(0, 10))
        nodes.stop(0)
        own_nats.roll_back_stores(tmp_path)
        nodes.start(0, held=(0, 1, 2))
        wait_until(lambda: get_count(nodes[1], "online") is None and nodes.get_data_loss(0, 0))
        assert "lacks acknowledged commit group" in nodes.get_data_loss(0, 0)


def test_partition_that_lost_catalog_changes_is_refused_without_a_witness(single_nats):
    async def truncate_stream(js):
        config = (await js.stream_info(stream)).config
        await js.delete_stream(stream)
        await js.add_stream(config)
        await js.publish(config.subjects[0], b"")

    with Nodes(single_nats.urls) as nodes:
        stream = nodes.get_stream_name(2)
        for counter in ("online", "other"):
            nodes[0].call("create", counter)
        nodes.stop_all()
        single_nats.run_jetstream(truncate_stream)
        nodes.start(0, held=(0, 1, 2, 3))
        assert get_count(nodes[0], "online") is None
        assert "it has catalog version 0, and the cluster has 2" in nodes.get_data_loss(0, 2)


@pytest.mark.parametrize("extra_message_count", [0, 3])
def test_paused_holder_detects_refilled_positions(own_nats, tmp_path, monkeypatch, extra_message_count):
    monkeypatch.setattr("footfall_server.cluster.node.TICK_SECONDS", 3600)
    program = create_patched_program("from footfall_server.cluster import node; node.TICK_SECONDS = 3600")
    with (
        Nodes(own_nats.urls, autostart=False) as nodes,
        NodeProcess(
            own_nats.urls, nodes.settings.name, "--nats-replicas", 1, partitions=1, program=program
        ) as paused,
        RawRpcClient(paused.port) as wire,
    ):
        nodes.settings, stream = replace(nodes.settings, partition_count=1), nodes.get_stream_name(0)
        wire.call("create", "online")
        wire.call("record", "online", list(range(50)))
        own_nats.copy_stores(tmp_path)
        for user in range(50, 55):
            wire.call("record", "online", user)
        target = own_nats.get_stream_state(stream).last_seq + extra_message_count
        with freeze_process(paused):
            own_nats.roll_back_stores(tmp_path)
            nodes.start(0, held=(0,))
            while (position := own_nats.get_stream_state(stream).last_seq) < target:
                nodes[0].call("record", "online", 1000 + position)
        assert get_count(wire, "online") is None
        wait_until(lambda: get_count(wire, "online") is None and "--recover 0" in paused.log)
        assert "has been replaced" in paused.log or "different messages" in paused.log
        wait_until(lambda: get_count(nodes[0], "online") is None)
        assert "add --accept-loss" in nodes.recover(0)
        nodes.recover(0, accepts_loss=True)
        assert wait_for_count(wire, "online") == wait_for_count(nodes[0], "online") > 50
