"""Sizes at which the counters change their form: dense cells, renumbering, hot keys, many chunks."""

import gc
import random
import weakref
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from footfall_protocol.errors import RefusedError
from tests.support.in_process_server import InProcessServer
from tests.support.model import sum_exactly

DISTINCT = ["fixed", "buckets", "sketch"]


def write_events(server, counter, ids, **named):
    assert server.call("add" if counter == "events" else "record", counter, ids, **named)["refused"] == []


def fetch_pages(server, method, counter, **named):
    found = [server.call(method, counter, **named)]
    while found[-1]["cursor"]:
        found.append(server.call(method, counter, cursor=found[-1]["cursor"], **named))
    return found


@pytest.mark.parametrize("kind", [*DISTINCT, "events"])
def test_idle_keys_are_freed_and_their_memory_is_reused(kind):
    server = InProcessServer()
    server.call("create", kind, kind=kind, window=60, **({} if kind == "fixed" else {"max_window": 60}))
    empty, peaks = server.call("info", kind)["memory_bytes"], []
    for wave in range(3):
        keys = [f"{wave}-{number}" for number in range(100_000)]
        write_events(
            server, kind, keys, **({"item": keys, "event_id": 1} if kind == "events" else {"key": keys})
        )
        peaks.append(server.call("info", kind)["memory_bytes"])
        assert server.call("info", kind)["keys"] == 100_000
        server.time += 200
        server.sweep(eager=False)
        assert server.call("info", kind)["keys"] == 0
        assert server.call("info", kind)["memory_bytes"] < empty + 10_000
    assert max(peaks) < 1.05 * peaks[0]


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
def test_churn_with_dense_and_sparse_cells_matches_sets(kind):
    server, generator, seen = InProcessServer(1000), np.random.default_rng(1), []
    server.call(
        "create", kind, kind=kind, window=40, grace=0, **({} if kind == "fixed" else {"max_window": 40})
    )
    for step in range(40):
        users = generator.integers(
            step * 500, step * 500 + 30_000, size=20_000 if step % 13 < 6 else 300
        ).tolist()
        keys = np.minimum(generator.zipf(1.5, len(users)), 500).tolist()
        write_events(server, kind, users, key=keys)
        seen = [*seen[-3:], list(zip(users, keys, strict=True))]
        for key in (None, [1], [2, 40], [499]):
            expected = {user for batch in seen for user, its in batch if key is None or its in key}
            assert server.count(kind, key=key) == len(expected)
            assert sorted(
                u for page in fetch_pages(server, "users", kind, key=key) for u in page["users"]
            ) == sorted(expected)
        server.time += 10
        server.sweep()
        if step % 7 == 0:
            server.take_snapshot()
            server.restart()


def test_ranges_over_bitsets_of_several_sizes_match_sets_between_writes():
    server, generator, buckets = InProcessServer(1000), np.random.default_rng(2), {}
    server.call("create", "c", max_window=1000)

    def record(bucket, population, events):
        users = generator.integers(population, size=events).tolist()
        write_events(server, "c", users, at=10 * bucket)
        buckets.setdefault(bucket, set()).update(users)

    for bucket in range(70, 94):
        record(bucket, 500 if bucket < 75 else 100_000, 20 if bucket == 84 else 8000)
    for first in range(70, 90):
        for last in (first + 2, first + 3, first + 4, 93):
            for written in (last, last, first, 99):
                expected = set().union(*(buckets[bucket] for bucket in range(first, last + 1)))
                assert server.count("c", since=10 * first, until=10 * last + 10) == len(expected)
                record(written, 500 if written < 75 else 100_000, 3)


