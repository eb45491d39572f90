"""Churns users and keys through a durable server, with reconnects and snapshots, and checks every count."""

import tempfile
import time
from collections import deque
from pathlib import Path

import click
import numpy as np

from benchmarks import report
from benchmarks.report import format_quantity
from footfall import Client
from tests.support.processes import ServerProcess

WINDOW = 20
KINDS = ("fixed", "buckets", "sketch", "events")
_EVENTS_A_SECOND = 5000
_RECONNECT_SECONDS = 3


def send_round(client, second, recent):
    """A second's events. Users stay for about ten seconds and keys for five, and none comes back."""
    numbers = second * 1000 + np.random.default_rng(second).integers(10_000, size=_EVENTS_A_SECOND)
    users, keys = [f"user-{n}" for n in numbers], [f"room-{second // 5}-{n % 500}" for n in numbers]
    for kind in KINDS[:3]:
        client.record_many(kind, users, key=keys, at=second)
    client.add_many(
        "events", keys, at=second, value=1, item=users, event_id=second * 10**4 + np.arange(len(keys))
    )
    recent.append((second, users, keys))

    inside = [(users, keys) for sent, users, keys in recent if sent > second - WINDOW]
    everyone = len({user for users, _ in inside for user in users})
    in_room = [
        user for users, held in inside for user, key in zip(users, held, strict=True) if key == keys[0]
    ]
    for kind in KINDS[:3]:
        assert abs(client.count(kind, now=second) - everyone) <= 0.03 * everyone * (kind == "sketch"), kind
        assert client.count(kind, now=second, key=keys[0]) == len(set(in_room)), kind
    assert client.stats("events", keys[0], now=second)[WINDOW].sum == len(in_room)


@click.command(help=__doc__)
@click.option("--minutes", default=20.0, show_default=True)
def main(minutes):
    recent, samples, first = deque(maxlen=WINDOW), [], int(time.time())
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerProcess("--log-level", "debug", data=directory) as server,
    ):
        for start in range(first, first + int(60 * minutes), _RECONNECT_SECONDS):
            with Client(server.address, timeout=60) as client:
                for kind in KINDS:
                    longest = {} if kind == "fixed" else {"max_window": WINDOW}
                    client.create(
                        kind,
                        kind=kind,
                        window=WINDOW,
                        grace=10,
                        bucket=1 if kind in KINDS[1:3] else None,
                        **longest,
                    )
                for second in range(start, start + _RECONNECT_SECONDS):
                    time.sleep(max(0, second + 0.01 - time.time()))
                    send_round(client, second, recent)
                    info, disk = client.info(), sum(file.stat().st_size for file in Path(directory).iterdir())
                    samples.append((info["resident_bytes"], info["memory_bytes"], disk))
        report.print_header("highest in each fifth of the run", "resident", "counters", "disk")
        for fifth, part in enumerate(np.array_split(np.array(samples), 5), 1):
            report.print_row(fifth, *(format_quantity(highest, "B") for highest in part.max(axis=0)))
        print(f"\n{len(samples):,} rounds of right counts, {server.log.count('took a snapshot')} snapshots")


if __name__ == "__main__":
    main()
