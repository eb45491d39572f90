"""Real sockets on a server that runs inside the test, so that its deadlines can be reached on a mock clock."""

import socket
import threading
from contextlib import asynccontextmanager
from functools import partial

import msgpack
import pytest
import trio

from footfall_server.auth import Authenticator
from footfall_server.engine import local_backend
from footfall_server.limits import Limits
from footfall_server.native.work_budget import check_budget
from footfall_server.server import Server, open_in_memory, open_on_disk
from tests.support.in_process_server import encode_command, encode_frames


class Peer:
    def __init__(self, stream):
        self.stream, self._unpacker = stream, msgpack.Unpacker()

    async def send(self, *frames):
        await self.stream.send_all(encode_frames(frames))

    async def receive(self):
        while (frame := next(self._unpacker, None)) is None:
            if not (data := await self.stream.receive_some()):
                return None
            self._unpacker.feed(data)
        return frame

    async def call(self, method, *params):
        await self.send([0, 1, method, params])
        _, _, error, result = await self.receive()
        assert error is None
        return result

    async def read_closing_reason(self):
        _, _, (reason,) = await self.receive()
        assert await self.receive() is None
        return reason


@asynccontextmanager
async def run_server(authenticator=None, open_backend=open_in_memory, **limits):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        authenticator = authenticator or Authenticator()
        server = Server(listener, open_backend, limits=Limits(**limits), authenticator=authenticator)
        streams = []

        async def connect():
            streams.append(await trio.open_tcp_stream(*listener.getsockname()))
            return Peer(streams[-1])

        async with trio.open_nursery() as nursery:
            await nursery.start(server.run)
            yield connect
            nursery.cancel_scope.cancel()
        for stream in streams:
            stream.socket.close()


async def test_a_frame_has_a_deadline_and_an_idle_connection_has_none(mock_clock):
    async with run_server() as connect:
        idle, slow, steady = await connect(), await connect(), await connect()
        ping = msgpack.packb([0, 1, "ping", []])
        await slow.send(ping[:3])
        await steady.send(ping[:3])
        for _ in range(4):
            await steady.send(ping[3:] + ping[:3])
            assert (await steady.receive())[3] == "pong"
            mock_clock.jump(20)
        assert (await slow.read_closing_reason()).startswith("too_slow")
        assert await idle.call("ping") == "pong"


async def test_unauthenticated_connection_times_out_and_is_evicted_first(mock_clock):
    async with run_server(Authenticator("secret"), connections_max=2) as connect:
        first, second, authenticated = await connect(), await connect(), await connect()
        await authenticated.call("hello", {"token": "secret"})
        assert await first.receive() is None
        mock_clock.jump(6)
        assert (await second.read_closing_reason()).startswith("unauthorized")
        assert await authenticated.call("ping") == "pong"


@pytest.mark.parametrize(
    ("first_command", "first_reply", "error"),
    [("AUTH secret", b"+OK", b"-too_slow "), ("PING", b"-NOAUTH", b"-unauthorized ")],
)
async def test_unfinished_resp_command_times_out(mock_clock, first_command, first_reply, error):
    async with run_server(Authenticator("secret")) as connect:
        peer, other = await connect(), await connect()
        await other.call("hello", {"token": "secret"})
        await peer.send(encode_command(first_command))
        assert (await peer.stream.receive_some()).startswith(first_reply)
        await peer.send(encode_command("FF.COUNT c")[:-3])
        for _ in range(2):  # the server has then read the fragment
            await other.call("ping")
        mock_clock.jump(31)
        assert (await peer.stream.receive_some()).startswith(error)
        assert await peer.stream.receive_some() == b""


async def test_connections_are_bounded():
    async with run_server(connections_max=1) as connect:
        first, second = await connect(), await connect()
        assert (await second.read_closing_reason()).startswith("too_large")
        assert await first.call("ping") == "pong"


async def test_an_oversized_frame_is_refused_with_its_reason():
    async with run_server(frame_bytes_max=10_000) as connect:
        peer = await connect()
        await peer.send([0, 1, "record", ["c", "x" * 3_000_000]])
        assert (await peer.read_closing_reason()).startswith("too_large")


