import pytest

from footfall_protocol.errors import RefusedError
from tests.support.in_process_server import InProcessServer

START = 1_700_000_000


@pytest.fixture
def server():
    server = InProcessServer(START)
    server.call("create", "tx", kind="events", max_window="1d")
    return server


def list_events(server, key, **named):
    return server.call("events", "tx", key, window="1d", **named)["events"]


def test_the_fourth_payment_in_a_minute_is_declined_and_not_stored(server):
    decisions = []
    for _ in range(4):
        decisions.append(
            server.call(
                "check", "tx", "card", value=10, limits=[{"window": "1m", "count": 3}], windows=["1h"]
            )
        )
        server.time += 5
    assert [decision["allowed"] for decision in decisions] == [True, True, True, False]
    assert decisions[0]["retry_after"] == 0
    assert decisions[0]["previous"] == [None]
    stats = {
        "window": 3600,
        "count": 4,
        "sum": 40,
        "min": 10,
        "max": 10,
        "mean": 10,
        "distinct": 0,
        "changes": 0,
    }
    assert decisions[3] == {
        "allowed": False,
        "exceeded": [[0, 0]],
        "retry_after": 45.000001,
        "previous": [START + 10],
        "stats": [[stats]],
    }
    assert server.count("tx", key="card") == 3


def test_a_declined_amount_does_not_block_later_ones(server):
    limits = {"window": "1d", "sum": 1000}
    declined = server.call("check", "tx", "card", value=5000, limits=limits)
    assert (declined["allowed"], declined["retry_after"]) == (False, None)
    for value in (12.07, 697.58, 290.35):
        assert server.call("check", "tx", "card", value=value, limits=limits)["allowed"]
    assert not server.call("check", "tx", "card", value=0.01, limits=limits)["allowed"]


def test_a_limit_on_one_key_keeps_the_event_from_all(server):
    limits = [{"window": 60, "count": 5}, {"window": 60, "distinct": 1, "key": "ip"}]
    assert server.call("check", "tx", ["a", "ip"], item=["shop", "a"], limits=limits)["allowed"]
    assert server.call("check", "tx", ["b", "ip"], item=["shop", "b"], limits=limits)["exceeded"] == [[1, 1]]
    assert list_events(server, "b") == []


def test_retract_undoes_an_event_and_frees_its_id(server):
    limits = {"window": 60, "count": 1}
    server.call("check", "tx", ["card", "ip"], value=5, event_id="p1", limits=limits)
    assert server.call("retract", "tx", ["card", "ip", "other"], "p1") == {"removed": 2}
    assert server.call("retract", "tx", ["card", "ip"], "p1") == {"removed": 0}
    assert server.call("last_seen", "tx", "card") is None
    assert server.call("info", counter="tx")["keys"] == 0
    assert server.call("check", "tx", ["card", "ip"], value=7, item=b"\xff", event_id="p1", limits=limits)[
        "allowed"
    ]
    assert list_events(server, "ip") == [{"at": START, "value": 7, "item": b"\xff", "event_id": "p1"}]


