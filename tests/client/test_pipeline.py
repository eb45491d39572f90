import socket

import pytest

from footfall import Client, FootfallError, MaybeAppliedError, RefusedError, UnavailableError
from tests.support.proxy import Proxy


def test_calls_run_in_order_and_each_has_its_own_result_or_error(ff, name, caplog):
    payments = f"{name}-payments"
    ff.create(name, kind="fixed")
    ff.record(name, "buffered")
    with ff.pipeline() as pipeline:
        created = pipeline.create(payments, kind="events")
        recorded = pipeline.record(name, "ann", key="eu")
        pipeline.record_many(name, ["bob", "cid"])
        left = pipeline.leave(name, "cid")
        unknown = pipeline.record("no such counter", "ann")
        invalid = pipeline.count(name, window="soon")
        count = pipeline.count(name)
        users = pipeline.users(name, page_size=1)
        pipeline.add(payments, "card", value=2, item="Oslo", event_id=1)
        pipeline.add_many(payments, ["card"], value=3)
        stats = pipeline.add(payments, "card", value=4, windows=["5m"])
        dropped = pipeline.drop(payments)
        after_drop = pipeline.info(payments)
        with pytest.raises(FootfallError, match="not_executed"):
            count.result()
    assert (created.result()["kind"], recorded.result(), left.result()) == ("events", None, 1)
    assert (count.result(), count.result().exact) == (3, True)
    assert set(users.result()) == {"buffered", "ann", "bob"}
    assert (stats.result()["5m"].sum, dropped.error) == (9, None)
    codes = [result.error.code for result in (unknown, invalid, after_drop)]
    assert codes == ["no_such_counter", "bad_window", "no_such_counter"]
    with pytest.raises(RefusedError, match="no_such_counter"):
        unknown.result()
    assert "a pipelined write failed: no_such_counter" in caplog.text


def test_pipeline_is_one_write(server, name, monkeypatch):
    def count_send(connection, data):
        sizes.append(len(data))
        return super(socket.socket, connection).send(data)

    sizes = []
    with Client(server.address) as ff:
        ff.create(name)
        monkeypatch.setattr(socket.socket, "send", count_send, raising=False)
        pipeline = ff.pipeline()
        counts = [(pipeline.record(name, user), pipeline.count(name))[1] for user in range(100)]
        today = pipeline.count(name, day="today", tz="UTC")
        pipeline.execute()
        monkeypatch.undo()
    assert [count.result() for count in counts] == list(range(1, 101))
    assert today.error.code == "bad_window"  # a day is longer than `max_window`
    assert len(sizes) == 1


def test_long_pipeline_survives_cuts_without_doubling(connect, server, name):
    with Proxy(server.port, cuts_max=4, seed=2) as proxy:
        ff = connect(proxy.address, timeout=60)
        ff.declare(name, kind="events")
        with ff.pipeline() as pipeline:
            results = [pipeline.add(name, "card", windows=[300]) for _ in range(1500)]
        assert proxy.cuts
    assert [result.result()[300].count for result in results] == list(range(1, 1501))


def test_exception_in_the_block_sends_nothing(ff, name):
    def fill_pipeline():
        with ff.pipeline() as pipeline:
            pipeline.record(name, "ann")
            raise KeyError

    ff.create(name)
    with pytest.raises(KeyError):
        fill_pipeline()
    assert ff.count(name) == 0


def test_timeout_error_differs_for_writes_and_queries(connect, proxy, name):
    ff = connect(proxy.address, timeout=600)
    ff.create(name)
    proxy.losing = {"replies"}
    with ff.pipeline(timeout=0.1) as pipeline:
        write, query = pipeline.record(name, "ann"), pipeline.count(name)
    assert (type(write.error), type(query.error)) == (MaybeAppliedError, UnavailableError)
