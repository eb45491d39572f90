"""Repeated queries of several keys equal sets, through every way in which a cache entry is updated or replaced."""

import random
from collections import Counter

import pytest

from tests.support.capacities import limit_capacities
from tests.support.in_process_server import InProcessServer

WINDOW, BUCKET, REGION_COUNT = 60, 10, 4


class Game:
    """A counter and its model. Rooms come and go, so that keys are inserted, swept and their slots reused."""

    def __init__(self, kind, seed):
        self.kind, self.random, self.server = kind, random.Random(seed), InProcessServer(1_700_000_000)
        settings = {} if kind == "fixed" else {"bucket": BUCKET, "max_window": WINDOW}
        self.server.call("create", "live", kind=kind, window=WINDOW, grace=0, **settings)
        self.times, self.first_room, self.user_count = {}, 0, 3000  # by (user, region, room)

    def record(self):
        count, age = self.random.choice([1, 1, 20, 600, 3000]), self.random.choice([0, 0, 25])
        self.user_count += count // 10
        users = self.random.choices(range(self.user_count), k=count)
        regions = self.random.choices(range(REGION_COUNT), k=count)
        rooms = self.random.choices(range(self.first_room, self.first_room + 30), k=count)
        self.server.call("record", "live", users, tags={"region": regions, "room": rooms}, age=age)
        for row in zip(users, regions, rooms, strict=True):
            self.times[row] = max(self.times.get(row, 0), self.server.time - age)

    def advance(self):
        self.server.time += self.random.choice([1, 3, 11])
        self.first_room += self.random.randrange(4)

    def forget(self):
        users = set(self.random.choices(range(self.user_count), k=30))
        self.server.call("forget", "live", list(users))
        self.times = {row: time for row, time in self.times.items() if row[0] not in users}

    def list_live_rows(self):
        now = self.server.time
        start = now - WINDOW + 1 if self.kind == "fixed" else now // BUCKET * BUCKET + BUCKET - WINDOW
        return [row for row, time in self.times.items() if time >= start]

    def check_queries(self):
        rows, call = self.list_live_rows(), self.server.call
        rooms = list(range(self.first_room - 5, self.first_room + self.random.choice([3, 20])))
        for regions in ([0], [1, 2], self.random.sample(range(REGION_COUNT), 3)):
            users = {user for user, region, _ in rows if region in regions}
            assert call("count", "live", where={"region": regions})["count"] == len(users)
            assert call("online", "live", list(range(200)), where={"region": regions}) == [
                user in users for user in range(200)
            ]
        keys = [f'{{"region":"0","room":"{room}"}}' for room in rooms]
        expected = len({user for user, region, room in rows if region == 0 and room in rooms})
        assert call("count", "live", key=[*keys, *keys[:2]])["count"] == expected
        assert call("count", "live", where={"region": 0, "room": rooms})["count"] == expected
        for index, name in enumerate(("region", "room"), 1):
            counts = Counter(str(value) for _, value in {(row[0], row[index]) for row in rows})
            assert dict(call("top", "live", by=name, limit=1000)) == counts


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
@pytest.mark.parametrize("capacities", [None, (60_000, 512, 1 << 16)])
def test_repeated_queries_equal_sets(kind, capacities):
    game, hit_count = Game(kind, seed=bool(capacities)), 0
    steps = [game.record] * 8 + [game.advance] * 4 + [game.forget, game.server.sweep]
    cache = game.server.state.counters["live"].managed.counter.group_cache
    with limit_capacities(capacities):
        for _ in range(120):
            game.random.choice(steps)()
            entry_count, use_count = len(cache.addresses), cache.use_count
            game.check_queries()
            hit_count += cache.use_count - use_count - max(len(cache.addresses) - entry_count, 0)
    assert hit_count > 100


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
def test_entries_are_bounded_and_change_no_memory_figure(kind):
    server, users = InProcessServer(), list(range(60_000))
    server.call("create", "live", kind=kind)
    server.call("record", "live", users, tags={"level": [user % 20 for user in users]})
    server.count("live", where={"level": 0})
    memory_bytes = server.call("info", "live")["memory_bytes"]
    for number in range(200):
        levels = random.Random(number).sample(range(20), 15)
        for _ in range(12):
            assert server.count("live", where={"level": levels}) == 45_000
    cache = server.state.counters["live"].managed.counter.group_cache
    assert 1 < len(cache.addresses) <= 64
    assert sum(entry.memory_bytes for entry in cache._entries) <= memory_bytes // 2 + 256 * 1024
    assert server.call("info", "live")["memory_bytes"] == memory_bytes
