import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio

from footfall_server.counters.settings import Settings
from footfall_server.engine import snapshot_policy
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.storage import sqlite_store
from footfall_server.storage.sqlite_store import DATABASE_NAME, Store, StoreError
from tests.support.durable_server import serve_durably, wait_until
from tests.support.in_process_server import FakeTime

KINDS = ("fixed", "buckets", "sketch", "events")
SKETCH_COUNT = 4017  # for 4,004 users; it pins the hash and the estimator
FORMAT_1 = Path(__file__).parent / "format-1"


async def fill_counters(server, first=0):
    """Each format's directory has a snapshot of a call with `first=0`, then the journal of one with 3000."""
    users = [*range(first, first + 2000), f"ann-{first}", b"\xff", 2**63 + 5]
    for kind in KINDS[:3]:
        await server.call("create", kind, kind=kind)
        await server.call("record", kind, users)
        await server.call("record", kind, users[-3:], key="eu")
    await server.call("leave", "fixed", first)
    await server.call("forget", "buckets", first + 1)
    await server.call("create", "events", kind="events")
    await server.call(
        "add", "events", ["card"] * 2, value=[1.5, 2], item=["Oslo", "Lima"], event_id=[first, 7]
    )


async def check_counters(server):
    assert [await server.count(kind) for kind in KINDS[:3]] == [4002, 4002, SKETCH_COUNT]
    for kind in KINDS[:2]:
        assert set((await server.call("users", kind, key="eu"))["users"]) == {
            "ann-0",
            "ann-3000",
            b"\xff",
            2**63 + 5,
        }
    await server.call("record", "sketch", list(range(2000)))
    await server.call("record", "fixed", 0, age=5)
    await server.call("add", "events", "card", event_id=7)
    assert (await server.count("sketch"), await server.count("fixed")) == (SKETCH_COUNT, 4002)
    (stats,) = await server.call("stats", "events", "card")
    assert (stats["count"], stats["sum"], stats["changes"]) == (3, 5, 2)


async def write_directory(directory):
    async with serve_durably(directory, FakeTime()) as server:
        await fill_counters(server)
        await server.journal.write_snapshot()
        await fill_counters(server, 3000)


async def test_snapshot_and_later_journal_are_restored(tmp_path):
    await write_directory(tmp_path)
    async with serve_durably(tmp_path, FakeTime()) as server:
        await check_counters(server)


async def test_snapshot_during_a_partly_applied_commit_loses_nothing(tmp_path):
    async with serve_durably(tmp_path, FakeTime()) as server:
        first_applied = trio.Event()
        for number in range(300):
            settings = {"settings": Settings.resolve().dump(), "counters_max": 1000}
            server.backend.write(
                JournalEntry("create", f"c{number}", settings), lambda _: first_applied.set()
            )
        await first_applied.wait()
        await server.journal.write_snapshot()
        await server.journal.snapshots.trim()
    async with serve_durably(tmp_path, FakeTime()) as server:
        assert len(await server.call("counters")) == 300


async def test_head_size_does_not_grow_with_the_counters(tmp_path):
    sizes = []
    for counters in (0, 100):
        async with serve_durably(tmp_path, FakeTime()) as server:
            for number in range(counters):
                await server.call("create", f"c{number}")
            await server.journal.write_snapshot()
            await server.journal.snapshots.trim()
        with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database:
            sizes += database.execute("SELECT length(data) FROM head").fetchone()
        async with serve_durably(tmp_path, FakeTime()) as server:
            assert len(await server.call("counters")) == counters
    assert sizes[1] < sizes[0] + 20


@pytest.mark.parametrize("row", ["min(blob)", "max(blob)"])
async def test_a_missing_row_of_the_snapshot_stops_start_up(tmp_path, row):
    await write_directory(tmp_path)
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME, isolation_level=None)) as database:
        database.execute(f"DELETE FROM snapshot WHERE blob = (SELECT {row} FROM snapshot)")
    with pytest.RaisesGroup(pytest.RaisesExc(StoreError, match="is damaged"), flatten_subgroups=True):
        async with serve_durably(tmp_path, FakeTime()):
            pass


async def test_format_1_opens_whole(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "data")
    async with serve_durably(tmp_path / "data", FakeTime()) as server:
        await check_counters(server)


def test_another_format_is_refused(tmp_path):
    Store(tmp_path).close()
    database = sqlite3.connect(tmp_path / DATABASE_NAME)
    database.execute("PRAGMA user_version=3")
    database.close()
    with pytest.raises(StoreError, match="has format 3"):
        Store(tmp_path)


