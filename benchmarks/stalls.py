"""Requests that are hard for one counter. Each yields a label and the work to time while another connection probes."""

import selectors
from contextlib import ExitStack

import numpy as np

from benchmarks import driver
from benchmarks.footfall_side import encode_frame

START = 1_700_000_400
_BATCH = 50_000


def add_to_card(client, counter, times):
    for part in np.array_split(times, -(-len(times) // _BATCH)):
        client.add_many(counter, ["card"] * len(part), at=part, value=1.5)
    client.flush()


def prepare_late_events(client):
    generator = np.random.default_rng(0)
    client.create("full", kind="events", clock="event", max_window=1000, grace=0, max_events=10**6)
    add_to_card(client, "full", START + np.linspace(0, 1000, 10**6))
    client.add("full", "other-card", at=START + 1020)
    late_times = START + 1020 - generator.uniform(0, 900, 2000)
    yield (
        "2,000 late events on a key at `max_events` of 1M",
        lambda _: add_to_card(client, "full", late_times),
    )

    client.create("late", kind="events", clock="event")
    add_to_card(client, "late", START + generator.uniform(0, 3600, 5 * 10**6))
    yield (
        "`add` with `windows` on a key with 5M late events",
        lambda _: client.add("late", "card", at=START + 3600, windows=[3600]),
    )


def prepare_large_leave(client, port):
    client.create("rooms", kind="fixed", window=3600)
    client.record_many("rooms", ["ann"] * 100_000, key=np.arange(100_000))
    client.flush()
    request = encode_frame("leave", "rooms", ["ann"] * 10_000, key=list(range(10_000)))
    yield "one user leaves 10,000 of 100,000 keys", lambda _: exchange_concurrently(port, [request])


def exchange_concurrently(port, requests):
    """Sends each request on a connection of its own, and waits for the start of every reply."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for request in requests:
            connection = stack.enter_context(driver.connect(port))
            connection.setblocking(False)
            selector.register(connection, selectors.EVENT_WRITE, memoryview(request))
        while selector.get_map():
            for (connection, _, _, unsent), _ in selector.select():
                if not unsent:
                    reply = connection.recv(200)
                    assert reply.startswith(b"\x94\x01\x01\xc0"), reply
                    selector.unregister(connection)
                    continue
                unsent = unsent[connection.send(unsent) :]
                selector.modify(connection, selectors.EVENT_WRITE if unsent else selectors.EVENT_READ, unsent)


def prepare_busy_counter(client, port):
    """Needs the counter `history` of 420 buckets."""
    series = encode_frame("series", "history", window=3000, since=START + 3000, until=START + 4200)
    write = encode_frame("record", "history", [f"{number:032}" for number in range(60_000)], at=START + 4190)
    yield (
        "15 long `series` and 80 writers of 2 MB on one counter",
        lambda _: exchange_concurrently(port, [series] * 15 + [write] * 80),
    )

    def hang_up_then_write(_):
        for _ in range(21):
            with driver.connect(port) as connection:
                driver.time_round_trip(connection, encode_frame("ping"))
                connection.sendall(series)
        client.record("history", "ann", at=START + 4190)
        client.flush()

    yield "a write behind 21 `series` whose clients have hung up", hang_up_then_write


def prepare_stalls(client, port):
    yield from prepare_late_events(client)
    yield from prepare_large_leave(client, port)
    yield from prepare_busy_counter(client, port)
