import json
import re
import subprocess
from uuid import UUID

import msgpack
import pytest

from footfall.load.config import LoadConfig
from footfall.load.histogram import LatencyHistogram
from footfall.load.id_batches import IdBatchSource
from footfall_protocol.commands import KINDS
from tests.cli.support import run_footfall
from tests.client.support import ScriptedServer
from tests.support.processes import BIN, build_clean_environment

SHORT_RUN_ARGUMENTS = ["load", "--duration=0.2", "--users=5000", "--rate=50000", "--batch=100", "--json"]


def list_load_counters(client):
    return [counter for counter in client.counters() if counter["name"].startswith("load-")]


@pytest.mark.parametrize(("kind", "ids"), list(zip(KINDS, ["uuid", "text", "int", "text"], strict=True)))
def test_load_verifies_count_and_drops_counter(footfall, client, kind, ids):
    report = json.loads(
        footfall(*SHORT_RUN_ARGUMENTS, "--kind", kind, "--ids", ids, "--skew", "0.8", "--queries", "0.25")
    )
    assert report["ok"]
    assert 0 < report["expected"] <= report["events"] <= 10_100
    assert report["queries"] == pytest.approx(report["events"] / 100 / 3, abs=1)
    assert report["write_latency_ms"]["p50"] <= report["write_latency_ms"]["max"]
    assert list_load_counters(client) == []


def test_load_sends_batches_larger_than_a_socket_buffer(footfall):
    output = footfall("load", "--duration", "1ms", "--connections", "1", "--batch", "100000", "--ids", "uuid")
    assert re.search(r"events +100,000", output)


def test_load_raises_the_soft_limit_on_files(server):
    with_file_limit = ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "sh"]
    command = [*with_file_limit, BIN / "footfall", *SHORT_RUN_ARGUMENTS, "--connections", "300"]
    output = subprocess.check_output(command, env=build_clean_environment(FOOTFALL_SERVER=server.address))
    assert json.loads(output)["ok"]


def test_sigterm_drops_load_counter(server, client):
    command = [BIN / "footfall", "--server", server.address, "load", "--duration", "30s", "--rate", "1000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=build_clean_environment()) as load:
        progress = load.stderr.readline()
        load.terminate()
        assert load.wait(30) == 1
    assert "events" in progress
    assert list_load_counters(client) == []


@pytest.mark.parametrize(
    ("refused", "cause"),
    [([], "do not match"), ([{"code": "too_large", "message": "full"}], "too_large: full")],
)
def test_a_wrong_count_or_a_refusal_fails_the_run(refused, cause):
    methods = []

    def answer(method, _):
        methods.append(method)
        return None, {"refused": refused, "count": 1, "error": 0}

    with ScriptedServer(answer) as lossy:
        result = run_footfall(lossy.address, *SHORT_RUN_ARGUMENTS)
    assert (result.exit_code, "drop" in methods) == (1, True)
    assert cause in result.stderr


@pytest.mark.parametrize("ids", ["int", "uuid", "text"])
def test_id_batches_track_events_by_user(ids):
    id_source = IdBatchSource(LoadConfig(1, 70_000, None, 60_000, 1, "buckets", ids, 0, 0, 0))
    sent_ids = [user for _ in range(5) for user in msgpack.unpackb(id_source.get_next_batch().data)]
    sent = id_source.count_events_by_user()
    assert (len(set(sent_ids)), len(sent_ids)) == (70_000, sent.sum())
    assert sent_ids.count(*id_source.list_ids(sent.argmax(keepdims=True))) == sent.max()
    assert ids != "uuid" or str(UUID(sent_ids[0])) == sent_ids[0]


def test_percentiles_are_within_a_percent():
    latencies = LatencyHistogram()
    assert latencies.compute_percentiles_ms() == {}
    for milliseconds in range(1, 1001):
        latencies.add(milliseconds / 1000)
    expected = {"p50": 500, "p90": 900, "p99": 990, "p99.9": 999, "max": 1000}
    assert latencies.compute_percentiles_ms() == pytest.approx(expected, rel=0.011)