async def test_a_flipped_byte_stops_start_up_or_changes_nothing(tmp_path):
    await write_directory(tmp_path / "intact")
    intact, refusal_count = (tmp_path / "intact" / DATABASE_NAME).read_bytes(), 0
    page_edges = [page + offset for page in range(0, 6 * 8192, 8192) for offset in (0, 4, 9, 8160, 8185)]
    for offset in [*page_edges, *range(16, 100, 9), *range(40_000, len(intact), len(intact) // 25)]:
        directory = shutil.copytree(tmp_path / "intact", tmp_path / str(offset))
        (directory / DATABASE_NAME).write_bytes(
            intact[:offset] + bytes([intact[offset] ^ 0x11]) + intact[offset + 1 :]
        )
        try:
            async with serve_durably(directory, FakeTime()) as server:
                assert [await server.count(kind) for kind in KINDS[:3]] == [4002, 4002, SKETCH_COUNT]
        except* StoreError as errors:
            refusal_count += 1
            message = repr(errors)
            assert str(directory / DATABASE_NAME) in message
    assert refusal_count > 15


async def test_a_failed_sync_changes_nothing(tmp_path):
    class FailingSync:
        """The worst case: the commit reaches the disk, and is reported as failed."""

        def __init__(self, database):
            self.database, self.failures = database, 1

        def execute(self, statement, *values):
            cursor = self.database.execute(statement, *values)
            if statement.startswith("REPLACE INTO journal") and self.failures:
                self.failures -= 1
                raise sqlite3.OperationalError("disk I/O error")
            return cursor

        def __getattr__(self, name):
            return getattr(self.database, name)

    async with serve_durably(tmp_path / "data", FakeTime()) as server:
        await server.call("create", "c")
        server.store._database = FailingSync(server.store._database)
        assert await server.call("record", "c", "lost") == "storage"
        assert (await server.count("c"), (await server.call("info"))["storage"]) == (0, "failing")
        shutil.copytree(tmp_path / "data", tmp_path / "crashed")
        await server.call("record", "c", "kept")
    for directory, users in (("crashed", []), ("data", ["kept"])):
        async with serve_durably(tmp_path / directory, FakeTime()) as server:
            assert (await server.call("users", "c"))["users"] == users


async def test_a_full_disk_refuses_writes_until_there_is_space(tmp_path):
    async with serve_durably(tmp_path, FakeTime()) as server:
        await server.call("create", "c")
        await server.call("record", "c", "ann")
        server.store._database.execute("PRAGMA max_page_count=1")
        assert await server.call("record", "c", list(range(20_000))) == "storage"
        assert await server.count("c") == 1
        server.store._database.execute("PRAGMA max_page_count=1000000")
        await server.call("record", "c", list(range(10_000)))
    async with serve_durably(tmp_path, FakeTime()) as server:
        assert await server.count("c") == 10_001


def read_stored_bytes(directory):
    return b"".join(file.read_bytes() for file in directory.iterdir())


@pytest.mark.parametrize("kind", ["fixed", "buckets", "events"])
async def test_a_forgotten_id_leaves_the_disk_in_bounded_time(tmp_path, mock_clock, kind, monkeypatch):
    monkeypatch.setattr(sqlite_store, "_COMPRESSED_BYTES_MIN", 1 << 30)  # so that a search finds every copy
    method = "add" if kind == "events" else "record"
    named = {"event_id": 1} if kind == "events" else {"key": "eu"}
    async with serve_durably(tmp_path, FakeTime()) as server:
        await server.call("create", "c", kind=kind)
        await server.call(method, "c", [*range(3000), "erase-me", "keep-me"], **named)
        await server.journal.write_snapshot()
        await server.call("leave" if kind == "fixed" else method, "c", "erase-me", **named)
        await server.call("forget", "c", "erase-me")
        assert b"erase-me" in read_stored_bytes(tmp_path)
        seconds = await wait_until(lambda: b"erase-me" not in read_stored_bytes(tmp_path), mock_clock, 1)
        assert seconds <= 2 * snapshot_policy.ERASE_SECONDS
        assert b"keep-me" in read_stored_bytes(tmp_path)


async def test_disk_use_follows_the_live_state(tmp_path, mock_clock):
    time = FakeTime()
    async with serve_durably(tmp_path, time) as server:
        await server.call("create", "c", max_window=60)
        generator = random.Random(0)
        for _ in range(4):
            await server.call("record", "c", [generator.randbytes(102) for _ in range(50_000)])
        assert len(read_stored_bytes(tmp_path)) > 20_000_000
        time.time += 200
        await wait_until(
            lambda: sum(file.stat().st_size for file in tmp_path.iterdir()) < 5_000_000, mock_clock, 10
        )
        assert await server.count("c") == 0
