"""Tags, selections, cohorts and presence against a server."""

from datetime import date, timedelta

import numpy as np
import pytest

from footfall import Cohort, RefusedWriteError, Selection

DAY_SECONDS = 86400
FIRST_DAY = date(2024, 1, 1)
START = 1_704_067_200


def test_tagged_and_untagged_events_share_a_buffer(ff, name):
    ff.create(name, kind="fixed", metric_tags=["region"])
    ff.record(name, "ann", tags={"region": "eu", "room": 17})
    ff.record(name, "bob", key="lobby")
    ff.record(name, "cid", tags={"region": "us"})
    ff.record(name, "dan", tags={"region": ""})
    ff.record(name, "eve")
    with pytest.raises(RefusedWriteError) as caught:
        ff.flush()
    assert caught.value.events == [{"user": "dan", "tags": {"region": ""}}]
    assert dict(ff.top(name)) == {'{"region":"eu","room":"17"}': 1, '{"region":"us"}': 1, "lobby": 1}
    assert ff.top(name, by=["region", "room"]) == [(("eu", "17"), 1)]
    assert ff.leave(name, ["ann", "cid"], tags={"region": "eu"}) == 2
    assert ff.online(name, ["ann", "bob", "cid", "dan", "eve"]) == [False, True, True, False, True]
    assert ff.alter(name, history="1d", metric_tags=[])["metric_tags"] == []


def test_online_splits_long_lists(ff, name):
    ff.create(name, kind="fixed")
    ff.record_many(name, np.arange(0, 9000, 2), tags={"room": np.arange(4500) % 2})
    assert ff.online(name, np.arange(9000), where={"room": 0}) == [user % 4 == 0 for user in range(9000)]
    assert ff.online(name, []) == []


def test_selections_series_and_retention_use_calendar_days(ff, name):
    ff.create(name, bucket="1h", max_window="60d", clock="event")
    for day, users, action in (
        (0, [1, 2, 3], "login"),
        (1, [1, 4], "buy"),
        (2, [1, 2, 4], "login"),
        (3, [9], "login"),
    ):
        ff.record_many(name, users, at=START + day * DAY_SECONDS, tags={"action": action})
    buyers = Selection(month=FIRST_DAY, tz="UTC", where={"action": ["buy", *map(str, range(500))]})
    assert ff.count(name, day=FIRST_DAY, tz="UTC", also_in=[buyers]) == 1
    assert set(ff.users(name, day=FIRST_DAY, tz="UTC", not_in=[buyers], page_size=1)) == {2, 3}
    days = {"step": "day", "since": FIRST_DAY, "until": FIRST_DAY + timedelta(3), "tz": "UTC"}
    assert [count for _, count in ff.series(name, **days)] == [3, 2, 3]
    assert ff.retention(name, **days).cohorts == [
        Cohort(START, 3, [1, 2]),
        Cohort(START + DAY_SECONDS, 1, [1]),
        Cohort(START + 2 * DAY_SECONDS, 0, []),
    ]
