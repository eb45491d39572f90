"""Every method, described once. Validation, dispatch, HTTP, the command line and SPEC.md follow this table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol import shared_arguments as shared
from footfall_protocol.arguments import Argument, abbreviate_value
from footfall_protocol.errors import ErrorCode, RefusedError

KINDS = ("fixed", "buckets", "sketch", "events")
CLOCKS = ("wall", "event")
ROLES = ("user", "key", "item")

# The permissions of each access level of a token. A method needs one permission, or none.
ACCESS_LEVELS = {
    "count": ("count",),
    "send": ("send",),
    "read": ("count", "read"),
    "write": ("count", "read", "send", "merge"),
    "admin": ("count", "read", "send", "merge", "admin"),
}

_DISTINCT_KINDS, _USER_KINDS = KINDS[:3], KINDS[:2]


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    required: tuple[Argument, ...] = ()
    named: tuple[Argument, ...] = ()
    permission: str | None = "read"
    kinds: tuple[str, ...] = KINDS  # of the counters that support it
    alternative: str = ""  # the method that the other kinds have in its place
    combine: str = "owner"  # the name of the reducer that combines the answers of a cluster's partitions

    @cached_property
    def writes(self) -> bool:
        return self.permission in ("send", "merge", "admin")

    def make_unsupported_error(self, kind: str) -> RefusedError:
        remedy = self.alternative or f"kind {' or '.join(self.kinds)}"
        return RefusedError(
            ErrorCode.UNSUPPORTED, f"a counter of kind {kind} has no {self.name}; use {remedy}"
        )

    @cached_property
    def named_by_name(self) -> dict[str, Argument]:
        return {argument.name: argument for argument in self.named}

    def bind(self, params: object) -> dict[str, Any]:
        """The checked arguments of a request by name, with times in microseconds. Absent ones are left out."""
        if type(params) is not list:
            raise self._make_usage_error()
        positional = self.required
        if self.named == (shared.COUNTER,) and params and isinstance(params[0], str | bytes):
            positional = positional or self.named  # the counter of `info` may stand outside the map
        count, bound = len(positional), {}
        if not count <= len(params) <= count + 1:
            raise self._make_usage_error()
        for argument, value in zip(positional, params, strict=False):
            bound[argument.name] = argument.read(value)
        named = params[count] if len(params) > count else None
        if type(named) is dict:
            for name, value in named.items():
                argument = self.named_by_name.get(name) or self._find_named(name)
                if value is not None:
                    bound[argument.name] = argument.read(value)
        elif named is not None:
            raise self._make_usage_error()
        return bound

    def _find_named(self, name: object) -> Argument:
        if argument := self.named_by_name.get(_decode_name(name)):
            return argument
        known = ", ".join(self.named_by_name) or "none"
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"{self.name} has no argument {abbreviate_value(name)}; it has: {known}"
        )

    def _make_usage_error(self) -> RefusedError:
        parts = [argument.name for argument in self.required]
        if self.named:
            parts.append("optional {" + ", ".join(self.named_by_name) + "}")
        return RefusedError(ErrorCode.BAD_REQUEST, f"the params of {self.name} are [{', '.join(parts)}]")


def _decode_name(name: object) -> str:
    if type(name) is str:
        return name
    return name.decode(errors="replace") if isinstance(name, bytes) else ""


def find_command(method: object) -> Command:
    if command := COMMANDS.get(_decode_name(method)):
        return command
    raise RefusedError(
        ErrorCode.BAD_REQUEST, f"no method {abbreviate_value(method)}; there are: {', '.join(COMMANDS)}"
    )


COMMANDS = {
    command.name: command
    for command in (
        Command("ping", "Check that the server answers.", named=(shared.SENT_AT,), permission=None),
        Command(
            "hello",
            "Present a token and name the sender.",
            named=(
                Argument("token", argument_types.TEXT, "The access token."),
                Argument("sender", argument_types.TEXT, "An id that is unique to this sender's run."),
            ),
            permission=None,
        ),
        Command("goodbye", "Say that this sender will send nothing again.", permission="send"),
        Command(
            "create", "Create a counter. Repeating it is fine.", (shared.COUNTER,), shared.SETTINGS, "send"
        ),
        Command(
            "alter",
            "Change a counter's clock or windows.",
            (shared.COUNTER,),
            (*shared.ALTERABLE, shared.CLOCK_TIME),
            "admin",
        ),
        Command("drop", "Delete a counter and its data.", (shared.COUNTER,), permission="admin"),
        Command("counters", "List the counters and their settings.", permission="count"),
        Command(
            "info",
            "Show the metrics of the server, or of one counter.",
            named=(shared.COUNTER,),
            permission="count",
            combine="info",
        ),
        Command(
            "record",
            "Record that users were active.",
            (shared.COUNTER, shared.USERS),
            (*shared.WHEN, shared.EVENT_KEY, shared.TAGS, *shared.NUMBERED),
            "send",
            kinds=_DISTINCT_KINDS,
            alternative="add",
        ),
        Command(
            "count",
            "Count distinct users, or the events of a key.",
            (shared.COUNTER,),
            (*shared.RANGE, *shared.AUDIENCE),
            "count",
            combine="sum",
        ),
        Command(
            "users",
            "List the active users.",
            (shared.COUNTER,),
            (*shared.RANGE, *shared.AUDIENCE, shared.LIMIT, shared.CURSOR, shared.AS_STRINGS),
            kinds=_USER_KINDS,
            combine="users_pages",
        ),
        Command(
            "online",
            "Tell for each user whether `count` includes them.",
            (shared.COUNTER, shared.USERS),
            shared.RANGE,
            kinds=_USER_KINDS,
            combine="online",
        ),
        Command(
            "add",
            "Add events to keys.",
            (
                shared.COUNTER,
                Argument("keys", argument_types.ID_COLUMN, "The key of each event, such as a card."),
            ),
            (*shared.WHEN, *shared.EVENT_DETAILS, *shared.NUMBERED),
            "send",
            kinds=("events",),
            alternative="record",
        ),
        Command(
            "check",
            "Add one event to some keys, unless it would exceed a limit.",
            (shared.COUNTER, shared.KEYS_OF_EVENT),
            (
                Argument("limits", compound.LIMITS, "The limits that the event must stay within."),
                *shared.WHEN,
                *shared.EVENT_DETAILS,
                *shared.NUMBERED,
            ),
            "send",
            kinds=("events",),
        ),
        Command(
            "retract",
            "Remove an event as if it had not been added.",
            (
                shared.COUNTER,
                shared.KEYS_OF_EVENT,
                Argument("event_id", argument_types.ID, "The event's id."),
            ),
            shared.NUMBERED,
            "send",
            kinds=("events",),
        ),
        Command(
            "stats",
            "Summarize a key's events.",
            (shared.COUNTER, shared.EVENTS_KEY),
            (shared.WINDOWS, shared.NOW),
            kinds=("events",),
        ),
        Command(
            "events",
            "List a key's events, newest first.",
            (shared.COUNTER, shared.EVENTS_KEY),
            (
                shared.WINDOW,
                shared.NOW,
                shared.SINCE,
                shared.UNTIL,
                *shared.PERIOD,
                shared.LIMIT,
                shared.CURSOR,
                shared.AS_STRINGS,
            ),
            kinds=("events",),
        ),
        Command(
            "series",
            "Count distinct users at each step of a range.",
            (shared.COUNTER,),
            shared.SERIES,
            "count",
            kinds=_DISTINCT_KINDS,
            combine="series",
        ),
        Command(
            "peak",
            "Find the first highest point of a series.",
            (shared.COUNTER,),
            shared.SERIES,
            "count",
            kinds=_DISTINCT_KINDS,
            combine="peak",
        ),
        Command(
            "retention",
            "Count how many of each period's users came back in the later ones.",
            (shared.COUNTER,),
            (
                shared.STEP,
                shared.SINCE,
                shared.UNTIL,
                shared.TIME_ZONE,
                shared.KEYS,
                shared.WHERE,
                Argument(
                    "cohort",
                    argument_types.TEXT,
                    "new (the default): not active during `lookback`. active: all.",
                ),
                Argument(
                    "lookback", argument_types.DURATION, "How long a new user was not active. Default: 30d."
                ),
            ),
            "count",
            kinds=("buckets",),
            combine="retention",
        ),
        Command(
            "top",
            "List the busiest keys.",
            (shared.COUNTER,),
            (
                shared.WINDOW,
                shared.NOW,
                shared.SINCE,
                shared.UNTIL,
                *shared.PERIOD,
                shared.WHERE,
                Argument("by", compound.GROUPING, "Rank the values of these tags, and not the keys."),
                Argument("limit", argument_types.NON_NEGATIVE_INTEGER, "The most keys. Default: 10."),
                Argument("prefix", argument_types.TEXT, "Only keys whose text starts with this."),
                shared.AS_STRINGS,
            ),
            combine="top",
        ),
        Command(
            "last_seen",
            "Tell when a user was last active.",
            (shared.COUNTER, Argument("user", argument_types.ID, "The user's id.")),
            (shared.KEYS, shared.WHERE),
            kinds=(*_USER_KINDS, "events"),
        ),
        Command(
            "leave",
            "Take users offline, in one key or in all.",
            (shared.COUNTER, shared.USERS),
            (*shared.WHEN, shared.EVENT_KEY, shared.TAGS, *shared.NUMBERED),
            "send",
            kinds=("fixed",),
        ),
        Command(
            "forget",
            "Erase ids as if never recorded.",
            (shared.COUNTER, shared.USERS),
            (shared.ROLE, *shared.NUMBERED),
            "admin",
        ),
        Command(
            "export",
            "Read a counter's data in chunks that `merge` takes.",
            (shared.COUNTER,),
            (
                Argument(
                    "since", argument_types.TIME, "Only what changed since an earlier export's `as_of`."
                ),
                shared.CURSOR,
            ),
            kinds=_DISTINCT_KINDS,
            combine="export_pages",
        ),
        Command(
            "merge",
            "Add an exported chunk to a counter.",
            (shared.COUNTER, Argument("chunk", argument_types.BYTES, "A chunk from `export`.")),
            permission="merge",
            kinds=_DISTINCT_KINDS,
        ),
    )
}
