"""A whole server without sockets or a real clock: bytes go into a session and bytes come out."""

from functools import partial

import hiredis
import msgpack
import trio

from footfall_protocol.errors import RefusedError
from footfall_server.auth import Authenticator
from footfall_server.engine import serialization
from footfall_server.engine.callbacks import ignore_result
from footfall_server.engine.clock import Clock
from footfall_server.engine.journal import CommitSignal
from footfall_server.engine.journal_entry import JournalEntry, decode_entry, get_stamp
from footfall_server.engine.local_backend import LocalBackend
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.service import Service
from footfall_server.engine.state_machine import StateMachine
from footfall_server.engine.table_codec import TableEncoder
from footfall_server.limits import Limits
from footfall_server.msgpack_rpc.dispatcher import Dispatcher
from footfall_server.msgpack_rpc.session import Session


class FakeTime:
    """`time` is true time in seconds; `error` is how far the system clock is from it."""

    def __init__(self, time=1_700_000_000):
        self.time, self.error = time, 0

    def create_clock(self):
        return Clock(lambda: _to_nanoseconds(self.time + self.error), lambda: _to_nanoseconds(self.time))


def _to_nanoseconds(seconds):
    return round(seconds * 10**6) * 1000


def encode_frames(frames):
    return b"".join(frame if isinstance(frame, bytes) else msgpack.packb(frame) for frame in frames)


def encode_command(command):
    """Takes bytes that are RESP already, a sequence of words, or text with spaces between them."""
    if isinstance(command, bytes):
        return command
    return hiredis.pack_command(tuple(command.split() if isinstance(command, str) else command))


class Peer:
    """One connection. `unread` is what the server has not read yet."""

    def __init__(self, create_session):
        self.unread, self.is_woken, self._unpacker = bytearray(), False, msgpack.Unpacker(max_buffer_size=0)
        self.session = create_session(-1, "in-process", self._write, partial(setattr, self, "is_woken", True))

    def _write(self, data):
        self._unpacker.feed(data)
        return len(data)

    def _read_into(self, buffer):
        size = min(len(buffer), len(self.unread))
        buffer[:size] = self.unread[:size]
        del self.unread[:size]
        return size

    def send(self, *frames):
        self.unread += encode_frames(frames)

    def serve(self, read_bytes):
        """Does what the event loop would. Returns whether there was anything to do."""
        was_woken, self.is_woken = self.is_woken, False
        if self.unread and self.session.wants_input:
            return self.session.receive(self._read_into, read_bytes) > 0
        self.session.advance()
        return was_woken

    def take_frames(self):
        return list(self._unpacker)


class RespPeer(Peer):
    """Its frames are RESP replies, with an error as a `hiredis.ReplyError`."""

    def __init__(self, create_session):
        super().__init__(create_session)
        self._reader, self.received = hiredis.Reader(notEnoughData=NotImplemented), bytearray()

    def _write(self, data):
        self._reader.feed(bytes(data))
        self.received += data
        return len(data)

    def send(self, *commands):
        self.unread += b"".join(map(encode_command, commands))

    def take_frames(self):
        return list(iter(self._reader.gets, NotImplemented))


