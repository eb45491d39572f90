from itertools import pairwise

import pytest

from tests.support.durable_server import serve_durably, wait_until
from tests.support.in_process_server import FakeTime, InProcessServer

YEAR = 365 * 86400


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
@pytest.mark.parametrize("step", [-YEAR, -3600, -2, 2, 3600, YEAR])
def test_a_brief_step_erases_nothing_and_expiry_goes_on(kind, step):
    server = InProcessServer()
    server.call("create", "c", kind=kind)
    server.call("record", "c", "ann")
    counts = []
    for server.error, seconds, user in (
        (step, 60, "bob"),
        (step, 60, "bob"),
        (0, 60, "cid"),
        (step, 150, "cid"),
    ):
        server.time += seconds
        server.sweep()
        server.call("record", "c", user)
        counts.append(server.count("c"))
    assert counts == [2, 2, 3, 2]


@pytest.mark.parametrize("step", [-600, 3600])
def test_a_lasting_step_is_followed_without_running_backwards(step):
    time = FakeTime()
    clock, readings = time.create_clock(), []
    time.error = step
    for _ in range(300):
        time.time += 60
        readings.append(clock.now())
    assert all(later - earlier >= 57 * 10**6 for earlier, later in pairwise(readings))
    assert readings[-1] == clock.get_system_time()


async def serve_with_one_user(directory, time):
    async with serve_durably(directory, time) as server:
        await server.call("create", "c", kind="fixed")
        await server.call("record", "c", "ann")


async def test_users_expire_during_downtime(tmp_path):
    time = FakeTime()
    await serve_with_one_user(tmp_path, time)
    time.time += 400
    async with serve_durably(tmp_path, time) as server:
        assert await server.count("c") == 0


async def test_a_step_back_across_a_restart(tmp_path):
    time = FakeTime()
    await serve_with_one_user(tmp_path, time)
    time.error = -3600
    async with serve_durably(tmp_path, time) as server:
        time.time += 200
        assert (await server.call("record", "c", "bob"))["accepted"] == 1
        assert await server.count("c") == 2
    time.time += 150
    async with serve_durably(tmp_path, time) as server:
        assert await server.count("c") == 1


async def test_restart_during_an_ignored_clock_step_erases_nothing(tmp_path):
    time = FakeTime()
    async with serve_durably(tmp_path, time) as server:
        await server.call("create", "c", kind="fixed")
        time.error = YEAR
        await server.call("record", "c", "ann")
    time.time += 10
    async with serve_durably(tmp_path, time) as server:
        assert await server.count("c") == 1


@pytest.mark.parametrize("stopped", [False, True])
async def test_a_clock_that_was_ahead_at_start_up_and_comes_back(tmp_path, mock_clock, stopped):
    time = FakeTime()
    await serve_with_one_user(tmp_path, time)
    time.time, time.error = time.time + 10, YEAR
    async with serve_durably(tmp_path, time) as server:
        await server.call("record", "c", "bob")
        await server.backend.sweep()
        time.time += 20
        if not stopped:
            time.error = 0
            await wait_until(lambda: server.starts == 2, mock_clock)
            assert await server.count("c") == 2
    time.error = 0
    async with serve_durably(tmp_path, time) as server:
        assert await server.count("c") == 2
        assert await server.call("last_seen", "c", "bob") == time.time - 20
        time.time += 275
        assert await server.count("c") == 1
