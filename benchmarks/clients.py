"""Compares the Python clients with redis-py and hiredis, on equivalent recipes."""

import asyncio
import inspect
import shutil
import statistics
import time
from contextlib import ExitStack
from itertools import batched
from typing import NamedTuple

import click
import redis
import redis.asyncio

from benchmarks import report
from benchmarks.redis_side import RedisSide
from footfall import AsyncClient, Client
from tests.support.processes import ServerProcess

_ONLINE_USERS = 1000
_CARDS = 1000
_WINDOW_SECONDS = 300
_REDIS_PIPELINE_COMMANDS = 1000
_ONE_COUNTER = ["online"]
_MANY_COUNTERS = [f"online-{index}" for index in range(200)]
_ROOMS = [f"room-{index}" for index in range(50)]
_TAGS_BY_DIGIT = {  # the last of a user's id
    str(digit): {"region": f"region-{digit % 3}", "platform": f"platform-{digit % 2}", "room": digit}
    for digit in range(10)
}


def generate_events(event_count, counters):
    """Returns the counter, user and key of each event. Events have a key if there are several counters."""
    keys = _ROOMS if len(counters) > 1 else [None]
    return [
        (counters[index % len(counters)], f"user-{index % 100_000}", keys[index // len(counters) % len(keys)])
        for index in range(event_count)
    ]


class FootfallRecipes:
    def __init__(self, address):
        self._address = address

    def connect(self):
        return Client(self._address)

    def connect_async(self):
        return AsyncClient(self._address)

    def reset(self):
        with self.connect() as client:
            for counter in client.counters():
                client.drop(counter["name"])
            for counter in _ONE_COUNTER + _MANY_COUNTERS:
                client.create(counter, kind="fixed", window=_WINDOW_SECONDS)
            client.create("payments", kind="events")
            client.record_many("online", range(_ONLINE_USERS))

    def count(self, client, indexes):
        for _ in indexes:
            assert client.count("online") == _ONLINE_USERS

    async def count_async(self, client, indexes):
        for _ in indexes:
            assert await client.count("online") == _ONLINE_USERS

    def check_velocity(self, client, indexes):
        for index in indexes:
            card, windows = f"card-{index % _CARDS}", [_WINDOW_SECONDS]
            stats = client.add("payments", card, value=12.5, item="Oslo", event_id=index, windows=windows)
            assert stats[_WINDOW_SECONDS].sum == 12.5 * (index // _CARDS + 1)

    def run_pipeline(self, client, indexes):
        for index in indexes:
            with client.pipeline() as pipeline:
                for offset in range(3):
                    user = (3 * index + offset) % _ONLINE_USERS
                    pipeline.record("online", user)
                    pipeline.add("payments", user, value=12.5)
                    pipeline.last_seen("online", user)
                    count = pipeline.count("online")
            assert count.result() == _ONLINE_USERS

    def record(self, client, events):
        for counter, user, key in events:
            client.record(counter, user, key=key)
        client.flush()

    def record_tagged(self, client, events):
        for counter, user, _ in events:
            client.record(counter, user, tags=_TAGS_BY_DIGIT[user[-1]])
        client.flush()

    async def record_async(self, client, events):
        for counter, user, key in events:
            await client.record(counter, user, key=key)
        await client.flush()


class RedisRecipes:
    """Trimming old data is left out, in Redis's favour."""

    def __init__(self, port):
        self._port = port

    def connect(self):
        return redis.Redis("127.0.0.1", self._port)

    def connect_async(self):
        return redis.asyncio.Redis(host="127.0.0.1", port=self._port)

    def reset(self):
        with self.connect() as client:
            client.flushall()
            client.zadd("online", dict.fromkeys(range(_ONLINE_USERS), time.time()))

    def count(self, client, indexes):
        for _ in indexes:
            assert client.zcount("online", time.time() - _WINDOW_SECONDS, "+inf") == _ONLINE_USERS

    async def count_async(self, client, indexes):
        for _ in indexes:
            assert await client.zcount("online", time.time() - _WINDOW_SECONDS, "+inf") == _ONLINE_USERS

    def check_velocity(self, client, indexes):
        for index in indexes:
            card, now = f"payments:card-{index % _CARDS}", time.time()
            pipeline = client.pipeline(transaction=False).zadd(card, {f"{index}:12.5:Oslo": now})
            _, events = pipeline.zrangebyscore(card, now - _WINDOW_SECONDS, "+inf").execute()
            assert sum(float(event.split(b":")[1]) for event in events) == 12.5 * (index // _CARDS + 1)

    def run_pipeline(self, client, indexes):
        for index in indexes:
            pipeline, now = client.pipeline(transaction=False), time.time()
            for offset in range(3):
                user = (3 * index + offset) % _ONLINE_USERS
                pipeline.zadd("online", {user: now})
                pipeline.zadd(f"payments:{user}", {f"{index}:12.5": now})
                pipeline.zscore("online", user)
                pipeline.zcount("online", now - _WINDOW_SECONDS, "+inf")
            assert pipeline.execute()[-1] == _ONLINE_USERS

    def record(self, client, events):
        for pipeline in self._fill_pipelines(client, events):
            pipeline.execute()

    def record_tagged(self, client, events):
        for chunk in batched(events, _REDIS_PIPELINE_COMMANDS, strict=False):
            pipeline = client.pipeline(transaction=False)
            for counter, user, _ in chunk:
                member = {user: time.time()}
                for name, value in _TAGS_BY_DIGIT[user[-1]].items():
                    pipeline.zadd(f"{counter}/{name}/{value}", member)
            pipeline.execute()

    async def record_async(self, client, events):
        for pipeline in self._fill_pipelines(client, events):
            await pipeline.execute()

    def _fill_pipelines(self, client, events):
        for chunk in batched(events, _REDIS_PIPELINE_COMMANDS, strict=False):
            pipeline = client.pipeline(transaction=False)
            for counter, user, key in chunk:
                member = {user: time.time()}
                pipeline.zadd(counter, member)
                if key:  # a second sorted set, to count both the key and the whole counter
                    pipeline.zadd(f"{counter}/{key}", member)
            yield pipeline


class Scenario(NamedTuple):
    label: str
    recipe: str
    target: float
    call_count: int
    counters: list[str] | None = None  # for the recipes that take events


SCENARIOS = [
    Scenario("`Client.count`", "count", 1.3, 5000),
    Scenario("`AsyncClient.count` on asyncio", "count_async", 1.3, 5000),
    Scenario("a velocity check with `Client`", "check_velocity", 1.3, 5000),
    Scenario("a pipeline of 12 mixed calls", "run_pipeline", 1.3, 1000),
    Scenario("`Client.record`", "record", 20, 300_000, _ONE_COUNTER),
    Scenario("`AsyncClient.record` on asyncio", "record_async", 15, 300_000, _ONE_COUNTER),
    Scenario("`Client.record` with three tags", "record_tagged", 20, 100_000, _ONE_COUNTER),
    Scenario("`Client.record` with keys over 200 counters", "record", 20, 300_000, _MANY_COUNTERS),
    Scenario("`AsyncClient.record` with keys over 200 counters", "record_async", 15, 300_000, _MANY_COUNTERS),
]


def measure_call_seconds(recipes, scenario, clock, scale):
    """Returns the mean seconds of one call, on an established connection."""
    recipes.reset()
    call_count = max(1, int(scenario.call_count * scale))
    workload = generate_events(call_count, scenario.counters) if scenario.counters else range(call_count)
    recipe = getattr(recipes, scenario.recipe)

    async def measure_async():
        async with recipes.connect_async() as client:
            await client.ping()
            start = clock()
            await recipe(client, workload)
            return (clock() - start) / call_count

    if inspect.iscoroutinefunction(recipe):
        return asyncio.run(measure_async())
    with recipes.connect() as client:
        client.ping()
        start = clock()
        recipe(client, workload)
        return (clock() - start) / call_count


def compare_clients(peers, rounds, clock=time.perf_counter, scale=1.0):
    """Prints a table. Returns `(label, ratio, target)` for each row, against the fastest of `peers`."""
    ratios = []
    with ExitStack() as exits:
        sides = [FootfallRecipes(exits.enter_context(ServerProcess()).address)]
        for peer in peers:
            exits.enter_context(peer.run_server())
            sides.append(RedisRecipes(peer.port))
        report.print_header(
            "one call", "Footfall", *(f"redis-py, {peer.name}" for peer in peers), "times better", "target"
        )
        for scenario in SCENARIOS:
            samples = [
                [measure_call_seconds(side, scenario, clock, scale) for side in sides] for _ in range(rounds)
            ]
            medians = [statistics.median(column) for column in zip(*samples, strict=True)]
            ratio = min(medians[1:]) / medians[0]
            cells = [f"{seconds * 1e6:,.2f} µs" for seconds in medians]
            report.print_row(scenario.label, *cells, f"{ratio:.2f}x", f"{scenario.target}x")
            ratios.append((scenario.label, ratio, scenario.target))
    return ratios


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--scale", type=click.FloatRange(0), default=1.0, help="Multiplies the number of calls.")
@click.option("--cpu", is_flag=True, help="Measure the client's CPU time instead of elapsed time.")
def main(rounds, scale, cpu):
    peers = [RedisSide(program) for program in ("redis-server", "valkey-server") if shutil.which(program)]
    if not peers:
        raise click.ClickException("neither redis-server nor valkey-server is on PATH; install one")
    compare_clients(peers, rounds, time.process_time if cpu else time.perf_counter, scale)


if __name__ == "__main__":
    main()
