"""Sends the load over many sockets from one thread, with one request at a time on each."""

import resource
import selectors
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from time import monotonic

import msgpack
import numpy as np

from footfall._encoding.reply_reader import RECEIVE_BYTES
from footfall._state.failover import parse_addresses
from footfall._transport.sockets import create_tls_context, get_would_block_errors, open_connection
from footfall.load.config import LoadConfig
from footfall.load.histogram import LatencyHistogram
from footfall.load.id_batches import IdBatchSource
from footfall.options import Options
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.framing import REPLY, REQUEST, encode_request

_SPARE_FILE_COUNT = 64
_QUERIED_KEYS_MAX = 1000
# Replies are read after this many sends, so that their latency does not include a long round of sends.
_SENDS_PER_ITERATION = 64
_SELECT_SECONDS_MAX = 0.1
_SELECT_RESOLUTION_SECONDS = 0.001


@dataclass(slots=True)
class _Connection:
    stream: socket.socket
    latencies: LatencyHistogram  # where the request in flight is recorded
    started_at: float = 0.0
    unsent: bytes | memoryview = b""
    received: bytes = b""
    is_blocked: bool = False


class LoadGenerator:
    def __init__(self, config: LoadConfig, id_source: IdBatchSource, counter: str, options: Options) -> None:
        self.writes, self.queries = LatencyHistogram(), LatencyHistogram()
        self.seconds = 0.0
        self._config, self._id_source, self._counter, self._options = config, id_source, counter, options
        self._tls = create_tls_context(options.tls)
        self._would_block = get_would_block_errors(self._tls)
        self._selector = selectors.DefaultSelector()
        self._idle: deque[_Connection] = deque()
        self._pack = msgpack.Packer().pack
        self._request_count = 0
        if config.kind == "events":
            keys = id_source.list_ids(np.arange(min(config.users, _QUERIED_KEYS_MAX)))
            self._query_frames = [encode_request(0, "stats", [counter, key]) for key in keys]
        else:
            self._query_frames = [encode_request(0, "count", [counter])]

    def run(self, on_progress: Callable[[float, int], object]) -> None:
        """Calls `on_progress` each second with the time so far and the events acknowledged."""
        try:
            with ExitStack() as exit_stack:
                exit_stack.enter_context(self._selector)
                self._open_connections(exit_stack)
                self._run_loop(on_progress)
        except OSError as error:
            raise FootfallError(ErrorCode.UNAVAILABLE, f"a connection failed: {error}") from None

    def _open_connections(self, exit_stack: ExitStack) -> None:
        _raise_file_limit(self._config.connections + _SPARE_FILE_COUNT)
        addresses = parse_addresses(self._options.address)
        for number in range(self._config.connections):
            address = addresses[number % len(addresses)]
            stream, hello = open_connection(address, self._options.timeout, self._tls, self._options.token)
            connection = _Connection(exit_stack.enter_context(stream), self.writes)
            if self._config.batch > hello["batch_events_max"]:
                problem = f"--batch {self._config.batch:,} exceeds the server's limit"
                raise RefusedError(
                    ErrorCode.TOO_LARGE, f"{problem}; pass at most {hello['batch_events_max']}"
                )
            self._selector.register(stream, selectors.EVENT_READ, connection)
            self._idle.append(connection)

    def _run_loop(self, on_progress: Callable[[float, int], object]) -> None:
        config = self._config
        interval = config.batch * (1 - config.queries) / config.rate if config.rate else 0
        now = start = received_at = reported_at = monotonic()
        end = start + config.duration
        while now < end or len(self._idle) < config.connections:
            if len(self._idle) == config.connections:
                received_at = now
            elif now - received_at > self._options.timeout:
                raise FootfallError(ErrorCode.UNAVAILABLE, f"no answer in {self._options.timeout:g} s")
            select_timeout = self._send_due_requests(start, end, interval)
            for key, events in self._selector.select(select_timeout):
                received_at = now
                if events & selectors.EVENT_WRITE:
                    self._write_unsent(key.data)
                if events & selectors.EVENT_READ:
                    self._read_reply(key.data)
            now = monotonic()
            if now - reported_at >= 1:
                reported_at = now
                on_progress(now - start, len(self.writes) * config.batch)
        self.seconds = now - start

    def _send_due_requests(self, start: float, end: float, interval: float) -> float:
        """Sends the requests that are due, `interval` seconds apart. Returns the timeout for `select`."""
        for _ in range(_SENDS_PER_ITERATION):
            now, due = monotonic(), start + self._request_count * interval
            if not self._idle or (now >= end and self._request_count):
                return _SELECT_SECONDS_MAX if len(self._idle) < self._config.connections else 0
            if due > now:
                # The selector rounds its wait up, which would be charged to the server.
                return min(min(due, end) - now - 2 * _SELECT_RESOLUTION_SECONDS, _SELECT_SECONDS_MAX)
            self._send_request(self._idle.popleft(), due if interval else now)
        return 0

    def _send_request(self, connection: _Connection, started_at: float) -> None:
        self._request_count += 1
        query_count = self._request_count - 1 - self._id_source.sent_batch_count
        if query_count + 1 <= self._request_count * self._config.queries:
            connection.latencies = self.queries
            connection.unsent = self._query_frames[query_count % len(self._query_frames)]
        else:
            method = "add" if self._config.kind == "events" else "record"
            params = (self._counter, self._id_source.get_next_batch())
            connection.latencies = self.writes
            connection.unsent = self._pack((REQUEST, 0, method, params))
        connection.started_at = started_at
        self._write_unsent(connection)

    def _write_unsent(self, connection: _Connection) -> None:
        with suppress(*self._would_block):
            sent_size = connection.stream.send(connection.unsent)
            connection.unsent = memoryview(connection.unsent)[sent_size:] or b""
        if connection.is_blocked != bool(connection.unsent):
            connection.is_blocked = bool(connection.unsent)
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.is_blocked else 0)
            self._selector.modify(connection.stream, events, connection)

    def _read_reply(self, connection: _Connection) -> None:
        try:
            data = connection.stream.recv(RECEIVE_BYTES)
        except self._would_block:
            return
        if not data:
            raise FootfallError(ErrorCode.UNAVAILABLE, "the server closed a connection")
        try:
            # An Unpacker for each connection would take 40 kB.
            frame = msgpack.unpackb(connection.received + data)
        except ValueError:
            connection.received += data
            return
        if frame[0] != REPLY or frame[2]:
            raise RefusedError.from_wire(frame[2] if frame[0] == REPLY else frame[2][0])
        if connection.latencies is self.writes and (refused := frame[3]["refused"]):
            raise RefusedError(refused[0]["code"], refused[0]["message"])
        connection.received = b""
        connection.latencies.add(monotonic() - connection.started_at)
        self._idle.append(connection)


def _raise_file_limit(file_count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < file_count:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (file_count, hard))
        except ValueError, OSError:
            problem = f"{file_count:,} open files are required and the system allows {hard:,}"
            raise RefusedError(
                ErrorCode.TOO_LARGE, f"{problem}; raise `ulimit -Hn` or lower --connections"
            ) from None
