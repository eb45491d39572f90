"""The defining examples, and faults that users of similar systems have reported, as frames."""

import uuid

import pytest

from footfall_protocol.errors import RefusedError
from tests.support.cases import SLIDING
from tests.support.in_process_server import InProcessServer
from tests.support.raw_rpc_client import RawRpcClient


@pytest.fixture
def rpc(server):
    with RawRpcClient(server.port) as rpc:
        yield rpc


def get_count(peer, name, **named):
    return peer.call("count", name, **named)["count"]


def test_fixed_counts_users_in_its_window(rpc, name):
    rpc.call("create", name, kind="fixed", clock="event")
    rpc.call("record", name, ["ann", "bob", "ann", "cid"], at=[0, 60, 200, 250])
    assert [get_count(rpc, name, now=now) for now in (300, 360, 501, 300)] == [3, 2, 1, 3]
    with pytest.raises(RefusedError, match="out_of_order"):
        rpc.call("record", name, "dan", at=249)
    assert rpc.call("count", name) == {
        "count": 3,
        "exact": True,
        "error": 0,
        "start": -50,
        "end": 250,
        "data_since": 0,
    }


def test_buckets_counts_users_in_whole_buckets(rpc, name):
    rpc.call("create", name, bucket=60, clock="event")
    rpc.call("record", name, ["ann", "bob", "ann"], at=[10, 70, 130])
    assert [get_count(rpc, name, now=179, window=window) for window in (60, 120, 180)] == [1, 2, 2]
    listed = [rpc.call("users", name, now=179, window=window)["users"] for window in (60, 120, 180)]
    assert listed == [["ann"], ["ann", "bob"], ["ann", "bob"]]
    assert get_count(rpc, name, since=60, until=120) == 1
    for query in ({"window": 90}, {"window": 3660}, {"since": 30, "until": 120}, {"now": -4000}):
        with pytest.raises(RefusedError, match="bad_window"):
            get_count(rpc, name, **query)


@pytest.mark.parametrize(("window", "times", "answers"), SLIDING)
def test_events_counts_a_key_in_its_window(rpc, name, window, times, answers):
    rpc.call("create", name, kind="events", window=window, clock="event")
    rpc.call("add", name, ["k"] * len(times), at=times)
    assert {now: get_count(rpc, name, key="k", now=now) for now in answers} == answers


def test_negative_window_is_refused(rpc, name):
    with pytest.raises(RefusedError, match="bad_window"):
        rpc.call("create", name, kind="events", window=-1)


def test_the_old_edge_is_out_for_fixed_and_in_for_events():
    server = InProcessServer(4)
    server.call("create", "f", kind="fixed", window=4)
    server.call("create", "e", kind="events", window=4)
    server.call("record", "f", list("abcde"), at=[0, 1, 2, 3, 4])
    server.call("add", "e", ["k"] * 5, at=[0, 1, 2, 3, 4])
    assert (server.count("f"), server.count("e", key="k")) == (4, 5)


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch"])
class TestDistinctKinds:
    @pytest.fixture
    def server(self, kind):
        server = InProcessServer(10_000)
        server.call("create", "c", kind=kind)
        return server

    def test_one_user_on_three_connections_counts_once(self, server):
        peers = [server.connect() for _ in range(3)]
        for index, user in enumerate(["ann"] * 10 + ["bob"]):
            server.call("record", "c", user, peer=peers[index % 3])
        assert server.count("c") == 2

    def test_an_event_from_the_future_does_not_expire_the_others(self, server):
        with pytest.raises(RefusedError, match="in_future"):
            server.call("record", "c", "x", at=server.time + 86_400)
        server.call("record", "c", list(range(10)), at=server.time)
        assert server.count("c", now=server.time + 10**6) == 0
        assert server.count("c") == 10

    def test_error_for_a_time_in_milliseconds_names_the_unit(self, server):
        server.time = 1_700_000_000
        with pytest.raises(RefusedError, match=r"in_future.*milliseconds"):
            server.call("record", "c", "x", at=1_700_000_000_000)

    def test_a_batch_keeps_its_good_events(self, server):
        reply = server.call("record", "c", ["old", "new"], at=[100, 9990])
        refused = [(entry["code"], entry["positions"]) for entry in reply["refused"]]
        assert (reply["accepted"], refused) == (1, [("too_old", [0])])
        assert server.call("info", "c")["refused"] == server.call("info")["refused"] == {"too_old": 1}

    def test_invalid_ids_are_refused_and_equal_ids_count_once(self, server):
        for bad in (None, "", {"a": 1}, True, 1.5):
            with pytest.raises(RefusedError, match="bad_id"):
                server.call("record", "c", bad)
        assert server.count("c") == 0
        server.call("record", "c", [42, "42", 42.0, "042", str(uuid.uuid4()), 2**63 + 5])
        assert server.count("c") == 4
        assert server.call("info", "c")["memory_bytes"] < 100_000

    def test_count_of_several_keys_is_their_union(self, server):
        server.call("record", "c", ["a", "b", "b"], key=["r1", "r1", "r2"])
        counts = [server.count("c", key=key) for key in ("r1", "r2", "nowhere", ["r1", "r2"], None)]
        assert counts == [2, 1, 0, 2, 2]

    def test_users_expire_during_downtime(self, server):
        server.call("record", "c", "ann")
        server.time += 400
        server.restart()
        assert server.count("c") == 0

    def test_merge_of_two_servers_counts_the_union(self, server, kind):
        other = InProcessServer(server.time)
        other.call("create", "c", kind=kind)
        server.call("record", "c", ["a", "b"])
        other.call("record", "c", ["b", "c"])
        server.call("merge", "c", other.call("export", "c")["chunk"])
        assert server.count("c") == 3


