"""The data directory. Its calls block, and any thread may make them.

`footfall.db` is a SQLite database in WAL mode that syncs every commit:

    journal   one row for each commit: its first position, and a msgpack array of its entries and the clock
    snapshot  counters, each cut into numbered blobs, and a blob that lists those of the current snapshot
    head      one row: which snapshot is complete, and the last position and the clock when it was written

Every blob has a CRC-32 that also covers its key, and the positions say which rows must exist, so a changed or
missing row is noticed. SQLite itself takes damage in its WAL for the end of the log and drops what follows.
So the last position is also written, after each commit, to `footfall.lock`: a database that is behind that
has lost commits. A large blob is compressed with zstd, and then has the complement of its CRC-32.

Format 2 has the tables of format 1 and adds compression and kinds of entries and of counter state, so migrating
only sets the number.
"""

import fcntl
import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
DATABASE_NAME, LOCK_NAME = "footfall.db", "footfall.lock"
STORAGE_ERRORS = (sqlite3.Error, OSError)

_APPLICATION_ID = int.from_bytes(b"FOOT")
_DELETE_BYTES = 4 * 1024 * 1024  # in one transaction, which the next commit has to wait for
_VACUUM_PAGES = 256
# SQLite writes each byte four times: to the WAL and to the database, and as zeros when it is deleted.
_COMPRESSED_BYTES_MIN, _COMPRESSION_LEVEL = 32 * 1024, -2
_SCHEMA = """
    CREATE TABLE journal (position INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
    CREATE TABLE snapshot (blob INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
    CREATE TABLE head (zero INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
"""
# The stored key of each field of StoreMetadata.
_METADATA_KEYS = (
    "position",
    "time",
    "system_time",
    "doubt",
    "snapshot_position",
    "snapshot_blobs",
    "snapshot_bytes",
)
_ENVIRONMENT_ERROR_NAMES = (
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_CANTOPEN",
    "SQLITE_READONLY",
    "SQLITE_BUSY",
    "SQLITE_PERM",
)


class StoreError(Exception):
    """The data directory cannot be used. The message says why, and what to do."""


class StoreMetadata(NamedTuple):
    """The head, brought up to date by the last row of the journal."""

    position: int = 0
    time: int = 0
    system_time: int = 0  # the system clock's value at `time`
    # After this position, times may be up to this much too late.
    unconfirmed_gap: tuple[int, int] | None = None
    snapshot_position: int = 0
    snapshot_blobs: tuple[int, int] = (0, 0)  # the first and the last, which are numbered from 1
    snapshot_bytes: int = 0


class SnapshotPart(NamedTuple):
    """The blobs of one counter, and their total size."""

    first_blob: int
    stop_blob: int
    size: int


