"""The client's logic, driven without a socket or a clock."""

from datetime import UTC, datetime
from decimal import Decimal
from enum import IntEnum
from uuid import UUID

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall import BufferFullError, FootfallError, MaybeAppliedError, RefusedError, UnavailableError
from footfall._encoding.batch_encoder import encode_batches
from footfall._encoding.request import build_request
from footfall._state.client_state import ClientState
from footfall._state.declarations import Declarations
from footfall._state.failover import Address, FailoverPolicy, parse_addresses
from footfall.options import Options
from tests.client.support import HELLO

ACCEPTED = {"accepted": 1, "refused": []}


def create_state(address="a:1", **options):
    state = ClientState(Options(address, **options), Declarations())
    state.start_session(HELLO)
    return state


def record_event(state, user, *, counter="c", timestamp=0.0, at=None, key=None):
    state.queue.records.cells.extend((counter, timestamp, user, at, key, None))


def record_many(state, users, **named):
    for batch in encode_batches("record", "c", users, named, 0.0, state.batch_events_max):
        assert state.queue.try_append_batch(batch)


def send_frames(state, now=0.0):
    """Returns the method and params of each frame, with packed columns as lists."""
    state.queue.seal_buffers()
    unpacker = msgpack.Unpacker(ext_hook=lambda _, data: msgpack.unpackb(data))
    while data := state.encode_frames(now):
        unpacker.feed(data)
    return [(method, *params) for _, _, method, params in unpacker]


def receive_reply(state, result=ACCEPTED, error=None, now=0.0):
    state.receive_data(msgpack.packb([1, state.session.in_flight[0].id, error, result]), now)


def reconnect(state):
    state.end_session(ConnectionResetError())
    state.start_session(HELLO)


def submit_request(state, method, *required, **named):
    request = build_request(method, list(required), named)
    state.queue.submit_requests([request])
    return request


def test_events_become_one_batch_for_each_counter_in_order():
    state = create_state()
    for counter, user in [("a", 1), ("b", 2), ("a", 3)]:
        record_event(state, user, counter=counter, key="eu")
    submit_request(state, "count", "a")
    assert send_frames(state) == [
        ("record", "a", [1, 3], {"key": "eu", "seq": 1, "settled": 1}),
        ("record", "b", [2], {"key": "eu", "seq": 2, "settled": 1}),
        ("count", "a", {}),
    ]


def test_resend_keeps_its_seq_and_updates_its_age():
    state = create_state()
    record_event(state, "ann", timestamp=10.0)
    assert send_frames(state, now=10.0259) == [
        ("record", "c", ["ann"], {"seq": 1, "settled": 1, "age": 0.025})
    ]
    reconnect(state)
    assert send_frames(state, now=70.0) == [("record", "c", ["ann"], {"seq": 1, "settled": 1, "age": 60})]
    receive_reply(state)
    record_event(state, "bob", timestamp=70.0)
    assert send_frames(state, now=70.0) == [("record", "c", ["bob"], {"seq": 2, "settled": 2})]


@given(st.lists(st.tuples(st.floats(0, 0.01), st.booleans()), min_size=1))
def test_each_event_has_its_own_age_or_its_at(steps):
    state, timestamps = create_state(), np.cumsum([gap for gap, _ in steps]).tolist()
    for timestamp, (_, has_at) in zip(timestamps, steps, strict=True):
        record_event(state, "ann", timestamp=timestamp, at=5 if has_at else None)
    [(_, _, _, named)] = send_frames(state, now=100.0)
    ages = named.get("age")
    ages = ages if isinstance(ages, list) else [ages] * len(steps)
    for age, timestamp, (_, has_at) in zip(ages, timestamps, steps, strict=True):
        assert age is None if has_at else -1e-9 <= 100 - timestamp - age <= 0.002 + 1e-9


def test_unsettled_writes_are_bounded():
    state = create_state()
    for user in range(600):
        record_many(state, [user])
    first = send_frames(state)
    assert len(first) <= 512
    receive_reply(state)
    assert send_frames(state) == [("record", "c", [len(first)], {"seq": len(first) + 1, "settled": 2})]


