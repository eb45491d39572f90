"""Selections, groups and cohorts of a `buckets` counter, against a plain list of events written from the manual."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_server.counters.bucketed import cohorts
from tests.support.capacities import CAPACITIES, limit_capacities
from tests.support.in_process_server import InProcessServer

HOUR, DAY = 3600, 86400
ZONE = ZoneInfo("America/New_York")
START = int(datetime(2024, 3, 9, 17, tzinfo=UTC).timestamp())  # the next day has 23 hours
SETTINGS = {"bucket": HOUR, "window": DAY, "max_window": 3 * DAY, "grace": 5 * DAY}


class Event(NamedTuple):
    user: int
    time: int
    tags: dict


class Model:
    def __init__(self):
        self.events, self.now = [], START

    def get_midnight(self, days_ago):
        today = datetime.fromtimestamp(self.now, ZONE).replace(hour=0, minute=0, second=0)
        return today - timedelta(days=days_ago)

    def resolve_range(self, window=DAY, day=None, **_):
        if day is None:
            end = self.now // HOUR * HOUR + HOUR
            return end - window, end
        start = datetime.fromisoformat(day).replace(tzinfo=ZONE)
        return start.timestamp(), (start + timedelta(days=1)).timestamp()

    def select_events(self, start, end, where=None, **_):
        return [
            event
            for event in self.events
            if start <= event.time < end
            and all(event.tags.get(name) in values for name, values in (where or {}).items())
        ]

    def select_users(self, *time_range, **selection):
        events = self.select_events(*(time_range or self.resolve_range(**selection)), **selection)
        return {event.user for event in events}


USER_RANGES = st.tuples(st.integers(0, 12), st.integers(1, 3)) | st.tuples(
    st.integers(0, 400), st.sampled_from([40, 300])
)
TAGS = st.fixed_dictionaries(
    {}, optional={"region": st.sampled_from(["eu", "us", "uk"]), "platform": st.sampled_from(["pc", "tv"])}
)
FILTERS = st.sampled_from(
    [None, None, {"region": ["eu"]}, {"region": ["us", "uk"]}, {"region": ["eu", "us"], "platform": ["pc"]}]
)
SELECTIONS = st.tuples(st.sampled_from([("window", HOUR), ("window", 3 * DAY)]) | st.integers(0, 7), FILTERS)
WRITES = st.tuples(
    st.sampled_from(["record", "record", "merge"]), USER_RANGES, st.integers(0, 7 * DAY) | st.just(0), TAGS
)
CHANGES = st.one_of(
    WRITES,
    WRITES,
    st.tuples(st.just("forget"), USER_RANGES),
    st.tuples(st.just("advance"), st.sampled_from([60, HOUR, DAY, 3 * DAY])),
    st.tuples(st.sampled_from(["sweep", "restart"])),
)
COHORT_QUERIES = st.tuples(
    st.sampled_from(["day", 12 * HOUR]),
    st.sampled_from([None, 0, 5 * HOUR, DAY, 2 * DAY]),
    st.integers(0, 2),
    FILTERS,
)


def apply_change(server, model, name, *arguments):
    if name in ("record", "merge"):
        (first, count), age, tags = arguments
        users, time = list(range(first, first + count)), model.now - age
        server.call("record", "active" if name == "record" else "source", users, at=time, tags=tags or None)
        model.events += [Event(user, time, tags) for user in users]
        if name == "merge":
            server.call("merge", "active", server.call("export", "source")["chunk"])
            server.call("drop", "source")
            server.call("create", "source", **SETTINGS)
    elif name == "forget":
        users = range(arguments[0][0], sum(arguments[0]))
        server.call("forget", "active", list(users))
        model.events = [event for event in model.events if event.user not in users]
    elif name == "advance":
        server.time = model.now = model.now + arguments[0]
    elif name == "sweep":
        server.sweep()
    else:
        server.take_snapshot()
        server.restart()


def build_selection(model, time_range, where):
    if isinstance(time_range, int):
        return {"day": model.get_midnight(time_range).date().isoformat(), "tz": ZONE.key, "where": where}
    return dict([time_range], where=where)


def list_all_users(server, counter, limit, **arguments):
    users, cursor = [], None
    while True:
        page = server.call("users", counter, limit=limit, cursor=cursor, **arguments)
        users += page["users"]
        if not (cursor := page["cursor"]):
            return users


def check_audience(server, model, own, also_in, not_in):
    own = build_selection(model, *own)
    also_in, not_in = ([build_selection(model, *drawn) for drawn in group] for group in (also_in, not_in))
    selected = model.select_users(**own)
    assert server.count("active", **own) == len(selected)
    candidates = [*range(0, 60, 3), 299, 10**9]
    assert server.call("online", "active", candidates, **own) == [user in selected for user in candidates]
    expected = selected.intersection(*(model.select_users(**selection) for selection in also_in)).difference(
        *(model.select_users(**selection) for selection in not_in)
    )
    assert server.count("active", **own, also_in=also_in, not_in=not_in) == len(expected)
    assert sorted(list_all_users(server, "active", 170, **own, also_in=also_in, not_in=not_in)) == sorted(
        expected
    )
    groups = {}
    for event in model.select_events(*model.resolve_range(**own), **own):
        if "region" in event.tags:
            groups.setdefault(event.tags["region"], set()).add(event.user)
    assert dict(server.call("top", "active", by="region", **own)) == {
        region: len(users) for region, users in groups.items()
    }


def check_retention(server, model, step, lookback, omitted_count, where):
    if step == "day":
        edges = [
            int(model.get_midnight(days_ago).timestamp()) for days_ago in range(5, omitted_count - 2, -1)
        ]
    else:
        edges = [model.now // HOUR * HOUR + HOUR - step * index for index in range(10, omitted_count - 1, -1)]
    periods = [model.select_users(*edges[index : index + 2], where=where) for index in range(len(edges) - 1)]
    expected = []
    for index, active in enumerate(periods):
        cohort = active - model.select_users(edges[index] - (lookback or 0), edges[index], where=where)
        later = [periods[other] for other in range(index + 1, len(periods)) if edges[other + 1] <= model.now]
        expected.append(
            {"start": edges[index], "size": len(cohort), "returned": [len(cohort & users) for users in later]}
        )
    arguments = {"step": step, "since": edges[0], "until": edges[-1], "tz": ZONE.key, "where": where}
    arguments |= {"cohort": "active"} if lookback is None else {"lookback": lookback}
    assert server.call("retention", "active", **arguments)["cohorts"] == expected


@given(
    st.lists(CHANGES, min_size=6, max_size=20),
    st.tuples(SELECTIONS, st.lists(SELECTIONS, max_size=2), st.lists(SELECTIONS, max_size=2)),
    COHORT_QUERIES,
    CAPACITIES,
    st.booleans(),
)
def test_queries_equal_the_model_after_every_change(
    changes, audience, cohort_query, capacities, is_matrix_split
):
    """The same queries are repeated, so that cached answers are checked too."""
    with limit_capacities(capacities), pytest.MonkeyPatch.context() as patch:
        if is_matrix_split:
            patch.setattr(cohorts, "_get_matrix_bytes_max", lambda _: 300)
        server, model = InProcessServer(START), Model()
        for counter in ("active", "source"):
            server.call("create", counter, **SETTINGS)
        for change in changes:
            apply_change(server, model, *change)
            check_audience(server, model, *audience)
            check_retention(server, model, *cohort_query)
