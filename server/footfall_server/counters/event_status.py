"""The status of each event of a write, in one byte, and the error that goes with it."""

from footfall_protocol.errors import ErrorCode
from footfall_protocol.ids import ID_BYTES_MAX, ID_RULE
from footfall_protocol.times import AHEAD_SECONDS_MAX, CLOCK_JUMP_DAYS_MAX

# The journal stores these numbers. Those that are decided before it fit four bits.
AT = 0  # valid so far, with a time of its own
AGED = 1  # valid so far, with an age in place of its time
SKIPPED = 2  # without effect, and not refused: an expired row of a chunk, or an id that `forget` did not find
BAD_ID = 3
BAD_KEY = 4
BAD_ITEM = 5
BAD_EVENT_ID = 6
BAD_TIME = 7
BAD_AGE = 8
BAD_VALUE = 9
NO_MEMORY = 10
NEEDS_AT = 11
TOO_OLD = 12
IN_FUTURE = 13
MILLISECONDS = 14
OUT_OF_ORDER = 15
TOO_MANY_KEYS = 16
TOO_MANY_EVENTS = 17
CLOCK_JUMP = 18
BAD_TAG = 19
TAGS_TOO_LONG = 20
TAGS_WITH_KEY = 21
STATUS_COUNT = 22

# In a `record` or `leave` that is not yet executed: the event's time word holds one of the three statuses above.
BAD_TAGS = BAD_ITEM

IGNORED = -1  # not stored as a status: the event is accepted, and changes nothing

VALUE_MAX = 1e290  # so that no sum overflows

REFUSALS = {
    BAD_ID: (ErrorCode.BAD_ID, ID_RULE),
    BAD_KEY: (ErrorCode.BAD_ID, f"the key is not an id; {ID_RULE}"),
    BAD_TAG: (ErrorCode.BAD_ID, f"the value of a tag is not an id; {ID_RULE}"),
    TAGS_TOO_LONG: (
        ErrorCode.BAD_ID,
        f"the event's tags take over {ID_BYTES_MAX:,} bytes as a JSON object; use shorter names or values",
    ),
    TAGS_WITH_KEY: (ErrorCode.BAD_REQUEST, "an event has `key` or `tags`, not both; make the key a tag"),
    BAD_ITEM: (ErrorCode.BAD_ID, f"the item is not an id; {ID_RULE}"),
    BAD_EVENT_ID: (ErrorCode.BAD_ID, f"the event_id is not an id; {ID_RULE}"),
    BAD_TIME: (ErrorCode.BAD_REQUEST, "`at` must be a time in Unix seconds"),
    BAD_AGE: (ErrorCode.BAD_REQUEST, "`age` must be zero or more seconds, and cannot go together with `at`"),
    BAD_VALUE: (
        ErrorCode.BAD_REQUEST,
        f"`value` must be a finite number, at most {VALUE_MAX} in size, that a 64-bit float holds exactly",
    ),
    NO_MEMORY: (
        ErrorCode.OUT_OF_MEMORY,
        "the server is at its memory cap; wait for data to expire, drop a counter or raise --memory-bytes-max",
    ),
    NEEDS_AT: (ErrorCode.BAD_REQUEST, "this counter runs on the event clock, so each event needs `at`"),
    TOO_OLD: (
        ErrorCode.TOO_OLD,
        "the event is behind the counter's horizon; for a backfill use clock=event and send in time order",
    ),
    IN_FUTURE: (
        ErrorCode.IN_FUTURE,
        f"the event is ahead of the server's clock (fixed allows 0 s, other kinds {AHEAD_SECONDS_MAX} s); "
        "check the sender's clock, or leave out `at`",
    ),
    MILLISECONDS: (
        ErrorCode.IN_FUTURE,
        "the event is far in the future; `at` looks like milliseconds, send seconds",
    ),
    OUT_OF_ORDER: (
        ErrorCode.OUT_OF_ORDER,
        "a fixed counter takes no `at` before its newest event; leave out `at`, or use kind buckets",
    ),
    TOO_MANY_KEYS: (ErrorCode.TOO_LARGE, "the counter holds max_keys live keys; wait for some to expire"),
    TOO_MANY_EVENTS: (ErrorCode.TOO_LARGE, "the key holds max_events live events; wait for some to expire"),
    CLOCK_JUMP: (
        ErrorCode.IN_FUTURE,
        f"the event is over {CLOCK_JUMP_DAYS_MAX} days after the counter's clock and would expire all its data; "
        "check `at`, or if the gap is real, move the clock with `alter` and `now`",
    ),
}
