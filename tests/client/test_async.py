"""AsyncClient's cancellation, `async with` block and event loop checks."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from footfall import AsyncClient, Client, RefusedError, RefusedWriteError


@pytest.fixture(params=["trio", "asyncio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


@pytest.fixture
def observer(server, name):
    with Client(server.address) as client:
        client.create(name, kind="events")
        yield client


def test_cancelled_calls_leave_the_client_usable(run, server, observer, name):
    async def main():
        async with AsyncClient(server.address) as ff:
            for iteration in range(1, 41):
                await ff.add(name, "card")
                with anyio.move_on_after(iteration * 0.00002):
                    await ff.counters()
                assert await ff.count(name, key="card") == iteration

    run(main)


def test_a_cancelled_block_still_flushes(run, server, observer, name):
    async def main():
        with anyio.CancelScope() as scope:
            async with AsyncClient(server.address) as ff:
                await ff.add(name, "card")
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught

    run(main)
    assert observer.count(name, key="card") == 1


def test_asyncios_own_cancellation_still_flushes(server, observer, name):
    async def main():
        async with asyncio.timeout(0), AsyncClient(server.address) as ff:
            await ff.add(name, "card")
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert observer.count(name, key="card") == 1


def test_errors_leave_the_block_unwrapped(run, server, name):
    async def main():
        with pytest.raises(RefusedWriteError, match="no_such_counter"):
            async with AsyncClient(server.address) as ff:
                await ff.record(name, "ann")
        with pytest.raises(KeyError):
            async with AsyncClient(server.address):
                raise KeyError

    run(main)


def test_a_tight_loop_lets_the_sender_run(run, server, observer, name):
    async def main():
        async with AsyncClient(server.address, buffer_events_max=1000) as ff:
            for _ in range(20_000):
                await ff.add(name, "card")

    run(main)
    assert observer.count(name, key="card") == 20_000


def test_call_outside_async_with_is_refused(run, server):
    async def main():
        with pytest.raises(RefusedError, match="async with"):
            await AsyncClient(server.address).record("c", "ann")

    run(main)


@pytest.mark.parametrize("is_flushing", [False, True], ids=["in-block", "leaving-block"])
def test_background_task_flushes_when_asyncio_run_returns(server, observer, name, is_flushing):
    async def send_events(has_sent):
        async with AsyncClient(server.address) as ff:
            for _ in range(100):
                await ff.add(name, "card")
            has_sent.set()
            if not is_flushing:
                await asyncio.Event().wait()

    async def main():
        has_sent = asyncio.Event()
        tasks.append(asyncio.create_task(send_events(has_sent)))
        await has_sent.wait()

    tasks = []
    asyncio.run(main())
    assert (observer.count(name, key="card"), tasks[0].cancelled()) == (100, True)


@pytest.mark.parametrize("second_backend", ["trio", "asyncio"])
def test_second_event_loop_gets_an_error_that_names_the_cause(run, server, observer, name, second_backend):
    async def use_from_second_loop(ff):
        for call in (ff.ping, ff.flush, ff.close, lambda: ff.add(name, "card")):
            with pytest.raises(RefusedError, match=r"wrong_loop.*another event loop"):
                await call()

    async def main():
        async with AsyncClient(server.address) as ff:
            await ff.add(name, "card")
            with ThreadPoolExecutor(1) as pool:
                pool.submit(anyio.run, use_from_second_loop, ff, backend=second_backend).result()

    run(main)
    assert observer.count(name, key="card") == 1


def test_other_threads_can_submit_calls_to_the_clients_loop(server, observer, name):
    async def main():
        loop = asyncio.get_running_loop()
        async with AsyncClient(server.address) as ff:
            await asyncio.to_thread(
                lambda: asyncio.run_coroutine_threadsafe(ff.add(name, "card"), loop).result()
            )

    asyncio.run(main())
    assert observer.count(name, key="card") == 1


def test_awaited_methods_are_coroutine_functions():
    for method in ("record", "add", "count", "flush", "close", "info"):
        assert inspect.iscoroutinefunction(getattr(AsyncClient, method))
        assert not inspect.iscoroutinefunction(getattr(Client, method))
    assert not inspect.iscoroutinefunction(AsyncClient.declare)