@pytest.mark.parametrize(
    ("keys", "named", "error"),
    [
        (
            "a",
            {"limits": [{"window": 1, "count": 1}, {"window": 60}]},
            r"bad_request: limits\[1\] limits nothing",
        ),
        (
            "a",
            {"limits": [{"window": 60, "total": 1}]},
            "bad_request: a limit has no 'total'; it has: window",
        ),
        ("a", {"limits": [{"count": 1, "key": "b"}]}, r"bad_request: the `key` of limits\[0\] is not among"),
        (
            "a",
            {"limits": [{"count": 1, "key": ["a"]}]},
            r"bad_request: the `key` of limits\[0\] is not among",
        ),
        (
            "a",
            {"limits": [{"window": "2d", "count": 1}]},
            "bad_window: window 2d is longer than max_window, 1d",
        ),
        ("a", {"limits": [{"window": "soon", "count": 1}]}, "bad_window: `window` must be .* not 'soon'"),
        ("a", {"limits": [{"count": -1}]}, "bad_request: `count` must be a whole number"),
        ("a", {"limits": [{"sum": float("nan")}], "value": 1}, "bad_request: `sum` must be a number"),
        ("a", {"limits": [3]}, "bad_request: `limits` must be an array"),
        ("a", {"limits": [{"count": 1}] * 33}, "too_large: `limits` .* 33 values and the limit is 32"),
        (
            "a",
            {"limits": [{"sum": 5}]},
            r"bad_request: limits\[0\] has a `sum`, so the event needs a `value`",
        ),
        (["a", "b"], {"limits": [{"sum": 5}], "value": [1, -1]}, r"bad_request: limits\[0\] has a `sum`"),
        ("a", {"windows": ["2d"]}, "bad_window: window 2d"),
        (["a", *range(32)], {}, "bad_request: `keys` has 33 keys; give 1 to 32"),
        ([], {}, "bad_request: `keys` has 0 keys"),
        (["a", 7, "7"], {}, r"bad_request: keys\[2\] repeats"),
        (["a", None], {}, "bad_id"),
        (["a", "b"], {"item": ["x", 1.5]}, "bad_id: the item"),
        (
            ["a", "b"],
            {"value": [1, 2, 3]},
            "bad_request: each column must be one value, or a whole array of length 2",
        ),
        (["a", "b"], {"at": [START, START]}, "bad_request: this method takes one event"),
        (["a", "b"], {"at": START + 500}, "in_future"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(server, keys, named, error):
    with pytest.raises(RefusedError, match=error):
        server.call("check", "tx", keys, **named)
    server.restart()
    assert server.call("info", counter="tx")["keys"] == 0


@pytest.mark.parametrize(("event_id", "error"), [(None, "bad_id: the event_id"), ([1], "takes one event")])
def test_retract_needs_one_event_id(server, event_id, error):
    with pytest.raises(RefusedError, match=error):
        server.call("retract", "tx", "a", event_id)


def test_other_kinds_have_no_check(server):
    server.call("create", "online")
    with pytest.raises(RefusedError, match=r"unsupported: .* use kind events"):
        server.call("check", "online", "a")


def test_the_memory_cap_refuses_every_key_or_none():
    server = InProcessServer(START, memory_bytes_max=1 << 20)
    server.call("create", "tx", kind="events")
    while not server.call("add", "tx", ["known"] * 100)["refused"]:
        count = server.count("tx", key="known")
        try:
            server.call("check", "tx", ["known", f"new {count}"])
        except RefusedError as error:
            assert error.code == "out_of_memory"  # noqa: PT017
            assert server.count("tx", key="known") == count
            return
    pytest.fail("no new key was refused")


def test_the_largest_check_has_a_whole_reply(server):
    limits = [{"window": index, "count": 0} for index in range(32)]
    decision = server.call("check", "tx", list(range(32)), limits=limits, windows=list(range(32)), value=1.5)
    assert decision["exceeded"] == [[limit, key] for limit in range(32) for key in range(32)]
    assert [[stats["window"] for stats in row] for row in decision["stats"]] == [list(range(32))] * 32


def test_a_resend_whose_reply_is_gone_is_not_answered_with_a_guess(server):
    server.call("hello", sender="app")
    server.call("check", "tx", "a", seq=1)
    server.call("check", "tx", "a", seq=2, settled=2)
    for keys, seq in (("a", 1), (["a", "b"], 2)):
        with pytest.raises(RefusedError, match="possibly_applied"):
            server.call("check", "tx", keys, seq=seq)
    assert server.count("tx", key=["a", "b"]) == 2


def test_limits_on_a_key_with_many_events_match_its_statistics(server):
    count = 20_000
    times = [START - 1000 + index / 20 for index in range(count)]
    server.call(
        "add", "tx", ["hot"] * count, at=times, value=0.01, item=[index // 1000 for index in range(count)]
    )
    limits = [
        {"window": 1000, name: maximum}
        for name, maximum in (("count", count), ("sum", 150), ("distinct", 15), ("changes", 9))
    ]
    retry_times = [
        server.call("check", "tx", "hot", value=0.01, item="new", limits=limit)["retry_after"]
        for limit in limits
    ]
    assert retry_times == [0.000001, 250.000001, 299.950001, 549.950001]
    late = server.call(
        "check", "tx", "hot", at=START - 475, item="new", limits={"window": 1000, "changes": 21}
    )
    assert late["allowed"]
    assert server.call("stats", "tx", "hot", windows=[1000])[0]["changes"] == 21


def test_pages_hold_each_event_once_while_events_arrive(server):
    server.call("add", "tx", ["a"] * 10, age=[9, 8, 5, 5, 5, 5, 5, 2, 1, 0], event_id=list(range(10)))
    listed, cursor = [], None
    while not listed or cursor:
        page = server.call("events", "tx", "a", limit=2, cursor=cursor)
        listed, cursor = listed + [event["event_id"] for event in page["events"]], page["cursor"]
        server.call("add", "tx", "a")
        server.restart()
    assert listed == list(range(9, -1, -1))


def test_a_cursor_inside_equal_times_expires_when_one_is_retracted(server):
    server.call("add", "tx", ["a"] * 3, event_id=[1, 2, 3])
    cursor = server.call("events", "tx", "a", limit=1)["cursor"]
    server.call("retract", "tx", "a", 1)
    for invalid, error in ((cursor, "cursor_expired"), ("1_2_3", "invalid `cursor`"), ("0_0_9_1", "invalid")):
        with pytest.raises(RefusedError, match=error):
            server.call("events", "tx", "a", cursor=invalid)


def test_a_page_is_bounded_in_bytes(server):
    ids = [f"{index:x<1024}" for index in range(3000)]
    server.call("add", "tx", ["a"] * 3000, item=ids, event_id=ids)
    page = server.call("events", "tx", "a", limit=3000)
    assert len(page["events"]) == 2047
    assert len(server.call("events", "tx", "a", limit=3000, cursor=page["cursor"])["events"]) == 953
