"""`where` and calendar periods take the compiled path, and are answered as Python answers them."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footfall_protocol.framing import wrap_packed
from footfall_server.auth import Authenticator, Grant
from footfall_server.msgpack_rpc import session
from tests.support.in_process_server import InProcessServer

DAY = 86400
MIDNIGHT = 1_774_915_200  # 2026-03-31 UTC
TAG_VALUES = ["eu", b"eu", 7, "7", 7.0, -1, 2**63, 'a"\n', "é", b"\xff"]
VALUES = st.sampled_from(
    [*TAG_VALUES, "\\xff", "", None, True, 0.5, "x" * 1500, {}, wrap_packed(b"\x91\x07")]
)
NAMES = st.sampled_from(["region", b"region", "room", "unknown", "", b"\xff", 1])
NAMED = st.fixed_dictionaries(
    {},
    optional={
        "where": st.dictionaries(NAMES, VALUES | st.lists(VALUES, max_size=4), max_size=3) | VALUES,
        "key": st.just('{"region":"eu","room":"7"}'),
        "day": st.sampled_from(
            ["today", "YESTERDAY", b"2026-03-29", "2026-02-30", "2020-01-01", 1, "x" * 300]
        ),
        "week": st.just("2026-W13"),
        "since": st.sampled_from(["2026-03-29", "today", MIDNIGHT - DAY]),
        "until": st.sampled_from(["2026-03-31", "2026-03-28", MIDNIGHT]),
        "tz": st.sampled_from(["UTC", "Europe/Oslo", "Asia/Kolkata", "Mars/Olympus"]),
        "window": st.just("1d"),
    },
)


def create_server(**options):
    server = InProcessServer(MIDNIGHT + 3600, **options)
    server.call("hello", token="root")
    server.call("create", "buckets", bucket="1h", max_window="7d", grace="7d")
    server.call("create", "fixed", kind="fixed")
    server.call("create", "events", kind="events", max_window="7d")
    for user, value in enumerate(TAG_VALUES):
        tags = {"region": value, "room": TAG_VALUES[user % 3 + 1]}
        server.call("record", "buckets", user, tags=tags, age=user % 4 * DAY)
        server.call("record", "fixed", user, tags=tags)
    return server


@pytest.fixture(scope="module")
def shared_server():
    return create_server()


@given(st.sampled_from(["buckets", "fixed", "events"]), st.sampled_from(["count", "online"]), NAMED)
@settings(max_examples=20 * settings().max_examples)
def test_compiled_path_answers_as_python_does(shared_server, counter, method, named):
    frame = msgpack.packb([0, 1, method, [counter, *[list(range(10))] * (method == "online"), named]])
    python_peer = shared_server.connect()
    python_peer.session._identity.suspend_direct_methods(True)
    (expected,) = shared_server.exchange(frame, peer=python_peer)
    first, cached = shared_server.exchange(frame, frame, peer=shared_server.connect())
    assert first == cached
    # Of two mistakes, each path may name another.
    assert first[3] == expected[3]
    assert (first[2] is None) == (expected[2] is None)
    assert "internal" not in (first[2] or "")


@pytest.mark.parametrize("token", ["root", "dashboard"])
def test_filters_and_periods_are_not_decoded_in_python(monkeypatch, token):
    tokens = {"root": Grant("root", "admin"), "dashboard": Grant("dashboard", "count")}
    server = create_server(authenticator=Authenticator.from_tokens(tokens))
    server.call("hello", token=token)
    monkeypatch.delattr(session, "decode_frame")
    assert server.count("fixed", where={"region": ["eu", 7]}) == 5
    assert server.count("buckets", day="today", tz="UTC") == 3
    assert server.count("buckets", since="2026-03-30", tz="UTC", where={"region": "eu"}) == 2


def test_cached_period_follows_midnight_and_the_horizon():
    server = create_server()
    today, fixed_day = {"day": "today", "tz": "UTC"}, {"day": "2026-03-31", "tz": "UTC"}
    for time, today_count in ((MIDNIGHT + 3600, 3), (MIDNIGHT + DAY - 1, 3), (MIDNIGHT + DAY, 0)):
        server.time = time
        assert (server.count("buckets", **today), server.count("buckets", **fixed_day)) == (today_count, 3)
    server.time = MIDNIGHT + 14 * DAY + 1800
    assert server.count("buckets", **fixed_day) == 3
    server.time += 3600
    ((_, _, error, _),) = server.exchange([0, 1, "count", ["buckets", fixed_day]])
    assert "starts at 2026-03-31T00:00:00Z and reaches behind the horizon" in error