@pytest.mark.parametrize("batch_events", [1, 70, 3000])
@pytest.mark.parametrize("max_window", [100, 10_000])
def test_more_buckets_pass_than_sixteen_bits_can_number(batch_events, max_window):
    server, generator = InProcessServer(10**7), np.random.default_rng(3)
    server.call("create", "c", clock="event", bucket=1, max_window=max_window, grace=0)
    times = np.cumsum(generator.choice([1, 30, 900, 70_000], 3000, p=[0.5, 0.3, 0.198, 0.002])).tolist()
    users = [
        str(n) if n % 2 == step % 2 else n for step, n in enumerate(generator.integers(9, size=3000).tolist())
    ]
    seen = {}
    for start in range(0, 3000, batch_events):
        part = slice(start, start + batch_events)
        write_events(server, "c", users[part], at=times[part])
        for user, time in zip(users[part], times[part], strict=True):
            recorded_id, last = seen.get(int(user), (user, time))
            seen[int(user)] = (recorded_id if last >= time - max_window else user, time)
        active = {recorded_id for recorded_id, last in seen.values() if last > time - max_window}
        assert set(server.call("users", "c", window=max_window)["users"]) == active
        assert server.count("c", window=max_window) == len(active)
        if generator.random() < 0.02:
            server.sweep()
        elif generator.random() < 0.02:
            server.take_snapshot()
            server.restart()


def test_the_kept_counts_of_keys_follow_writes_leaves_and_expiry():
    server, generator, seen = InProcessServer(1000), random.Random(4), {}
    server.call("create", "fixed", kind="fixed", window=200)
    for step in range(1500):
        server.time += generator.choice([0, 1, 1, 2]) + 300 * (step == 900)
        pairs = [(generator.randrange(400), generator.randrange(4)) for _ in range(5)]
        users, keys = zip(*pairs, strict=True)
        write_events(server, "fixed", users, key=keys)
        seen |= dict.fromkeys(pairs, server.time)
        user, key = generator.choice(list(seen))
        method, named = generator.choice([("leave", {"key": key}), ("leave", {}), ("forget", {})])
        server.call(method, "fixed", user, **named)
        seen = {
            element: time
            for element, time in seen.items()
            if element[0] != user or (named and element[1] != key)
        }
        if step % 400 == 399:
            server.sweep()
        now = server.time + 15 * (generator.random() < 0.02)
        counts = Counter(key for (_, key), time in seen.items() if time > now - 200)
        assert server.count("fixed", key=key, now=now) == counts[key]
        if step % 3 == 0:
            assert dict(server.call("top", "fixed", now=now)) == counts


@pytest.mark.parametrize("kind", [*DISTINCT, "events"])
def test_a_dropped_counter_is_freed_without_the_collector(kind):
    server = InProcessServer()
    server.call("create", kind, kind=kind)
    for age in (20, 10, 0):
        write_events(server, kind, list(range(100_000)), age=age, **({} if kind == "events" else {"key": 7}))
    server.count(kind, key=7)
    counter = weakref.ref(server.state.get_entry(kind).managed.counter)
    gc.disable()
    try:
        server.call("drop", kind)
        assert counter() is None
    finally:
        gc.enable()


def test_forgotten_users_stay_out_of_dense_and_sparse_cells_also_once_they_are_back():
    server, generator, seen = InProcessServer(), random.Random(5), set()
    server.call("create", "c")
    for step in range(60):
        rows = [
            (generator.randrange(3000 + 40 * step), generator.choice([1] * 30 + [2])) for _ in range(4000)
        ]
        if step % 4 == 0:
            write_events(server, "c", [user for user, _ in rows], key=[key for _, key in rows])
            seen.update(rows)
        write_events(server, "c", f"new-{step}", key=2)
        gone = {user for user, _ in rows[:50]}
        server.call("forget", "c", list(gone))
        seen = {row for row in seen if row[0] not in gone} | {(f"new-{step}", 2)}
        server.time += 2
        if step % 17 == 16:
            server.take_snapshot()
            server.restart()
        counts = Counter(key for _, key in seen)
        assert dict(server.call("top", "c")) == {key: server.count("c", key=key) for key in (1, 2)} == counts
        assert set(server.call("users", "c")["users"]) == {user for user, _ in seen}
        assert server.call("peak", "c")["count"] == server.count("c") == len({user for user, _ in seen})


