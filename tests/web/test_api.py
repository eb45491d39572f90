import base64

import pytest

from footfall_protocol.commands import COMMANDS
from tests.support.raw_rpc_client import RawRpcClient
from tests.web.support import MARKUP, MAY_2015


@pytest.fixture
def query(http, name):
    def query(method, **params):
        return http.get(f"/api/{method}", params={"counter": name} | params).raise_for_status().json()

    return query


def test_queries_give_the_known_answers(client, name, query):
    client.create(name, bucket=60, clock="event")
    times = [MAY_2015 + offset for offset in (10, 70, 130)]
    client.record_many(name, ["ann", "bob", "ann"], at=times, key=["eu", "us", "eu"])
    client.flush()
    assert [query("count", window=window)["count"] for window in ("60", "2m", "180")] == [1, 2, 2]
    assert [query("count", key=keys)["count"] for keys in ("eu", ["eu", "us"])] == [1, 2]
    assert query("count", since="2015-05-07T12:00:00Z", until=MAY_2015 + 60)["count"] == 1
    assert query("series", window="1m", since=MAY_2015) == [[MAY_2015 + end, 1] for end in (60, 120, 180)]
    assert query("peak", window="2m") == {"count": 2, "at": MAY_2015 + 120}
    assert query("top", limit=1) == [["eu", 1]]
    assert query("last_seen", user="bob") == MAY_2015 + 60
    assert query("last_seen", user="cid") is None
    assert query("info") == client.info(name)
    first = query("users", limit=1)
    assert sorted(first["users"] + query("users", cursor=first["cursor"])["users"]) == ["ann", "bob"]


def test_ids_survive_json_both_ways(client, http, name, query):
    client.create(name)
    client.record_many(name, [2**53 - 1, 2**53 + 1, -(2**63), b"\xff\x00", MARKUP])
    client.flush()
    expected = [2**53 - 1, "9007199254740993", "-9223372036854775808", {"base64": "/wA="}, MARKUP]
    assert sorted(query("users")["users"], key=str) == sorted(expected, key=str)
    assert "\\xff\x00" in query("users", as_strings="true")["users"]
    assert query("last_seen", user="9007199254740993")
    assert not query("last_seen", user="9007199254740992")
    assert query("last_seen", user=MARKUP)
    assert http.get(f"/api/last_seen?counter={name}&user=%FF%00").json()


def test_an_exported_chunk_merges(client, name, query):
    client.create(name)
    client.create("copy")
    client.record_many(name, range(50))
    client.flush()
    client.merge("copy", base64.b64decode(query("export")["chunk"]["base64"]))
    assert client.count("copy") == 50


def test_stats_take_several_windows(client, name, query):
    client.create(name, kind="events", clock="event")
    client.add_many(name, [7, 7], at=[MAY_2015, MAY_2015 + 90], value=2.5)
    client.flush()
    for windows in ("1m,1h", ["60", "1h"]):
        assert [row["sum"] for row in query("stats", key=7, windows=windows)] == [2.5, 5]


@pytest.mark.parametrize(
    ("target", "status", "code", "hint"),
    [
        ("count", 400, "bad_request", "counter="),
        ("count?counter=typo", 404, "no_such_counter", "typo"),
        ("count?counter=%FF", 400, "bad_request", "UTF-8"),
        ("count?counter=c&counter=c", 400, "bad_request", "once"),
        ("count?counter=c&windw=5", 400, "bad_request", "it has: window"),
        ("count?counter=c&window=soon", 400, "bad_window", "5m"),
        ("count?counter=c&window=15", 400, "bad_window", "buckets"),
        ("count?counter=c&window=" + "9" * 400, 400, "bad_window", "5m"),
        ("count?counter=c&now=nan", 400, "bad_request", "Unix seconds"),
        ("count?counter=c&now=2015-05-07T12:00", 400, "bad_request", "offset"),
        ("count?counter=c&key=", 400, "bad_id", "1,024"),
        ("count?counter=c&where=region:eu", 400, "bad_request", "`where` is not valid JSON"),
        ("count?counter=c&also_in=5", 400, "bad_request", "maps"),
        ("users?counter=c&limit=-1", 400, "bad_request", "whole"),
        ("users?counter=c&limit=999999", 400, "too_large", "100,000"),
        ("users?counter=c&as_strings=maybe", 400, "bad_request", "true or false"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_query_is_refused_with_its_cause(client, http, target, status, code, hint):
    client.create("c")
    response = http.get(f"/api/{target}")
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert hint in response.json()["error"]["message"]


def test_get_cannot_write(client, http, name):
    client.create(name)
    listed = http.get("/api").json()
    assert listed.keys() == COMMANDS.keys() - {"hello", "goodbye"}
    for method in (method for method, description in listed.items() if description["writes"]):
        assert http.get(f"/api/{method}", params={"counter": name}).status_code == 405
    assert http.get("/api/hello").status_code == 404
    assert "counter" in listed["count"]["required"]
    assert [counter["name"] for counter in http.get("/api/counters").json()] == [name]


@pytest.mark.usefixtures("client")
def test_query_string_takes_calendar_periods_and_selections(site, name, query):
    with RawRpcClient(site.port) as wire:
        wire.call("create", name, bucket=3600, max_window=40 * 86400, clock="event")
        wire.call("record", name, ["ann", "bob", "ann", "cid"], at=[MAY_2015] * 2 + [MAY_2015 + 86400] * 2)
        days, first_day = {"day": "2015-05-08", "tz": "Asia/Tokyo"}, '{"day": "2015-05-07", "tz": "UTC"}'
        assert query("count", month="2015-05", tz="UTC")["count"] == 3
        assert query("users", **days, also_in=first_day)["users"] == ["ann"]
        assert query("users", **days, not_in=f"[{first_day}]")["users"] == ["cid"]
        iso_range = '{"since": "2015-05-07T00:00:00Z", "until": "2015-05-08T00:00:00Z"}'
        assert query("count", **days, also_in=[first_day, iso_range])["count"] == 1
        points = query("series", step="day", since="2015-05-07", until="2015-05-09", tz="UTC")
        assert [count for _, count in points] == [2, 2]


@pytest.mark.usefixtures("client")
def test_query_string_takes_tag_filters_and_user_lists(site, name, query):
    with RawRpcClient(site.port) as wire:
        wire.call("create", name, kind="fixed")
        wire.call("record", name, [1, 2, 3], tags={"region": ["eu", "eu", "us"], "os": ["pc", "mac", "pc"]})
        assert query("count", where='{"region": ["eu", "uk"], "os": "pc"}')["count"] == 1
        assert query("top", by="region") == [["eu", 2], ["us", 1]]
        assert query("top", by=["region", "os"], where='{"region": "us"}') == [[["us", "pc"], 1]]
        assert query("online", users=[3, 4, 1], where='{"os": "pc"}') == [True, False, True]
        assert query("online", users=2) == [True]
