"""The count of a `fixed` counter at every multiple of 10 s, stored as runs of equal samples.

Sample `k` is the count at `k * SAMPLE_US`, as the entries up to that time have left it. Whatever changes the users
first takes the samples that are due, so they do not depend on when sweeps run.

`bins` is a histogram of the users by the last sample that includes them, so a sample costs one addition. The bin at
`cursor` is everyone whose last sample has been taken. The bins add up to 0, so that one holds the negated count. The
last bin is for all later samples; the histogram is rebuilt when `cursor` gets there.
"""

import numpy as np

from footfall_protocol.times import FOREVER, NEVER, SECOND_US
from footfall_server.counters.fixed.timestamp_index import TimestampIndex
from footfall_server.counters.time_policy import TimePolicy
from footfall_server.native.allocation import copy_array, resize_array, round_up_capacity
from footfall_server.native.arrays import I32, I64, Array, Mask
from footfall_server.native.intrinsics import clear_array
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import (
    STOPPED,
    WorkBudget,
    check_budget,
    get_budget,
    raise_if_exceeded,
    spend_budget,
)
from footfall_server.structures.id_table import State

SAMPLE_US = 10 * SECOND_US

_BIN_COUNT_MIN, _BIN_COUNT_MAX = 256, 65_536
_TICK_NS, _SAMPLE_NS = 3, 4
_STORED_FIELDS = ("next_sample", "start_time", "horizon_min")


