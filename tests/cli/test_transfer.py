import json
import subprocess

import pytest

from footfall import Client
from tests.cli.support import run_footfall
from tests.client.support import ScriptedServer, wait_until
from tests.support.processes import BIN, ServerProcess, build_clean_environment
from tests.support.proxy import find_unused_address


@pytest.fixture(scope="module")
def target():
    with ServerProcess() as process:
        yield process


@pytest.fixture
def total(target):
    with Client(target.address, timeout=60) as client:
        yield client


def test_merge_accepts_only_a_complete_export(server, footfall, client, name, tmp_path):
    for counter, users in [(name, "ab"), (f"{name}-total", "bc")]:
        footfall("create", counter)
        footfall("record", counter, *users)
    exported = run_footfall(server.address, "export", name).stdout_bytes
    (tmp_path / "whole").write_bytes(exported)
    footfall("merge", f"{name}-total", tmp_path / "whole", "-", stdin=exported)
    assert client.count(f"{name}-total") == 3
    for damaged in (exported[:-1], b"", b"user,time\n"):
        (tmp_path / "damaged").write_bytes(damaged)
        assert (
            "not a whole export" in run_footfall(server.address, "merge", name, tmp_path / "damaged").stderr
        )


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch"])
def test_pull_creates_the_total_and_keeps_keys(server, target, client, total, name, kind):
    settings = client.create(name, kind=kind, window=120)
    client.record_many(name, ["a", "b", "b"], key=["eu", "eu", "us"])
    client.flush()
    for _ in range(2):
        assert run_footfall(target.address, "pull", name, "--from", server.address).exit_code == 0
    assert (total.count(name), total.count(name, key="us")) == (2, 1)
    assert total.info(name).items() >= settings.items()


def test_pull_reports_a_failed_source_and_merges_the_others(server, target, client, total, name):
    client.create(name)
    client.record(name, "ann")
    client.flush()
    with find_unused_address() as dead:
        result = run_footfall(target.address, "pull", name, "--from", dead, "--from", server.address)
    assert (result.exit_code, total.count(name)) == (1, 1)
    assert f"incomplete; pulling from {dead}" in result.stderr


def test_forget_erases_on_every_server(server, target, client, total, name):
    for connection in (client, total):
        connection.create(name)
        connection.record_many(name, ["ann", "bob", "cid"])
        connection.flush()
    servers = ["--server", server.address, "--server", target.address]
    result = run_footfall(None, *servers[:2], "forget", name, *servers[2:], stdin="ann\n")
    assert result.exit_code == 0
    assert result.stdout == f"{server.address}: 1 accepted, 1 found\n{target.address}: 1 accepted, 1 found\n"
    with find_unused_address() as dead:
        result = run_footfall(None, "forget", name, "bob", "--json", "--server", dead, *servers)
    assert result.exit_code == 1
    assert [report.get("accepted") for report in json.loads(result.stdout)] == [None, 1, 1]
    assert f"forget failed on {dead};" in result.stderr
    assert list(client.users(name)) == list(total.users(name)) == ["cid"]


def test_forget_erases_on_every_server_of_a_failover_list(server, target, client, total, name):
    for connection in (client, total):
        connection.create(name)
        connection.record_many(name, ["ann", "bob"])
        connection.flush()
    assert run_footfall(f"{server.address},{target.address}", "forget", name, "ann").exit_code == 0
    assert list(client.users(name)) == list(total.users(name)) == ["bob"]


def test_forget_needs_only_one_node_of_a_cluster():
    reply = {"storage": "cluster", "accepted": 1, "refused": [], "found": 1}
    with find_unused_address() as dead, ScriptedServer(lambda *_: (None, reply)) as node:
        result = run_footfall(f"{dead},{node.address}", "forget", "c", "ann")
    assert (result.exit_code, result.stdout) == (0, "1 accepted, 1 found\n")


def test_pull_refuses_other_settings(server, target, client, total, name):
    client.create(name, bucket=10)
    total.create(name, bucket=60)
    assert "conflict" in run_footfall(target.address, "pull", name, "--from", server.address).stderr


def test_pull_every_moves_changes_and_refills_a_restarted_target(server, target, client, total, name):
    client.create(name)
    total.create(name)
    client.record_many(name, range(20_000), at=client.info()["now"] - 200)
    client.flush()
    command = [BIN / "footfall", "pull", name, "--from", server.address, "--every", "50ms", "--json"]
    env = build_clean_environment(FOOTFALL_SERVER=target.address)
    with subprocess.Popen([*command, "--timeout", "60"], stdout=subprocess.PIPE, env=env) as pull:
        try:
            sizes = (json.loads(line)["bytes"][server.address] for line in pull.stdout)
            whole = next(sizes)
            assert any(next(sizes) < whole / 10 for _ in range(200))
            client.record(name, "late", at=client.info()["now"] - 100)
            wait_until(lambda: total.count(name) == 20_001)
            target.kill()
            target.start()
            wait_until(lambda: total.count(name) == 20_001)
        finally:
            pull.kill()
