from datetime import datetime
from itertools import pairwise

import pytest

from footfall_protocol.errors import RefusedError
from footfall_protocol.periods import find_zone
from tests.support.in_process_server import InProcessServer

HOUR, DAY = 3600, 86400
NEW_YORK = "America/New_York"


def parse_time(text):
    return int(datetime.fromisoformat(text).timestamp())


def create_server(now, **settings):
    server = InProcessServer(parse_time(now))
    server.call("create", "active", **{"bucket": "30m", "max_window": "32d", "grace": "60d"} | settings)
    return server


def record_half_hours(server, since, until):
    """Each half hour has a user of its own, so a count is twice the hours that it covers."""
    times = list(range(parse_time(since), parse_time(until), HOUR // 2))
    assert server.call("record", "active", times, at=times)["accepted"] == len(times)


@pytest.mark.parametrize(
    ("day", "tz", "start", "hours"),
    [
        ("2026-03-08", NEW_YORK, "2026-03-08T05:00Z", 23),
        ("2026-11-01", NEW_YORK, "2026-11-01T04:00Z", 25),
        ("2026-03-08", "Asia/Kolkata", "2026-03-07T18:30Z", 24),
        ("2026-10-04", "Australia/Lord_Howe", "2026-10-03T13:30Z", 23.5),
        ("2018-11-04", "America/Sao_Paulo", "2018-11-04T03:00Z", 23),  # midnight was skipped
        ("2024-11-03", "America/Havana", "2024-11-03T04:00Z", 25),  # midnight was repeated
        ("2026-03-08", "UTC-03:30", "2026-03-08T03:30Z", 24),
    ],
)
def test_day_covers_its_local_hours(day, tz, start, hours):
    start = parse_time(start)
    server = InProcessServer(start + 3 * DAY)
    server.call("create", "active", bucket="30m", max_window="32d")
    times = list(range(start - 2 * DAY, start + 3 * DAY, HOUR // 2))
    server.call("record", "active", times, at=times)
    users = server.call("users", "active", day=day, tz=tz)["users"]
    assert sorted(users) == list(range(start, int(start + hours * HOUR), HOUR // 2))
    assert tuple(server.call("series", "active", step="day", since=day, tz=tz)[0]) == (start, 2 * hours)


def test_week_and_month_steps_follow_the_calendar():
    server = create_server("2026-04-10T12:00Z")
    record_half_hours(server, "2026-01-20T00:00Z", "2026-04-10T12:00Z")
    months = server.call("series", "active", step="month", tz=NEW_YORK)
    assert [tuple(point) for point in months] == [
        (parse_time("2026-02-01T05:00Z"), 28 * 48),
        (parse_time("2026-03-01T05:00Z"), 31 * 48 - 2),
        (parse_time("2026-04-01T04:00Z"), 9 * 48 + 16),
    ]
    weeks = server.call("series", "active", step="week", since="2026-02-23", until="2026-03-16", tz=NEW_YORK)
    assert [count for _, count in weeks] == [336, 334, 336]
    assert len(server.call("users", "active", week="2026-W10", tz=NEW_YORK)["users"]) == 334
    days = server.call("series", "active", step="day", month="2026-03", tz=NEW_YORK)
    assert [(end - start) // HOUR for (start, _), (end, _) in pairwise(days)] == [24] * 7 + [23] + [24] * 22


def test_today_follows_an_event_clock():
    server = create_server("2026-06-01T00:00Z", clock="event")
    record_half_hours(server, "2026-03-07T00:00Z", "2026-03-09T06:00Z")
    assert len(server.call("users", "active", day="today", tz=NEW_YORK)["users"]) == 4
    assert len(server.call("users", "active", day="yesterday", tz=NEW_YORK)["users"]) == 46


def test_peak_has_no_limit_on_points():
    server = create_server("2026-03-31T00:00Z", bucket="1m", window="1m", max_window="1d")
    time = parse_time("2026-03-20T10:00Z")
    server.call("record", "active", [1, 2, 3, 4, 5], at=[time - DAY, time, time, time + DAY, time + DAY])
    arguments = {"since": "2026-03-01", "until": "8000-01-01", "tz": "UTC"}
    assert server.call("peak", "active", **arguments) == {"count": 2, "at": time + 60}
    assert server.call("peak", "active", step="day", **arguments) == {"count": 2, "at": time - 10 * HOUR}
    with pytest.raises(RefusedError, match="at most 10,000 points"):
        server.call("series", "active", **arguments)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("users", {"day": "today"}, "`day` needs `tz`"),
        ("users", {"since": "2026-03-01"}, "2026-03-01 in `since` needs `tz`"),
        ("users", {"tz": "Mars"}, "no time zone 'Mars'"),
        ("users", {"tz": "../zones"}, "no time zone"),
        ("users", {"day": "today", "tz": "Tokio"}, "such as Asia/Tokyo"),
        ("users", {"day": "01/02/2026", "tz": "UTC"}, "YYYY-MM-DD.*'01/02/2026'"),
        ("users", {"day": "2026-02-30", "tz": "UTC"}, "a day that exists"),
        ("users", {"week": "2025-W53", "tz": "UTC"}, "a week that exists"),
        ("users", {"month": "9999-12", "tz": "UTC"}, "'9999-12'"),
        ("users", {"day": "today", "month": "2026-03", "tz": "UTC"}, "only one of"),
        ("users", {"day": "today", "window": "1h", "tz": "UTC"}, "either `day`"),
        ("users", {"day": "today", "tz": "Asia/Kolkata"}, r"2026-03-31T00:00:00\+05:30.*bucket=30m"),
        ("top", {"day": "today", "tz": "Asia/Kathmandu"}, "bucket=15m"),
        (
            "top",
            {"month": "2025-12", "tz": "UTC"},
            "2025-12-01T00:00:00Z.*2025-12-29T00:00:00Z.*`grace` to 28d",
        ),
        ("count", {"window": "1h", "now": 1_700_000_000}, "horizon at 2025-12-29T00:00:00Z"),
        ("series", {"step": "day"}, "step day needs `tz`"),
        ("series", {"step": "day", "tz": "Asia/Kolkata"}, "bucket=30m"),
        ("series", {"step": "day", "tz": "UTC", "window": "1h"}, "leave `window` out"),
        ("series", {"step": "week", "tz": "UTC", "since": "2026-03-04"}, "use 2026-03-02 or 2026-03-09"),
        ("series", {"step": "day", "tz": "UTC", "since": "2026-05-04"}, "before until"),
        ("series", {"step": "day", "tz": "UTC", "until": 1_770_000_000_000}, "Unix seconds"),
        ("series", {"step": "day", "tz": "UTC", "since": "2026-03-01", "until": "8000-01-01"}, "10,000"),
        ("series", {"step": "2h", "tz": NEW_YORK, "day": "2026-03-08"}, "is 23h.*steps of 2h"),
    ],
)
def test_invalid_calendar_arguments_are_refused(method, arguments, message):
    server = create_server("2026-03-31T00:00Z", bucket="1h")
    with pytest.raises(RefusedError, match=message):
        server.call(method, "active", **arguments)


def test_zone_names_ignore_letter_case():
    assert find_zone("asia/tokyo") is find_zone("Asia/Tokyo")
