"""Properties that need no model: a refusal changes nothing, answers agree with each other, and sums are exact."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_protocol.errors import RefusedError
from tests.support.in_process_server import InProcessServer

EVENTS = st.lists(
    st.tuples(
        st.integers(0, 5) | st.none(), st.sampled_from("abc"), st.sampled_from([0, 1, -1, -900, 3700, 5125])
    ),
    max_size=12,
)


def get_observable_state(server, kind):
    info = server.call("info", "c")
    del info["refused"]
    keys = list(range(6)) if kind == "events" else None
    return info, server.call("count", "c", key=keys), server.call("top", "c")


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch", "events"])
@given(events=EVENTS)
def test_a_refused_event_changes_no_answer_and_no_memory_figure(kind, events):
    server, time = InProcessServer(), 10_000
    server.call("create", "c", kind=kind, clock="event", max_keys=1)
    for user, key, step in events:
        before, time = get_observable_state(server, kind), time + step
        method, named = (
            ("add", {"item": key, "event_id": time}) if kind == "events" else ("record", {"key": key})
        )
        if server.call(method, "c", [user], at=time, **named)["refused"]:
            assert get_observable_state(server, kind) == before
        if kind in ("fixed", "buckets"):
            assert server.count("c") == len(server.call("users", "c")["users"])


def test_a_refused_key_does_not_move_the_event_clock():
    server = InProcessServer()
    server.call("create", "c", clock="event", max_keys=1)
    server.call("record", "c", "ann", key="a", at=0)
    with pytest.raises(RefusedError, match="too_large"):
        server.call("record", "c", "bob", key="b", at=1000)
    assert server.count("c") == 1


def test_count_and_users_agree_after_a_refusal():
    server = InProcessServer()
    server.call("create", "c", max_keys=1)
    server.call("record", "c", list(range(1000)))
    server.time += 3700
    server.call("record", "c", "ann", key="a")
    server.time += 1425
    with pytest.raises(RefusedError, match="too_large"):
        server.call("record", "c", "bob", key="b")
    assert (server.count("c"), server.call("users", "c")["users"]) == (0, [])


def test_refused_and_repeated_adds_keep_nothing():
    server = InProcessServer()
    server.call("create", "c", kind="events", max_events=1)
    server.call("add", "c", "card", item="first", event_id="first")
    memory_bytes, names = server.call("info", "c")["memory_bytes"], [f"new-{n}" for n in range(50_000)]
    assert server.call("add", "c", ["card"] * len(names), item=names, event_id=names)["accepted"] == 0
    assert server.call("add", "c", ["card"] * len(names), item=names, event_id="first")["refused"] == []
    assert (server.count("c", key="card"), server.call("info", "c")["memory_bytes"]) == (1, memory_bytes)


def sum_values(values):
    server = InProcessServer()
    server.call("create", "c", kind="events")
    server.call("add", "c", ["card"] * len(values), value=values)
    return server.call("stats", "c", "card")[0]["sum"]


def test_amounts_that_add_up_to_a_limit_do_not_cross_it():
    assert sum_values([12.07, 697.58, 290.35]) == 1000


@given(st.lists(st.tuples(st.integers(1 - 10**15, 10**15 - 1), st.integers(0, 9)), min_size=1, max_size=300))
def test_sums_equal_decimal_sums(numbers):
    decimals = [Decimal(digits).scaleb(-scale) for digits, scale in numbers]
    assert sum_values(list(map(float, decimals))) == float(sum(decimals))


def test_a_value_that_a_float_cannot_hold_is_refused():
    server = InProcessServer()
    server.call("create", "c", kind="events")
    reply = server.call("add", "c", ["card"] * 2, value=[2**53 + 1, 2**53])
    assert [(refusal["code"], refusal["positions"]) for refusal in reply["refused"]] == [("bad_request", [0])]


@pytest.mark.parametrize(
    ("kind", "role"), [("events", "item"), ("buckets", "key"), ("fixed", "key"), ("sketch", "key")]
)
def test_forget_erases_an_id_in_any_role_and_says_whether_it_was_there(kind, role):
    server = InProcessServer()
    server.call("create", "c", kind=kind)
    server.call("add" if kind == "events" else "record", "c", ["ann"] * 2, **{role: ["erase-me", "keep-me"]})
    assert server.call("forget", "c", ["erase-me", "unknown"], role=role)["found"] == 1
    if kind == "events":
        assert server.call("stats", "c", "ann")[0]["distinct"] == 1
    else:
        assert server.call("top", "c") == [["keep-me", 1]]
    server.sweep()
    server.take_snapshot()
    assert b"erase-me" not in server.snapshot_bytes
    assert b"keep-me" in server.snapshot_bytes


def test_chunks_carry_leaves():
    source, total = InProcessServer(), InProcessServer()

    def pull(since):
        page = source.call("export", "c", since=since)
        as_of = page["as_of"]
        total.call("merge", "c", page["chunk"])
        while page["cursor"]:
            page = source.call("export", "c", since=since, cursor=page["cursor"])
            total.call("merge", "c", page["chunk"])
        return as_of

    for server in (source, total):
        server.call("create", "c", kind="fixed")
    source.call("record", "c", ["ann", "bob", "cid"], key="eu")
    since = pull(None)
    source.time = total.time = source.time + 5
    source.call("leave", "c", "ann")
    source.call("leave", "c", "bob", key="eu")
    pull(since)
    for key in (None, "eu"):
        assert sorted(total.call("users", "c", key=key)["users"]) == sorted(
            source.call("users", "c", key=key)["users"]
        )
    assert total.call("users", "c", key="eu")["users"] == ["cid"]


def test_top_has_a_byte_limit():
    server, keys = InProcessServer(), [f"{number:01024}" for number in range(5000)]
    server.call("create", "c")
    server.call("record", "c", [1] * len(keys), key=keys)
    with pytest.raises(RefusedError, match=r"too_large.*lower `limit`"):
        server.call("top", "c", limit=100_000)
    assert len(server.call("top", "c", limit=4000)) == 4000


def test_exact_count_after_a_sketch_count_is_reported_as_exact():
    server = InProcessServer()
    for kind in ("sketch", "fixed"):
        server.call("create", kind, kind=kind)
    assert [server.call("count", kind)["exact"] for kind in ("sketch", "fixed") * 3] == [False, True] * 3
