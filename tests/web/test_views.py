import json
import time
from functools import partial

import pytest
import trio

from footfall_server.web.dashboard.history import POINTS_MAX
from footfall_server.web.dashboard.query_cache import ENTRIES_MAX, QueryCache
from tests.web.support import MAY_2015

HOUR, DAY = 3600, 86400
MONDAY = MAY_2015 - 3 * DAY - 12 * HOUR  # 4 May 2015, 00:00 UTC


@pytest.fixture
def get_view(client, http, name):
    def get_view(view, **parameters):
        client.flush()
        response = http.get(f"/view/{view}", params={"counter": name, **parameters})
        assert response.is_success, response.text
        return response.json()

    return get_view


@pytest.mark.parametrize("kind", ["buckets", "sketch"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"grace": 0, "window": HOUR},
        {"bucket": 1, "max_window": 10_000},
        {"bucket": 0.1, "max_window": 60},
        {"bucket": 7},
        {"bucket": DAY, "max_window": 30 * DAY},
    ],
    ids=str,
)
def test_history_of_each_window_ends_at_the_clock(client, get_view, name, kind, settings):
    client.create(name, kind=kind, clock="event", **settings)
    client.record_many(name, range(400), at=[MAY_2015 + 30 * user for user in range(400)])
    for window in get_view("counter")["windows"]:
        points = get_view("history", window=window)["points"]
        assert len(points) <= POINTS_MAX
        assert points == sorted(points)
        assert points[-1][0] <= MAY_2015 + 30 * 399
        assert points[-1][1] >= client.count(name, window=window)


@pytest.mark.parametrize("spike_hour", [400, 401])
def test_history_has_the_peak_of_the_peak_query(client, get_view, name, spike_hour):
    client.create(name, bucket=HOUR, max_window=32 * DAY, clock="event")
    for hour in range(32 * 24):
        client.record_many(name, range(20_100 if hour == spike_hour else 100), at=MAY_2015 + HOUR * hour)
    history, peak = get_view("history"), client.peak(name)
    assert history["step"] == "2h"
    assert max(history["points"], key=lambda point: point[1]) == [peak.at, peak.count]
    assert sorted({count for _, count in history["points"]}) == [100, 20_100]


def test_history_longer_than_one_series_has_every_peak(client, get_view, name):
    client.create(name, bucket=1, window=1, max_window=100, grace=30_000, clock="event")
    expected = [[MAY_2015 + second + 1, count] for count, second in enumerate(range(0, 25_000, 999), 1)]
    for end, count in expected:
        client.record_many(name, range(count), at=end - 0.5)
    client.record(name, 0, at=MAY_2015 + 25_100)
    assert get_view("counter")["range"] == "1h"
    assert [point for point in get_view("history", range="all")["points"] if point[1]][:-1] == expected


def test_fixed_history_keeps_the_peak_after_users_leave(client, get_view, name):
    client.create(name, kind="fixed", window=60, clock="event")
    client.record_many(name, range(501), at=MAY_2015 + 1)
    client.leave(name, list(range(1, 501)), at=MAY_2015 + 15)
    client.record(name, 0, at=MAY_2015 + 5 * HOUR)
    peak = client.peak(name, day="today", tz="UTC")
    for time_range in ("6h", "1d", "all"):
        history = get_view("history", range=time_range)
        assert max(history["points"], key=lambda point: point[1]) == [peak.at, 501]
        assert history["today"] == {"at": peak.at, "count": 501}
    assert get_view("history", tz="Asia/Tokyo")["today"]["count"] <= 1  # its day began after they left


def test_fixed_history_follows_its_setting(client, get_view, name):
    client.create(name, kind="fixed", window=60, history=HOUR, clock="event")
    client.record_many(name, range(300), at=[MAY_2015 + 60 * minute + 5 for minute in range(300)])
    client.alter(name, history=DAY)
    points = get_view("history", range="all")["points"]
    assert points[-1][0] - points[0][0] == pytest.approx(HOUR, abs=30)
    client.create(f"{name}-none", kind="fixed", history=0)
    assert get_view("counter", counter=f"{name}-none")["panels"] == ["breakdown"]


@pytest.mark.parametrize("clock", ["wall", "event"])
@pytest.mark.parametrize(
    ("kind", "expected_panels"),
    [
        ("fixed", ["history", "breakdown"]),
        ("buckets", ["history", "breakdown", "actives", "retention"]),
        ("sketch", ["history", "breakdown", "actives"]),
        ("events", ["breakdown", "key"]),
    ],
)
def test_empty_counter_has_every_panel(client, get_view, name, kind, expected_panels, clock):
    settings = {"bucket": 900, "max_window": 32 * DAY} if "actives" in expected_panels else {}
    client.create(name, kind=kind, clock=clock, **settings)
    assert get_view("counter")["panels"] == expected_panels
    views = {panel: get_view(panel, key="a") for panel in expected_panels}
    assert views["breakdown"]["tags"] == views["breakdown"]["keys"] == []
    if kind != "events":
        assert {count for _, count in views["history"]["points"]} == ({0} if clock == "wall" else set())


def test_each_tag_is_filtered_by_the_other_tags(client, get_view, name):
    client.create(name)
    tags = {"region": ["eu", "eu", "eu", "us"], "platform": ["pc", "pc", "ios", "ios"]}
    client.record_many(name, range(4), tags=tags)
    client.record(name, 9, key="lobby")
    assert [key["text"] for key in get_view("breakdown")["keys"]] == ["lobby"]
    breakdown = get_view("breakdown", where=json.dumps({"region": ["us"]}))
    assert {tag["name"]: {row["text"]: row["count"] for row in tag["rows"]} for tag in breakdown["tags"]} == {
        "platform": {"ios": 1},
        "region": {"eu": 3, "us": 1},
    }


