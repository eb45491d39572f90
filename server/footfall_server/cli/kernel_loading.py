"""Compiles and loads the kernels without blocking the event loop, which answers `/healthz` meanwhile."""

import gc
import os
import socket
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import trio

from footfall_server.errors import ConfigError
from footfall_server.native.jit import fill_kernel_cache, load_kernels
from footfall_server.native.kernel_cache import get_cache_directory

_SWITCH_SECONDS = 0.0002  # how long a worker thread may keep the interpreter from the loop
_COLLECT_AFTER_OBJECTS = 50_000  # a read decodes thousands of lists, and none is in a cycle


def start_compiler(listeners: Iterable[socket.socket]) -> int:
    """Forks a process that closes `listeners` and fills the cache, and returns its id. Call it before any thread."""
    gc.disable()
    if process_id := os.fork():
        return process_id
    try:
        for listener in listeners:  # it may outlive a server that is stopped early
            listener.close()
        fill_kernel_cache()
    finally:
        os._exit(0)


async def load_compiled_kernels(compiler_process_id: int) -> None:
    await trio.to_thread.run_sync(os.waitpid, compiler_process_id, 0, abandon_on_cancel=True)
    await trio.to_thread.run_sync(load_kernels)
    gc.freeze()
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    gc.enable()
    sys.setswitchinterval(_SWITCH_SECONDS)


def compile_kernels() -> Path:
    """Fills the cache, and returns its directory."""
    directory = get_cache_directory(Path(__file__)).parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise ConfigError(f"cannot write to {directory}: {error.strerror}; set NUMBA_CACHE_DIR") from error
    load_kernels()
    return directory
