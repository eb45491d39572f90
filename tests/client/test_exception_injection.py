"""Raises an exception at each line of the client in turn, or with FOOTFALL_FAULT_ROUNDS at each bytecode."""

import asyncio
import dis
import inspect
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trio

import footfall
from footfall import AsyncClient, Client, FootfallError
from footfall._transport.blocking import BlockingDriver
from tests.client.support import HELLO, ScriptedServer

PACKAGE_DIRECTORY = str(Path(footfall.__file__).parent)
TRACE_EVENT = "opcode" if "FOOTFALL_FAULT_ROUNDS" in os.environ else "line"
REFUSED_USER, INVALID_USER = "refused", 2**70


class InjectedInterrupt(KeyboardInterrupt):
    pass


class DeduplicatingServer(ScriptedServer):
    """Applies each `seq` once, and has a batch limit that makes the client split."""

    def __init__(self):
        super().__init__(self._answer_request, hello=HELLO | {"batch_events_max": 3})
        self.batches = {}

    def _answer_request(self, method, params):
        if method != "record":
            return None, "pong"
        counter, users, named = params
        users = users if isinstance(users, list) else [users]
        self.batches[counter, named["seq"]] = [user for user in users if user != REFUSED_USER]
        positions = [index for index, user in enumerate(users) if user == REFUSED_USER]
        refusals = [{"code": "too_old", "message": "late", "positions": positions}] if positions else []
        return None, {"accepted": len(users) - len(positions), "refused": refusals}

    def list_users(self, counters):
        return [
            user
            for (counter, _), users in self.batches.copy().items()
            if counter in counters
            for user in users
        ]


def is_suspending(frame):
    """An `await` suspends all of its frames at once; Python cannot raise between them."""
    is_coroutine = frame.f_code.co_flags & inspect.CO_COROUTINE
    return is_coroutine and frame.f_code.co_code[frame.f_lasti] == dis.opmap["YIELD_VALUE"]


@contextmanager
def trace_client(on_location):
    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            return None
        frame.f_trace_opcodes = TRACE_EVENT == "opcode"
        if event == TRACE_EVENT and not is_suspending(frame):
            on_location((frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno, frame.f_lasti))
        return trace

    sys.settrace(trace)
    try:
        with suppress(InjectedInterrupt):
            yield
    finally:
        sys.settrace(None)


def list_calls(ff, counters):
    """Returns each call of the scenario with the users that it hands to the client."""
    first, second = counters
    singles = [1, 2, REFUSED_USER, 3, INVALID_USER, 4, 5]
    return [
        (ff.ping, []),
        *[(lambda user=user: ff.record(first, user), [user]) for user in singles],
        (lambda: ff.record(second, 6), [6]),
        (ff.ping, []),
        (lambda: ff.record_many(first, range(10, 22)), list(range(10, 22))),
        *[(lambda user=user: ff.record(second, user), [user]) for user in range(30, 42)],
        (ff.flush, []),
        (lambda: ff.record(first, 50), [50]),
        (ff.close, []),
    ]


def run_blocking(address, counters, on_location, errors, returned_users):
    ff = Client(address, buffer_events_max=10, on_error=errors.append)
    with trace_client(on_location):
        for call, users in list_calls(ff, counters):
            with suppress(footfall.WriteError):
                call()
            returned_users += users
    return ff


def run_on_event_loop(run_loop, address, counters, on_location, errors, returned_users):
    async def main():
        with suppress(FootfallError):
            async with ff:
                for call, users in list_calls(ff, counters):
                    with suppress(footfall.WriteError):
                        await call()
                    returned_users.extend(users)

    ff = AsyncClient(address, buffer_events_max=10, timeout=2, on_error=errors.append)
    with trace_client(on_location):
        run_loop(main)
    return ff


def run_on_asyncio(*arguments):
    return run_on_event_loop(lambda main: asyncio.run(main()), *arguments)


def run_on_trio(*arguments):
    def run_loop(main):
        try:
            trio.run(main)
        except trio.TrioInternalError as error:  # how trio reports an exception in a callback
            if not BaseExceptionGroup("", [error.__cause__]).subgroup(InjectedInterrupt):
                raise

    return run_on_event_loop(run_loop, *arguments)


def connect_if_needed(driver):
    if driver._needs_connection(time.monotonic()):
        driver._run_locked(driver._connect_or_probe())


def is_lock_free(lock):
    if is_acquired := lock.acquire(timeout=20):
        lock.release()
    return is_acquired


@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:coroutine .* was never awaited")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # raised inside a finalizer
@pytest.mark.parametrize("run_scenario", [run_blocking, run_on_asyncio, run_on_trio])
def test_exception_at_any_line_leaves_each_event_in_one_queue_and_no_lock_held(
    run_scenario, monkeypatch, caplog
):
    def check_scenario(index, on_location):
        counters, errors, returned_users = (f"first-{index}", f"second-{index}"), [], []
        driver = run_scenario(server.address, counters, on_location, errors, returned_users)._driver
        assert other_thread.submit(is_lock_free, driver._lock).result()
        driver.close_at_exit()
        applied = server.list_users(counters)
        reported = [(error.code, event["user"]) for error in errors for event in error.events]
        outcomes = Counter(applied + [user for code, user in reported if code != "maybe_applied"])
        assert set(returned_users) <= set(outcomes) | {user for _, user in reported}
        assert max(outcomes.values(), default=1) == max(Counter(reported).values(), default=1) == 1
        assert (driver.state.queue.buffered_event_count, driver.state.queue.pending) == (0, {})

    def make_injector(target):
        def inject(location):
            if location == target:
                injected.append(target)
                raise InjectedInterrupt

        return inject

    caplog.set_level("CRITICAL")
    # The background thread only connects, so that the traced thread does the rest of its work.
    monkeypatch.setattr(BlockingDriver, "_has_background_work", lambda _: False)
    monkeypatch.setattr(BlockingDriver, "_run_sender_iteration", connect_if_needed)
    locations, injected = {}, []
    with DeduplicatingServer() as server, ThreadPoolExecutor(1) as other_thread:
        check_scenario("complete", locations.setdefault)
        for index, target in enumerate(locations):
            try:
                check_scenario(index, make_injector(target))
            except BaseException as error:
                error.add_note(f"injected at {target}")
                raise
    functions = {qualname.rpartition(".")[2] for qualname, *_ in injected}
    assert {"seal_buffers", "split_request", "finish_request", "_advance", "receive_data"} <= functions
    assert len(injected) > 0.8 * len(locations)
