"""Writes snapshots, and trims what they supersede. A counter that has not changed is not written again."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import trio

from footfall_server.engine import serialization
from footfall_server.engine.clock import Clock
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.state_machine import StateMachine
from footfall_server.limits import MIB
from footfall_server.storage.sqlite_store import SnapshotPart, Store

_BLOB_BYTES = MIB
_TRANSACTION_BYTES = 2 * MIB  # which the next commit has to wait for


class SnapshotWriter:
    def __init__(self, store: Store, state: StateMachine, clock: Clock) -> None:
        self._store, self._state, self._clock = store, state, clock
        # A thread of its own: large HTTP replies can exhaust trio's default limiter.
        self._limiter = trio.CapacityLimiter(1)
        self._lock = trio.Lock()  # a trim would delete the blobs of an unfinished snapshot
        # Each counter's part of the stored snapshot, and its revision there.
        self._stored: WeakKeyDictionary[ManagedCounter, tuple[SnapshotPart, int]] = WeakKeyDictionary()
        self.is_trimmed = False  # a crash may have interrupted the last trim

    async def restore(self) -> None:
        for part in self._store.parts:
            state = serialization.decode(serialization.join_blobs(self._store.read_blobs(part), part.size))
            self._state.restore(managed := ManagedCounter.load(state), state["position"])
            self._stored[managed] = part, managed.revision
            await trio.lowlevel.checkpoint()
        self._state.position = self._store.metadata.snapshot_position

    async def write(self, position: int) -> None:
        """Takes a snapshot. `position` is the end of a commit whose entries the state has."""
        async with self._lock:
            self.is_trimmed = False
            stored: WeakKeyDictionary[ManagedCounter, tuple[SnapshotPart, int]] = WeakKeyDictionary()
            blobs: list[bytes] = []
            parts, blob_bytes = [], 0
            for name in list(self._state.counters):
                if (target := self._state.counters.get(name)) is None:
                    continue
                part, revision = self._stored.get(target.managed, (None, None))
                if part is None or revision != target.managed.revision or target.managed.is_locked:
                    state, revision = await self._state.dump_counter(target)
                    pieces, first_blob = serialization.encode(state), self._store.next_blob + len(blobs)
                    for blob in serialization.split_blobs(pieces, _BLOB_BYTES):
                        blobs.append(blob)
                        if (blob_bytes := blob_bytes + len(blob)) >= _TRANSACTION_BYTES:
                            await self._run_in_thread(self._store.add_blobs, blobs)
                            blobs, blob_bytes = [], 0
                    part = SnapshotPart(
                        first_blob, self._store.next_blob + len(blobs), serialization.count_bytes(pieces)
                    )
                stored[target.managed] = part, revision or 0
                parts.append(part)
            await self._run_in_thread(self._store.add_blobs, blobs)
            clock = (self._clock.now(), self._clock.get_system_time())
            await self._run_in_thread(self._store.commit_snapshot, position, parts, *clock)
            self._stored = stored

    async def trim(self, *, truncates_wal: bool = True) -> None:
        async with self._lock:
            steps = self._store.trim()
            while await self._run_in_thread(lambda: next(steps, False)):
                pass
            self.is_trimmed = not truncates_wal or await self._run_in_thread(self._store.truncate_wal)

    async def _run_in_thread[*Arguments, T](
        self, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        return await trio.to_thread.run_sync(function, *arguments, limiter=self._limiter)
