"""Sends requests that were encoded beforehand, and times them."""

import os
import select
import socket
import statistics
import time
from contextlib import contextmanager

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, DRIVER_CORE = CORES[:1], CORES[-1:]


@contextmanager
def pin_to_cores(cores):
    """A process that is started inside keeps these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def time_pipeline(side, requests):
    """Seconds from the first byte sent to the last reply read."""
    unsent, replies = memoryview(requests + side.PING), bytearray()
    with connect(side.port) as connection:
        connection.setblocking(False)
        start_time = time.perf_counter()
        while not replies.endswith(side.PONG):
            readable, writable, _ = select.select([connection], [connection] if unsent else [], [], 600)
            if readable:
                if not (data := connection.recv(1 << 18)):
                    raise ConnectionError(f"{side.name} hung up: {replies[-200:]}")
                replies += data
            elif writable:
                unsent = unsent[connection.send(unsent[: 1 << 20]) :]
            else:
                raise TimeoutError(side.name)
        seconds = time.perf_counter() - start_time
    side.check(replies)
    return seconds


def time_round_trip(connection, request, reply_lines=0):
    start_time = time.perf_counter()
    connection.sendall(request)
    reply = connection.recv(1 << 16)
    while reply.count(b"\n") < reply_lines:
        reply += connection.recv(1 << 16)
    return time.perf_counter() - start_time, reply


def measure_latency_under_ingest(side, query, writes, writes_a_second):
    """The median round trip of a query, while another connection sends the writes at a steady rate."""
    seconds = []
    with connect(side.port) as asking, connect(side.port) as writing:
        start_time = time.perf_counter()
        for number, write in enumerate(writes, 1):
            writing.sendall(write)
            while not seconds or time.perf_counter() < start_time + number / writes_a_second:
                elapsed, reply = time_round_trip(asking, query)
                seconds.append(elapsed)
            side.check(writing.recv(1 << 20) + reply)
    return statistics.median(seconds)


def time_unpipelined_requests(side, requests, connections):
    """Seconds for all requests, with one of them outstanding on each connection."""
    sockets = [connect(side.port) for _ in range(connections)]
    calls = [(connection.recv, connection.send) for connection in sockets] * (len(requests) // connections)
    start_time = time.perf_counter()
    for connection, request in zip(sockets, requests, strict=False):
        connection.send(request)
    for (receive, send), request in zip(calls, requests[connections:], strict=False):
        receive(256)
        send(request)
    replies = [connection.recv(256) for connection in sockets]
    seconds = time.perf_counter() - start_time
    for connection in sockets:
        connection.close()
    side.check(b"".join(replies))
    return seconds
