"""With every node up, a cluster answers as one server does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from footfall import Client
from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import RefusedError
from footfall_server.cluster.routing.query_router import REDUCERS
from tests.cluster.nodes import Nodes, get_error_code, get_users_in_partition
from tests.support.in_process_server import FakeTime, InProcessServer


@pytest.fixture
def nodes(shared_nodes):
    return shared_nodes


@pytest.mark.parametrize("kind", ["buckets", "fixed", "sketch", "events"])
def test_whole_replies_equal_a_single_servers(nodes, name, kind):
    single, now, users = InProcessServer(nodes.time), nodes.time, [*range(5000), "ann", b"\xff", None, 1.5]
    keys = [f"room-{number % 7}" for number in range(len(users))]
    write = ("add", {"value": 2}) if kind == "events" else ("record", {"key": keys})
    requests = [
        ("count", [], {}),
        ("create", [], {"kind": kind}),
        ("create", [], {"kind": kind}),
        ("create", [], {"kind": kind, "window": 60}),
        (write[0], [users], {"at": [now - 9000, now + 500] + [now] * (len(users) - 2), **write[1]}),
        (write[0], [None], {}),
        (write[0], [[]], {}),
        ("add", [7], {"windows": [60], "item": "Oslo"}),
        ("record", [7], {}),
        ("leave", [[8, 9, 10]], {}),
        ("forget", [[11, 12, None]], {}),
        ("count", [], {}),
        ("count", [], {"key": ["room-1", "room-2", 7, 8, 9]}),
        ("count", [], {"key": [None]}),
        ("count", [], {"key": []}),
        ("count", [], {"since": now // 10 * 10 - 60, "key": [7, 8, 9, "room-3"]}),
        ("count", [], {"window": 15}),
        ("series", [], {}),
        ("series", [], {"step": 60, "since": now // 10 * 10 - 100}),
        ("peak", [], {}),
        ("top", [], {"limit": 3}),
        ("top", [], {"limit": 0}),
        ("users", [], {"limit": 0}),
        ("stats", [7], {}),
        ("stats", [{"not": "an id"}], {}),
        ("last_seen", ["ann"], {}),
        ("last_seen", ["nobody"], {}),
        ("info", [], {}),
        ("alter", [], {"window": 60}),
        ("alter", [], {"window": 10**9}),
        ("count", [], {}),
        ("drop", [], {}),
        ("drop", [], {}),
        (write[0], [users], {}),
    ]
    for index, (method, required, named) in enumerate(requests):
        frame, wire = [0, index, method, [name, *required, named]], nodes[index % 3]
        wire.send(frame)
        reply, (expected,) = wire.receive(), single.exchange(frame)
        if method == "info":
            del reply[3]["memory_bytes"], expected[3]["memory_bytes"]
        assert reply == expected, frame[2]


def test_every_counter_query_has_a_reducer():
    queries = [
        name
        for name, command in COMMANDS.items()
        if not command.writes and name not in ("hello", "ping", "counters")
    ]
    assert {COMMANDS[name].combine for name in queries} == set(REDUCERS)
    # The owner is the partition of the required argument after the counter.
    assert all(len(COMMANDS[name].required) == 2 for name in queries if COMMANDS[name].combine == "owner")


def test_pages_are_full_and_the_last_has_no_cursor(nodes, name):
    nodes[0].call("create", name)
    nodes[0].call("record", name, get_users_in_partition(0, 3) + get_users_in_partition(2, 3))
    assert get_error_code(nodes[0].call, "users", name, cursor="nonsense") == "bad_request"
    for limit, lengths in [(2, [2, 2, 2]), (3, [3, 3]), (4, [4, 2]), (6, [6])]:
        pages = [nodes[0].call("users", name, limit=limit)]
        while cursor := pages[-1]["cursor"]:
            pages.append(nodes[len(pages) % 3].call("users", name, limit=limit, cursor=cursor))
        assert [len(page["users"]) for page in pages] == lengths


def test_requests_and_replies_may_exceed_a_nats_message(nodes, name):
    users = [f"{number:0>1000}" + "x" for number in range(7000)]
    nodes[2].call("create", name)
    assert nodes[2].call("record", name, users)["accepted"] == len(users)
    with Client(f"127.0.0.1:{nodes.get_port(2)}") as client:
        assert sorted(client.users(name)) == users


def test_pipelined_writes_keep_their_order(nodes, name):
    nodes[2].call("create", name, kind="events")
    frames = [[0, n, "add", [name, list(range(8)), {"item": n % 2}]] for n in range(300)]
    for frame in frames:
        nodes[2].send(frame)
    assert [nodes[2].receive()[:3] for _ in frames] == [[1, n, None] for n in range(300)]
    assert [nodes[0].call("stats", name, key)[0]["changes"] for key in range(8)] == [299] * 8


def test_a_resend_through_another_node_counts_once_and_gets_the_first_reply(nodes, name):
    nodes[0].call("create", name, kind="events")
    keys, times = list(range(40)), [nodes.time - 10**6 * (n % 7 == 0) for n in range(40)]
    with nodes.connect_sender(0, name) as first, nodes.connect_sender(2, name) as second:
        reply = first.call("add", name, keys, at=times, seq=1)
        # Coalesced with other requests this time.
        second.send([0, 1, "add", [name, [1, 2, 3]]], [0, 2, "add", [name, keys, {"at": times, "seq": 1}]])
        assert [second.receive()[3] for _ in range(2)] == [{"accepted": 3, "refused": []}, reply]
    assert reply["refused"][0]["positions"] == list(range(0, 40, 7))
    assert nodes[1].call("count", name, key=keys)["count"] == 34 + 3


def test_nodes_that_race_to_create_a_counter_agree_on_one_winner(nodes, name):
    for round_ in range(5):
        counter, kinds = f"{name}-{round_}", ["fixed", "buckets", "sketch"]
        with ThreadPoolExecutor(3) as pool:
            races = [
                pool.submit(get_error_code, nodes[n].call, "create", counter, kind=kinds[n]) for n in range(3)
            ]
        codes = [race.result() for race in races]
        assert sorted(codes, key=str) == [None, "conflict", "conflict"]
        nodes[0].call("record", counter, list(range(50)))
        for number in range(3):
            info = nodes[number].call("info", counter)
            assert (info["kind"], info["accepted"]) == (kinds[codes.index(None)], 50)


@pytest.mark.parametrize(("kind", "assumed_kind"), [("sketch", "fixed"), ("fixed", "sketch")])
def test_a_node_that_has_a_counters_kind_wrong_reroutes_its_requests(
    nodes, name, monkeypatch, kind, assumed_kind
):
    nodes[0].call("create", name, kind=kind)
    stale = InProcessServer(nodes.time)
    stale.call("create", name, kind=assumed_kind)
    backend, registry = nodes.backends[1], stale.backend.state.registry
    monkeypatch.setattr(backend._table_router, "_get_registry", lambda: registry)
    monkeypatch.setattr(backend._query_router, "_get_local_kind", lambda _: assumed_kind)
    assert nodes[1].call("record", name, list(range(50)))["accepted"] == 50
    assert [nodes[number].call("count", name)["count"] for number in range(3)] == [50] * 3
    assert nodes[1].call("top", name) == []


def test_a_write_is_seen_through_a_node_whose_clock_is_behind(nodes, name):
    nodes.start(3, held=(0,), clock=FakeTime(nodes.time - 25).create_clock())
    try:
        nodes[0].call("create", name, window=10)
        nodes[0].call("record", name, list(range(20)))
        nodes[3].call("record", name, list(range(20, 40)))
        assert nodes[3].call("count", name) == nodes[0].call("count", name)
        assert nodes[3].call("count", name)["count"] == 40
    finally:
        nodes.stop(3)


def test_all_partitions_answer_for_the_same_window(nodes, name):
    nodes[0].call("create", name, window=10)
    nodes[0].call("record", name, list(range(40)))
    nodes.start(3, held=(0,), clock=FakeTime(nodes.time).create_clock())
    try:
        nodes.time += 10
        nodes[0].call("record", name, get_users_in_partition(2))  # moves one partition into the next bucket
        assert nodes[3].call("count", name)["count"] == 1
        assert nodes[3].call("users", name)["users"] == get_users_in_partition(2)
    finally:
        nodes.stop(3)


def test_order_and_max_keys_hold_in_each_partition(nodes, name):
    (ann, bob), (cid,), now = get_users_in_partition(0, 2), get_users_in_partition(1), nodes.time
    nodes[0].call("create", name, kind="fixed", max_keys=1)
    nodes[0].call("record", name, ann, at=now, key="eu")
    assert get_error_code(nodes[1].call, "record", name, bob, at=now - 1) == "out_of_order"
    assert get_error_code(nodes[1].call, "record", name, bob, key="us") == "too_large"
    nodes[1].call("record", name, cid, at=now - 1, key="us")
    assert nodes[2].call("count", name)["count"] == 2


def test_the_event_clock_is_refused(nodes, name):
    with pytest.raises(RefusedError, match="unsupported: a cluster has no event clock"):
        nodes[0].call("create", name, clock="event")
    nodes[0].call("create", name)
    assert get_error_code(nodes[0].call, "alter", name, clock="event") == "unsupported"


def test_an_export_since_the_last_has_what_changed_meanwhile(nodes, name):
    def pull(number, since):
        pages = [nodes[number].call("export", name, since=since)]
        nodes[0].call("record", name, [f"during-{since}-{n}" for n in range(20)], age=100)
        while cursor := pages[-1]["cursor"]:
            pages.append(nodes[number].call("export", name, since=since, cursor=cursor))
        for page in pages:
            single.call("merge", name, page["chunk"])
        nodes.time = single.time = nodes.time + 1
        return pages[0]["as_of"]

    single = InProcessServer(nodes.time)
    single.call("create", name)
    nodes[0].call("create", name)
    nodes[0].call("record", name, list(range(100)))
    since = pull(2, pull(1, None))
    assert single.count(name) >= 120
    pull(0, since)
    assert single.count(name) >= 140


def test_info_shows_each_partition(nodes, name):
    nodes[2].call("create", name)
    info = nodes[2].call("info")
    assert info["storage"] == "cluster"
    assert [(part["partition"], part["held"], part["lag"] is None) for part in info["partitions"]] == [
        (0, False, True),
        (1, True, False),
        (2, True, False),
        (3, False, True),
    ]


def test_replicas_agree_on_what_the_memory_cap_refused(nats):
    with Nodes(nats.urls, memory_bytes_max=1_000_000) as nodes:
        nodes[0].call("create", "big")
        batches = [list(range(index * 30_000, (index + 1) * 30_000)) for index in range(8)]
        accepted = [nodes[index % 3].call("record", "big", batches[index])["accepted"] for index in range(8)]
        assert (accepted[0], accepted[-1]) == (30_000, 0)
        assert get_error_code(nodes[2].call, "record", "big", "newcomer") == "out_of_memory"
        assert get_error_code(nodes[2].call, "create", "other") == "out_of_memory"
        assert [nodes[number].call("count", "big")["count"] for number in range(3)] == [sum(accepted)] * 3