class InProcessServer(FakeTime):
    """It is its own journal and nursery, so that it can restart from bytes and run long work on demand.

    With `delays_commits`, entries wait until `commit`, as they do for a disk.
    """

    status = "memory"

    def __init__(self, time=1_700_000_000, authenticator=None, delays_commits=False, **limits):
        super().__init__(time)
        self._limits = Limits(**{"memory_bytes_max": 1 << 32, **limits})
        self._authenticator, self._encoder = authenticator or Authenticator(), TableEncoder()
        self.commit_signal = CommitSignal(-1, self.commit) if delays_commits else None
        self.entries, self.uncommitted, self._tasks = [], [], []
        self._snapshot, self._snapshot_position = [], 0
        self.read_bytes = 1 << 18
        self.restart()

    def restart(self):
        clock = self.create_clock()
        self.backend = LocalBackend(self, clock, self._limits)
        self.state = self.backend.state = StateMachine(self)
        for pieces in self._snapshot:
            blobs = serialization.split_blobs(pieces, 1000)
            stored = serialization.decode(serialization.join_blobs(blobs, serialization.count_bytes(pieces)))
            self.state.restore(ManagedCounter.load(stored), stored["position"])
        for position, data in list(enumerate(self.entries, 1))[self._snapshot_position :]:
            self.state.apply(decode_entry(data), position)
        self.state.position = len(self.entries)
        self.service = Service(self.backend, clock, self._limits)
        self.dispatcher = Dispatcher(self.service)
        self.peer = self.connect()
        self.run_tasks()

    def append(self, entry, done=ignore_result):
        is_stored = isinstance(entry, JournalEntry) or entry.write_count
        data = is_stored and (
            entry.encode() if isinstance(entry, JournalEntry) else self._encoder.encode(entry)
        )
        self.uncommitted.append((entry, data, done))
        if not self.commit_signal:
            self.commit()

    def commit(self):
        while self.uncommitted:
            entry, data, done = self.uncommitted.pop(0)
            if data:
                self.entries.append(data)
                self.state.apply(entry, len(self.entries), done)
            else:
                self.state.execute(entry)

    def get_settled_time(self, now):
        return get_stamp(self.uncommitted[0][0]) if self.uncommitted else now

    def start_soon(self, task, *arguments):
        self._tasks.append(partial(task, *arguments))

    def run_tasks(self):
        while self._tasks:
            trio.run(self._tasks.pop(0))

    def sweep(self, *, eager=True):
        for target in self.state.counters.values():
            self.state.sweep(target, self.get_settled_time(self.service.clock.now()), eager=eager)
        self.run_tasks()

    def take_snapshot(self):
        async def dump():
            async with trio.open_nursery() as nursery:
                self.start_soon = nursery.start_soon
                self._snapshot = [serialization.encode(state) async for state in self.state.dump_counters()]
                del self.start_soon

        self._snapshot_position = len(self.entries)
        trio.run(dump)

    @property
    def snapshot_bytes(self):
        return b"".join(
            bytes(blob) for pieces in self._snapshot for blob in serialization.split_blobs(pieces, 1000)
        )

    def connect(self, peer_type=Peer):
        return peer_type(partial(Session, self.service, self.dispatcher, self._authenticator))

    def run_iteration(self, *peers):
        """Runs nothing in the background. Returns whether there was anything to do."""
        is_busy = [peer.serve(self.read_bytes) for peer in peers]
        self.dispatcher.flush()
        return any(is_busy)

    def run_until_idle(self, *peers):
        """Returns the frames that each peer has received."""
        while True:
            is_busy = self.run_iteration(*peers)
            # Once more, so that later input meets uncommitted writes and held locks.
            is_busy |= self.run_iteration(*peers)
            self.commit()
            self.run_tasks()
            if not (is_busy or any(peer.is_woken for peer in peers)):
                return [peer.take_frames() for peer in peers]

    def exchange(self, *frames, peer=None):
        peer = peer or self.peer
        peer.send(*frames)
        return self.run_until_idle(peer)[0]

    def exchange_concurrently(self, frame_lists):
        """Sends each list on a connection of its own."""
        peers = [self.connect() for _ in frame_lists]
        for peer, frames in zip(peers, frame_lists, strict=True):
            peer.send(*frames)
        return self.run_until_idle(*peers)

    def call(self, method, *required, peer=None, **named):
        ((_, _, error, result),) = self.exchange([0, 1, method, [*required, named]], peer=peer)
        if error:
            raise RefusedError.from_wire(error)
        return result

    def count(self, counter, **named):
        return self.call("count", counter, **named)["count"]