def test_a_cursor_expires_when_slots_are_renumbered_or_the_window_passes():
    server = InProcessServer()
    server.call("create", "c", max_window=60, grace=0)
    write_events(server, "c", list(range(1000)))
    server.time += 50
    write_events(server, "c", list(range(990, 1000)))
    cursor = server.call("users", "c", window=10, limit=3)["cursor"]
    server.time += 30
    assert server.call("users", "c", cursor=cursor)["users"] == list(range(993, 1000))
    server.sweep()
    with pytest.raises(RefusedError, match="cursor_expired"):
        server.call("users", "c", cursor=cursor)


@pytest.mark.parametrize("rare_share", [1, 0.002])
def test_a_hot_key_with_late_events_matches_a_list(rare_share):
    server, generator, events = InProcessServer(10_000), random.Random(2), []
    server.call("create", "events", kind="events", max_window=100, grace=0)
    for _ in range(30):
        lateness = generator.choice([0, 0.01, 90])
        batch = [
            (
                server.time - round(generator.random() * lateness, 3),
                generator.choice([None, generator.uniform(-1e9, 1e9)]),
                generator.choice(
                    [None, 1, 2, generator.randrange(5000 if generator.random() < rare_share else 40)]
                ),
            )
            for _ in range(2000)
        ]
        times, values, items = zip(*batch, strict=True)
        write_events(server, "events", ["card"] * len(batch), at=times, value=values, item=items)
        events = sorted(events + batch, key=lambda event: event[0])
        for stats in server.call("stats", "events", "card", windows=[100, 33]):
            inside = [event for event in events if event[0] >= server.time - stats["window"]]
            values, items = ([event[n] for event in inside if event[n] is not None] for n in (1, 2))
            assert (stats["count"], stats["sum"], stats["min"], stats["max"]) == (
                len(inside),
                sum_exactly(values),
                min(values),
                max(values),
            )
            assert (stats["distinct"], stats["changes"]) == (
                len(set(items)),
                sum(a != b for a, b in pairwise(items)),
            )
        server.time += 7
        if generator.random() < 0.3:
            server.sweep()


@pytest.mark.parametrize("kind", DISTINCT)
def test_export_is_bounded_and_moves_only_what_changed(kind):
    source, target = InProcessServer(), InProcessServer()
    for server in (source, target):
        server.call("create", kind, kind=kind)
    write_events(source, kind, [f"{n:0300}" for n in range(9000)], key=[n % 3000 for n in range(9000)])
    for _ in range(6):
        source.time = target.time = source.time + 10
        write_events(source, kind, list(range(50_000)), key="big")

    def pull(**named):
        found = fetch_pages(source, "export", kind, **named)
        assert max(len(page["chunk"]) for page in found) < 1 << 20
        rows = sum(target.call("merge", kind, page["chunk"])["accepted"] for page in reversed(found))
        for query in ({}, {"key": 7}, {"key": "big"}, {"key": "late"}):
            assert target.count(kind, **query) == source.count(kind, **query)
        assert target.call("top", kind, limit=5000) == source.call("top", kind, limit=5000)
        return found[0]["as_of"], rows

    as_of, all_rows = pull()
    assert pull(since=as_of)[1] == 0
    source.time = target.time = source.time + 10
    write_events(source, kind, "straggler", key="late", age=0 if kind == "fixed" else 100)
    assert 0 < pull(since=as_of)[1] <= 2 < all_rows


@pytest.mark.parametrize("kind", DISTINCT)
def test_a_chunk_that_does_not_fit_or_is_damaged_changes_nothing(kind):
    server = InProcessServer()
    server.call("create", kind, kind=kind)
    server.call("create", "other", kind=kind, **{"window" if kind == "fixed" else "bucket": 60})
    write_events(server, kind, "ann")
    chunk = server.call("export", kind)["chunk"]
    with pytest.raises(RefusedError, match="conflict"):
        server.call("merge", "other", chunk)
    for damaged in (b"", chunk[:-1], chunk[:9] + b"?" + chunk[10:]):
        with pytest.raises(RefusedError, match="damaged"):
            server.call("merge", kind, damaged)
    assert (server.count("other"), server.count(kind)) == (0, 1)