class Store:
    def __init__(self, data_directory: Path) -> None:
        self.path, self._mutex = data_directory / DATABASE_NAME, threading.Lock()
        self._compressor = zstd.ZstdCompressor(_COMPRESSION_LEVEL)
        try:
            data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock_descriptor = os.open(data_directory / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StoreError(f"cannot use the data directory: {error}; choose another with --data") from error
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another server is using {self.path.parent}; stop it, or choose another --data"
            ) from None
        with self.report_damage():
            os.close(os.open(self.path, os.O_CREAT, 0o600))
            self._database = database = sqlite3.connect(
                self.path, isolation_level=None, check_same_thread=False
            )
            # A refused start leaves the WAL as it is.
            database.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            if not self._get_pragma("page_count"):
                database.executescript("PRAGMA page_size=8192; PRAGMA auto_vacuum=INCREMENTAL")
            database.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;"
                "PRAGMA journal_size_limit=16777216; PRAGMA cell_size_check=ON; PRAGMA busy_timeout=0"
            )
            last_committed_position = int.from_bytes(os.pread(self._lock_descriptor, 8, 0))
            if not self._get_pragma("schema_version") and not last_committed_position:
                self._commit(StoreMetadata(), self._create_tables)
            if self._get_pragma("application_id") != _APPLICATION_ID:
                raise ValueError("it is not a Footfall database")
            if not 1 <= (version := self._get_pragma("user_version")) <= FORMAT_VERSION:
                raise StoreError(
                    f"{self.path} has format {version}, and this server reads formats 1 to {FORMAT_VERSION}; "
                    "run the release that wrote it, or restore a backup"
                )
            stored = self._read_value("head", 0)
            self.metadata = StoreMetadata(*(stored[key] for key in _METADATA_KEYS))
            self._read_last_commit()
            if self.metadata.position < last_committed_position:
                raise ValueError(
                    f"it ends at entry {self.metadata.position}, and {LOCK_NAME} has seen {last_committed_position}"
                )
            last_blob = self.metadata.snapshot_blobs[1]
            self.parts = (
                [SnapshotPart(*part) for part in self._read_value("snapshot", last_blob)] if last_blob else []
            )
            self._next_blob = 1 + (database.execute("SELECT max(blob) FROM snapshot").fetchone()[0] or 0)

    def _read_last_commit(self) -> None:
        position = self._database.execute("SELECT max(position) FROM journal").fetchone()[0] or 0
        if position > self.metadata.position:
            *entries, clock = self._read_value("journal", position)
            # Format 1 has no clock, and there a row beyond the head is a failed commit.
            if isinstance(clock, list):
                self.metadata = StoreMetadata._make((position + len(entries) - 1, *clock, *self.metadata[4:]))

    def _create_tables(self) -> None:
        for statement in _SCHEMA.split(";"):
            self._database.execute(statement)
        self._database.execute(f"PRAGMA application_id={_APPLICATION_ID}")
        self._database.execute(f"PRAGMA user_version={FORMAT_VERSION}")

    def enable_writes(self) -> None:
        """Migrates the format, in one transaction. Call it once all the data has been read."""
        self._database.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
        if self._get_pragma("user_version") != FORMAT_VERSION:
            self._database.execute(f"PRAGMA user_version={FORMAT_VERSION}")

    def verify(self) -> None:
        """Reads every row that recovery needs, and changes none."""
        with self.report_damage():
            for part in self.parts:
                if sum(map(len, self.read_blobs(part))) != part.size:
                    raise ValueError(f"a row of table snapshot from {part.first_blob} on is missing")
            for _ in self.read_entries():
                pass
        self._database.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)

    def close(self) -> None:
        with self._mutex:
            if hasattr(self, "_database"):
                self._database.close()
            os.close(self._lock_descriptor)

    @contextmanager
    def report_damage(self) -> Iterator[None]:
        """Converts an error while data is read to a StoreError that names the file and the remedy."""
        try:
            yield
        except (*STORAGE_ERRORS, ValueError, TypeError) as error:
            error_name = getattr(error, "sqlite_errorname", "")
            if isinstance(error, OSError) or error_name.startswith(_ENVIRONMENT_ERROR_NAMES):
                raise StoreError(
                    f"cannot use {self.path}: {error}; check the disk's free space and permissions"
                ) from error
            raise StoreError(
                f"{self.path} is damaged: {error}. Move the directory {self.path.parent} aside, then restore a "
                "backup into an empty directory, or start with no data"
            ) from error

    def read_blobs(self, part: SnapshotPart) -> Iterator[bytes]:
        return (data for _, data in self._read_rows("snapshot", part.first_blob, part.stop_blob))

    def read_entries(self) -> Iterator[tuple[int, bytes]]:
        """Yields the position and the data of each entry after the snapshot."""
        expected = self.metadata.snapshot_position + 1
        for position, data in self._read_rows("journal", expected, self.metadata.position + 1):
            if position != expected:
                break
            for entry in msgpack.unpackb(data):
                if isinstance(entry, bytes):
                    yield expected, entry
                    expected += 1
        if expected != self.metadata.position + 1:
            raise ValueError(f"journal entry {expected} is missing")

    def append(
        self, entries: list[bytes], time: int, system_time: int, unconfirmed_gap: tuple[int, int] | None
    ) -> tuple[int, int]:
        """Commits `entries` with the clock, in one statement. Returns the first one's position, and the stored size.

        If it raises, call `write_clock`, because the commit may be on the disk all the same.
        """
        with self._mutex:
            position, last_time, last_system_time = self.metadata[:3]
            clock = (
                (time, system_time, unconfirmed_gap)
                if time >= last_time
                else (last_time, last_system_time, unconfirmed_gap)
            )
            size = self._write_row("journal", position + 1, msgpack.packb([*entries, clock]))
            self.metadata = StoreMetadata(position + len(entries), *clock, *self.metadata[4:])
            try:
                os.pwrite(self._lock_descriptor, self.metadata.position.to_bytes(8), 0)
            except OSError as error:
                log.debug("cannot write %s, but the commit stands: %s", LOCK_NAME, error)
        return position + 1, size

    def write_clock(self, time: int, system_time: int, unconfirmed_gap: tuple[int, int] | None) -> None:
        """Stores the clock in the head, and removes any commit that was reported as failed."""
        with self._mutex:
            metadata = self.metadata._replace(
                time=time, system_time=system_time, unconfirmed_gap=unconfirmed_gap
            )
            self._commit(metadata, lambda: None)

    def add_blobs(self, blobs: list[bytes]) -> None:
        """Stores `blobs` with consecutive numbers from `next_blob`."""
        with self._mutex:
            self._commit(
                self.metadata, partial(self._write_rows, "snapshot", list(enumerate(blobs, self._next_blob)))
            )
            self._next_blob += len(blobs)

    @property
    def next_blob(self) -> int:
        return self._next_blob

    def commit_snapshot(self, position: int, parts: list[SnapshotPart], time: int, system_time: int) -> None:
        """Makes `parts` the snapshot, which has the entries up to `position`."""
        with self._mutex:
            last_blob = self._next_blob
            metadata = self.metadata._replace(
                time=time,
                system_time=system_time,
                unconfirmed_gap=None,
                snapshot_position=position,
                snapshot_blobs=(min((part.first_blob for part in parts), default=last_blob), last_blob),
                snapshot_bytes=sum(part.size for part in parts),
            )
            self._commit(metadata, partial(self._write_rows, "snapshot", [(last_blob, msgpack.packb(parts))]))
            self.parts, self._next_blob = parts, last_blob + 1

    def trim(self) -> Iterator[bool]:
        """Deletes the rows that the snapshot supersedes, one short transaction at a time. Yields True after each."""
        last_blob = self.metadata.snapshot_blobs[1]
        kept = [(0, 0), *sorted(part[:2] for part in self.parts), (last_blob, last_blob + 1), (1 << 62, 0)]
        ranges = [("snapshot", stop, first) for (_, stop), (first, _) in pairwise(kept) if stop < first]
        ranges.append(("journal", 0, self.metadata.snapshot_position + 1))
        while ranges:
            with self._mutex:
                self._commit(self.metadata, partial(self._delete_some_rows, ranges))
            yield True
        while True:
            with self._mutex:
                page_count, free_count = self._get_pragma("page_count"), self._get_pragma("freelist_count")
                if page_count <= 2 * _VACUUM_PAGES or 3 * free_count <= 2 * page_count:
                    return
                self._database.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
            yield True

    def _delete_some_rows(self, ranges: list[tuple[str, int, int]]) -> None:
        size = 0
        while ranges and size < _DELETE_BYTES:
            table, first, stop = ranges.pop()
            query = f"SELECT rowid, length(data) FROM {table} WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
            with closing(self._database.execute(query, (first, stop))) as rows:
                for key, length in rows:
                    if (size := size + length + 1024) >= _DELETE_BYTES:
                        ranges.append((table, key + 1, stop))
                        stop = key + 1
                        break
            self._database.execute(f"DELETE FROM {table} WHERE rowid >= ? AND rowid < ?", (first, stop))

    def truncate_wal(self) -> bool:
        """Leaves no deleted data in the WAL. Returns False if a reader, such as a backup, prevents that."""
        with self._mutex:
            return not self._get_pragma("wal_checkpoint(TRUNCATE)")

    def _commit(self, metadata: StoreMetadata, change: Callable[[], None]) -> None:
        database = self._database
        try:
            database.execute("BEGIN IMMEDIATE")
            change()
            # Such rows are from a failed commit.
            database.execute("DELETE FROM journal WHERE position > ?", (metadata.position,))
            self._write_rows("head", [(0, msgpack.packb(dict(zip(_METADATA_KEYS, metadata, strict=True))))])
            database.execute("COMMIT")
        finally:
            if database.in_transaction:  # on a full disk SQLite has rolled back by itself
                database.execute("ROLLBACK")
        self.metadata = metadata

    def _write_rows(self, table: str, rows: Sequence[tuple[int, bytes]]) -> None:
        for key, data in rows:
            self._write_row(table, key, data)

    def _write_row(self, table: str, key: int, data: bytes) -> int:
        """Returns the stored size."""
        is_compressed = len(data) >= _COMPRESSED_BYTES_MIN
        if is_compressed:
            data = self._compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
        checksum = _compute_checksum(key, data)
        self._database.execute(
            f"REPLACE INTO {table} VALUES (?, ?, ?)", (key, ~checksum if is_compressed else checksum, data)
        )
        return len(data)

    def _read_rows(self, table: str, first: int, stop: int) -> Iterator[tuple[int, bytes]]:
        query = f"SELECT * FROM {table} WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
        with closing(self._database.execute(query, (first, stop))) as rows:
            for key, checksum, data in rows:
                expected = _compute_checksum(key, data)
                if checksum not in (expected, ~expected):
                    raise ValueError(f"row {key} of table {table} fails its checksum")
                yield key, data if checksum == expected else zstd.decompress(data)

    def _read_value(self, table: str, key: int) -> Any:
        for _, data in self._read_rows(table, key, key + 1):
            return msgpack.unpackb(data)
        raise ValueError(f"row {key} of table {table} is missing")

    def _get_pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchone()[0])


def _compute_checksum(key: int, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key.to_bytes(8, signed=True)))
