import json
import re
import resource
import subprocess
import sys
import time

import httpx
import pytest
import trio

from footfall import Client, FootfallError
from footfall_server.auth import Authenticator
from footfall_server.engine.clock import Clock
from footfall_server.engine.service import Service
from footfall_server.limits import Limits
from footfall_server.web.app import create_routes
from footfall_server.web.security_middleware import SecurityMiddleware
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient
from tests.web.support import MARKUP, create_http_client, find_program, parse_samples

PARTITIONS = [
    {"partition": 0, "held": True, "lag": 7},
    {"partition": 1, "held": False, "lag": None},
    {"partition": 2, "held": True, "lag": None},
]


@pytest.fixture
def sample_counters(client):
    client.create(MARKUP)
    client.create("online", kind="fixed", window=90)
    client.create("daily", kind="sketch", bucket=3600, max_window=86400)
    client.create("unused", clock="event")
    client.create("cards", kind="events")
    for counter in (MARKUP, "online", "daily"):
        client.record_many(counter, ["private-id", "bob"], key="private-key")
    client.add("cards", "private-card")
    client.record(MARKUP, "late", at=1)
    with pytest.raises(FootfallError, match="too_old"):
        client.flush()


@pytest.mark.usefixtures("sample_counters")
def test_metrics_cover_each_counter_and_window_and_no_key_or_id(http):
    text = http.get("/metrics").text
    found = parse_samples(text)
    assert {labels[1:]: value for labels, value in found.items() if labels[0] == "footfall_active_users"} == {
        **{(MARKUP, window): 2 for window in ("1m", "5m", "15m", "1h")},
        **{("unused", window): 0 for window in ("1m", "5m", "15m", "1h")},
        ("online", "90s"): 2,
        ("daily", "1h"): 2,
        ("daily", "1d"): 2,
    }
    assert found["footfall_refused_events_total", "too_old", MARKUP] == 1
    assert found["footfall_server_refusals_total", "too_old"] >= 1
    assert found["footfall_refused_events_total", "too_old", "online"] == 0
    assert found["footfall_server_refusals_total", "storage"] == 0
    assert found["footfall_keys", "cards"] == 1
    assert found["footfall_error_ratio", "daily"] > found["footfall_error_ratio", MARKUP] == 0
    assert found["footfall_server_unread_counters",] == 0
    assert "private" not in text
    assert "partition" not in text