@pytest.mark.parametrize(
    "bad",
    [
        True,
        np.True_,
        2**64,
        -(2**63) - 1,
        "\ud800",
        [1],
        {},
        object(),
        Decimal(1),
        np.arange(2),
        np.timedelta64(1, "s"),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("column", ["user", "key"])
def test_invalid_id_refuses_only_its_own_event(bad, column):
    state = create_state()
    for value in (1, bad, 1):
        record_event(state, **{"user": 1, "key": 1, column: value})
    [(_, _, users, named)] = send_frames(state)
    assert (users, named["key"]) == ([1, 1], 1)
    [error] = state.queue.reporter.undelivered
    assert (error.code, error.counter, error.count) == ("bad_id", "c", 1)
    assert error.events[0][column] is bad


@pytest.mark.parametrize("bad", [None, "", 7, ["c"], "x" * 300, "\ud800"], ids=lambda bad: ascii(bad)[:9])
def test_invalid_counter_name_refuses_only_its_own_events(bad):
    state = create_state()
    record_event(state, "ann", counter=bad)
    record_event(state, "bob")
    assert [users for _, _, users, _ in send_frames(state)] == [["bob"]]
    assert [error.events for error in state.queue.reporter.undelivered] == [[{"user": "ann"}]]


def test_python_values_take_their_wire_form():
    state = create_state()
    users = [UUID(int=1), np.int64(7), IntEnum("Level", "ONE").ONE, np.str_("ann")]
    record_many(
        state, users, at=[datetime(1970, 1, 2, tzinfo=UTC), np.int32(5), Decimal("1.5"), datetime(2020, 1, 1)]
    )
    [(_, _, users, named)] = send_frames(state)
    assert (users, named["at"]) == ([str(UUID(int=1)), 7, 1], [86400, 5, 1.5])
    assert "time zone" in state.queue.reporter.undelivered[0].message


@pytest.mark.parametrize(
    "array",
    [
        np.array([-(2**63), 0, 2**63 - 1]),
        np.array([2**64 - 1], np.uint64),
        np.arange(10, dtype=">i2")[::3],
        np.array([1.0, 2.5], np.float32),
        np.array(["ann", "", "a\0b", "x" * 300])[::-1],
        np.array(["ann", "bo"], ">U3"),
        np.array(["åse", "ann"]),
        np.array([b"\xff\x00a", b"b"]),
        np.array(["ann", 42], object),
        np.ma.array([1, 2], mask=[False, True]),
    ],
    ids=lambda array: str(array.dtype),
)
def test_an_array_is_sent_as_its_values(array):
    state = create_state()
    record_many(state, array)
    assert send_frames(state)[0][2] == array.tolist()


def test_datetime64_is_read_as_utc():
    state = create_state()
    record_many(state, [1], at=np.array(["2023-11-14T22:13:20.25"], "datetime64[ms]"))
    assert send_frames(state)[0][3]["at"] == [1_700_000_000.25]


@pytest.mark.parametrize(
    ("users", "named"), [("ann", {}), ([1, 2], {"key": ["eu"]}), (np.eye(2), {}), ([1], {"at": "x"})]
)
def test_a_malformed_batch_raises_at_once(users, named):
    state = create_state()
    with pytest.raises(RefusedError):
        record_many(state, users, **named)
    assert state.queue.is_empty


def test_batches_are_split_to_the_servers_limits():
    state = ClientState(Options("a:1"), Declarations())
    users = [f"user-{n}" for n in range(300)]
    record_many(state, [*users[:100], "x" * 5000, *users[100:]], key="eu")
    state.start_session(HELLO | {"frame_bytes_max": 500, "batch_events_max": 50})
    frames = send_frames(state, now=3.0)
    assert [user for _, _, part, _ in frames for user in part] == users
    assert all(len(part) <= 50 and (named["key"], named["age"]) == ("eu", 3) for _, _, part, named in frames)
    assert [(error.code, error.count) for error in state.queue.reporter.undelivered] == [("too_large", 1)]
    assert state.queue.buffered_event_count == 300


def test_refusals_name_their_events_and_the_first_is_raised_once():
    state = create_state()
    record_many(state, ["ann", "bob", "cid"], at=[1, 2, 3], key="eu")
    record_many(state, ["dan"])
    send_frames(state)
    receive_reply(
        state, {"accepted": 2, "refused": [{"code": "too_old", "message": "late", "positions": [1]}]}
    )
    receive_reply(state, None, "storage: the disk is full")
    assert [error.code for error in state.queue.reporter.undelivered] == ["too_old", "storage"]
    state.queue.reporter.deliver_errors()
    with pytest.raises(RefusedError, match="1 event failed too") as caught:
        state.queue.reporter.raise_first_error()
    assert caught.value.events == [{"user": "bob", "at": 2, "key": "eu"}]
    state.queue.reporter.raise_first_error()


def test_unavailable_reply_fails_over_and_resends():
    state = create_state(address=["a:1", "b:2"])
    record_event(state, "ann")
    first = send_frames(state)
    with pytest.raises(FootfallError) as caught:
        receive_reply(state, None, "unavailable: no quorum")
    state.end_session(caught.value)
    assert state.failover.address == ("b", 2)
    state.start_session(HELLO)
    assert send_frames(state) == first


def create_counters(state):
    for method, counter, settings in [
        ("create", "kept", {"window": 60}),
        ("alter", "kept", {"window": 120}),
        ("create", "gone", {"window": 60}),
        ("drop", "gone", None),
        ("alter", "not mine", {"window": 60}),
    ]:
        submit_request(state, method, counter)
        send_frames(state)
        receive_reply(state, settings)


@pytest.mark.parametrize(
    ("address", "storage", "is_created"),
    [
        ("a:1", "memory", True),
        ("a:1", "disk", False),
        ("a:1", "failing", False),
        ("a:1,b:1", "disk", True),
        ("a:1,b:1", "cluster", False),
    ],
)
def test_counters_are_created_again_only_on_a_server_that_may_have_lost_them(address, storage, is_created):
    state = create_state(address=address)
    create_counters(state)
    query = submit_request(state, "ping")
    reconnect(state)
    assert send_frames(state) == [("info", {})]
    receive_reply(state, {"storage": storage})
    assert send_frames(state) == [("create", "kept", {"window": 120})] * is_created + [("ping", {})]
    if is_created:
        receive_reply(state, None, "conflict: other settings")
    receive_reply(state, "pong")
    assert (query.get_result(), list(state.queue.reporter.undelivered)) == ("pong", [])


def test_a_reply_with_another_id_is_never_accepted():
    state = create_state()
    query = submit_request(state, "count", "c")
    send_frames(state)
    with pytest.raises(FootfallError, match="bad_frame"):
        state.receive_data(msgpack.packb([1, query.id + 1, None, {"count": 7}]), 0)
    assert not query.is_done


def test_a_drop_waits_for_earlier_replies_and_holds_back_later_requests():
    state = create_state()
    for method, *required in [("ping",), ("drop", "c"), ("counters",)]:
        submit_request(state, method, *required)
    assert send_frames(state) == [("ping", {})]
    receive_reply(state, "pong")
    assert send_frames(state) == [("drop", "c", {}), ("counters", {})]


def test_a_drop_is_not_sent_twice():
    state = create_state()
    drop = submit_request(state, "drop", "c")
    send_frames(state)
    reconnect(state)
    assert send_frames(state) == []
    assert isinstance(drop.error, MaybeAppliedError)


def test_an_abandoned_call_says_whether_it_may_have_been_applied():
    state = create_state()
    write, query = submit_request(state, "add", "c", "card"), submit_request(state, "count", "c")
    send_frames(state)
    unsent = submit_request(state, "add", "c", "card")
    for request in (write, query, unsent):
        state.abandon_requests([request], 1)
    error_types = [type(request.error) for request in (write, query, unsent)]
    assert error_types == [MaybeAppliedError, UnavailableError, UnavailableError]
    ping = submit_request(state, "ping")
    assert send_frames(state) == [("ping", {})]
    for result in (ACCEPTED, {"count": 1}, "pong"):
        receive_reply(state, result)
    assert ping.get_result() == "pong"


def test_capacity_returns_with_acknowledgements():
    state = create_state(buffer_events_max=3)
    record_many(state, [1, 2, 3])
    assert state.queue.records.cells_max == 0
    assert not state.queue.try_append_event(state.queue.records, ("c", 0.0, 4, None, None, None))
    with pytest.raises(BufferFullError):
        state.reject_overflow(1, 0)
    send_frames(state)
    receive_reply(state)
    record_many(state, [4, 5, 6])
    assert state.queue.buffered_event_count == 3


def test_close_reports_unacknowledged_events():
    state = create_state()
    record_event(state, "ann")
    send_frames(state)
    record_event(state, "bob")
    state.close()
    assert [(error.code, error.events) for error in state.queue.reporter.undelivered] == [
        ("maybe_applied", [{"user": "ann"}]),
        ("unavailable", [{"user": "bob"}]),
    ]


def test_probe_ends_connection_only_if_it_fails_or_no_caller_waits():
    state = create_state()
    query = submit_request(state, "count", "c")
    send_frames(state, now=0)
    assert not state.is_probe_due(0.5)
    state.record_probe(is_alive=True, now=500)
    with pytest.raises(FootfallError, match="stopped answering"):
        state.record_probe(is_alive=False, now=502)
    state.abandon_requests([query], 1)
    with pytest.raises(FootfallError, match="stopped answering"):
        state.record_probe(is_alive=True, now=502)


@pytest.mark.parametrize(
    "data", [b"HTTP/1.1 400", b"\xc1", b"\xdd\xff\xff\xff\xff", msgpack.packb([1, 0, None, 1])]
)
def test_invalid_reply_ends_the_connection(data):
    with pytest.raises(FootfallError, match="bad_frame"):
        create_state().receive_data(data, 0)


def test_backoff_is_jittered_and_bounded():
    policy = FailoverPolicy(parse_addresses("a:1"))
    assert policy.backoff_seconds == 0
    for _ in range(2000):
        policy.record_failure("refused")
    delays = {policy.backoff_seconds for _ in range(20)}
    assert len(delays) > 1
    assert 0.1 < min(delays) < max(delays) <= 1


def test_addresses_are_parsed_or_refused():
    assert parse_addresses("a, b:1,[::1]:2,[::1]") == [("a", 7440), ("b", 1), ("::1", 2), ("::1", 7440)]
    for bad in ["", "a:", ":1", "a:b", "a:70000", "::1", "http://a:1"]:
        with pytest.raises(RefusedError, match="HOST:PORT"):
            Address.parse(bad)
