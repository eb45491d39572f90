"""Footfall nodes inside the test's process, on one clock that the test moves."""

import queue
import socket
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import trio

from footfall_protocol.errors import RefusedError
from footfall_server.cluster.node import open_in_cluster
from footfall_server.cluster.recovery import recover_partitions
from footfall_server.cluster.routing.partitioner import get_partition
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.errors import ConfigError
from footfall_server.limits import Limits
from footfall_server.server import Server
from tests.cluster.processes import HOLDINGS, PARTITION_COUNT
from tests.support.in_process_server import FakeTime
from tests.support.raw_rpc_client import RawRpcClient


def get_users_in_partition(partition, count=1):
    return [user for user in range(40 * count) if get_partition(user, PARTITION_COUNT) == partition][:count]


def get_error_code(call, *required, **named):
    """Returns the code of the error that `call` raises, or None."""
    try:
        call(*required, **named)
    except RefusedError as error:
        return error.code
    return None


def get_count(wire, counter):
    """Returns None if the query is refused as unavailable."""
    try:
        return wire.call("count", counter)["count"]
    except RefusedError as error:
        if error.code != "unavailable":
            raise
        return None


def wait_for_count(wire, counter):
    """Returns the first answer that is not a refusal."""
    return wait_until(lambda: (count := get_count(wire, counter)) is not None and [count], seconds=60)[0]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


class Nodes:
    """`nodes[n]` is a connection to node n, and `backends[n]` is the node itself."""

    def __init__(
        self,
        urls,
        snapshot_bytes=1 << 30,
        *,
        name=None,
        autostart=True,
        partition_count=PARTITION_COUNT,
        **limits,
    ):
        self.settings = ClusterSettings(
            urls, name or uuid.uuid4().hex[:12], partition_count, (), len(urls), snapshot_bytes
        )
        self._limits, self._autostart = Limits(**limits), autostart
        self._time = FakeTime()
        self._running, self._wires, self.backends = {}, {}, {}

    def __enter__(self):
        ready = queue.Queue()

        async def serve():
            async with trio.open_nursery() as self._nursery:
                ready.put(trio.lowlevel.current_trio_token())
                await trio.sleep_forever()

        self._thread = threading.Thread(target=trio.run, args=[serve], daemon=True)
        self._thread.start()
        self._token = ready.get()
        if self._autostart:
            self.start_all()
        return self

    def start_all(self):
        for number in range(len(HOLDINGS)):
            self.start(number)

    def stop_all(self):
        for number in list(self._running):
            self.stop(number)

    def get_startup_error(self, **options):
        with pytest.raises(ExceptionGroup) as raised:
            self.start(3, held=(0,), **options)
        assert raised.group_contains(ConfigError)
        return repr(raised.value)

    def recover(self, *partitions, accepts_loss=False):
        """Returns what the command prints."""
        lines = []
        try:
            trio.run(recover_partitions, self.settings, partitions, accepts_loss, lines.append)
        except* ConfigError as errors:
            lines.append(repr(errors))
        return "\n".join(lines)

    def get_data_loss(self, number, partition):
        return self[number].call("info")["partitions"][partition].get("data_loss")

    def __exit__(self, *_):
        self.stop_all()
        self.run_sync(self._nursery.cancel_scope.cancel)
        self._thread.join()

    def __getitem__(self, number):
        return self._wires[number]

    def run(self, function, *arguments):
        """Runs an async function on the nodes' loop."""
        return trio.from_thread.run(function, *arguments, trio_token=self._token)

    def run_sync(self, function, *arguments):
        return trio.from_thread.run_sync(function, *arguments, trio_token=self._token)

    @property
    def time(self):
        return self._time.time

    @time.setter
    def time(self, seconds):
        self.run_sync(setattr, self._time, "time", seconds)

    def start(self, number, held=None, clock=None):
        """Starts node `number` with no state but what NATS has."""
        listener, scope, ended = socket.create_server(("127.0.0.1", 0)), trio.CancelScope(), trio.Event()
        settings = replace(self.settings, held=held or HOLDINGS[number])
        server = Server(
            listener,
            partial(open_in_cluster, settings),
            limits=self._limits,
            clock=clock or self._time.create_clock(),
        )

        async def serve(task_status):
            with listener, scope:
                await server.run(task_status=task_status)
            ended.set()

        self.backends[number] = self.run(self._nursery.start, serve).backend
        self._running[number] = scope, ended, listener.getsockname()[1]
        self._wires[number] = RawRpcClient(self.get_port(number))

    def get_port(self, number):
        return self._running[number][2]

    def stop(self, number):
        scope, ended, _ = self._running.pop(number)

        async def stop():
            scope.cancel()
            await ended.wait()

        self._wires.pop(number).socket.close()
        self.run(stop)

    @contextmanager
    def connect_sender(self, number, name):
        with RawRpcClient(self.get_port(number)) as wire:
            wire.call("hello", sender=name)
            yield wire

    def get_stream_name(self, partition):
        return f"footfall_{self.settings.name}_{partition}"