async def test_replies_reach_a_peer_that_has_finished_sending():
    async with run_server() as connect:
        peer = await connect()
        await peer.send(
            [0, 1, "create", ["c"]],
            *([0, n, "record", ["c", n]] for n in range(5000)),
            [0, 2, "count", ["c"]],
        )
        await peer.stream.send_eof()
        replies = [await peer.receive() for _ in range(5003)]
        assert (replies[-2][3]["count"], replies[-1]) == (5000, None)


async def create_large_counter(connect):
    peer = await connect()
    await peer.call("create", "c")
    await peer.call("record", "c", [f"{n:0500}" for n in range(1000)])
    return peer


async def test_a_peer_that_stops_reading_slows_only_itself():
    async with run_server() as connect:
        other, stalled = await create_large_counter(connect), await connect()
        await stalled.send(*([0, n, "users", ["c"]] for n in range(100)), [0, 100, "drop", ["c"]])
        for _ in range(200):
            assert (await other.call("count", "c"))["count"] == 1000
        assert [(await stalled.receive())[1] for _ in range(101)] == list(range(101))


@pytest.mark.parametrize("limit", ["total_input_bytes_max", "total_output_bytes_max"])
async def test_exceeding_a_total_limit_closes_the_largest_holder(limit):
    async with run_server(**{limit: 2_200_000}) as connect:
        other = await create_large_counter(connect)
        for _ in range(3):
            holder = await connect()
            await holder.send(
                b"\xc6\x00\x10\x00\x00" + bytes(400_000)
                if "input" in limit
                else msgpack.packb([0, 1, "users", ["c"]]) * 50
            )
        with trio.fail_after(30):
            while not (info := await other.call("info"))["refused"]:
                pass
        assert list(info["refused"]) == ["too_large"]
        assert info["connections"] < 4


async def test_many_writers_are_throttled_and_not_closed(tmp_path):
    async def write(peer, number):
        for batch in range(5):
            await peer.call("record", "c", [f"{number}-{batch}-{n:0100}" for n in range(100)])

    async with run_server(
        open_backend=partial(open_on_disk, tmp_path), total_input_bytes_max=100_000
    ) as connect:
        peers = [await connect() for _ in range(60)]
        await peers[0].call("create", "c")
        async with trio.open_nursery() as nursery:
            for number, peer in enumerate(peers):
                nursery.start_soon(write, peer, number)
        assert (await peers[0].call("count", "c"))["count"] == 30_000


async def test_concurrent_connections_lose_nothing():
    async def send(connect, number):
        peer = await connect()
        await peer.send(*([2, "add", ["e", "k", {"value": number}]] for _ in range(200)))
        await peer.call("add", "e", ["k"] * 90_000 if number == 7 else [])

    async with run_server() as connect:
        peer = await connect()
        await peer.call("create", "e", {"kind": "events"})
        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(send, connect, number)
        (stats,) = await peer.call("stats", "e", "k")
        assert (stats["count"], stats["sum"]) == (100_000, 200 * sum(range(50)))


async def test_a_busy_counter_leaves_input_budget_for_the_others(monkeypatch):
    may_finish = threading.Event()

    def compute_slowly(*_):
        check_budget(10**12)
        return may_finish.wait(60)

    async def write(peer, number):
        await peer.call("record", "busy", [f"{number}-{n:0100}" for n in range(1000)])

    monkeypatch.setitem(local_backend._QUERIES, "series", compute_slowly)
    async with run_server(total_input_bytes_max=8_000_000) as connect, trio.open_nursery() as nursery:
        other, reader, writers = await connect(), await connect(), [await connect() for _ in range(80)]
        for name in ("busy", "other"):
            await other.call("create", name)
        await reader.send([0, 1, "series", ["busy"]])
        await other.call("ping")
        try:
            for number, peer in enumerate(writers):
                nursery.start_soon(write, peer, number)
            for user in range(300):
                await other.call("record", "other", user)
            assert (await other.call("count", "other"))["count"] == 300
        finally:
            may_finish.set()
        assert (await reader.receive())[3] is True  # it did not time out
