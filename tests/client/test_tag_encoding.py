"""Tags and query arguments as they are sent."""

from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from types import MappingProxyType
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from footfall import Client, RefusedError, RefusedWriteError, Selection
from tests.client.support import ScriptedServer


class UnnamedZone(tzinfo):
    def utcoffset(self, _):
        return timedelta(hours=5.5)


@pytest.fixture
def scripted_server():
    def answer(method, params):
        return None, {"count": 0} if method == "count" else {"accepted": 1, "refused": []}

    with ScriptedServer(answer) as running:
        yield running


def decode_events(server):
    def get_value(column, index):
        return column[index] if isinstance(column, list) else column

    return [
        (
            user,
            get_value(named.get("key"), index),
            {
                name: value
                for name, column in named.get("tags", {}).items()
                if (value := get_value(column, index)) is not None
            },
        )
        for _, users, named in (params for method, params in server.frames if method == "record")
        for index, user in enumerate(users)
    ]


def test_buffered_events_keep_their_order_and_their_own_tags(scripted_server):
    events = [
        (1, None, {"region": "eu"}),
        (2, "lobby", {}),
        (3, None, {"room": 17, "region": "us"}),
        *((user, None, {f"tag{user}": "x"}) for user in range(4, 24)),
    ]
    with Client(scripted_server.address) as ff:
        shared_tags = {}
        for user, key, tags in events:
            shared_tags.clear()
            shared_tags.update(tags)
            ff.record("c", user, key=key, tags=shared_tags if user % 2 else MappingProxyType(shared_tags))
    assert decode_events(scripted_server) == events
    assert all(len(params[-1].get("tags", ())) <= 8 for _, params in scripted_server.frames[1:])


@pytest.mark.parametrize(
    "invalid",
    [
        {"tags": {"region": True}},
        {"tags": {5: "eu"}},
        {"tags": {"": "eu"}},
        {"tags": "eu"},
        {"tags": dict.fromkeys("abcdefghi", 1)},
        {"tags": {"region": "eu"}, "key": "lobby"},
    ],
)
def test_invalid_tags_refuse_only_their_event(scripted_server, invalid):
    with Client(scripted_server.address) as ff:
        ff.record("c", 1, tags={"region": "eu"})
        ff.record("c", 2, **invalid)
        ff.record("c", 3, tags={"region": "us"})
        with pytest.raises(RefusedWriteError) as caught:
            ff.flush()
    assert caught.value.events == [{"user": 2, **invalid}]
    assert decode_events(scripted_server) == [(1, None, {"region": "eu"}), (3, None, {"region": "us"})]


def test_record_many_takes_scalars_lists_and_arrays_as_tags(scripted_server):
    with Client(scripted_server.address) as ff:
        ff.record_many("c", [1, 2], tags={"app": "go", "region": ["eu", None], "room": np.array([7, 8])})
        with pytest.raises(RefusedError, match=r"`tags.room` has 1 values for 2 users"):
            ff.record_many("c", [1, 2], tags={"room": [7]})
    assert decode_events(scripted_server) == [
        (1, None, {"app": "go", "region": "eu", "room": 7}),
        (2, None, {"app": "go", "room": 8}),
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"day": date(2027, 1, 1), "tz": UTC}, {"day": "2027-01-01", "tz": "UTC"}),
        ({"week": date(2027, 1, 1), "tz": ZoneInfo("Asia/Tokyo")}, {"week": "2026-W53", "tz": "Asia/Tokyo"}),
        ({"month": date(2027, 1, 9), "tz": "UTC"}, {"month": "2027-01", "tz": "UTC"}),
        ({"since": date(2027, 1, 1), "until": 5}, {"since": "2027-01-01", "until": 5}),
        ({"day": "1970-01-02", "tz": UnnamedZone()}, {"since": 66600, "until": 153000}),
        ({"tz": timezone(timedelta(hours=-3), "BRT")}, {"tz": "UTC-03:00"}),
        (
            {"not_in": [Selection(window="1m", where={"room": np.array([1, 2])})]},
            {"not_in": [{"window": 60, "where": {"room": [1, 2]}}]},
        ),
    ],
)
def test_query_arguments_are_converted(scripted_server, arguments, expected):
    with Client(scripted_server.address) as ff:
        ff.count("c", **arguments)
    assert scripted_server.frames[1] == ("count", ["c", expected])


def test_invalid_query_arguments_are_refused_before_sending(scripted_server):
    with Client(scripted_server.address) as ff:
        with pytest.raises(RefusedError, match="not a calendar period"):
            ff.count("c", day=datetime(2027, 1, 1, tzinfo=UTC), tz="UTC")
        with pytest.raises(RefusedError, match="must be a zone name"):
            ff.count("c", month="2027-01", tz=UnnamedZone())
        with pytest.raises(RefusedError, match="`where` cannot be this str"):
            ff.count("c", where="eu")
        with pytest.raises(TypeError, match="unexpected keyword argument 'windows'"):
            ff.count("c", windows=[60])
    assert scripted_server.frames == []