def test_plain_key_that_resembles_tags_is_listed_as_a_key(client, get_view, name):
    keys = [
        '{"a": "b"}',
        '{"":"b"}',
        '{"a":""}',
        '{"a":1}',
        '{"b":"1","a":"2"}',
        '{"\\ud800":"b"}',
        '{"' + "n" * 300 + '":"b"}',
        json.dumps(dict.fromkeys("abcdefghi", "1"), separators=(",", ":")),
    ]
    client.create(name)
    client.record_many(name, range(len(keys)), key=keys)
    client.record(name, 0, tags={"é\n": 'a"b'})
    breakdown = get_view("breakdown")
    assert [key["text"] for key in breakdown["keys"]] == sorted(keys)
    assert breakdown["tags"] == [{"name": "é\n", "rows": [{"text": 'a"b', "count": 1}]}]


def test_actives_follow_the_time_zone_and_name_a_missing_setting(client, get_view, name):
    client.create(name, bucket=900, max_window=8 * DAY, clock="event")
    client.record_many(name, ["ann", "bob", "ann"], at=[MONDAY + hours * HOUR for hours in (1, 19, 20)])
    actives = get_view("actives", tz="UTC")
    assert actives["day"] == actives["week"] == {"points": [[MONDAY, 2]]}
    assert "max_window" in actives["month"]["error"]
    india_monday = MONDAY - 5.5 * HOUR
    assert get_view("actives", tz="Asia/Kolkata")["day"]["points"] == [
        [india_monday, 1],
        [india_monday + DAY, 2],
    ]


@pytest.mark.parametrize(("grace_days", "expected_lookback_days"), [(60, 30), (15, 14), (0, 1)])
def test_retention_lookback_fits_the_history(client, get_view, name, grace_days, expected_lookback_days):
    client.create(name, bucket=HOUR, max_window=8 * DAY, grace=grace_days * DAY, clock="event")
    for day in range(70):
        client.record_many(name, [day, day + 1], at=MONDAY + day * DAY + HOUR)
    retention = get_view("retention")
    assert retention["lookback_days"] == expected_lookback_days
    assert len(retention["cohorts"]) >= 7
    assert (retention["cohorts"][0]["size"], retention["cohorts"][0]["returned"][:2]) == (1, [1, 0])
    assert get_view("retention", cohort="active")["cohorts"][0]["size"] == 2


def test_key_is_trimmed_only_if_it_has_no_events_as_typed(client, get_view, name):
    client.create(name, kind="events")
    client.add_many(name, ["card", "card", "card "])
    counts = [get_view("key", key=key)["event_count"] for key in ("card ", " card\u00a0", "card", " ")]
    assert counts == [1, 2, 2, 0]


@pytest.mark.parametrize(
    ("view", "parameters", "expected_text"),
    [
        ("counter", {"where": "{"}, "`where`"),
        ("counter", {"where": "[1]"}, "where"),
        ("actives", {"tz": "Mars/Olympus"}, "Mars/Olympus"),
        ("key", {}, "kind buckets"),
    ],
)
def test_bad_parameter_is_named(client, http, name, view, parameters, expected_text):
    client.create(name, bucket=HOUR, max_window=2 * DAY)
    client.record(name, "ann", at=time.time())
    response = http.get(f"/view/{view}", params={"counter": name, **parameters})
    assert response.status_code == 400
    assert expected_text in response.json()["error"]["message"]


async def poll_cache(costs_by_key, viewer_count, seconds):
    """Returns the start time and the cost of each refresh."""
    cache, refreshes = QueryCache(4, 900, 0.01), []

    async def compute(key):
        refreshes.append((trio.current_time(), costs_by_key[key]))
        await trio.sleep(costs_by_key[key])
        return key

    async def poll(key):
        while trio.current_time() < seconds:
            assert await cache.get(key, partial(compute, key)) == key
            await trio.sleep(5)

    async with trio.open_nursery() as nursery:
        for key in [*costs_by_key] * viewer_count:
            nursery.start_soon(poll, key)
    return refreshes


async def test_viewers_share_each_refresh(autojump_clock):
    assert len(await poll_cache({"cheap": 0.001}, viewer_count=10, seconds=59)) == 12


async def test_refreshes_of_many_views_stay_within_the_time_fraction(autojump_clock):
    refreshes = await poll_cache({key: 0.004 * key for key in range(1, 21)}, viewer_count=1, seconds=1300)
    assert 0.005 < sum(cost for start, cost in refreshes if start > 300) / 1000 < 0.011


async def test_cache_evicts_the_least_recently_used_entry(autojump_clock):
    cache, computed_keys = QueryCache(4, 900, 0.01), []

    async def compute(key):
        computed_keys.append(key)

    for key in [*range(ENTRIES_MAX), 0, ENTRIES_MAX, 0, 1]:
        await cache.get(key, partial(compute, key))
    assert computed_keys == [*range(ENTRIES_MAX + 1), 1]


async def test_new_version_expires_an_entry_after_the_shortest_ttl(autojump_clock):
    cache = QueryCache(4, 900, 0.01)

    async def compute(value):
        await trio.sleep(1)
        return value

    for value, version, expected in [
        ("a", 0, "a"),
        ("b", 0, "b"),
        ("c", 0, "b"),
        ("d", 1, "d"),
        ("e", 1, "d"),
    ]:
        assert await cache.get("keys", partial(compute, value), version) == expected
        await trio.sleep(5)
