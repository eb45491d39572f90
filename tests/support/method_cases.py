"""A valid request for each method, in a form that every protocol can send."""

import json
from typing import NamedTuple

from footfall_protocol.commands import COMMANDS

DAY = 86400
START = 1_700_006_400  # 2023-11-15T00:00:00Z
NOW = START + DAY + 60
CHUNK = sentinel("CHUNK")  # stands for an export of the counter

_SETTINGS = {
    "fixed": {"window": 2 * DAY},
    "buckets": {"bucket": 3600, "window": DAY, "max_window": 40 * DAY},
    "events": {"window": DAY, "max_window": 4 * DAY},
}
_DAYS = {"since": START, "until": START + 2 * DAY}


class Case(NamedTuple):
    kind: str | None  # of the counter that has to exist
    arguments: dict  # except `counter`


CASES = {
    "ping": Case(None, {}),
    "hello": Case(None, {"sender": "sender-1"}),
    "goodbye": Case(None, {}),
    "create": Case(None, {"kind": "sketch", "precision": 12, "window": "10m", "metric_tags": ["region"]}),
    "alter": Case("buckets", {"window": "2h"}),
    "drop": Case("buckets", {}),
    "counters": Case("buckets", {}),
    "info": Case("buckets", {}),
    "record": Case(
        "buckets",
        {"users": ["cy", "", "di"], "at": NOW + 0.5, "tags": {"region": ["eu", "us", 7], "os": "pc"}},
    ),
    "count": Case("buckets", {"window": "1h", "also_in": [{"day": "2023-11-15", "tz": "UTC"}]}),
    "users": Case("buckets", {"where": {"region": ["eu"]}, "as_strings": True, **_DAYS}),
    "online": Case("fixed", {"users": ["ann", "cy"]}),
    "add": Case("events", {"keys": "card", "at": NOW, "value": 0.1, "item": "Oslo", "windows": [60, "2d"]}),
    "check": Case(
        "events",
        {
            "keys": ["card", "ip"],
            "at": NOW + 1,
            "value": 19.99,
            "limits": [{"window": "1m", "count": 1}, {"window": 3600, "sum": 100.5, "key": "ip"}],
            "windows": ["1h"],
        },
    ),
    "retract": Case("events", {"keys": "card", "event_id": "pay-1"}),
    "stats": Case("events", {"key": "card", "windows": ["2d", 30]}),
    "events": Case("events", {"key": "card", "window": "2d", "limit": 5}),
    "series": Case("buckets", {"step": "day", "tz": "UTC", **_DAYS}),
    "peak": Case("buckets", {"step": 3600, **_DAYS}),
    "retention": Case("buckets", {"step": "day", "tz": "UTC", "cohort": "active", **_DAYS}),
    "top": Case("buckets", {"by": "region", "limit": 3, **_DAYS}),
    "last_seen": Case("fixed", {"user": "bob"}),
    "leave": Case("fixed", {"users": "ann", "at": NOW}),
    "forget": Case("buckets", {"users": ["ann", "cy"], "role": "user"}),
    "export": Case("buckets", {}),
    "merge": Case("buckets", {"chunk": CHUNK}),
}


def prepare_case(call, method, counter):
    """Creates what `method` needs through `call`. Returns all of its arguments by name."""
    kind, arguments = CASES[method]
    if kind:
        call("create", counter, kind=kind, clock="event", **_SETTINGS[kind])
        times = [START, START + 0.25, NOW]
        if kind == "events":
            call(
                "add", counter, ["card"] * 3, at=times, value=[5, 7.5, 20], event_id=["pay-1", None, "pay-3"]
            )
        else:
            call("record", counter, ["ann", "bob", "ann"], at=times, tags={"region": ["eu", "us", "eu"]})
    if arguments.get("chunk") is CHUNK:
        arguments = {"chunk": call("export", counter)["chunk"]}
    return {"counter": counter, **arguments} if takes_counter(method) else arguments


def takes_counter(method):
    command = COMMANDS[method]
    return any(argument.name == "counter" for argument in (*command.required, *command.named))


def call_with_arguments(call, method, arguments):
    named = dict(arguments)
    return call(method, *[named.pop(argument.name) for argument in COMMANDS[method].required], **named)


def build_resp_command(method, arguments):
    """Follows protocol/RESP.md."""
    lists = {
        name: list(map(_format_word, value if isinstance(value, list) else [value]))
        for name, value in arguments.items()
    }
    words = [f"FF.{method.upper()}", *(lists[argument.name].pop(0) for argument in COMMANDS[method].required)]
    return words + [
        word for name, values in lists.items() for value in values for word in (name.upper(), value)
    ]


def _format_word(value):
    return value if isinstance(value, str | bytes) else json.dumps(value)
