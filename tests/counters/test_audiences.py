from datetime import datetime

import numpy as np
import pytest

from footfall_protocol.errors import RefusedError
from tests.counters.test_audience_model import list_all_users
from tests.engine.test_work_budget import run_beside_other_requests
from tests.support.in_process_server import InProcessServer

HOUR, DAY = 3600, 86400
MIDNIGHT = int(datetime.fromisoformat("2026-03-31T00:00Z").timestamp())


@pytest.fixture
def server():
    server = InProcessServer(MIDNIGHT + 12 * HOUR)
    server.call("create", "active", bucket="1h", max_window="32d", grace="60d")
    return server


def record_days(server, users_by_days_ago):
    for days_ago, users in users_by_days_ago.items():
        server.call("record", "active", list(users), at=MIDNIGHT - days_ago * DAY)


def test_retention_leaves_out_known_users_and_the_unfinished_day(server):
    record_days(server, {34: "a", 33: "b", 3: "abcd", 2: "ace", 1: "bcde", 0: "aef"})
    reply = server.call("retention", "active", since="2026-03-28", tz="UTC")
    assert reply["data_since"] == MIDNIGHT - 34 * DAY
    assert [tuple(cohort.values()) for cohort in reply["cohorts"]] == [
        (MIDNIGHT - 3 * DAY, 3, [2, 2]),
        (MIDNIGHT - 2 * DAY, 1, [1]),
        (MIDNIGHT - DAY, 0, []),
        (MIDNIGHT, 1, []),
    ]


@pytest.mark.parametrize(
    ("arguments", "first_days_ago", "cohort_count"),
    [
        ({"tz": "UTC"}, 29, 30),
        ({"step": "1d"}, 29, 30),
        ({"tz": "UTC", "lookback": "80d"}, 11, 12),
        ({"tz": "UTC", "step": "month"}, 58, 2),
        ({"tz": "UTC", "step": "week", "cohort": "active"}, 85, 13),
    ],
)
def test_retention_defaults_to_the_last_periods_that_it_can_answer(
    server, arguments, first_days_ago, cohort_count
):
    cohorts = server.call("retention", "active", **arguments)["cohorts"]
    assert (cohorts[0]["start"], len(cohorts)) == (MIDNIGHT - first_days_ago * DAY, cohort_count)


def test_cursor_pins_the_ranges_of_selections(server):
    record_days(server, {0: range(10), 1: range(0, 10, 2)})
    arguments = {"day": "today", "tz": "UTC", "not_in": [{"day": "yesterday"}]}
    first = server.call("users", "active", limit=2, **arguments)
    server.time += DAY
    server.sweep()
    second = server.call("users", "active", cursor=first["cursor"], **arguments)
    assert (first["users"] + second["users"], second["cursor"]) == ([1, 3, 5, 7, 9], None)


def test_cursor_expires_with_a_selection(server):
    record_days(server, {0: range(10)})
    arguments = {"day": "today", "tz": "UTC", "not_in": [{"month": "2026-01"}]}
    cursor = server.call("users", "active", limit=2, **arguments)["cursor"]
    server.time += 5 * DAY
    with pytest.raises(RefusedError, match="cursor_expired"):
        server.call("users", "active", cursor=cursor, **arguments)


def test_fixed_counter_combines_selections_of_keys(server):
    server.call("create", "live", kind="fixed", window=60)
    server.call("record", "live", ["expired", "expired"], key=["lobby", "voice"])
    server.time += 60
    for key, users in {"lobby": "abcd", "voice": "bcde", "away": "cd"}.items():
        server.call("record", "live", list(users), key=key)
    server.call("leave", "live", "d", key="away")
    arguments = {"key": "lobby", "also_in": [{"key": "voice"}], "not_in": [{"key": "away"}]}
    assert sorted(list_all_users(server, "live", 1, **arguments)) == ["b", "d"]
    assert server.call("count", "live", **arguments) == server.call("count", "live") | {"count": 2}
    assert server.count("live", not_in={"key": "lobby"}) == 1
    with pytest.raises(RefusedError, match=r"unsupported: .*kind buckets"):
        server.count("live", not_in={"day": "yesterday", "tz": "UTC"})


@pytest.mark.parametrize("kind", ["sketch", "events"])
def test_kinds_without_user_ids_refuse_set_operations(server, kind):
    server.call("create", "other", kind=kind)
    with pytest.raises(RefusedError, match=f"unsupported: .*kind {kind}.*use kind buckets"):
        server.count("other", key="a", also_in=[{"key": "b"}])


