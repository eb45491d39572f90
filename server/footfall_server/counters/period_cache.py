"""The ranges of calendar periods and dates, for compiled queries. Python resolves each once a day."""

from typing import ClassVar

import numpy as np

from footfall_server.counters.request import Request
from footfall_server.counters.time_policy import TimePolicy, get_horizon, get_now
from footfall_server.native.arrays import I64, U8
from footfall_server.native.jit import subroutine
from footfall_server.native.structs import struct
from footfall_server.structures.id_column import TEXT, IdColumn
from footfall_server.structures.id_hash_index import find_id
from footfall_server.structures.id_table import Column, IdTable

# A request's `period` is a msgpack array of these arguments, with nil for an absent one.
CALENDAR_ARGUMENTS = ("day", "week", "month", "since", "until", "tz")
PERIODS_MAX = 1024


@struct
class PeriodCache(IdTable):
    """Its ids are the `period`s of requests."""

    COLUMNS: ClassVar[tuple[Column, ...]] = tuple(
        Column(name, np.int64, None) for name in ("since", "until", "today_start", "today_end")
    )
    since: I64
    until: I64
    # The local day on which the range was resolved. `today` and `yesterday` mean another one after it.
    today_start: I64
    today_end: I64

    def add(self, period: U8, since: int, until: int, today: tuple[int, int]) -> None:
        (slot,) = self.insert(IdColumn(np.array([len(period)]), np.array([TEXT], np.uint8), period))
        self.since[slot], self.until[slot] = since, until
        self.today_start[slot], self.today_end[slot] = today


NO_PERIODS = PeriodCache()  # stands in until a counter needs its own; never changed


@subroutine
def resolve_cached_period(
    cache: PeriodCache, policy: TimePolicy, request: Request, text: U8, server_time: int
) -> bool:
    """Replaces the request's `period` with `since` and `until`. Returns False if Python has to resolve or refuse it."""
    slot = find_id(cache, request.period, TEXT, text)
    if (
        slot < 0
        or not cache.today_start[slot] <= get_now(policy, server_time) < cache.today_end[slot]
        or cache.since[slot] < get_horizon(policy, server_time)
    ):
        return False
    request.since, request.until, request.period = cache.since[slot], cache.until[slot], 0
    return True
