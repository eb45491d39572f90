"""Copies a data directory as of one moment, whether or not a server is running on it."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from footfall_server.storage.sqlite_store import DATABASE_NAME, LOCK_NAME, Store, StoreError

# In the lock file of an unfinished copy, so that no server opens it.
_UNREACHABLE_POSITION = (1 << 62).to_bytes(8)


def back_up(data_directory: Path, target_directory: Path) -> None:
    """Copies `data_directory` to `target_directory` and verifies the copy. Any failure removes the copy."""
    source_lock, target_lock = data_directory / LOCK_NAME, target_directory / LOCK_NAME
    try:
        with ExitStack() as on_failure:
            if not target_directory.exists():
                target_directory.mkdir(mode=0o700, parents=True)
                on_failure.callback(target_directory.rmdir)
            for path in (target_lock, target_directory / DATABASE_NAME):
                path.touch(0o600, exist_ok=False)
                on_failure.callback(path.unlink)
            for suffix in ("-wal", "-shm", "-journal"):  # SQLite's own files
                on_failure.callback((target_directory / f"{DATABASE_NAME}{suffix}").unlink, missing_ok=True)
            target_lock.write_bytes(_UNREACHABLE_POSITION)
            # Before the copy, which therefore has at least this position unless the source has lost commits.
            last_committed_position = source_lock.read_bytes() if source_lock.exists() else b""
            _copy_database(data_directory / DATABASE_NAME, target_directory / DATABASE_NAME)
            target_lock.write_bytes(last_committed_position)
            with closing(Store(target_directory)) as copy:
                copy.verify()
            on_failure.pop_all()
    except StoreError as error:
        raise StoreError(
            f"{data_directory} is not backed up, because its copy fails the check: {error}"
        ) from error
    except (sqlite3.Error, OSError) as error:
        raise StoreError(
            f"cannot back up {data_directory} to {target_directory}: {error}; "
            "give a data directory, and a new one on a disk with enough space"
        ) from error


def _copy_database(source_path: Path, target_path: Path) -> None:
    with closing(sqlite3.connect(f"{source_path.absolute().as_uri()}?mode=rw", uri=True)) as source:
        source.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        if not source.execute("PRAGMA schema_version").fetchone()[0]:
            raise sqlite3.DatabaseError("the database is empty")
        with closing(sqlite3.connect(target_path)) as copy:
            source.backup(copy)