def test_sketch_groups_by_tag(server):
    server.call("create", "estimated", kind="sketch")
    users = list(range(40_000))
    for platform in ("pc", "tv"):
        regions = ["eu" if user % 100 else "us" for user in users]
        server.call("record", "estimated", users, tags={"region": regions, "platform": platform})
    assert server.call("top", "estimated", by="region") == [
        ["eu", pytest.approx(39_600, rel=0.02)],
        ["us", 400],
    ]
    assert server.call("peak", "estimated", where={"region": "us"})["count"] == 400


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("count", {"also_in": [{}] * 17}, "17 values and the limit is 16"),
        ("count", {"not_in": [{"limit": 1}]}, "a selection has no 'limit'"),
        ("count", {"not_in": [{"month": "2025-11", "tz": "UTC"}]}, "starts at 2025-11-01T00:00:00Z"),
        ("users", {"also_in": [{"window": "90m"}]}, "90m is not a whole number of 1h buckets"),
        ("retention", {}, "step day needs `tz`"),
        ("retention", {"tz": "UTC", "cohort": "old"}, "new, active, not 'old'"),
        ("retention", {"tz": "UTC", "cohort": "active", "lookback": "1d"}, "only to cohort new"),
        ("retention", {"tz": "UTC", "lookback": "90m"}, "lookback 90m"),
        (
            "retention",
            {"tz": "UTC", "since": "2026-01-15"},
            "`lookback` of 30d starts at 2025-12-16.*`grace`",
        ),
        ("retention", {"tz": "UTC", "lookback": 2e12 // HOUR * HOUR}, "horizon"),
        ("retention", {"tz": "UTC", "since": "2026-03-01", "until": "2027-04-06"}, "at most 400"),
        ("retention", {"step": "1h", "since": MIDNIGHT - 20 * DAY}, "at most 400"),
        ("retention", {"step": 0}, "step must be"),
    ],
)
def test_invalid_arguments_are_refused(server, method, arguments, message):
    with pytest.raises(RefusedError, match=message):
        server.call(method, "active", **arguments)


def test_long_queries_leave_the_event_loop_and_are_right(server):
    server.call("create", "other")
    generator, days = np.random.default_rng(0), []
    for day in range(12):
        users = generator.integers(300_000, size=100_000)
        tags = {"region": (users % 50).tolist(), "level": day}
        server.call("record", "active", users.tolist(), at=MIDNIGHT + (day - 12) * DAY, tags=tags)
        days.append(set(users.tolist()))
    everyone, regions = set().union(*days), {"region": list(range(50))}
    month = {"window": "30d", "where": regions}

    def run_long_query(method, **arguments):
        has_left_loop, ((*_, result),) = run_beside_other_requests(
            server, [0, 1, method, ["active", arguments]]
        )
        assert has_left_loop, method
        return result

    assert run_long_query("count", window="30d", also_in=[month])["count"] == len(everyone)
    assert run_long_query("users", window="30d", not_in=[month])["users"] == []
    by_level = {"window": "30d", "by": "level", "limit": 20, "as_strings": True}
    expected = {str(day): len(users) for day, users in enumerate(days)}
    assert dict(run_long_query("top", **by_level)) == expected
    assert dict(server.call("top", "active", **by_level)) == expected  # from the cache
    cohort = run_long_query("retention", since="2026-03-20", tz="UTC", where=regions)["cohorts"][0]
    assert cohort["returned"] == [len((days[1] - days[0]) & users) for users in days[2:]]


@pytest.mark.parametrize("kind", ["buckets", "sketch"])
@pytest.mark.parametrize(("window", "step"), [(1, 1), (1, 3), (4, 1), (150, 1), (150, 7)])
def test_series_of_separate_and_overlapping_windows_match_sets(server, kind, window, step):
    server.call(
        "create", "c", kind=kind, bucket=HOUR, max_window="20d", precision=18 if kind == "sketch" else None
    )
    generator, hours = np.random.default_rng(0), []
    for hour in range(400):
        hours.append(generator.integers(16_000, size=hour % 5 * 150).tolist())
        server.call("record", "c", hours[-1], at=MIDNIGHT + (hour - 400) * HOUR)
    arguments = {
        "window": window * HOUR,
        "step": step * HOUR,
        "since": MIDNIGHT - 210 * HOUR,
        "until": MIDNIGHT,
    }
    assert [count for _, count in server.call("series", "c", **arguments)] == [
        len(set().union(*hours[end - window : end])) for end in range(190 + step, 401, step)
    ]
