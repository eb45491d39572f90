"""How a `check` uses its rows of the request table's windows, which the journal and resends already carry.

The rows are the statistics of each key's windows, key by key; then one outcome for each key; then the limits.
"""

from footfall_server.counters.request import Request, WindowStatsArray
from footfall_server.native.jit import inline
from footfall_server.native.structs import Record, define_cast, record

NO_LIMIT = EVERY_KEY = -1


@record
class Limit(Record):
    """The fields of `LIMIT_FIELDS`, in that order. It starts as WindowStats does."""

    window: int
    key_index: int  # or EVERY_KEY
    count: int  # or NO_LIMIT, as are the others
    sum: float  # the bits of NO_LIMIT are a NaN, which no sum exceeds
    distinct: int
    changes: int


@record
class KeyOutcome(Record):
    previous: int  # the time of the event before this one, or UNSET
    exceeded_mask: int  # a bit for each limit
    retry_after: int  # of the whole request; UNSET for never


LIMIT_WORDS = Limit.DTYPE.itemsize // 8

_as_limit, _as_outcome = define_cast(Limit), define_cast(KeyOutcome)


@inline
def count_check_rows(key_count: int, window_count: int, limit_count: int) -> int:
    return key_count * (window_count + 1) + limit_count


@inline
def lay_out_check(request: Request, rows: WindowStatsArray, window_count: int, limit_count: int) -> None:
    """`rows` starts with the `window_count` windows of the first key, which it repeats for the others."""
    request.key_window_count, request.limit_count = window_count, limit_count
    request.window_count = count_check_rows(request.event_count, window_count, limit_count)
    for index in range(window_count, request.event_count * window_count):
        rows[index].window = rows[index - window_count].window


@inline
def get_key_windows(request: Request, rows: WindowStatsArray, key_index: int) -> WindowStatsArray:
    return rows[key_index * request.key_window_count : (key_index + 1) * request.key_window_count]


@inline
def get_outcome(request: Request, rows: WindowStatsArray, key_index: int) -> KeyOutcome:
    return _as_outcome(rows[request.event_count * request.key_window_count + key_index :])


@inline
def get_limit_rows(request: Request, rows: WindowStatsArray) -> WindowStatsArray:
    return rows[request.window_count - request.limit_count : request.window_count]


@inline
def get_limit(request: Request, rows: WindowStatsArray, index: int) -> Limit:
    return _as_limit(get_limit_rows(request, rows)[index:])


@inline
def is_applicable(limit: Limit, key_index: int) -> bool:
    return (limit.key_index == EVERY_KEY) | (limit.key_index == key_index)
