"""Every method, on each type of client, against a real server."""

import inspect
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

from footfall import AsyncClient, Client, Peak, RefusedError, RefusedWriteError
from tests.client.support import wait_until


def test_both_clients_have_the_same_methods():
    def get_signatures(client_type):
        methods = inspect.getmembers(client_type, inspect.isfunction)
        return {
            name: inspect.signature(method).parameters for name, method in methods if not name.startswith("_")
        }

    assert get_signatures(Client) == get_signatures(AsyncClient)
    assert "window" in get_signatures(Client)["count"]


@pytest.mark.parametrize("options", [{"tls": "yes"}, {"timeout": "5s"}, {"timeout": 0}, {"token": "a\n"}])
def test_invalid_option_is_refused_by_name(options):
    with pytest.raises(RefusedError, match=next(iter(options))):
        Client("a:1", **options)


def test_import_loads_no_large_library():
    large_libraries = {"numba", "numpy", "anyio", "ssl", "click", "asyncio", "trio"}
    code = f"import sys, footfall; footfall.Client('a:1'); print(set(sys.modules) & {large_libraries})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_query_sees_earlier_writes(ff, name):
    assert ff.create(name, kind="buckets", bucket=10, max_window=timedelta(hours=1))["max_window"] == 3600
    ff.record(name, "ann", key="eu")
    ff.record_many(name, ["bob", 42, "42", UUID(int=5)])
    count = ff.count(name, window=300)
    assert (count, count.exact, count.error, count.end - count.start) == (4, True, 0, 300)
    assert set(ff.users(name, page_size=1)) == {"ann", "bob", 42, str(UUID(int=5))}
    assert ff.count(name, key=["eu", "us"]) == 1
    assert ff.top(name) == [("eu", 1)]


def test_buffered_events_are_sent_without_a_flush(ff, server, name):
    ff.create(name)
    with Client(server.address) as observer:
        for users in (1, 2, 3):
            ff.record(name, users)
            wait_until(lambda users=users: observer.count(name) == users and not ff.buffered)


def test_large_input_is_split(ff, name):
    ff.create(name)
    ff.record_many(name, np.arange(120_000), key=np.arange(120_000) % 3)
    ff.record_many(name, (f"{n:01000}" for n in range(9000)))
    assert (ff.count(name), ff.count(name, key=1)) == (129_000, 40_000)


def test_add_returns_stats_that_include_buffered_events(ff, name):
    ff.create(name, kind="events")
    ff.add(name, "card", value=12.5, item="Oslo", event_id="t1")
    ff.add_many(name, ["card", "card", "other"], value=[12.5, None, 1], event_id=["t1", None, None])
    hour = timedelta(hours=1)
    stats = ff.add(name, "card", value=Decimal(80), item="Lima", windows=[300, hour])
    assert (stats[300].count, stats[300].sum, stats[hour].changes) == (3, 92.5, 1)
    assert ff.stats(name, "card") == {300: stats[300]}


def test_range_queries_read_past_buckets(ff, name):
    ff.create(name, bucket=60, window=60, clock="event")
    ff.record_many(name, ["ann", "bob", "ann", "cid"], at=[10, 70, 75, datetime.fromtimestamp(130, UTC)])
    assert ff.series(name, since=0, until=180) == [(60, 1), (120, 2), (180, 1)]
    assert ff.peak(name, since=0, until=180) == Peak(count=2, at=120)
    assert ff.count(name, since=60, until=180) == 3
    assert (ff.last_seen(name, "ann"), ff.last_seen(name, "dan")) == (60, None)
    assert ff.alter(name, window=120)["window"] == ff.info(name)["window"] == 120


def test_day_query_follows_daylight_saving_time(ff, name):
    start, end = 1772946000, 1773028800
    ff.create(name, bucket=3600, max_window=2 * 86400, clock="event")
    ff.record_many(name, ["before", "first", "last", "after"], at=[start - 1, start, end - 1, end])
    day = {"day": "2026-03-08", "tz": "America/New_York"}
    assert set(ff.users(name, **day)) == {"first", "last"}
    assert len(ff.series(name, **day)) == 23
    with pytest.raises(RefusedError, match="bucket=30m"):
        ff.count(name, day="2026-03-08", tz="Asia/Kolkata")
    with pytest.raises(RefusedError, match="`tz`"):
        ff.count(name, day="2026-03-08")


def test_a_buffered_heartbeat_does_not_undo_a_leave(ff, name):
    ff.create(name, kind="fixed")
    for user in ("ann", "bob", "cid"):
        ff.record(name, user, key="lobby")
    assert ff.leave(name, "ann") == 1
    assert ff.forget(name, ["bob"]) == 1
    assert list(ff.users(name)) == ["cid"]
    with pytest.raises(RefusedWriteError, match="bad_id"):
        ff.leave(name, [True, "cid"])
    assert ff.count(name) == 0


def test_merge_of_an_export_counts_the_union(ff, name):
    total = f"{name}-total"
    for counter, users in [(name, ["a", "b"]), (total, ["b", "c"])]:
        ff.create(counter)
        ff.record_many(counter, users)
    for page in ff.export(name):
        ff.merge(total, page["chunk"])
    assert ff.count(total) == 3


def test_drop_removes_counter(ff, name):
    ff.create(name)
    assert name in [counter["name"] for counter in ff.counters()]
    ff.drop(name)
    with pytest.raises(RefusedError) as caught:
        ff.count(name)
    assert caught.value.code == "no_such_counter"
    assert (ff.ping(), ff.info()["storage"]) == ("pong", "memory")


def test_a_refusal_is_logged_passed_on_and_raised(connect, server, name, caplog):
    errors = []

    def on_error(error):
        errors.append(error)
        raise RuntimeError("a broken handler must not stop the sender")

    ff = connect(server.address, on_error=on_error)
    ff.create(name)
    for user in ["ann", None, "", {}, True, 1.5, "x" * 2000, 2**70, "bob"]:
        ff.record(name, user)
    with pytest.raises(RefusedWriteError) as caught:
        ff.flush()
    assert caught.value is errors[0]
    assert ({error.code for error in errors}, sum(error.count for error in errors)) == ({"bad_id"}, 7)
    assert "bad_id" in caplog.text
    ff.flush()
    assert ff.count(name) == 2


def test_closed_client_refuses_calls(ff, name):
    ff.create(name)
    ff.close()
    for use in (lambda: ff.record(name, "ann"), lambda: ff.record_many(name, ["ann"]), ff.ping):
        with pytest.raises(RefusedError, match="closed"):
            use()
