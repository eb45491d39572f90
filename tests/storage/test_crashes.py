"""Real processes that are killed, out of disk space, damaged and restored."""

import os
import random
import resource
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

from footfall import Client
from footfall_protocol.errors import RefusedError
from footfall_server.storage.backup import back_up
from footfall_server.storage.sqlite_store import StoreError
from tests.support.processes import BIN, ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

ROUND_COUNT = int(os.environ.get("FOOTFALL_FAULT_ROUNDS", "5"))


@pytest.mark.timeout(120 + 10 * ROUND_COUNT)
def test_kill_9_loses_and_doubles_nothing(tmp_path):
    """The client resends only what was not acknowledged, so an exact total shows both."""
    generator, stop, sent = random.Random(9), threading.Event(), [0, 0]
    flags = ("--snapshot-bytes", "100kB", "--log-level", "debug")

    def send_batches(sender):
        with Client(server.address, timeout=120) as client:
            while not stop.is_set():
                numbers = range(sent[sender], sent[sender] + 20)
                client.add_many("tx", [sender] * 20, item=numbers)
                client.record_many("users", [2 * number + sender for number in numbers])
                client.record_many("ballast", range(20_000))  # a long journal, so that snapshots keep coming
                sent[sender] += 20
                client.flush()

    with ServerProcess(*flags, data=tmp_path) as server:
        with RawRpcClient(server.port) as rpc:
            rpc.call("create", "tx", kind="events", window=86400)
            rpc.call("create", "users", kind="fixed", window=86400)
            rpc.call("create", "ballast", kind="sketch", max_window=10)
        threads = [threading.Thread(target=send_batches, args=(sender,)) for sender in (0, 1)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(ROUND_COUNT):
                start_time = time.monotonic()
                server.kill()
                server.start()
                start_seconds = time.monotonic() - start_time
                time.sleep(generator.uniform(0.1, 1.2))
                if generator.random() < 0.3:  # recovery is the last part of starting
                    server.kill()
                    server.spawn()
                    time.sleep(start_seconds * generator.uniform(0.8, 1.0))
            server.kill()
            server.start()
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        with RawRpcClient(server.port) as rpc:
            stats = [rpc.call("stats", "tx", sender)[0] for sender in (0, 1)]
            assert [(row["count"], row["distinct"]) for row in stats] == [(count, count) for count in sent]
            assert rpc.call("count", "users")["count"] == sum(sent) > 0
            assert rpc.call("info", "users")["accepted"] == sum(sent)
        assert "took a snapshot" in server.log
        assert "Traceback" not in server.log


def test_a_second_server_on_the_directory_is_refused(tmp_path):
    with ServerProcess(data=tmp_path), pytest.raises(RuntimeError, match="another server is using"):
        ServerProcess(data=tmp_path).start()


def test_a_flipped_byte_in_the_log_of_a_crashed_server(tmp_path):
    with ServerProcess(data=tmp_path) as server, RawRpcClient(server.port) as rpc:
        rpc.call("create", "c")
        rpc.call("record", "c", "needle")
        rpc.call("record", "c", "later")
    log = tmp_path / "footfall.db-wal"
    log.write_bytes(log.read_bytes().replace(b"needle", b"noodle"))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"footfall\.db is damaged.*restore a backup"):
            ServerProcess(data=tmp_path).start()


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_write_beyond_the_file_size_limit_is_refused_and_not_stored(tmp_path):
    with ServerProcess(data=tmp_path) as server:
        with RawRpcClient(server.port) as rpc:
            rpc.call("create", "c")
            rpc.call("record", "c", "ann")
            unlimited = resource.prlimit(
                server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY)
            )
            with pytest.raises(RefusedError, match="storage"):
                rpc.call("record", "c", "lost")
            assert rpc.call("count", "c")["count"] == 1
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
            rpc.call("record", "c", "bob")
        server.kill()
        with RawRpcClient(server.start().port) as rpc:
            assert rpc.call("users", "c")["users"] == ["ann", "bob"]


def run_backup(source, target, **options):
    command = [BIN / "footfall-server", "--data", source, "--backup", target]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_back_up_a_running_server_and_restore(tmp_path):
    with ServerProcess(data=tmp_path / "live") as server, RawRpcClient(server.port) as rpc:
        rpc.call("create", "c")
        rpc.call("record", "c", ["ann", "bob"])
        run_backup(tmp_path / "live", tmp_path / "copy", check=True)
        rpc.call("record", "c", "later")
        assert run_backup(tmp_path / "live", tmp_path / "copy").returncode == 1  # it overwrites nothing
    with ServerProcess(data=tmp_path / "copy") as server, RawRpcClient(server.port) as rpc:
        assert rpc.call("users", "c")["users"] == ["ann", "bob"]


def test_a_backup_of_a_damaged_log_is_refused_and_nothing_changes_the_log(tmp_path):
    with ServerProcess(data=tmp_path / "live") as server, RawRpcClient(server.port) as rpc:
        rpc.call("create", "c")
        for user in ("first", "needle", "later"):
            rpc.call("record", "c", user)
    log = tmp_path / "live/footfall.db-wal"
    log.write_bytes(damaged := log.read_bytes().replace(b"needle", b"noodle"))
    backup = run_backup(tmp_path / "live", tmp_path / "copy")
    assert (backup.returncode, "is damaged" in backup.stderr) == (1, True)
    with pytest.raises(RuntimeError, match="is damaged"):
        ServerProcess(data=tmp_path / "live").start()
    assert log.read_bytes() == damaged
    assert list(tmp_path.glob("copy/*")) == []


def test_a_backup_to_a_full_disk_leaves_no_copy(tmp_path):
    with ServerProcess(data=tmp_path / "live") as server, RawRpcClient(server.port) as rpc:
        rpc.call("create", "c")
        rpc.call("record", "c", list(range(100_000)))
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
        backup = run_backup(tmp_path / "live", tmp_path / "copy", preexec_fn=limit)
    assert (backup.returncode, "Traceback" in backup.stderr) == (1, False)
    assert [path.name for path in tmp_path.rglob("*") if "live" not in path.parts] in ([], ["copy"])


def test_failed_backup_keeps_other_files_of_the_target_directory(tmp_path):
    names = ["footfall.db.monday.gz", "footfall.lock.old"]
    for name in names:
        (tmp_path / name).write_text("an earlier backup")
    with pytest.raises(StoreError, match="cannot back up"):
        back_up(tmp_path / "missing", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == names