def assert_promtool_accepts(text):
    command = [find_program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.mark.usefixtures("sample_counters")
def test_promtool_accepts_the_metrics(http):
    assert_promtool_accepts(http.get("/metrics").text)


@pytest.mark.usefixtures("sample_counters")
def test_prometheus_scrapes_active_users(site, tmp_path):
    job = {"job_name": "footfall", "static_configs": [{"targets": [site.http_url.removeprefix("http://")]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}", "--web.listen-address=127.0.0.1:0"]
    with subprocess.Popen(
        [find_program("prometheus"), *flags], stderr=subprocess.PIPE, text=True
    ) as prometheus:
        try:
            bound = (re.search(r"Listening on.*(127\.0\.0\.1:\d+)", line) for line in prometheus.stderr)
            url = f"http://{next(filter(None, bound))[1]}/api/v1/query"
            deadline, rows = time.monotonic() + 60, []
            while not rows and time.monotonic() < deadline:
                time.sleep(0.2)
                reply = httpx.get(
                    url, params={"query": 'footfall_active_users{window="5m"}'}, trust_env=False
                )
                rows = reply.is_success and reply.json()["data"]["result"]
        finally:
            prometheus.kill()
    assert {row["metric"]["counter"]: row["value"][1] for row in rows} == {MARKUP: "2", "unused": "0"}


class FakeBackend:
    """Counters whose queries take `query_seconds`, but for one that is refused and one that never answers."""

    table_methods = frozenset()

    def __init__(self, nursery, names, query_seconds=0):
        self.nursery, self.names, self.query_seconds = nursery, names, query_seconds

    def execute(self, table):
        raise NotImplementedError

    def get_local_states(self):
        return []

    def get_metrics(self):
        return {
            "counters": len(self.names),
            "memory_bytes": 1,
            "storage": "cluster",
            "partitions": PARTITIONS,
        }

    def query(self, method, arguments, done, is_abandoned):
        async def answer_info():
            await trio.sleep(self.query_seconds)
            settings = {"name": arguments["counter"], "kind": "fixed", "clock": "wall", "window": 60}
            totals = {"keys": 0, "memory_bytes": 0, "accepted": 5, "refused": {}}
            done(settings | totals | {"metric_tags": ["room"]})

        if method == "counters":
            done([{"name": name} for name in self.names])
        elif method == "top":
            done([("lobby", 5)])
        elif arguments["counter"] == "refuses":
            done(FootfallError("unavailable", "partition 1 has no holder"))
        elif arguments["counter"] != "hangs":
            self.nursery.start_soon(answer_info)


def connect_to_backend(backend):
    async def run_pipeline(requests, grant, peer):
        return [{"count": 5, "error": 0}] * len(requests)

    routes = create_routes(Service(backend, Clock(), Limits()), run_pipeline, run_pipeline)
    transport = httpx.ASGITransport(SecurityMiddleware(routes, Authenticator(), on_loopback=True))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


async def test_counters_past_the_deadline_lead_the_next_scrape(nursery, autojump_clock):
    backend = FakeBackend(nursery, [f"c{number}" for number in range(100)], query_seconds=1.1)
    async with connect_to_backend(backend) as http:
        scrapes = [parse_samples((await http.get("/metrics")).text) for _ in range(3)]
    assert [scrape["footfall_server_unread_counters",] for scrape in scrapes] == [36, 0, 0]


async def test_earlier_reading_loses_tag_values_that_may_be_forgotten(nursery, autojump_clock):
    backend = FakeBackend(nursery, ["slow"])
    async with connect_to_backend(backend) as http:
        assert "lobby" in (await http.get("/metrics")).text
        backend.query_seconds = 60
        await trio.sleep(15)
        text = (await http.get("/metrics")).text
    assert parse_samples(text)["footfall_active_users", "slow", "1m"] == 5
    assert "lobby" not in text


async def test_cluster_node_reports_lag_and_omits_unavailable_counters(nursery, autojump_clock):
    async with connect_to_backend(FakeBackend(nursery, ["refuses", "hangs", "answers"])) as http:
        text = (await http.get("/metrics")).text
        health = await http.get("/healthz")
        count = await http.get("/api/count?counter=refuses")
    found = parse_samples(text)
    assert {key: value for key, value in found.items() if re.search("partition|users|unread", key[0])} == {
        ("footfall_partition_held", "0"): 1,
        ("footfall_partition_held", "1"): 0,
        ("footfall_partition_held", "2"): 1,
        ("footfall_partition_lag_entries", "0"): 7,
        ("footfall_active_users", "answers", "1m"): 5,
        ("footfall_tag_active_users", "answers", "room", "lobby", "1m"): 5,
        ("footfall_server_unread_counters",): 2,
    }
    assert (health.status_code, health.text) == (503, "cannot reach the journal of partition 2\n")
    assert (count.status_code, count.json()["error"]["code"]) == (503, "unavailable")
    assert_promtool_accepts(text)


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_health_follows_storage(tmp_path):
    with (
        ServerProcess(data=tmp_path, http=True) as server,
        Client(server.address) as client,
        httpx.Client(base_url=server.http_url, trust_env=False) as http,
    ):
        assert http.get("/healthz").status_code == 200
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, hard))
        with pytest.raises(FootfallError, match="storage"):
            client.create("online")
        health = http.get("/healthz")
        assert health.status_code == http.get("/readyz").status_code == 503
        assert "storage is failing" in health.text
        assert parse_samples(http.get("/metrics").text)["footfall_server_storage_failing",] == 1
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
        client.create("online")
        assert http.get("/healthz").status_code == 200


def test_a_longer_max_window_leaves_out_only_the_windows_that_reach_too_far(client, http):
    client.create("daily", bucket=60, max_window=86400)
    client.record("daily", "ann")
    before = parse_samples(http.get("/metrics").text).keys()
    client.alter("daily", max_window=6 * 86400)
    after = parse_samples(http.get("/metrics").text)
    assert {labels for labels in before if labels[0] == "footfall_active_users"} <= after.keys()
    assert (
        after["footfall_active_users", "daily", "1d"] == after["footfall_accepted_events_total", "daily"] == 1
    )


@pytest.mark.usefixtures("client")
def test_metric_tags_report_the_hundred_largest_values(site, http):
    with RawRpcClient(site.port) as wire:
        wire.call("create", "live", kind="fixed", window=60, metric_tags=["room"])
        wire.call("record", "live", list(range(150)), tags={"room": list(range(150)), "device": "private"})
        wire.call("record", "live", [1, 2, 3], tags={"room": MARKUP})
        text = http.get("/metrics").text
    tagged = {labels[1:]: value for labels, value in parse_samples(text).items() if "tag_active" in labels[0]}
    assert (len(tagged), tagged["live", "room", MARKUP, "1m"]) == (100, 3)
    assert "private" not in text
    assert_promtool_accepts(text)


def test_requests_and_commits_are_timed_and_slow_queries_logged(tmp_path):
    with (
        ServerProcess("--slow-query-ms", 1, data=tmp_path, http=True) as server,
        RawRpcClient(server.port) as wire,
        create_http_client(server) as http,
    ):
        wire.call("create", "c")
        for start in range(0, 300_000, 100_000):
            wire.call("record", "c", list(range(start, start + 100_000)), key="private-key")
        wire.call("count", "c"), wire.call("users", "c", key="private-key", limit=100_000, as_strings=True)
        http.get("/api/count?counter=c"), http.get("/metrics")
        found, log = parse_samples(http.get("/metrics").text), server.log
    methods = ("create", "record", "count", "users", "info")
    counts = [found["footfall_server_request_duration_seconds_count", method] for method in methods]
    assert counts == [1, 3, 2, 1, 0]
    record_seconds = found["footfall_server_request_duration_seconds_sum", "record"]
    assert 0 < record_seconds < found["footfall_server_uptime_seconds",]
    assert found["footfall_server_commit_duration_seconds_count",] == 4
    assert "slow query: users counter='c' took" in log
    assert "private" not in log
    assert "slow query: record" not in log
