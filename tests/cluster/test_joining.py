"""The command's cluster options, and what keeps a node from joining."""

import collections
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import trustme

from clients.examples.demo_cluster.nats_config import format_config, get_server_version
from footfall_server.cluster.settings import read_settings
from footfall_server.errors import ConfigError
from tests.cluster.nodes import Nodes
from tests.cluster.processes import Cluster, Nats, NodeProcess, create_patched_program
from tests.support.in_process_server import FakeTime
from tests.support.processes import ServerProcess, build_clean_environment
from tests.support.raw_rpc_client import RawRpcClient

MANUAL = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
SINGLE_REPLICA_FLAGS = ("--nats-replicas", "1")


def get_startup_error(process):
    with pytest.raises(RuntimeError, match="did not start"):
        process.start()
    assert "Traceback" not in process.log
    return process.log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": None}, "--nats needs --cluster and --partitions"),
        ({"cluster": "a.b"}, "--cluster must be 1 to 64 letters"),
        ({"hold": "1,4"}, "--hold takes numbers from 0 to 3"),
        ({"hold": ""}, "--hold takes numbers from 0 to 3"),
        ({"nats": "http://user:secret@127.0.0.1"}, "--nats takes nats://HOST:PORT"),
        ({"nats": "127.0.0.1:port"}, "--nats takes nats://HOST:PORT"),
        ({"nats_tls_key": __file__}, "--nats-tls-key needs --nats-tls-cert"),
        ({"nats_creds": Path(trustme.__file__)}, "is not a NATS credentials file"),
        ({"nats_tls_ca": __file__}, "must be PEM"),
    ],
)
def test_bad_options_are_named(options, message):
    valid_options = {"nats": "127.0.0.1:4222", "cluster": "game", "partitions": 4}
    with pytest.raises(ConfigError, match=message) as raised:
        read_settings(collections.defaultdict(lambda: None, valid_options | options), waits_for_all=False)
    assert "secret" not in str(raised.value)


def test_cluster_options_do_not_mix_with_a_single_servers(single_nats, tmp_path):
    assert "without --data and --memory" in get_startup_error(
        NodeProcess(single_nats.urls, "game", "--data", tmp_path)
    )
    assert "need --nats" in get_startup_error(ServerProcess("--partitions", "4"))


def test_a_missing_extra_is_named(single_nats):
    program = create_patched_program("import sys; sys.modules['nats'] = None")
    process = NodeProcess(single_nats.urls, "game", program=program)
    assert "install footfall[cluster]" in get_startup_error(process)


def test_a_single_nats_server_cannot_keep_replicas(single_nats):
    assert "give --nats-replicas 1" in get_startup_error(NodeProcess(single_nats.urls, "game"))


def test_a_node_that_disagrees_with_its_cluster_does_not_join(single_nats, monkeypatch):
    with Nodes(single_nats.urls) as nodes:
        assert "s ahead of NATS's" in nodes.get_startup_error(
            clock=FakeTime(time.time() + 3600).create_clock()
        )
        nodes.settings = replace(nodes.settings, partition_count=5)
        assert "has 4 partitions in format 2, and this node has 5" in nodes.get_startup_error()
        nodes.settings = replace(nodes.settings, partition_count=4)
        monkeypatch.setattr("footfall_server.cluster.transport.provisioning.FORMAT_VERSION", 3)
        assert "this node has 4 partitions in format 3" in nodes.get_startup_error()


def test_manual_shows_the_tested_nats_config():
    config = format_config(
        name="a",
        address="a:4222",
        password="CLIENT_PASSWORD",
        store_directory="/var/lib/nats",
        max_file_store="50GB",
        max_file="120GB",
        route_address="a:6222",
        route_password="ROUTE_PASSWORD",
        peer_addresses=["a:6222", "b:6222", "c:6222"],
    )
    assert config in MANUAL


def test_each_promise_names_an_existing_test():
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    names = re.findall(r"`(test_\w+)`", MANUAL)
    assert names
    assert [name for name in names if f"def {name}(" not in tests] == []


def test_nats_config_rejects_node_without_password(single_nats):
    assert "Authorization Violation" in get_startup_error(
        NodeProcess([single_nats.servers[0].address], "game")
    )


def test_node_warns_only_if_nats_cannot_sync(single_nats, caplog):
    with Nodes(single_nats.urls, autostart=False) as nodes:
        nodes.start(0)
    assert ("a power cut can lose" in caplog.text) == (get_server_version() < (2, 10, 23))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--accept-loss"], "recovery needs --recover"),
        (["--recover", "4"], "--recover takes numbers from 0 to 3"),
        (["--recover", "0"], "NATS has no cluster misspelled"),
    ],
)
def test_recover_reports_bad_options(single_nats, flags, message):
    assert message in get_startup_error(NodeProcess(single_nats.urls, "misspelled", *flags))


def test_nodes_declare_the_counters_of_their_config_file(single_nats, tmp_path):
    config = tmp_path / "footfall.toml"
    config.write_text('nats_replicas = 1\n[counters.online]\nkind = "fixed"\n')
    with (
        Cluster(single_nats.urls, "--config", config) as cluster,
        RawRpcClient(cluster.nodes[2].port) as wire,
    ):
        assert wire.call("record", "online", list(range(20)))["accepted"] == 20
        assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
        assert not any("Traceback" in node.log for node in cluster.nodes)


def test_node_connects_with_password_and_mutual_tls(tmp_path):
    authority, (ca, pair) = trustme.CA(), (tmp_path / "ca.pem", tmp_path / "pair.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
    tls_config = f'tls {{ cert_file: "{pair}", key_file: "{pair}", ca_file: "{ca}", verify: true }}'
    with Nats(1, extra_config=tls_config) as nats:

        def create_node(password, *flags):
            url = f"tls://footfall:{password}@{nats.servers[0].address}"
            return NodeProcess([url], "game", *SINGLE_REPLICA_FLAGS, "--nats-tls-cert", pair, *flags)

        with create_node(nats.password, "--nats-tls-ca", ca) as process, RawRpcClient(process.port) as wire:
            assert wire.call("create", "online")["kind"] == "buckets"
        log = get_startup_error(create_node("wrong-one", "--nats-tls-ca", ca))
        assert "Authorization Violation" in log
        assert "wrong-one" not in log
        assert "certificate verify failed" in get_startup_error(create_node(nats.password))


def test_the_demo_runs_and_stops_by_itself():
    command = [sys.executable, "-m", "clients.examples.demo_cluster", "--seconds", "1"]
    demo = subprocess.run(command, capture_output=True, text=True, env=build_clean_environment(), timeout=120)
    assert demo.returncode == 0, demo.stderr
    assert demo.stdout.count("dashboard on") == 3
    assert "online" in demo.stdout
