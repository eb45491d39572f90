"""Passes callbacks between trio and an asyncio loop in another thread, in batches.

Waking the other thread is a system call and a handover of the GIL. So each side does that once for each pass of its
scheduler, which also lets nats-py send the messages of all partitions in one write.
"""

import asyncio
from collections.abc import Callable

import trio

type Callback = Callable[[], object]


class ThreadBridge:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._token = loop, trio.lowlevel.current_trio_token()
        self._asyncio_callbacks: list[Callback] = []
        self._trio_callbacks: list[Callback] = []
        self._wakeup = trio.Event()

    def call_on_asyncio(self, callback: Callback) -> None:
        """Call it on trio. The callbacks run in order, while `run` does."""
        self._asyncio_callbacks.append(callback)
        self._wakeup.set()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            await trio.lowlevel.checkpoint()  # so that the other tasks of this pass add theirs
            callbacks, self._asyncio_callbacks, self._wakeup = self._asyncio_callbacks, [], trio.Event()
            self._loop.call_soon_threadsafe(_run_callbacks, callbacks)

    def call_on_trio(self, callback: Callback) -> None:
        """Call it on asyncio."""
        if not self._trio_callbacks:
            self._loop.call_soon(self._forward_to_trio)
        self._trio_callbacks.append(callback)

    def _forward_to_trio(self) -> None:
        callbacks, self._trio_callbacks = self._trio_callbacks, []
        self._token.run_sync_soon(_run_callbacks, callbacks)


def _run_callbacks(callbacks: list[Callback]) -> None:
    for callback in callbacks:
        callback()
