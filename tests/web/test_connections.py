import socket
from contextlib import ExitStack, suppress

import pytest
import trio
import trio.testing
from starlette.responses import Response

from footfall_server.web.http_connection import HEADER_SECONDS_MAX
from footfall_server.web.listener import CONNECTIONS_MAX, REQUEST_SECONDS_MAX, Listener
from tests.web.support import connect

HEAD = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
LONG_BYTES = 32 << 20  # more than the sockets' buffers hold
MALFORMED = {
    "the TCP protocol": b"\x94\x00\x01\xa4ping\x90",
    "a path that is not text": b"GET /\xff%00 HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a file name with NUL": b"GET /static/%00 HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a host that is not text": b"GET / HTTP/1.1\r\nHost: \xff\r\n\r\n",
    "half a body": HEAD + b"Content-Length: 99\r\n\r\nx",
    "a bad chunk": HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    "two lengths": HEAD + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "a tunnel": b"CONNECT localhost:80 HTTP/1.1\r\n\r\n",
    "no path": b"OPTIONS * HTTP/1.1\r\n\r\n",
    "a bad chunk of a POST": b"POST /api/count HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n",
    "half of a POST": b"POST /api/count HTTP/1.1\r\nContent-Length: 99\r\n\r\n{",
    "a bad upgrade": HEAD + b"Connection: Upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: \xff!\r\n\r\n",
    "bad HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(range(256)),
    "a WebSocket": HEAD
    + b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: eA==\r\n\r\n",
}


@pytest.mark.parametrize("sent", MALFORMED.values(), ids=MALFORMED)
def test_server_survives_malformed_request(site, http, sent):
    with connect(site) as peer, suppress(ConnectionError):
        peer.sendall(sent)
        peer.shutdown(socket.SHUT_WR)
        peer.recv(1000)
    assert http.get("/healthz").text == "ok\n"
    assert "Traceback" not in site.log


def test_endless_headers_are_refused(site):
    with connect(site) as peer:
        peer.sendall(HEAD + b"Padding: " + b"x" * 20_000)
        assert peer.recv(1000).startswith(b"HTTP/1.1 431")


def test_pipelined_requests_are_answered_in_order(site):
    post = b"POST /api/ping HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}"
    with connect(site) as peer:
        peer.sendall(post + HEAD.replace(b"GET", b"HEAD") + b"\r\n" + b"GET /healthz HTTP/1.0\r\n\r\n")
        _, *responses = peer.makefile("rb").read().split(b"HTTP/1.1 200 OK")
    assert [response.partition(b"\r\n\r\n")[2] for response in responses] == [b'"pong"', b"", b"ok\n"]


def test_idle_connection_is_evicted(site, http):
    with ExitStack() as stack:
        busy_peer = stack.enter_context(connect(site))
        busy_peer.sendall(b"POST /api/ping HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        assert busy_peer.recv(1000).startswith(b"HTTP/1.1 100")
        peers = [stack.enter_context(connect(site)) for _ in range(CONNECTIONS_MAX)]
        assert http.get("/healthz").text == "ok\n"
        peers[-1].sendall(HEAD + b"\r\n")
        assert peers[0].recv(1) == b""
        assert peers[-1].recv(1000).startswith(b"HTTP/1.1 200")
        busy_peer.sendall(b"{}")
        assert busy_peer.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.fixture
def listening_socket():
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        yield listening_socket


async def send_request(listening_socket, request=HEAD + b"\r\n"):
    stream = await trio.open_tcp_stream(*listening_socket.getsockname())
    await stream.send_all(request)
    await trio.testing.wait_all_tasks_blocked(0.05)
    return stream


async def count_received_bytes(stream):
    async with stream:
        return sum([len(data) async for data in stream])


async def test_headers_have_a_deadline(nursery, mock_clock, listening_socket):
    nursery.start_soon(Listener(Response(), None).run, listening_socket)
    stream = await send_request(listening_socket, HEAD)
    mock_clock.jump(HEADER_SECONDS_MAX)
    assert await count_received_bytes(stream) == 0


async def test_body_has_a_deadline(nursery, mock_clock, listening_socket):
    async def read_body(scope, receive, send):
        await receive()

    nursery.start_soon(Listener(read_body, None).run, listening_socket)
    stream = await send_request(listening_socket, HEAD + b"Content-Length: 9\r\n\r\n")
    mock_clock.jump(REQUEST_SECONDS_MAX)
    assert await count_received_bytes(stream) == 0


async def test_a_client_that_does_not_read_is_dropped(nursery, mock_clock, listening_socket):
    nursery.start_soon(Listener(Response(bytes(LONG_BYTES)), None).run, listening_socket)
    stream = await send_request(listening_socket)
    mock_clock.jump(REQUEST_SECONDS_MAX)
    await trio.testing.wait_all_tasks_blocked()
    assert 0 < await count_received_bytes(stream) < LONG_BYTES


async def test_a_connection_in_use_outlives_the_deadline(nursery, mock_clock, listening_socket):
    nursery.start_soon(Listener(Response(), None).run, listening_socket)
    async with await send_request(listening_socket) as stream:
        for _ in range(REQUEST_SECONDS_MAX):
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
            mock_clock.jump(2)
            await stream.send_all(HEAD + b"\r\n")
            await trio.testing.wait_all_tasks_blocked(0.002)


async def test_listener_stops_in_mid_reply_and_serves_again_on_the_same_socket(listening_socket):
    for _ in range(2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Listener(Response(bytes(LONG_BYTES)), None).run, listening_socket)
            stream = await send_request(listening_socket)
            nursery.cancel_scope.cancel()
        assert 0 < await count_received_bytes(stream) < LONG_BYTES
