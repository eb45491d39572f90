"""Each counter's lock. Jobs get it in the order of asking, which for writes is the journal's order."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import trio

from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_server.engine.callbacks import Done, IsAbandoned, log_internal_error
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.worker_pool import run_in_worker
from footfall_server.native.work_budget import WorkBudgetExceeded, check_budget, run_within_budget

_OVER_BUDGET = sentinel("_OVER_BUDGET")
_JOB_NS = 20_000


class _Job(NamedTuple):
    work: Callable[[], object]
    done: Done
    is_abandoned: IsAbandoned | None


class LockScheduler:
    """What the locks of all counters share."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery, self.held_count = nursery, 0
        self.step_lock = trio.StrictFIFOLock()  # so that one pass of the scheduler runs one counter's step


class CounterLock:
    """A short job on a free lock runs at once, on the event loop. A long one holds the lock from a worker thread."""

    def __init__(self, managed: ManagedCounter, scheduler: LockScheduler) -> None:
        self._managed, self._scheduler = managed, scheduler
        self._queue: deque[_Job] = deque()  # the holder first

    def run(self, work: Callable[[], object], done: Done, is_abandoned: IsAbandoned | None = None) -> None:
        """`work` is called again, in a thread, if it raises WorkBudgetExceeded."""
        if (
            not self._queue
            and (result := run_within_budget(partial(_attempt_work, work))) is not _OVER_BUDGET
        ):
            done(result)
        else:
            self.enqueue(work, done, is_abandoned)

    def enqueue(
        self, work: Callable[[], object], done: Done, is_abandoned: IsAbandoned | None = None
    ) -> None:
        """As `run`, but never runs `work` before it returns."""
        if not self._queue:
            self._managed.is_locked = True
            self._scheduler.held_count += 1
            self._scheduler.nursery.start_soon(self._serve_queue)
        self._queue.append(_Job(work, done, is_abandoned))

    async def _serve_queue(self) -> None:
        while True:
            async with self._scheduler.step_lock:
                results = run_within_budget(self._attempt_jobs)
            if not results:
                results = [await run_in_worker(partial(_attempt_work, self._queue[0].work))]
            jobs = [self._queue[index] for index in range(len(results))]
            for job, result in zip(jobs, results, strict=True):
                job.done(result)  # while the lock is held, so that what it starts is queued behind the rest
                self._queue.popleft()
            if not self._queue:
                self._managed.is_locked = False
                self._scheduler.held_count -= 1
                return

    def _attempt_jobs(self) -> list[object]:
        """Returns the results of as many of the leading jobs as the budget covers."""
        results: list[object] = []
        for job in self._queue:
            if job.is_abandoned and job.is_abandoned():
                results.append(FootfallError(ErrorCode.UNAVAILABLE, "the connection is closed"))
            elif (result := _attempt_work(job.work)) is _OVER_BUDGET:
                break
            else:
                results.append(result)
        return results


def _attempt_work(work: Callable[[], object]) -> object:
    try:
        check_budget(_JOB_NS)
        return work()
    except WorkBudgetExceeded:
        return _OVER_BUDGET
    except RefusedError as refusal:
        return refusal
    except Exception:
        return log_internal_error()
