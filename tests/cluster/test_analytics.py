"""Limits, tags, calendar periods, audiences and presence give a single server's replies."""

import random

import pytest

from tests.cluster.nodes import Nodes, get_error_code
from tests.support.in_process_server import InProcessServer

DAY, ZONE = 86400, "America/New_York"


class Comparison:
    """Sends each request to the next node and to a single server."""

    def __init__(self, nodes, counter, node_count=3):
        self._nodes, self._counter, self._node_count = nodes, counter, node_count
        self._single, self._request_count = InProcessServer(nodes.time), 0

    def exchange(self, method, *required, **named):
        self._request_count += 1
        frame = [0, 1, method, [self._counter, *required, named]]
        wire = self._nodes[self._request_count % self._node_count]
        wire.send(frame)
        reply = wire.receive()
        assert [reply] == self._single.exchange(frame), frame
        return reply[2:]

    def call(self, method, *required, **named):
        error, result = self.exchange(method, *required, **named)
        assert error is None
        return result

    def advance_time(self, seconds):
        self._nodes.time = self._single.time = self._nodes.time + seconds


@pytest.fixture
def servers(shared_nodes, name):
    return Comparison(shared_nodes, name)


def test_check_retract_and_events_equal_a_single_servers(servers):
    servers.call("create", kind="events")
    limits, decisions = [{"window": "1m", "count": 2}, {"window": "1h", "sum": 100}], []
    for number in range(32):
        arguments = {"limits": limits, "windows": ["1m"], "value": 30, "item": "shop", "event_id": number}
        decisions.append(servers.call("check", f"card-{number % 8}", **arguments)["allowed"])
        servers.advance_time(1)
    assert decisions == [True] * 16 + [False] * 16
    assert servers.exchange("check", "card-0", value=31, event_id=0)[0].startswith("conflict")
    for number in range(8):
        assert servers.call("retract", f"card-{number}", number) == {"removed": 1}
        assert servers.call("retract", f"card-{number}", number) == {"removed": 0}
        assert servers.call("check", f"card-{number}", limits=limits, value=1)["allowed"]
        page = servers.call("events", f"card-{number}", limit=1)
        next_page = servers.call("events", f"card-{number}", cursor=page["cursor"])
        assert next_page["events"][0]["event_id"] == number + 8


def test_resent_check_gets_the_first_decision_through_another_node(shared_nodes, name):
    shared_nodes[0].call("create", name, kind="events")
    arguments = {"limits": [{"window": 60, "count": 1}], "windows": [60]}
    with shared_nodes.connect_sender(0, name) as first, shared_nodes.connect_sender(2, name) as second:
        decisions = [first.call("check", name, "card", seq=seq, event_id=seq, **arguments) for seq in (1, 2)]
        assert [decision["allowed"] for decision in decisions] == [True, False]
        shared_nodes[1].call("retract", name, "card", 1)
        assert [
            second.call("check", name, "card", seq=seq, event_id=seq, **arguments) for seq in (1, 2)
        ] == decisions
    assert shared_nodes[1].call("count", name, key="card")["count"] == 0


def test_several_keys_are_unsupported_with_several_partitions(shared_nodes, name):
    shared_nodes[0].call("create", name, kind="events")
    assert get_error_code(shared_nodes[0].call, "check", name, ["card", "ip"]) == "unsupported"
    assert get_error_code(shared_nodes[0].call, "retract", name, ["card", "ip"], 1) == "unsupported"
    assert shared_nodes[1].call("top", name) == []


def test_several_keys_are_atomic_with_one_partition(nats, name):
    with Nodes(nats.urls, autostart=False, partition_count=1) as nodes:
        for number in range(2):
            nodes.start(number, held=(0,))
        servers, limits = Comparison(nodes, name, 2), [{"window": 60, "count": 1, "key": "ip"}]
        servers.call("create", kind="events")
        assert servers.call("check", ["ann", "ip"], limits=limits, event_id=1, windows=[60])["allowed"]
        assert not servers.call("check", ["bob", "ip"], limits=limits, event_id=2)["allowed"]
        assert servers.call("retract", ["ann", "bob", "ip"], 1) == {"removed": 2}


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch"])
def test_tag_queries_equal_a_single_servers(servers, kind):
    servers.call("create", kind=kind, metric_tags=["region"])
    generator = random.Random(0)
    users = [generator.randrange(150) for _ in range(400)]
    regions, platforms = ([generator.choice(values) for _ in users] for values in (range(9), ["pc", "tv"]))
    servers.call("record", users, tags={"region": regions, "platform": platforms})
    servers.call("record", list(range(140, 170)), tags={"platform": "pc"})
    servers.exchange("leave", list(range(30)), tags={"platform": "pc"})
    assert servers.call("count", where={"region": [1, 2], "platform": "pc"})["count"] > 0
    assert len(servers.call("top", by="region", where={"platform": "pc"}, limit=3)) == 3
    assert len(servers.call("top", by=["region", "platform"], limit=100, as_strings=True)) == 18
    servers.call("top", limit=5)
    servers.exchange("online", list(range(170)), where={"platform": "tv"})
    servers.exchange("last_seen", 77, where={"platform": "tv"})
    assert servers.call("alter", metric_tags=["platform"])["metric_tags"] == ["platform"]


