"""The arguments that several methods of the command table have."""

from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol.arguments import Argument, ArgumentType

COUNTER = Argument("counter", argument_types.TEXT, "The counter's name.")
USERS = Argument("users", argument_types.ID_COLUMN, "The users' ids.")
WINDOW = Argument("window", argument_types.DURATION, "How far back to look. Default: the counter's window.")
WINDOWS = Argument("windows", argument_types.DURATIONS, "The windows to report on.")
NOW = Argument("now", argument_types.TIME, "The end of the window. Default: the counter's clock.")
KEYS = Argument("key", argument_types.KEYS, "Cover these keys only. Default: everyone.")
SINCE = Argument("since", compound.TIME_OR_DATE, "The start of a range, on a bucket edge.")
UNTIL = Argument("until", compound.TIME_OR_DATE, "The end of a range, on a bucket edge and not included.")
CURSOR = Argument("cursor", argument_types.TEXT, "Where the page before this one ended.")
AS_STRINGS = Argument("as_strings", argument_types.FLAG, "Give every id as text.")
STEP = Argument(
    "step", compound.STEP, "The distance between points, or day, week or month. Default: one bucket."
)
EVENT_KEY = Argument("key", argument_types.ID_COLUMN, "The region, room or page.")
SENT_AT = Argument("sent_at", argument_types.TIME, "The sender's monotonic clock, in seconds.")
WHEN = (
    Argument("at", argument_types.TIME_COLUMN, "When it happened. Default: the server's time."),
    Argument("age", argument_types.DURATION_COLUMN, "How long ago it happened, in place of `at`."),
    SENT_AT,
)
NUMBERED = (
    Argument(
        "seq",
        argument_types.NON_NEGATIVE_INTEGER,
        "The sender's number for this write, so that a resend counts once.",
    ),
    Argument(
        "settled", argument_types.NON_NEGATIVE_INTEGER, "The sender will not send any `seq` below this again."
    ),
    Argument("resent_after", argument_types.DURATION, "In a resend: the time since it was first sent."),
)
ALTERABLE = (
    Argument("window", argument_types.DURATION, "The window of a query that names none."),
    Argument("max_window", argument_types.DURATION, "The longest window."),
    Argument("clock", argument_types.TEXT, "wall: now is the server's time. event: now is the newest event."),
    Argument("grace", argument_types.DURATION, "History kept beyond the longest window."),
    Argument("history", argument_types.DURATION, "How long a fixed counter keeps its own count."),
    Argument("metric_tags", compound.TAG_NAMES, "The tags by which /metrics also reports."),
)
CLOCK_TIME = Argument("now", argument_types.TIME, "Move an event clock forward to this time.")
ROLE = Argument(
    "role", argument_types.TEXT, "What the ids are: user, key or item. Default: user; key on events."
)
SETTINGS = (
    Argument("kind", argument_types.TEXT, "fixed, buckets (the default), sketch or events."),
    *ALTERABLE,
    Argument("bucket", argument_types.DURATION, "The length of a bucket."),
    Argument("precision", argument_types.NON_NEGATIVE_INTEGER, "A sketch has 2^precision registers."),
    Argument("max_keys", argument_types.NON_NEGATIVE_INTEGER, "The most live keys."),
    Argument("max_events", argument_types.NON_NEGATIVE_INTEGER, "The most live events of one key."),
)
LIMIT = Argument("limit", argument_types.NON_NEGATIVE_INTEGER, "The most results on a page.")
TAGS = Argument("tags", argument_types.TAGS, "The event's tags, in place of `key`.")
WHERE = Argument("where", compound.TAG_FILTER, "Cover only the events that have these tags.")
TIME_ZONE = Argument("tz", argument_types.TEXT, "The time zone of dates and periods, such as Asia/Tokyo.")
PERIOD = (
    Argument("day", argument_types.TEXT, "A local day as the range: YYYY-MM-DD, today or yesterday."),
    Argument("week", argument_types.TEXT, "A local ISO week as the range: YYYY-Www."),
    Argument("month", argument_types.TEXT, "A local month as the range: YYYY-MM."),
    TIME_ZONE,
)
RANGE = (WINDOW, NOW, KEYS, SINCE, UNTIL, WHERE, *PERIOD)
SERIES = (WINDOW, STEP, SINCE, UNTIL, KEYS, WHERE, *PERIOD)
SELECTIONS = ArgumentType(
    f"an array of up to {compound.SELECTIONS_MAX} maps of a range, `key` and `where`",
    compound.make_maps_reader("selection", RANGE, compound.SELECTIONS_MAX),
)
AUDIENCE = (
    Argument("also_in", SELECTIONS, "Only the users who are also in each of these selections."),
    Argument("not_in", SELECTIONS, "Only the users who are in none of these selections."),
)
EVENT_DETAILS = (
    Argument("value", argument_types.NUMBER_COLUMN, "An amount to sum."),
    Argument("item", argument_types.ID_COLUMN, "A place or thing whose changes are counted."),
    Argument("event_id", argument_types.ID_COLUMN, "A key counts each event id once."),
    WINDOWS,
)
EVENTS_KEY = Argument("key", argument_types.ID, "The key, such as a card.")
KEYS_OF_EVENT = Argument("keys", argument_types.ID_COLUMN, "The event's keys, such as its card and its IP.")