def test_the_peak_of_a_merge_is_not_the_sum_of_peaks():
    one, other = InProcessServer(), InProcessServer()
    for server, users, times in ((one, "ab", 0), (other, "bcdef", [0, 0, 100, 100, 100])):
        server.call("create", "c", window=60, clock="event")
        server.call("record", "c", list(users), at=times)
    one.call("merge", "c", other.call("export", "c")["chunk"])
    assert one.call("peak", "c") == {"count": 3, "at": 10}


def test_a_sum_returns_to_exactly_zero(rpc, name):
    rpc.call("create", name, kind="events", window=10, clock="event")
    rpc.call("add", name, ["k"] * 3, at=[0, 1, 20], value=[2.06, 0.888889, 0.0])
    assert rpc.call("stats", name, "k")[0]["sum"] == 0
    empty = {
        "window": 10,
        "count": 0,
        "sum": 0,
        "min": None,
        "max": None,
        "mean": None,
        "distinct": 0,
        "changes": 0,
    }
    assert rpc.call("stats", name, "unknown") == [empty]
    for value in (float("nan"), float("inf"), "12"):
        with pytest.raises(RefusedError, match="finite"):
            rpc.call("add", name, "k", at=20, value=value)


def test_an_event_id_counts_once_across_connections(server, rpc, name):
    rpc.call("create", name, kind="events")
    rpc.call("add", name, "card", event_id="t1", value=50)
    with RawRpcClient(server.port) as other:
        (stats,) = other.call("add", name, "card", event_id="t1", value=50, windows=[300])["stats"]
    assert (stats["count"], stats["sum"]) == (1, 50)


def test_refused_event_id_is_accepted_later():
    server = InProcessServer()
    server.call("create", "e", kind="events", max_keys=1)
    server.call("add", "e", "first")
    with pytest.raises(RefusedError, match="max_keys"):
        server.call("add", "e", "card", event_id="t1")
    server.call("forget", "e", "first")
    server.call("add", "e", "card", event_id="t1")
    assert server.count("e", key="card") == 1


def test_add_with_a_bad_window_adds_nothing():
    server = InProcessServer()
    server.call("create", "e", kind="events", max_window=60)
    for named in ({"windows": [61]}, {"windows": [60], "age": 150}):
        with pytest.raises(RefusedError, match="bad_window"):
            server.call("add", "e", "card", **named)
    assert server.call("info", "e")["accepted"] == 0


def test_user_stays_online_until_leaving_the_last_key():
    server = InProcessServer(0)
    for kind in ("fixed", "buckets"):
        server.call("create", kind, kind=kind)
    for server.time, key in ((0, "A"), (5, "B")):
        server.call("record", "fixed", "bob", key=key)
        server.call("record", "buckets", "bob", key=key)
    online = []
    for server.time, key in ((10, "B"), (20, "A")):
        server.call("leave", "fixed", "bob", key=key)
        online.append(server.count("fixed", now=server.time + 1))
    server.call("record", "fixed", "bob", key="A", age=1)
    assert (online, server.count("fixed"), server.count("buckets")) == ([1, 0], 0, 1)
    server.call("record", "fixed", "bob", key="A")
    assert server.count("fixed") == 1


def test_a_backfilled_counter_goes_live():
    server = InProcessServer()
    server.call("create", "c", clock="event")
    server.call("record", "c", ["old", "recent"], at=[server.time - 3000, server.time - 100])
    server.call("alter", "c", clock="wall")
    server.call("record", "c", "live")
    assert (server.count("c"), server.count("c", window=3600)) == (2, 3)
    assert server.call("count", "c")["data_since"] == server.time - 3000
    assert len(server.call("series", "c", window=10)) == 360


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {},
            {
                "kind": "buckets",
                "window": 300,
                "max_window": 3600,
                "bucket": 10,
                "grace": 120,
                "clock": "wall",
            },
        ),
        ({"bucket": 86400}, {"window": 86400, "max_window": 86400}),
        ({"bucket": 7}, {"window": 294, "max_window": 3598}),
        ({"max_window": 60}, {"window": 60}),
        ({"window": 7200}, {"max_window": 7200}),
        ({"kind": "events"}, {"window": 300, "max_window": 86400}),
    ],
)
def test_defaults_fit_what_is_given(given, expected):
    assert InProcessServer().call("create", "c", **given).items() >= expected.items()
