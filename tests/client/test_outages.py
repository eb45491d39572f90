"""Cut connections, dead and frozen servers, timeouts and full buffers."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from footfall import BufferFullError, Client, MaybeAppliedError, UnavailableError
from footfall_protocol.commands import KINDS
from tests.client.support import ScriptedServer, wait_until
from tests.support.processes import ServerProcess
from tests.support.proxy import Proxy, find_unused_address

ROUNDS = int(os.environ.get("FOOTFALL_FAULT_ROUNDS", "12"))


def test_cuts_under_load_lose_and_double_nothing(connect, server, name):
    def send(key):
        count = 0
        while proxy.cuts < ROUNDS:
            ff.add_many(name, [key] * 300, value=range(count, count + 300))
            ff.add(name, key, value=count + 300)
            count += 302
            assert ff.add(name, key, value=count - 1, windows=[3600])[3600].count == count
        return count

    with Proxy(server.port, cuts_max=ROUNDS, seed=1) as proxy, ThreadPoolExecutor() as pool:
        ff = connect(proxy.address, timeout=60)
        ff.create(name, kind="events")
        for key, count in enumerate(pool.map(send, range(3))):
            stats = ff.stats(name, key, windows=[3600])[3600]
            assert (stats.count, stats.sum) == (count, sum(range(count)))
        ff.drop(name)


def test_threads_that_share_a_client_lose_nothing(server, name):
    def send(thread):
        for number in range(1, 6001):
            ff.add(name, thread)
            if number % 1500 == 0:
                assert ff.count(name, key=thread) == number

    with Client(server.address, buffer_events_max=2000) as ff, ThreadPoolExecutor(6) as pool:
        ff.create(name, kind="events")
        list(pool.map(send, range(6)))
        assert ff.info(name)["accepted"] == 36_000


def test_an_event_keeps_its_time_through_an_outage(connect, proxy, name):
    ff = connect(proxy.address)
    ff.create(name, kind="fixed")
    proxy.refusing = True
    proxy.cut()
    before = time.time()
    ff.record(name, "ann")
    with pytest.raises((UnavailableError, MaybeAppliedError), match="1 event not acknowledged"):
        ff.flush(timeout=0.6)
    proxy.refusing = False
    assert before - 0.05 <= ff.last_seen(name, "ann") < before + 0.5


def test_counters_come_back_after_a_restart_without_storage():
    with ServerProcess() as server, Client(server.address, timeout=60) as ff:
        for kind in KINDS:
            ff.create(kind, kind=kind)
        ff.alter("buckets", max_window=7200)
        ff.drop("sketch")
        before = sorted(ff.counters(), key=str)
        server.kill()
        ff.record("buckets", "ann")
        server.start()
        assert ff.count("buckets") == 1
        assert sorted(ff.counters(), key=str) == before


def test_a_lost_reply_may_have_been_applied_and_the_client_goes_on(connect, proxy, name):
    ff = connect(proxy.address)
    ff.create(name, kind="events")
    proxy.losing = {"replies"}
    with pytest.raises(MaybeAppliedError):
        ff.add(name, "card", windows=[300], timeout=0.2)
    with pytest.raises(UnavailableError):
        ff.count(name, key="card", timeout=0.05)
    proxy.cut()
    proxy.losing = set()
    assert ff.count(name, key="card") == 1


def test_late_reply_is_not_returned_to_the_next_call(connect):
    release = threading.Event()
    with ScriptedServer(lambda method, _: (None, release.wait(20) and method)) as slow:
        ff = connect(slow.address)
        with pytest.raises(UnavailableError):
            ff.counters(timeout=0.1)
        release.set()
        assert ff.ping() == "ping"


@pytest.fixture
def short_probe_interval(monkeypatch):
    monkeypatch.setattr("footfall._state.liveness.PROBE_INTERVAL_SECONDS", 0.1)


def test_slow_query_on_a_live_server_is_not_resent(connect, short_probe_interval):
    methods = []

    def answer(method, _):
        methods.append(method)
        wait_until(lambda: slow.connections >= 3)  # two probes
        return None, []

    with ScriptedServer(answer) as slow:
        assert connect(slow.address).counters() == []
    assert methods == ["counters"]


@pytest.fixture(scope="module")
def suspendable_server():
    with ServerProcess() as process:
        yield process


def test_client_fails_over_from_dead_and_suspended_servers(
    connect, short_probe_interval, suspendable_server, server, name
):
    with find_unused_address() as dead:
        ff = connect([dead, suspendable_server.address, server.address], timeout=30)
        ff.create(name)
        suspendable_server.process.send_signal(signal.SIGSTOP)
        try:
            ff.record(name, "ann")
            assert ff.count(name) == 1
        finally:
            suspendable_server.process.send_signal(signal.SIGCONT)


def test_events_are_sent_after_a_call_times_out_during_a_reconnect(connect):
    def answer(method, _):
        if method == "info":
            release.wait(20)
        return None, {"storage": "disk", "accepted": 1, "refused": []}

    release = threading.Event()
    with ScriptedServer(answer) as slow:
        ff = connect(slow.address)
        ff.create("c")
        slow.cut()
        with pytest.raises(UnavailableError):
            ff.ping(timeout=0.2)
        ff.record("c", "ann")
        release.set()
        wait_until(lambda: not ff.buffered)
    assert slow.frames[-1][0] == "record"


def test_with_no_server_the_error_names_the_address(connect):
    with find_unused_address() as dead:
        with pytest.raises(UnavailableError, match=dead):
            connect(dead, timeout=0.2).ping()
        with pytest.raises(UnavailableError, match=f"cannot reach {dead}"):
            connect(dead, timeout=600, fail_fast=True).ping()


def test_a_full_buffer_waits_then_raises_and_keeps_what_it_took(connect, proxy, name):
    ff = connect(proxy.address, buffer_events_max=10)
    ff.create(name)
    proxy.losing = {"requests"}
    with pytest.raises(BufferFullError) as caught:
        ff.record_many(name, range(25), timeout=0.05)
    assert caught.value.taken == ff.buffered == 10
    with pytest.raises(BufferFullError):
        ff.record(name, "ann", timeout=0.05)
    proxy.cut()
    proxy.losing = set()
    ff.record_many(name, range(100, 125))
    assert (ff.count(name), ff.dropped) == (35, 0)


def test_dropped_events_are_counted_and_close_reports_the_rest(connect, caplog):
    errors = []
    with find_unused_address() as dead:
        ff = connect(dead, buffer_events_max=10, drop_when_full=True, on_error=errors.append)
        for user in range(14):
            ff.record("c", user)
        ff.record_many("c", range(5))
        assert (ff.buffered, ff.dropped, caplog.text.count("dropping")) == (10, 9, 1)
        with pytest.raises(UnavailableError):
            ff.close(timeout=0.05)
    assert [event["user"] for error in errors for event in error.events] == list(range(10))
