"""The stored samples of `fixed`: `series` and `peak`, across sweeps, restarts, calendars and partitions."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from footfall_protocol.errors import RefusedError
from footfall_protocol.times import SECOND_US
from footfall_server.counters.fixed import history_series
from footfall_server.counters.kinds import load_counter
from tests.support.in_process_server import InProcessServer

HOUR, DAY = 3600, 86400


def create_server(**settings):
    server = InProcessServer()
    server.time += -server.time % DAY
    server.call("create", "c", kind="fixed", **{"window": 30} | settings)
    return server


def get_counts(server, **named):
    return [count for _, count in server.call("series", "c", **named)]


def test_samples_include_logouts_and_expiry_and_are_not_revised():
    server = create_server()
    start = int(server.time)
    server.time += 5
    server.call("record", "c", ["ann", "bob"])
    server.time += 10
    server.call("leave", "c", "ann")
    server.time += 10
    server.call("record", "c", "late", age=20)
    server.call("forget", "c", "bob")
    server.time += 30
    assert server.call("series", "c", since=start) == [
        [start + 10 * n, count] for n, count in enumerate([2, 1, 1, 0, 0], 1)
    ]
    assert server.call("series", "c", since=start, step=20) == [
        [start + 20, 2],
        [start + 40, 1],
        [start + 60, 0],
    ]
    assert server.call("series", "c")[-1] == [start + 50, 0]
    assert server.call("peak", "c", day="today", tz="UTC") == {"count": 2, "at": start + 10}
    assert server.call("info", "c")["history_since"] == start


@pytest.mark.parametrize("clock", ["wall", "event"])
@pytest.mark.parametrize("window", [25, 4000])
def test_samples_equal_a_recount_of_the_log_whatever_sweeps_and_restarts_did(clock, window):
    server, generator, log = create_server(window=window, clock=clock, grace=0), random.Random(window), []
    start = int(server.time)
    for _ in range(600):
        server.time += generator.choice([0, 1, 7, 10, 90]) if generator.random() < 0.99 else 9000
        if generator.random() < 0.1:
            generator.choice([server.sweep, server.sweep, server.take_snapshot, server.restart])()
        log.append((server.time, generator.choice(["record", "record", "leave"]), generator.randrange(12)))
        server.call(log[-1][1], "c", log[-1][2], at=server.time)
    server.call("record", "c", "last", at=(end := server.time))
    expected, last_seen = [], {}
    for time in range(start + 10, int(end), 10):
        while log and log[0][0] <= time:
            at, method, user = log.pop(0)
            last_seen[user] = at if method == "record" else 0
        expected.append(sum(at > time - window for at in last_seen.values()))
    step_count = len(expected) // 6
    assert get_counts(server, since=start, until=start + 60 * step_count, step=60) == [
        max(expected[6 * step : 6 * step + 6]) for step in range(step_count)
    ]
    assert get_counts(server, since=start, until=start + 10 * len(expected[:10_000])) == expected[:10_000]


def test_backfill_survives_the_change_to_the_wall_clock_and_follows_local_days():
    zone = ZoneInfo("Europe/Berlin")
    days = [
        int(datetime(2023, 10, day, tzinfo=zone).timestamp()) for day in (28, 29, 30, 31)
    ]  # 29 has 25 hours
    server = InProcessServer()
    server.time = max(server.time, days[-1])
    server.call("create", "c", kind="fixed", window=30, clock="event", history=3660 * DAY)
    for at, user_count in [(days[0] + HOUR, 3), (days[2] - 60, 7), (days[2] + 60, 2)]:
        server.call("record", "c", list(range(user_count)), at=at)
    server.call("alter", "c", clock="wall")
    query = {"since": "2023-10-28", "until": "2023-10-31", "tz": "Europe/Berlin"}
    assert server.call("series", "c", step="day", **query) == [[days[0], 3], [days[1], 7], [days[2], 2]]
    assert server.call("peak", "c", step="day", **query) == {"count": 7, "at": days[1]}
    assert server.call("peak", "c", **query) == {"count": 7, "at": days[2] - 60}
    with pytest.raises(RefusedError, match="10,000 points"):
        server.call("series", "c", **query)


def test_idle_counter_stores_no_samples():
    server = create_server()
    sizes = []
    for _ in range(2):
        server.call("record", "c", "ann")
        server.time += 10 * DAY
        server.sweep()
        sizes.append(server.call("info", "c")["memory_bytes"])
    assert 0 < sizes[1] - sizes[0] < 100


def test_longer_history_brings_nothing_back():
    server = create_server(history=100)
    start = int(server.time)
    server.call("record", "c", "ann")
    server.time += 200
    server.call("alter", "c", history=DAY)
    with pytest.raises(RefusedError, match="behind the horizon"):
        server.call("series", "c", since=start)
    assert get_counts(server) == [0] * 10


@pytest.mark.parametrize("named", [{"key": "eu"}, {"where": {"region": "eu"}}])
def test_series_of_some_keys_is_refused(named):
    with pytest.raises(RefusedError, match="total only"):
        create_server().call("series", "c", **named)


def test_counter_stored_without_a_history_samples_from_then_on():
    server = create_server()
    start = int(server.time)
    server.call("record", "c", "ann")
    server.time += 15
    server.call("record", "c", "bob")
    state = server.state.counters["c"].managed.counter.dump()
    del state["history"], state["settings"]["history"], state["settings"]["metric_tags"]
    series = load_counter(state).compute_series((start + 50) * SECOND_US, since=start * SECOND_US)
    assert [count for _, count in series] == [0, 2, 1, 1, 0]


def test_partitions_are_added_before_the_maximum_of_a_step():
    parts = []
    for delay, user_count in [(5, 3), (25, 2), (45, 4)]:
        server = create_server()
        start = int(server.time)
        server.time += delay
        server.call("record", "c", list(range(user_count)))
        arguments = {"since": start * SECOND_US, "step": 60 * SECOND_US, "as_of": (start + 120) * SECOND_US}
        parts.append(server.state.counters["c"].managed.counter.read_samples(0, **arguments))
    assert history_series.build_series(parts) == [(start + 60, 6), (start + 120, 4)]
    assert history_series.find_peak(parts) == {"count": 6, "at": start + 60}
