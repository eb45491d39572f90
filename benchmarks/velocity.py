"""`check` beside a Lua script that does the same work: three keys, with a count limit and a sum limit on each."""

import hashlib
import tempfile
import time
from contextlib import ExitStack
from functools import cache

import click
import numpy as np

from benchmarks import driver, report
from benchmarks.closed_loop import measure_rate
from benchmarks.footfall_side import FootfallSide, encode_frame
from benchmarks.redis_side import encode_command, find_peers

KEY_NAMES, KEY_COUNT, STORED_COUNT = ("card", "account", "ip"), 20_000, 15
COUNT_WINDOW, COUNT_MAX, SUM_WINDOW, SUM_MAX = 3600, 26, 86400, 1400
# Connections, depth, requests and target. The first has one order of requests, so its decisions can be compared.
SHAPES = [(1, 1, 3000, None), (50, 1, 40_000, 2), (50, 64, 160_000, 5)]
# A member is `cents:event id`. The script leaves out trimming, repeated ids and `retry_after`, in the peers' favour.
SCRIPT = f"""
local now, cents = tonumber(ARGV[1]), tonumber(ARGV[2])
for _, key in ipairs(KEYS) do
  if redis.call('ZCOUNT', key, now - {COUNT_WINDOW}, '+inf') >= {COUNT_MAX} then return 0 end
  local total = cents
  for _, member in ipairs(redis.call('ZRANGE', key, now - {SUM_WINDOW}, '+inf', 'BYSCORE')) do
    total = total + tonumber(string.match(member, '^%d+'))
  end
  if total > {100 * SUM_MAX} then return 0 end
end
for _, key in ipairs(KEYS) do redis.call('ZADD', key, now, ARGV[2] .. ':' .. ARGV[3]) end
return 1
"""


def draw_cents(generator, shape):
    return generator.integers(1, 10_000, size=shape).tolist()


@cache
def encode_stored_events(is_resp):
    """Returns a request for each key, which gives it STORED_COUNT events."""
    generator, now, requests = np.random.default_rng(0), int(time.time()), []
    for key in (f"{name}:{number}" for name in KEY_NAMES for number in range(KEY_COUNT)):
        amounts, ids = draw_cents(generator, STORED_COUNT), [f"old-{n}" for n in range(STORED_COUNT)]
        if is_resp:
            members = map("{}:{}".format, amounts, ids, strict=True)
            requests.append(
                encode_command("ZADD", key, *(word for member in members for word in (now, member)))
            )
        else:
            values = [cents / 100 for cents in amounts]
            requests.append(encode_frame("add", "tx", [key] * STORED_COUNT, value=values, event_id=ids))
    return b"".join(requests)


@cache
def encode_payments(is_resp):
    generator, count = np.random.default_rng(1), sum(shape[2] for shape in SHAPES)
    numbers = generator.integers(KEY_COUNT, size=(count, len(KEY_NAMES))).tolist()
    digest, now, requests = hashlib.sha1(SCRIPT.encode()).hexdigest(), time.time(), []
    for index, (key_numbers, cents) in enumerate(zip(numbers, draw_cents(generator, count), strict=True)):
        keys = list(map("{}:{}".format, KEY_NAMES, key_numbers, strict=True))
        if is_resp:
            requests.append(
                encode_command(
                    "EVALSHA", digest, len(keys), *keys, f"{now + index * 1e-5:.6f}", cents, f"pay-{index}"
                )
            )
            continue
        limits = [
            {"key": key} | limit
            for key in keys
            for limit in (
                {"window": COUNT_WINDOW, "count": COUNT_MAX},
                {"window": SUM_WINDOW, "sum": SUM_MAX},
            )
        ]
        requests.append(
            encode_frame("check", "tx", keys, value=cents / 100, event_id=f"pay-{index}", limits=limits)
        )
    return requests


def count_stored_events(side):
    if side.recipe != "redis":
        return side.call("info", "tx")["accepted"]
    script = """local count = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do count = count + redis.call('ZCARD', key) end
        return count"""
    with driver.connect(side.port) as connection:
        return int(driver.time_round_trip(connection, encode_command("EVAL", script, 0))[1][1:])


def measure_side(side, *, is_durable):
    """Returns the number of events after the first shape, then the rate of each shape."""
    is_resp = side.recipe == "redis"
    stored_events, payments, results, start = encode_stored_events(is_resp), encode_payments(is_resp), [], 0
    with ExitStack() as stack:
        data_directory = stack.enter_context(tempfile.TemporaryDirectory()) if is_durable else None
        with driver.pin_to_cores(driver.CORES if is_durable else driver.SERVER_CORE):
            stack.enter_context(side.run_server(data_directory))
        stack.enter_context(driver.pin_to_cores(driver.DRIVER_CORE))
        connections = [stack.enter_context(driver.connect(side.port)) for _ in range(50)]
        driver.time_round_trip(
            connections[0],
            encode_command("SCRIPT", "LOAD", SCRIPT)
            if is_resp
            else encode_frame("create", "tx", kind="events"),
        )
        driver.time_pipeline(side, stored_events)
        for connection_count, depth, count, _ in SHAPES:
            results.append(
                measure_rate(connections[:connection_count], depth, payments[start : start + count])
            )
            if not start:
                results.insert(0, count_stored_events(side))
            start += count
    return results


def compare_checks(peers, rounds):
    """Prints the table, and returns each cell's label, ratio and target."""
    ratios = []
    report.print_header(
        "`check`", *(f"{connection_count} x {depth}" for connection_count, depth, _, _ in SHAPES)
    )
    for storage in ("in memory", "durable"):
        sides, cells = [FootfallSide(), *peers], []
        results = [
            [measure_side(side, is_durable=storage == "durable") for side in sides] for _ in range(rounds)
        ]
        stored_counts, *rates = np.median(results, axis=0).T
        assert len(set(stored_counts)) == 1, f"the decisions differ: {stored_counts}"
        for (connection_count, depth, _, target), (rate, *peer_rates) in zip(SHAPES, rates, strict=True):
            cells.append(report.format_comparison(rate, max(peer_rates), target))
            ratios.append(
                (f"`check`, {storage}, {connection_count} x {depth}", rate / max(peer_rates), target)
            )
        report.print_row(storage, *cells)
    return ratios


def measure_key_sizes():
    """Prints the cost of a count limit on a key with 20 events and with 1M, declined and allowed."""
    side, request_count = FootfallSide(), 64_000
    report.print_header("count limit", "20 events", "1M events", "ratio (at most 3)")
    with side.run_server(), driver.connect(side.port) as connection:
        side.call("create", "tx", kind="events")
        for _ in range(10):
            side.call("add", "tx", ["large"] * 100_000)
        for first in range(0, request_count, 4000):
            side.call("add", "tx", list(range(first, first + 4000)) * 20)
        for label, count_max in (("declined", 10), ("allowed", 10**7)):
            seconds = [
                1
                / measure_rate(
                    [connection],
                    64,
                    [
                        encode_frame("check", "tx", key, limits={"window": 3600, "count": count_max})
                        for key in keys
                    ],
                )
                for keys in (range(request_count), ["large"] * request_count)
            ]
            report.print_row(
                label,
                *(report.format_quantity(cost, "s") for cost in seconds),
                report.format_quantity(seconds[1] / seconds[0], "x"),
            )


@click.command(help=__doc__)
@click.option("--rounds", default=1, show_default=True)
def main(rounds):
    compare_checks(find_peers(), rounds)
    print()
    measure_key_sizes()


if __name__ == "__main__":
    main()
