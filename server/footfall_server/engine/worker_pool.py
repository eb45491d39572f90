"""The threads that run long work on counters. They yield to the event loop when the cores are busy.

They are not trio's, because a priority cannot be raised again, and trio's threads also hold the store's lock.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import trio

_THREADS_MAX, _NICENESS = 40, 10


def _lower_priority() -> None:
    if sys.platform == "linux":  # elsewhere a priority is the whole process's
        with suppress(OSError):
            os.nice(_NICENESS)


_executor = ThreadPoolExecutor(_THREADS_MAX, "long-work", _lower_priority)


async def run_in_worker[T](work: Callable[[], T]) -> T:
    """Once `work` has started, a cancellation waits for its end."""
    await trio.lowlevel.checkpoint_if_cancelled()
    finished, token = trio.Event(), trio.lowlevel.current_trio_token()
    future = _executor.submit(work)
    future.add_done_callback(lambda _: token.run_sync_soon(finished.set))
    with trio.CancelScope(shield=True):
        await finished.wait()
    return future.result()
