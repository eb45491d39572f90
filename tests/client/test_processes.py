"""Forking, exiting and forgetting to close."""

import gc
import subprocess
import sys
import weakref

import pytest

from footfall import Client
from tests.client.support import wait_until
from tests.support.proxy import find_unused_address

START = "import multiprocessing, os, sys, footfall; address, name = sys.argv[1:]\n"

EXIT = """
footfall.Client(address).add(name, "card")
ff = footfall.Client(address)
ff.add_many(name, ["card"] * 99)
"""

FORK = """
ff = footfall.Client(address)
ff.ping()
for _ in range(4):
    ff.add_many(name, ["card"] * 4)
    ff.add(name, "card")  # still in the buffer at the fork
    if os.fork() == 0:
        for _ in range(20):
            ff.add(name, "card")
        sys.exit()
assert [os.wait()[1] for _ in range(4)] == [0] * 4
"""

# As a server written in C forks. The fallback is for systems without MADV_WIPEONFORK.
FORK_WITHOUT_HOOKS = (
    "import ctypes; os.fork = ctypes.PyDLL(None).fork\n"
    + """
ff = footfall.Client(address)
ff.ping()
ff._driver.wake = lambda: None  # keeps the parent's events in its buffer
while not ff._driver.is_idle:
    os.sched_yield()
for _ in range(20):
    ff.add(name, "card")
for key in range(4):
    if os.fork() == 0:
        for count in range(1, 21):
            ff.add(name, "card")
            assert ff.add(name, key, value=key, windows=[300])[300].sum == count * key
        ff.close()
        os._exit(0)
assert [os.wait()[1] for _ in range(4)] == [0] * 4
"""
)
FORK_WITH_GETPID = "footfall._transport.fork_detection._MADV_WIPEONFORK = -1\n" + FORK_WITHOUT_HOOKS

ABANDONED_LOOP = """
import asyncio
async def main():
    ff = await footfall.AsyncClient(address).__aenter__()
    for _ in range(100):
        await ff.add(name, "card")
asyncio.run(main())
"""

ABANDONED_TRIO_RUN = ABANDONED_LOOP.replace("asyncio", "trio").replace("main())", "main)")

MULTIPROCESSING = """
ff = footfall.Client(address)
ff.add(name, "card")
child = multiprocessing.get_context("fork").Process(target=ff.add_many, args=(name, ["card"] * 99))
child.start()
child.join()
"""


def run_script(script, address, name):
    command = [sys.executable, "-W", "ignore", "-c", START + script, address, name]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "script",
    [EXIT, FORK, FORK_WITHOUT_HOOKS, FORK_WITH_GETPID, ABANDONED_LOOP, ABANDONED_TRIO_RUN, MULTIPROCESSING],
    ids=[
        "exit",
        "fork",
        "fork-without-hooks",
        "fork-with-getpid",
        "abandoned-loop",
        "abandoned-trio-run",
        "multiprocessing",
    ],
)
def test_each_process_sends_its_own_events_before_it_ends(script, server, name):
    with Client(server.address) as ff:
        ff.create(name, kind="events")
        assert run_script(script, server.address, name).stderr == ""
        assert ff.count(name, key="card") == 100


@pytest.mark.parametrize("tls", [False, True])
def test_background_thread_imports_nothing(server, name, tls):
    """A child that is forked during an import inherits a partial module, and can never connect."""
    script = f"""
import contextlib
ff = footfall.Client(address, tls={tls}, timeout=0.5)
modules = set(sys.modules)
ff.record(name, "ann", tags={{"region": "eu"}})
ff.record(name, None)
with contextlib.suppress(footfall.FootfallError):
    ff.close()
print(set(sys.modules) - modules)
"""
    assert run_script(script, server.address, name).stdout == "set()\n"


def test_collecting_one_client_leaves_the_others_open(server, name):
    script = """
import _thread, gc, multiprocessing.util, time
with footfall.Client(address) as old:
    old.ping()
while _thread._count():
    time.sleep(0.001)
ff = footfall.Client(address)
del old
gc.collect()
print(ff.ping())
"""
    assert run_script(script, server.address, name).stdout == "pong\n"


def test_exit_is_bounded_and_says_what_was_lost():
    with find_unused_address() as dead:
        ended = run_script("footfall.Client(address, timeout=0.2).record(name, 'ann')", dead, "c")
    assert "1 event for 'c'" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_forgotten_client_sends_its_events_and_ends_its_thread(server, name):
    with Client(server.address) as ff:
        ff.create(name)
        forgotten = Client(server.address)
        forgotten.record(name, "ann")
        driver = weakref.ref(forgotten._driver)  # its thread keeps it alive
        del forgotten
        wait_until(lambda: (gc.collect(), driver() is None)[1])
        assert ff.count(name) == 1