def test_periods_audiences_and_retention_equal_a_single_servers(servers, shared_nodes, name):
    servers.call("create", bucket=3600, window=DAY, max_window=40 * DAY)
    generator = random.Random(0)
    for age in range(9):
        servers.call("record", generator.sample(range(200), 60), age=age * DAY, key=f"key-{age % 2}")
    yesterday = {"day": "yesterday", "tz": ZONE}
    assert servers.call("count", day="today", tz=ZONE)["count"] == 60
    returning_count = servers.call("count", day="today", tz=ZONE, also_in=[yesterday])["count"]
    assert 0 < returning_count < 60
    assert servers.call("count", day="today", tz=ZONE, not_in=[yesterday])["count"] == 60 - returning_count
    users, page = [], {}
    while page.get("cursor", True):
        page = shared_nodes[len(users) % 3].call(
            "users", name, day="today", tz=ZONE, also_in=[yesterday], limit=4, cursor=page.get("cursor")
        )
        users += page["users"]
    assert len(set(users)) == len(users) == returning_count
    for method in ("series", "peak"):
        servers.call(method, step="day", tz=ZONE)
        servers.call(method, **yesterday, window=3600)
    servers.call("top", **yesterday)
    for cohort in ({"cohort": "active"}, {"lookback": "2d"}):
        assert any(any(row["returned"]) for row in servers.call("retention", tz=ZONE, **cohort)["cohorts"])
    assert sum(servers.call("online", list(range(200)), **yesterday)) == 60


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
def test_online_finds_users_in_every_partition(servers, kind):
    servers.call("create", kind=kind)
    servers.call("record", list(range(0, 40, 2)), key=["eu", "us"] * 10)
    assert servers.call("online", list(range(40))) == [True, False] * 20
    assert servers.call("online", list(range(40)), key="eu") == [True, False, False, False] * 10
    assert [servers.call("online", user, key=["uk", "ie", "us"]) for user in (0, 2)] == [[False], [True]]
    assert servers.call("online", []) == []


def test_history_adds_the_samples_before_it_takes_the_highest(servers, shared_nodes):
    servers.call("create", kind="fixed", window=25, history="2d")
    for user in range(12):  # each partition has its own peak at another time
        servers.call("record", user)
        servers.advance_time(10)
    servers.call("leave", 11)
    servers.advance_time(35)
    assert max(count for _, count in servers.call("series", step=60)) in (2, 3)
    servers.call("series")
    servers.call("series", step="day", tz=ZONE)
    servers.advance_time(DAY + DAY // 2)
    start_time = shared_nodes.time // 10 * 10 - DAY - DAY * 3 // 4
    assert servers.call("peak", since=start_time)["count"] in (2, 3)  # over 10,000 points
    assert servers.exchange("series", since=start_time)[0].startswith("too_large")
    servers.call("alter", history=0)
    assert servers.exchange("series")[0].startswith("unsupported")


def test_time_zones_are_refused_while_nodes_have_different_zone_data(shared_nodes, name, monkeypatch):
    wire, today = shared_nodes[0], {"day": "today", "tz": ZONE}
    wire.call("create", name, bucket=3600, window=DAY, max_window=3 * DAY)
    monkeypatch.setattr("footfall_server.cluster.replication.replica.TZDATA_VERSION", "1999.1")
    assert get_error_code(wire.call, "count", name, **today) == "conflict"
    assert get_error_code(wire.call, "count", name, not_in=[today]) == "conflict"
    assert wire.call("top", name) == []


def test_node_with_another_request_layout_refuses_to_join(shared_nodes, monkeypatch):
    monkeypatch.setattr("footfall_server.cluster.node.LAYOUT_CHECKSUM", 1)
    assert "another request layout" in shared_nodes.get_startup_error()
