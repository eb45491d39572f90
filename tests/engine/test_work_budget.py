"""Long work leaves the event loop. That is counted, not timed: the work waits while other requests are answered."""

import pytest

from tests.support.capacities import limit_capacities
from tests.support.in_process_server import InProcessServer

BATCH, BATCH_COUNT = 100_000, 10
KINDS = ("fixed", "buckets", "sketch", "events")


def fill(kind):
    """Returns a server whose counter has a million events: over many keys, or on one key of `events`."""
    server = InProcessServer()
    server.call("create", "c", kind=kind, window=3600)
    server.call("create", "other")
    for first in range(0, BATCH * BATCH_COUNT, BATCH):
        numbers = list(range(first, first + BATCH))
        if kind == "events":
            server.call("add", "c", ["card"] * BATCH, item=numbers, event_id=numbers, value=1.5)
        else:
            server.call("record", "c", numbers, key=[number // 2 for number in numbers])
            server.call("record", "c", [0] * 10_000, key=numbers[:10_000])
        server.time += 100
    return server


def run_beside_other_requests(server, *frames):
    """Returns whether `frames` have left the loop, and their replies."""
    peer, other = server.connect(), server.connect()
    peer.send(*frames)
    while peer.unread and peer.session.wants_input:
        server.run_iteration(peer)
    server.run_iteration(peer)
    replies = peer.take_frames()
    has_left_loop = len(replies) < len(frames)
    other.send([0, 1, "ping", []], [0, 2, "record", ["other", "ann"]], [0, 3, "count", ["other"]])
    for _ in range(3):
        server.run_iteration(other)
    assert [error for _, _, error, _ in other.take_frames()] == [None] * 3
    replies += server.run_until_idle(peer)[0]
    assert [error for _, _, error, _ in replies] == [None] * len(frames)
    return has_left_loop, replies


def list_long_requests(kind, now):
    many_keys, numbers = list(range(10_000)), list(range(BATCH))
    if kind == "events":
        return [
            ("stats", ["card", {"windows": [86400]}]),
            ("add", ["card", {"windows": [3600], "age": 900, "item": "x"}]),
            ("add", [["card"] * BATCH, {"age": [number % 900 for number in numbers]}]),
            ("forget", [numbers, {"role": "item"}]),
            ("forget", ["card"]),
        ]
    requests = [
        ("top", []),
        ("export", []),
        ("record", [[f"new-{number}" for number in numbers], {"key": numbers, "age": 900}]),
    ]
    if kind != "fixed":
        requests += [("series", [{"key": many_keys}]), ("peak", [{"key": many_keys}])]
    if kind != "sketch":
        requests += [("users", [{"limit": BATCH}]), ("forget", [numbers])]
    if kind == "fixed":
        requests += [("count", [{"now": now + 3000, "key": 5}]), ("leave", [numbers[::-1]])]
    return [*requests, ("forget", [numbers, {"role": "key"}])]


@pytest.mark.parametrize("kind", KINDS)
def test_long_work_leaves_the_loop_and_other_counters_go_on(kind):
    server = fill(kind)
    on_loop = [
        (index, method)
        for index, (method, params) in enumerate(list_long_requests(kind, server.time))
        if not run_beside_other_requests(server, [0, 1, method, ["c", *params]])[0]
    ]
    assert on_loop == []


@pytest.mark.parametrize("kind", KINDS)
def test_small_requests_stay_on_the_loop_of_a_large_counter(kind):
    server = fill(kind)
    write = [0, 1, "add" if kind == "events" else "record", ["c", "ann"]]
    count = [0, 2, "count", ["c", {"key": "card"} if kind == "events" else {}]]
    run_beside_other_requests(server, write, count)
    assert not run_beside_other_requests(server, write, count)[0]


def test_queries_of_a_client_that_has_hung_up_are_dropped(monkeypatch):
    server, calls = fill("buckets"), []
    counter = server.state.counters["c"].managed.counter
    compute_series = counter.compute_series
    monkeypatch.setattr(counter, "compute_series", lambda *a, **k: calls.append(1) or compute_series(*a, **k))
    peers = [server.connect() for _ in range(21)]
    for peer in peers:
        peer.send([0, 1, "series", ["c", {"key": list(range(10_000))}]])
    for _ in range(3):
        server.run_iteration(*peers)
    for peer in peers:
        peer.session.abandon()
    assert server.call("record", "c", "ann")["accepted"] == 1
    assert 1 <= len(calls) <= 2  # the first was tried on the loop


@pytest.mark.parametrize("kind", KINDS)
def test_growth_can_be_interrupted_at_any_point(kind):
    for budget_ns in range(10_000, 130_000, 1500):
        with limit_capacities((budget_ns, 512, 1 << 16)):
            server = InProcessServer()
            server.call("create", "c", kind=kind)
            for first in range(0, 1500, 50):
                numbers = list(range(first, first + 50))
                labels = {"item": numbers, "event_id": numbers} if kind == "events" else {"key": numbers}
                server.call("add" if kind == "events" else "record", "c", numbers, **labels)
            assert server.call("top", "c", limit=2000) == sorted(
                ([n, 1] for n in range(1500)), key=lambda row: str(row[0])
            )


@pytest.mark.parametrize("kind", KINDS[:3])
def test_long_tag_queries_leave_the_loop_and_repeated_ones_stay(kind):
    server, numbers = InProcessServer(), list(range(BATCH))
    server.call("create", "c", kind=kind, window=3600)
    server.call("create", "other")
    for shift in range(BATCH_COUNT):
        tags = {"room": [(number + shift) % 500 for number in numbers], "os": shift}
        server.call("record", "c", numbers, tags=tags)
    where = {"os": list(range(BATCH_COUNT))}
    requests = [("count", [{"where": where}]), ("top", [{"by": "room"}]), ("top", [{"by": ["room", "os"]}])]
    if kind != "sketch":
        requests += [("online", [numbers]), ("online", [numbers, {"where": where}])]
        requests += [("count", [{"also_in": [{"where": where}]}])]
    if kind == "fixed":
        requests += [
            ("leave", [numbers[:5000], {"tags": {"os": 1}}]),
            ("series", [{"since": int(server.time) // 10 * 10 - 99_000}]),
        ]
    on_loop = [
        (index, method)
        for index, (method, params) in enumerate(requests)
        if not run_beside_other_requests(server, [0, 1, method, ["c", *params]])[0]
    ]
    assert on_loop == []
    if kind != "sketch":
        small = [("record", ["c", "ann", {"tags": {"os": 1, "room": 1}}]), ("top", ["c", {"by": "os"}])]
        for _ in range(3):  # `buckets` caches a query the second time
            has_left_loop = [run_beside_other_requests(server, [0, 1, *request])[0] for request in small]
        assert has_left_loop == [False, False]
