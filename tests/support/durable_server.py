"""A durable server inside the test, on injected time."""

import socket
from contextlib import asynccontextmanager, contextmanager

import trio
import trio.testing

from footfall_protocol.errors import RefusedError
from footfall_server.server import Server, open_on_disk
from tests.support.raw_rpc_client import RawRpcClient


class DurableServer:
    def __init__(self, directory, port):
        self._directory, self.port = directory, port
        self.starts = 0

    @contextmanager
    def open_backend(self, clock, limits):
        with open_on_disk(self._directory, clock, limits) as self.backend:
            self.journal = self.backend._journal
            self.store = self.journal._store
            self.starts += 1
            yield self.backend

    async def call(self, method, *required, **named):
        def call():
            with RawRpcClient(self.port) as wire:
                try:
                    return wire.call(method, *required, **named)
                except RefusedError as error:
                    return error.code

        return await trio.to_thread.run_sync(call)

    async def count(self, counter, **named):
        return (await self.call("count", counter, **named))["count"]


@asynccontextmanager
async def serve_durably(directory, time):
    """`call` returns a refusal's code in place of a result."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        handle = DurableServer(directory, listener.getsockname()[1])
        async with trio.open_nursery() as nursery:
            await nursery.start(Server(listener, handle.open_backend, clock=time.create_clock()).run)
            yield handle
            nursery.cancel_scope.cancel()


async def wait_until(condition, mock_clock, step_seconds=0.1):
    """Advances `mock_clock` until `condition()` is true. Returns the elapsed seconds."""
    for step in range(5000):
        if condition():
            return step * step_seconds
        mock_clock.jump(step_seconds)
        await trio.testing.wait_all_tasks_blocked(0.002)
    raise AssertionError(f"condition() is still false after {5000 * step_seconds:g} s of mock time")
