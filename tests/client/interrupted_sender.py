"""Forks senders, interrupts each with a signal, and prints a line of JSON for each.

python interrupted_sender.py ADDRESS COUNTER HOST ROUNDS
"""

import asyncio
import json
import mmap
import os
import random
import signal
import sys
import time

import trio

from footfall import AsyncClient, Client

EXIT_TIMEOUT_SECONDS = 60

address, counter, host, round_count = sys.argv[1:]
shared = memoryview(mmap.mmap(-1, 16)).cast("q")  # the events of calls that returned, and the reported events


def count_reported(error):
    shared[1] += error.count


def send_blocking(key):
    ff = Client(address, on_error=count_reported, buffer_events_max=buffer_events_max)
    while True:
        ff.add(counter, key)
        shared[0] += 1
        if shared[0] % 1000 == 0:
            ff.count(counter, key=key)


async def send_async(key):
    if host == "trio":  # `sys.exit` inside trio's own scheduler can hang it, with or without a client
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))
    async with AsyncClient(
        address, on_error=count_reported, buffer_events_max=buffer_events_max, timeout=3
    ) as ff:
        while True:
            await ff.add(counter, key)
            shared[0] += 1
            if shared[0] % 1000 == 0:
                await ff.count(counter, key=key)


def repeat_dropped_signal(unraisable):
    """Python discards an exception that a signal handler raises inside a finalizer, such as an import lock's."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt | SystemExit):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    sys.__unraisablehook__(unraisable)


def run_child(key):
    sys.unraisablehook = repeat_dropped_signal
    signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(EXIT_TIMEOUT_SECONDS)  # ends a child that hangs
    if host == "asyncio":
        asyncio.run(send_async(key))
    elif host == "trio":
        trio.run(send_async, key)
    else:
        if host == "gevent":
            from gevent import monkey

            monkey.patch_all()
        send_blocking(key)


generator = random.Random(1)
for key in range(int(round_count)):
    shared[0] = shared[1] = 0
    buffer_events_max = generator.choice([50, 700, 1_000_000])
    if not (child := os.fork()):
        run_child(key)  # never returns: the signal's exception ends the process, through its exit handlers
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while not shared[0] and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(generator.uniform(0, 0.02))
    os.kill(child, generator.choice([signal.SIGTERM, signal.SIGINT]))
    has_hung = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM
    print(
        json.dumps({"key": key, "returned": shared[0], "reported": shared[1], "has_hung": has_hung}),
        flush=True,
    )
