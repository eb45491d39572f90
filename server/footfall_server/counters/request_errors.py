"""The message of each reason for which compiled code refuses a whole request."""

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.compound_arguments import CHECK_KEYS_MAX, TAGS_MAX
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import ID_RULE
from footfall_protocol.periods import format_time
from footfall_server.counters import request as reasons
from footfall_server.counters.settings import Settings, format_duration_us

_OFF_EDGE = "is not on the edge of a {bucket} bucket; the edge before it is {time}"
_MESSAGES = {
    reasons.BATCH_TOO_LARGE: (ErrorCode.TOO_LARGE, "a batch has at most {value:,} events; split this one"),
    reasons.MALFORMED_COLUMN: (ErrorCode.BAD_REQUEST, "a packed column must hold exactly one msgpack array"),
    reasons.COLUMN_LENGTH_MISMATCH: (
        ErrorCode.BAD_REQUEST,
        "each column must be one value, or a whole array of length {value}",
    ),
    reasons.WINDOWS_WITH_BATCH: (
        ErrorCode.BAD_REQUEST,
        "`windows` goes with one event, not with an array of them",
    ),
    reasons.UNSUPPORTED_ROLE: (
        ErrorCode.UNSUPPORTED,
        "a counter of kind {kind} can forget only role {roles}",
    ),
    reasons.POSSIBLY_APPLIED: (
        ErrorCode.POSSIBLY_APPLIED,
        "the counter no longer remembers this sender's writes from before {time}, so this resend may have "
        "been applied already; send it as a new write only if counting it twice is harmless",
    ),
    reasons.REPLY_FORGOTTEN: (
        ErrorCode.POSSIBLY_APPLIED,
        "this `seq` is settled, or was used for another request, so its reply is not kept; use a new `seq`",
    ),
    reasons.ONE_EVENT_REQUIRED: (
        ErrorCode.BAD_REQUEST,
        "this method takes one event, so `at`, `age` and `event_id` must each be one value and not an array",
    ),
    reasons.KEY_COUNT_OUT_OF_RANGE: (
        ErrorCode.BAD_REQUEST,
        f"`keys` has {{value:,}} keys; give 1 to {CHECK_KEYS_MAX}",
    ),
    reasons.KEY_REPEATED: (ErrorCode.BAD_REQUEST, "keys[{value}] repeats an earlier key; give each key once"),
    reasons.LIMIT_KEY_UNKNOWN: (
        ErrorCode.BAD_REQUEST,
        "the `key` of limits[{value}] is not among `keys`; add it there, or leave it out to limit each key",
    ),
    reasons.LIMIT_WITHOUT_STATISTIC: (
        ErrorCode.BAD_REQUEST,
        "limits[{value}] limits nothing; give it `count`, `sum`, `distinct` or `changes`",
    ),
    reasons.SUM_NEEDS_VALUE: (
        ErrorCode.BAD_REQUEST,
        "limits[{value}] has a `sum`, so the event needs a `value` of zero or more; undo a payment with `retract`",
    ),
    reasons.EVENT_ID_PARTLY_HELD: (
        ErrorCode.CONFLICT,
        "another of `keys` holds this `event_id`, but keys[{value}] does not; "
        "repeat the first request's keys, or use a new `event_id`",
    ),
    reasons.EVENT_ID_REUSED: (
        ErrorCode.CONFLICT,
        "keys[{value}] holds this `event_id` with another `value` or `item`; use a new `event_id`",
    ),
    reasons.EVENT_ID_AMBIGUOUS: (
        ErrorCode.CONFLICT,
        "release 0.1.0 stored several events of keys[{value}] with this event's time, and not which has which "
        "`event_id`; let it expire, or `forget` the key",
    ),
    reasons.BAD_QUERY_ID: (ErrorCode.BAD_ID, ID_RULE),
    reasons.KEY_REQUIRED: (ErrorCode.BAD_REQUEST, "count on an events counter needs a `key`"),
    reasons.READ_ACCESS_REQUIRED: (
        ErrorCode.UNAUTHORIZED,
        "the token has count access; count on an events counter looks up a key, and needs read access",
    ),
    reasons.TAGS_UNSUPPORTED: (
        ErrorCode.UNSUPPORTED,
        "a counter of kind {kind} has no tags, so no `where` or `by`; use its keys",
    ),
    reasons.BAD_TAG_MAP: (
        ErrorCode.BAD_REQUEST,
        f"`tags` must be a map of 1 to {TAGS_MAX} names, each to an id or an array of ids",
    ),
    reasons.BAD_TAG_NAME: (
        ErrorCode.BAD_REQUEST,
        f"name {{value}} of `tags` is repeated or invalid; a name is UTF-8 text of 1 to {NAME_BYTES_MAX} bytes",
    ),
    reasons.TAG_TEXT_TOO_LARGE: (
        ErrorCode.TOO_LARGE,
        "the tags of a batch's events may take {value:,} bytes as JSON objects; split this batch",
    ),
    reasons.KEY_NOT_ALLOWED: (
        ErrorCode.BAD_REQUEST,
        "on an events counter, give the key in place of the user",
    ),
    reasons.BEHIND_HORIZON: (
        ErrorCode.BAD_WINDOW,
        "the window reaches behind the horizon at {time}; "
        "ask for a later or shorter one, or keep more history from now on: alter `grace`",
    ),
    reasons.NOW_BEFORE_NEWEST: (
        ErrorCode.OUT_OF_ORDER,
        "a fixed counter cannot answer for a time before its newest event, {time}",
    ),
    reasons.RANGE_UNSUPPORTED: (
        ErrorCode.UNSUPPORTED,
        "a fixed counter has users only for its one window; use series or peak for its past counts, "
        "or kind buckets for a range",
    ),
    reasons.RANGE_WITH_WINDOW: (
        ErrorCode.BAD_REQUEST,
        "give either `window` and `now`, or `since` and `until`",
    ),
    reasons.SINCE_OFF_EDGE: (ErrorCode.BAD_WINDOW, f"since {_OFF_EDGE}"),
    reasons.UNTIL_OFF_EDGE: (ErrorCode.BAD_WINDOW, f"until {_OFF_EDGE}"),
    reasons.SINCE_AFTER_UNTIL: (ErrorCode.BAD_WINDOW, "since must come before until"),
}


def make_request_error(
    reason: int, value: int, settings: Settings | None = None, bucket: int = 0
) -> RefusedError:
    """`settings` are those of the request's counter, if it has one. `bucket` overrides theirs."""
    details: dict[str, object] = {"value": value, "time": format_time(value)}
    if settings:
        if reason in (reasons.INVALID_WINDOW, reasons.INVALID_RANGE_LENGTH):
            return settings.make_window_error(
                value, "window" if reason == reasons.INVALID_WINDOW else "the range of"
            )
        roles = " or ".join(settings.spec.roles)
        details |= {
            "kind": settings.kind,
            "bucket": format_duration_us(bucket or settings.bucket),
            "roles": roles,
        }
    code, template = _MESSAGES[reason]
    return RefusedError(code, template.format_map(details))


def make_missing_counter_error(name: str) -> RefusedError:
    return RefusedError(
        ErrorCode.NO_SUCH_COUNTER, f"there is no counter {name!r}; create it first, or see `counters`"
    )
