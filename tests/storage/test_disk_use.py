"""The data directory stays within the manual's sizing, and a snapshot writes only what has changed."""

import random

import pytest
import trio

from tests.support.durable_server import serve_durably, wait_until
from tests.support.in_process_server import FakeTime
from tests.support.raw_rpc_client import RawRpcClient


def get_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def write_under_load(port, directory, idle_counter_count):
    """Sends 400 MB of long random ids to a counter of 20,000. Returns the largest size of the directory."""
    users, peak_bytes = [random.Random(number).randbytes(160) for number in range(20_000)], 0
    with RawRpcClient(port) as rpc:
        rpc.send(*([2, "create", [f"idle-{number}"]] for number in range(idle_counter_count)))
        rpc.call("create", "c")
        for _ in range(30):
            rpc.send(*[[0, 1, "record", ["c", users]]] * 4)
            assert [rpc.receive()[2] for _ in range(4)] == [None] * 4
            peak_bytes = max(peak_bytes, get_directory_bytes(directory))
        return peak_bytes, rpc.call("info")["memory_bytes"]


@pytest.mark.parametrize(("idle_counter_count", "downtime"), [(5000, 0), (0, 100)])
async def test_disk_use_stays_within_the_sizing_under_full_load(tmp_path, idle_counter_count, downtime):
    time = FakeTime()
    async with serve_durably(tmp_path, time) as server:
        await server.call("create", "c")
    time.time += downtime
    async with serve_durably(tmp_path, time) as server:
        arguments = server.port, tmp_path, idle_counter_count
        peak_bytes, memory_bytes = await trio.to_thread.run_sync(write_under_load, *arguments)
    assert peak_bytes < 3 * memory_bytes + 120_000_000


async def test_forget_rewrites_only_its_counter_and_trims_the_journal(tmp_path, mock_clock, monkeypatch):
    async with serve_durably(tmp_path, FakeTime()) as server:
        for name in ("large", "small"):
            await server.call("create", name)
        await server.call("record", "large", [f"{number:040}" for number in range(100_000)])
        await server.journal.write_snapshot()
        written, add_blobs = [], server.store.add_blobs
        monkeypatch.setattr(
            server.store, "add_blobs", lambda blobs: (written.extend(blobs), add_blobs(blobs))
        )
        parts = list(server.store.parts)
        await server.call("forget", "small", "unknown-id")
        await wait_until(
            lambda: not any(b"unknown-id" in path.read_bytes() for path in tmp_path.iterdir()), mock_clock, 5
        )
        assert [old == new for old, new in zip(parts, server.store.parts, strict=True)] == [True, False]
        assert sum(map(len, written)) < 100_000


async def test_long_ids_with_common_parts_are_compressed_and_restored(tmp_path):
    users = [f"https://accounts.example.com/{'tenant/' * 17}users/{number}" for number in range(20_000)]
    async with serve_durably(tmp_path, FakeTime()) as server:
        await server.call("create", "c")
        await server.call("record", "c", users[::2])
        await server.journal.write_snapshot()
        await server.call("record", "c", users[1::2])
    assert get_directory_bytes(tmp_path) < sum(map(len, users)) / 3
    async with serve_durably(tmp_path, FakeTime()) as server:
        assert sorted((await server.call("users", "c", limit=20_000))["users"]) == sorted(users)
