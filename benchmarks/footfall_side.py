"""Footfall's way of doing each piece of work. `redis_side` has the same methods."""

import time
from contextlib import contextmanager

import msgpack
import psutil
import trio

from benchmarks.driver import connect, time_round_trip
from benchmarks.workload import BUCKET_SECONDS
from footfall import AsyncClient, Client
from footfall_protocol.framing import wrap_packed
from tests.support.processes import BIN, ServerProcess
from tests.support.raw_rpc_client import RawRpcClient


def encode_frame(method, *required, **named):
    return msgpack.packb([0, 1, method, [*required, named] if named else required])


class FootfallSide:
    PING, PONG = encode_frame("ping"), b"\xa4pong"

    def __init__(self, name="footfall", *, packs=True, program=BIN / "footfall-server"):
        self._program = program
        self.name, self.recipe, self._packs = name, name, packs

    @contextmanager
    def run_server(self, data=None):
        start_time = time.perf_counter()
        with ServerProcess(data=data, program=[self._program]) as server, RawRpcClient(server.port) as rpc:
            self.start_seconds = time.perf_counter() - start_time
            self.port, self.address, self.call = server.port, server.address, rpc.call
            self.process = psutil.Process(server.process.pid)
            yield

    def check(self, replies):
        unpacker = msgpack.Unpacker(max_buffer_size=0)
        unpacker.feed(replies)
        for _, _, error, result in unpacker:
            assert error is None, error
            assert not (isinstance(result, dict) and result.get("refused")), result

    def create(self, kind):
        self.call("create", kind, kind=kind, **({"window": 3600} if kind == "fixed" else {}))

    def _encode_column(self, values):
        if len(values) > 1 and values[0] == values[-1] and (values == values[0]).all():
            return values[:1].tolist()[0]
        return wrap_packed(msgpack.packb(values.tolist())) if self._packs else values.tolist()

    def write(self, kind, ids, times, keys, first):
        ids = wrap_packed(msgpack.packb(ids.tolist())) if self._packs else ids.tolist()
        named = {"at": self._encode_column(times)} | (
            {} if keys is None else {"key": self._encode_column(keys)}
        )
        return encode_frame("add" if kind == "events" else "record", kind, ids, **named)

    def write_one(self, user, time, *, stamped=True):
        """The server stamps it, unless the sender's time is to count."""
        return encode_frame("record", "fixed", user, **({} if stamped else {"at": time}))

    def encode_count(self, kind, since, until):
        return (
            encode_frame("count", kind, window=until - since)
            if kind == "sketch"
            else encode_frame("count", kind)
        )

    def count(self, kind, since, until, key=None):
        span = {} if kind == "fixed" else {"since": since, "until": until}
        return self.call("count", kind, key=key, **span)["count"]

    def count_ranges(self, starts, length, members):
        """The seconds and the answer for each range, by way of counting."""
        with connect(self.port) as connection:
            requests = [
                encode_frame("count", "buckets", since=start, until=start + length * BUCKET_SECONDS)
                for start in starts
            ]
            timed = [time_round_trip(connection, request) for request in requests]
        results = [(seconds, msgpack.unpackb(reply)[3]["count"]) for seconds, reply in timed]
        return {"union": results, "bitmaps": results}

    def record_each(self, users):
        with Client(self.address) as client:
            for user in users:
                client.record("fixed", user)
            client.flush()

    def record_each_async(self, users):
        async def send():
            async with AsyncClient(self.address) as client:
                for user in users:
                    await client.record("fixed", user)
                await client.flush()

        trio.run(send)
