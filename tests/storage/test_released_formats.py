"""What release 0.1.0 wrote, at the time of `FakeTime`. `test_journal.py` opens its directory of every kind."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgpack
import pytest
import trio

from footfall_server.storage.sqlite_store import DATABASE_NAME, FORMAT_VERSION, Store
from tests.support.durable_server import serve_durably
from tests.support.in_process_server import FakeTime, InProcessServer
from tests.support.raw_rpc_client import RawRpcClient

SENDERS = Path(__file__).parent / "format-1-senders"
CHUNKS = msgpack.unpackb((Path(__file__).parent / "export-format-1.msgpack").read_bytes())


def resend_writes(port):
    """The first two are in the snapshot, and the others in the journal."""
    with RawRpcClient(port) as rpc:
        rpc.call("hello", sender="sender-1")
        for seq in (1, 3):
            reply = rpc.call("add", "events", ["card", None, "card"], seq=seq)
            assert (reply["accepted"], reply["refused"][0]["positions"]) == (2, [1])
            (stats,) = rpc.call("add", "events", "card", windows=[60], seq=seq + 1)["stats"]
            assert stats["count"] == 3 * (seq + 1) // 2


async def check_senders_directory(server):
    await trio.to_thread.run_sync(resend_writes, server.port)
    await server.call("add", "events", ["card"] * 2, event_id=["id-1", "id-3"])
    assert await server.count("events", key="card") == 6
    # Each of these was acknowledged then, and would be refused or placed otherwise now.
    assert await server.count("events", key="large") == 1
    assert await server.call("last_seen", "fixed", "ann") == FakeTime().time - 6
    assert (await server.call("users", "gap"))["users"] == ["bob"]


def read_version(directory):
    with closing(sqlite3.connect(directory / DATABASE_NAME)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


async def test_every_acknowledged_event_and_sender_of_format_1_is_restored(tmp_path):
    shutil.copytree(SENDERS, tmp_path / "data")
    for _ in range(2):
        async with serve_durably(tmp_path / "data", FakeTime()) as server:
            await check_senders_directory(server)
            await server.journal.write_snapshot()
            await server.journal.snapshots.trim()
    assert read_version(tmp_path / "data") == FORMAT_VERSION


async def test_a_crash_at_any_step_of_the_migration_loses_nothing(tmp_path, monkeypatch):
    directory, copies = shutil.copytree(SENDERS, tmp_path / "data"), []

    def copy_directory(*_):
        copies.append(shutil.copytree(directory, tmp_path / f"crash-{len(copies)}"))

    enable_writes = Store.enable_writes
    with monkeypatch.context() as patch:
        patch.setattr(
            Store, "enable_writes", lambda store: (copy_directory(), enable_writes(store), copy_directory())
        )
        async with serve_durably(directory, FakeTime()) as server:
            await server.call("create", "new")
            server.store._database.set_trace_callback(copy_directory)  # before each statement
            await server.journal.write_snapshot()
            await server.journal.snapshots.trim()
            server.store._database.set_trace_callback(None)
    assert len(copies) > 5
    for copy in copies:
        async with serve_durably(copy, FakeTime()) as server:
            await check_senders_directory(server)


@pytest.mark.parametrize(("kind", "count"), [("fixed", 2003), ("buckets", 2003), ("sketch", 2010)])
def test_chunks_of_export_format_1_merge(kind, count):
    server = InProcessServer()
    server.call("create", "c", kind=kind)
    for chunk in CHUNKS[kind]:
        assert server.call("merge", "c", chunk)["refused"] == []
    server.call("record", "c", list(range(1000)))
    assert (server.count("c"), server.count("c", key="eu")) == (count, 3)


async def test_events_of_format_1_are_listed_and_retracted_unless_their_time_is_shared(tmp_path):
    """The values 1 to 4 are in the snapshot, which does not say which row has which event id."""
    shutil.copytree(Path(__file__).parent / "format-1-events", tmp_path / "data")
    async with serve_durably(tmp_path / "data", FakeTime()) as server:
        listed = [
            (event["value"], event["event_id"])
            for event in (await server.call("events", "tx", "card"))["events"]
        ]
        assert listed == [(6, "journal-2"), (5, "journal-1"), (4, None), (3, None), (1, "single"), (2, 7)]
        await server.journal.write_snapshot()
    async with serve_durably(tmp_path / "data", FakeTime()) as server:
        assert await server.call("retract", "tx", "card", "tied-1") == "conflict"
        assert (await server.call("check", "tx", "card", value=4, item="shop", event_id="tied-1"))["allowed"]
        for event_id in ("single", 7, "journal-1"):
            assert await server.call("retract", "tx", "card", event_id) == {"removed": 1}
        assert (await server.call("stats", "tx", "card"))[0]["sum"] == 3 + 4 + 6
