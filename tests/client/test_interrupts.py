"""SIGTERM with a `sys.exit` handler, Ctrl-C, and calls from finalizers and callbacks."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from footfall import Client, RefusedError, RefusedWriteError
from tests.client.support import wait_until

ROUNDS = int(os.environ.get("FOOTFALL_FAULT_ROUNDS", "12"))


@pytest.mark.timeout(180 + ROUNDS)
@pytest.mark.parametrize("host", ["threads", "gevent", "asyncio", "trio"])
def test_random_signals_lose_nothing_silently_and_never_hang(host, server, name):
    with Client(server.address) as ff:
        ff.create(name, kind="events", window="1h", max_window="1h")
        script = Path(__file__).with_name("interrupted_sender.py")
        command = [sys.executable, script, server.address, name, host, str(ROUNDS)]
        process = subprocess.run(command, capture_output=True, text=True, check=True)
        outcomes = [json.loads(line) for line in process.stdout.splitlines()]
        assert len(outcomes) == ROUNDS
        for outcome in outcomes:
            applied = ff.count(name, key=outcome["key"])
            assert not outcome["has_hung"], (outcome, process.stderr[-2000:])
            # The interrupted call may have buffered its event.
            assert outcome["returned"] - outcome["reported"] <= applied <= outcome["returned"] + 1, outcome
        ff.drop(name)
    assert "background sender failed" not in process.stderr
    print(sum(outcome["reported"] > 0 for outcome in outcomes), "processes reported events")


def test_finalizer_inside_a_call_can_record_and_gets_an_error_from_leave(server, name):
    class Player:
        def __del__(self):
            ff.record(name, "bob")
            try:
                ff.leave(name, "ann")
            except RefusedError as error:
                codes.append(error.code)

    class CollectingId(str):
        def encode(self):  # called while the client encodes its buffer
            players.clear()
            gc.collect()
            return super().encode()

    codes, players = [], [Player()]
    with Client(server.address, buffer_events_max=1) as ff:
        ff.create(name, kind="fixed")
        ff.record(name, CollectingId("ann"))
        ff.flush()
        assert (codes, set(ff.users(name))) == (["reentrant"], {"ann", "bob"})
        Player()
        assert (codes, set(ff.users(name))) == (["reentrant"], {"bob"})


def test_on_error_can_call_the_client_while_it_is_disconnected(proxy, name):
    def create_counter(error):
        proxy.cut()
        created.append(ff.create(error.counter)["kind"])

    created = []
    with Client(proxy.address, on_error=create_counter) as ff:
        ff.record(name, "ann")
        wait_until(lambda: created)
        with pytest.raises(RefusedWriteError, match="no_such_counter"):
            ff.flush()
        assert (created, ff.count(name)) == (["buckets"], 0)