@struct
class History(Struct):
    run_starts: I64  # the first sample of each. Samples before the first run are 0
    run_counts: I32
    run_count: int
    next_sample: int
    length: int  # the setting `history`; with 0 no sample is taken
    start_time: int  # of a counter that was stored without a history: when it was; else NEVER
    horizon_min: int  # a longer `history` brings back no sample up to this time
    bins: I32
    cursor: int
    window: int
    user_time_min: int  # a longer `window` brings back no user before this time

    def __init__(self, policy: TimePolicy) -> None:
        self.run_starts, self.run_counts = np.zeros(0, np.int64), np.zeros(0, np.int32)
        self.next_sample, self.start_time, self.horizon_min = -FOREVER // SAMPLE_US, NEVER, NEVER
        self.configure(policy)

    def configure(self, policy: TimePolicy) -> None:
        self.length, self.window, self.user_time_min = (
            policy.settings.history_us,
            policy.window,
            policy.horizon_min,
        )
        bin_count = min(max(self.window // SAMPLE_US, _BIN_COUNT_MIN), _BIN_COUNT_MAX) if self.length else 2
        self.bins, self.cursor = np.zeros(bin_count, np.int32), bin_count - 2
        self.bins[self.cursor] = 1 << 30  # more than all users, so it stays nonzero and forces a rebuild

    def get_horizon(self, now: int) -> int:
        """The samples after this time are kept."""
        return max(now - self.length, self.horizon_min)

    def sample_until(self, timestamps: TimestampIndex, clock: int) -> None:
        """Takes the samples before `clock`."""
        budget = get_budget()
        while take_samples(self, timestamps, clock, clock, budget) == STOPPED:
            raise_if_exceeded(budget)
            self.grow(clock)

    def grow(self, clock: int) -> None:
        if self.run_count == len(self.run_starts):
            self.trim(clock)

    def trim(self, clock: int) -> None:
        """Frees the runs that end behind the horizon, and provides capacity for more."""
        check_budget(2 * self.run_count)
        starts, counts = self._get_runs(self.get_horizon(clock) // SAMPLE_US, self.next_sample)
        capacity, self.run_count = round_up_capacity(2 * len(starts)), len(starts)
        self.run_starts, self.run_counts = resize_array(starts, capacity), resize_array(counts, capacity)

    def _get_runs(self, first: int, stop: int) -> tuple[I64, I32]:
        """Returns the runs that overlap the samples `first <= k < stop`."""
        starts = self.run_starts[: self.run_count]
        rows = slice(max(int(starts.searchsorted(first, "right")) - 1, 0), int(starts.searchsorted(stop)))
        return starts[rows], self.run_counts[rows]

    def read_runs(
        self, timestamps: TimestampIndex, policy: TimePolicy, first: int, stop: int
    ) -> tuple[I64, I64]:
        """Returns the runs of the samples `first <= k < stop`, from `first` on, and a last run of 0 from `stop` on.

        Samples that are due are computed on a copy, since an entry with an earlier stamp may still be applied.
        """
        parts: list[tuple[I64, I32]] = [
            (np.array([first]), np.zeros(1, np.int32)),
            self._get_runs(first, stop),
        ]
        if stop > self.next_sample:
            pending = History(policy)
            pending.bins, pending.cursor, pending.next_sample = (
                self.bins.copy(),
                self.cursor,
                self.next_sample,
            )
            pending.length = FOREVER
            pending.sample_until(timestamps, (stop - 1) * SAMPLE_US + 1)
            parts += [(np.array([self.next_sample]), parts[0][1]), pending._get_runs(first, stop)]
        parts.append((np.array([stop]), parts[0][1]))
        check_budget(20_000 + 30 * sum(len(starts) for starts, _ in parts))
        starts: I64 = np.maximum(np.concatenate([starts for starts, _ in parts]), first)
        counts: I64 = np.concatenate([counts for _, counts in parts]).astype(np.int64)
        has_samples: Mask = np.append(starts[:-1] < starts[1:], True)
        return starts[has_samples], counts[has_samples]

    def dump(self) -> State:
        runs: dict[str, Array] = {"starts": self.run_starts, "counts": self.run_counts}
        arrays = {key: copy_array(array[: self.run_count]) for key, array in runs.items()}
        return arrays | {name: getattr(self, name) for name in _STORED_FIELDS}

    def load(self, state: State | None, policy: TimePolicy) -> None:
        """`state` is None for a counter that was stored without a history."""
        self.configure(policy)
        if state is None:
            self.start_time, self.next_sample = policy.clock, -(-max(policy.clock, -FOREVER) // SAMPLE_US)
            return
        self.run_starts, self.run_counts = copy_array(state["starts"]), copy_array(state["counts"])
        self.run_count = len(self.run_starts)
        for name in _STORED_FIELDS:
            setattr(self, name, state[name])


@inline
def get_history_bytes(history: History) -> int:
    return 12 * history.run_count + 4 * len(history.bins)


@inline
def _get_bin(history: History, time: int) -> int:
    # Clamped first, so that the division needs no correction for a sign.
    remaining_us = max(time + history.window - 1 - (history.next_sample - 1) * SAMPLE_US, 0)
    index = min(history.cursor + remaining_us // SAMPLE_US, len(history.bins) - 1)
    return index if time >= history.user_time_min else history.cursor


@inline
def move_binned_users(history: History, old_time: int, new_time: int, user_count: int) -> None:
    history.bins[_get_bin(history, old_time)] -= user_count
    history.bins[_get_bin(history, new_time)] += user_count


@inline
def is_sample_due(history: History, until: int) -> bool:
    return history.next_sample * SAMPLE_US < until and history.length > 0


@kernel
def take_samples(
    history: History, timestamps: TimestampIndex, until: int, clock: int, budget: WorkBudget
) -> int:
    """Takes the samples before `until`, except those that have expired at `clock`. Returns 0 or STOPPED."""
    bins, first_kept = history.bins, (clock - history.length) // SAMPLE_US
    while is_sample_due(history, until):
        is_outdated = history.cursor >= len(bins) - 2 or history.next_sample < first_kept
        if is_outdated and bins[history.cursor]:
            if not spend_budget(budget, _TICK_NS * timestamps.size + len(bins)):
                return STOPPED
            clear_array(bins)
            history.cursor, history.next_sample = 0, max(history.next_sample, first_kept)
            for tick in range(1, timestamps.size):
                move_binned_users(history, NEVER, timestamps.times[tick], timestamps.user_counts[tick])
        count, run_count = -bins[history.cursor], history.run_count
        is_new_run = count != (history.run_counts[run_count - 1] if run_count else 0)
        if (is_new_run and run_count == len(history.run_starts)) or not spend_budget(budget, _SAMPLE_NS):
            return STOPPED
        if is_new_run:
            history.run_starts[run_count], history.run_counts[run_count] = history.next_sample, count
            history.run_count += 1
        if count == 0:  # so all bins are 0, and stay so
            history.cursor, history.next_sample = 0, -(-until // SAMPLE_US)
        else:
            bins[history.cursor + 1] -= count
            bins[history.cursor] = 0
            history.cursor, history.next_sample = history.cursor + 1, history.next_sample + 1
    return 0
