"""One row of the request table: a request's arguments, its progress and its result. Times are microseconds."""

from typing import Annotated

from footfall_server.native.arrays import Array
from footfall_server.native.structs import Int32, Record, record

# The journal stores these numbers. Those below COUNT are writes.
METHODS = (
    "record",
    "add",
    "leave",
    "forget",
    "merge",
    "check",
    "retract",
    "count",
    "stats",
    "last_seen",
    "online",
)
RECORD, ADD, LEAVE, FORGET, MERGE, CHECK, RETRACT, COUNT, STATS, LAST_SEEN, ONLINE = range(len(METHODS))

UNSET = -(1 << 63)  # in place of a time or duration that was not given
# In place of a query's `key_count`: everyone; or the keys of its `tag_filter`, else the batch's `selected_slots`.
NO_KEYS, SELECTED_KEYS = -1, -2
ONLINE_USERS_MAX = 100_000

# Reasons why a whole request is refused. `request_errors` has the messages.
(
    BATCH_TOO_LARGE,
    MALFORMED_COLUMN,
    COLUMN_LENGTH_MISMATCH,
    WINDOWS_WITH_BATCH,
    NO_SUCH_COUNTER,
    UNSUPPORTED_METHOD,
    UNSUPPORTED_ROLE,
    POSSIBLY_APPLIED,
    BAD_QUERY_ID,
    KEY_REQUIRED,
    KEY_NOT_ALLOWED,
    INVALID_WINDOW,
    INVALID_RANGE_LENGTH,
    BEHIND_HORIZON,
    NOW_BEFORE_NEWEST,
    RANGE_UNSUPPORTED,
    RANGE_WITH_WINDOW,
    SINCE_OFF_EDGE,
    UNTIL_OFF_EDGE,
    SINCE_AFTER_UNTIL,
    ONE_EVENT_REQUIRED,
    KEY_COUNT_OUT_OF_RANGE,
    KEY_REPEATED,
    LIMIT_KEY_UNKNOWN,
    LIMIT_WITHOUT_STATISTIC,
    SUM_NEEDS_VALUE,
    EVENT_ID_PARTLY_HELD,
    EVENT_ID_REUSED,
    EVENT_ID_AMBIGUOUS,
    REPLY_FORGOTTEN,
    BAD_TAG_MAP,
    BAD_TAG_NAME,
    TAG_TEXT_TOO_LARGE,
    TAGS_UNSUPPORTED,
    READ_ACCESS_REQUIRED,
    EXTERNAL_ERROR,  # Python has put the exception in the table
) = range(1, 37)


@record
class Request(Record):
    # Words of text in the table's input. A sender of 0 means that the request is not numbered.
    counter_name: int
    sender: int
    request_id: int  # its encoded form; 0 for a notification
    tag_filter: int  # the encoded `where` of a query, or 0
    period: int  # the calendar arguments of a query, or 0; see `period_cache`

    seq: int
    settled: int
    resent_after: int
    window: int
    now: int
    since: int
    until: int

    counter_address: int
    aged_time_min: int  # no event with an age gets an earlier time than this
    event_time: int  # of the oldest event that it has stored, or FOREVER

    result: int  # a count, the time of `last_seen`, or the number of users of `online`
    start: int
    end: int
    data_since: int
    error_value: int

    method: Int32
    role: Int32  # of `forget`: one more than its index in ROLES, or 0 for the kind's default
    first_event: Int32
    event_count: Int32
    key_count: Int32  # of a query, in the labels of its events; or NO_KEYS or SELECTED_KEYS
    first_window: Int32
    window_count: Int32  # -1 without `windows`
    key_window_count: Int32  # of a `check`; see `check_layout`
    limit_count: Int32

    owner: Int32  # 0 while the event loop may execute it; else the number of the job that will
    executed_count: Int32  # of its events
    refused_count: Int32
    skipped_count: Int32
    status_mask: Int32  # a bit for each status that refuses one of its events
    error: Int32
    precision: Int32  # of the sketch that estimated `result`; 0 if it is exact

    is_single: bool  # whether its ids were one value and not an array
    waits_for_commit: bool  # it is a write, or its connection has one that is not yet applied
    keeps_sender_order: bool
    is_restricted: bool  # a `count` whose token may not look up a person
    is_started: bool
    is_decided: bool  # a `check` or `retract` can no longer be refused
    is_resend: bool
    is_done: bool


@record
class WindowStats(Record):
    """One of a request's `windows`, and its statistics."""

    window: int
    count: int
    value_count: int
    sum: float
    min: float
    max: float
    distinct: int
    changes: int


type Requests = Annotated[Array, Request]
type WindowStatsArray = Annotated[Array, WindowStats]
