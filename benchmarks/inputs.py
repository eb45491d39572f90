"""Awkward inputs for `benchmarks.interfaces`, each with the queries that matter for it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

START = 1_700_000_400
CHUNK = sentinel("CHUNK")  # stands for the first chunk of the counter's own export


class Input(NamedTuple):
    name: str
    settings: dict
    columns: Callable  # from the event numbers to the ids and the named columns
    queries: dict  # from a label to a method, its required arguments and its named ones
    events_a_counter: int | None = None


def _draw_numbers(numbers, population, seed=0):
    return np.random.default_rng(seed).integers(max(1, int(population)), size=len(numbers))


def _spread_times(numbers, seconds):
    return START + np.floor(numbers / len(numbers) * seconds * 1000) / 1000


def _draw_late_times(numbers, seconds):
    return _spread_times(numbers, seconds) - _draw_numbers(numbers, seconds * 1000, 1) / 1000


def _format_ids(pattern, numbers):
    return [pattern % number for number in numbers.tolist()]


LONG_ID = "пользователь-用户-%d-" + "é" * 60
_EVERYONE = {"count": ("count", [], {}), "users": ("users", [], {})}
_KEYED = {"count of a key": ("count", [], {"key": 7}), "top": ("top", [], {})}
_HISTORY = {"series": ("series", [], {}), "peak": ("peak", [], {})}
_TRANSFER = {"export": ("export", [], {}), "merge": ("merge", [CHUNK], {}), "info": ("info", [], {})}
_SETTINGS = {"create": ("create", [], {"clock": "event"}), "alter": ("alter", [], {"clock": "event"})}
_PRESENCE = {"last_seen": ("last_seen", [7], {"key": 7}), "forget": ("forget", [7], {})}
_STATS = {"stats": ("stats", [7], {"windows": [3600]}), "count of a key": ("count", [], {"key": 7})}

INPUTS = [
    Input(
        "long non-ASCII ids, `buckets`",
        {"kind": "buckets", "window": 600},
        lambda n: (_format_ids(LONG_ID, _draw_numbers(n, len(n) / 10)), {"at": _spread_times(n, 600)}),
        _EVERYONE | _TRANSFER,
    ),
    Input(
        "heavy churn, `fixed`",
        {"kind": "fixed", "window": 60, "grace": 0},
        lambda n: (n, {"at": _spread_times(n, 600)}),
        _EVERYONE | {"leave": ("leave", [7], {})},
    ),
    Input(
        "three hot keys, `fixed`",
        {"kind": "fixed", "window": 600},
        lambda n: (_draw_numbers(n, len(n) / 3), {"at": _spread_times(n, 600), "key": 6 + n % 3}),
        _KEYED | _PRESENCE,
    ),
    Input(
        "one hot key with late events, `events`",
        {"kind": "events", "max_events": 10**8},
        lambda n: (
            np.full(len(n), 7),
            {"at": _draw_late_times(n, 1800), "value": n / 7, "item": _draw_numbers(n, 200)},
        ),
        _STATS | {"add with stats": ("add", [7], {"at": START + 1700, "windows": [3600]})},
    ),
    Input(
        "cold keys, `events`",
        {"kind": "events", "window": 600, "max_keys": 10**8},
        lambda n: (_format_ids("card-%d", n), {"at": _spread_times(n, 600), "value": n / 7, "event_id": n}),
        {"stats": ("stats", ["card-7"], {}), "top": ("top", [], {}), "forget": ("forget", ["card-7"], {})},
    ),
    Input(
        "cold keys, `buckets`",
        {"kind": "buckets", "window": 600, "max_keys": 10**8},
        lambda n: (_draw_numbers(n, len(n) / 3), {"at": _spread_times(n, 600), "key": n}),
        _KEYED | _PRESENCE | {"top by prefix": ("top", [], {"prefix": "1234"})},
    ),
    Input(
        "late events on 1,000 keys, `buckets`",
        {"kind": "buckets"},
        lambda n: (
            _draw_numbers(n, len(n) / 3),
            {"at": _draw_late_times(n, 1800), "key": _draw_numbers(n, 1000, 2)},
        ),
        _EVERYONE | _KEYED | _HISTORY | _SETTINGS,
    ),
    *(
        Input(
            f"10,000 buckets, `{kind}`",
            {"kind": kind, "bucket": 1, "max_window": 10_000, "window": 5000},
            lambda n: (_draw_numbers(n, len(n) / 3), {"at": _spread_times(n, 10_000)}),
            {"count in the past": ("count", [], {"now": START + 9000})} | _HISTORY | _TRANSFER,
        )
        for kind in ("buckets", "sketch")
    ),
    Input(
        "small counters of 200 events",
        {"kind": "buckets"},
        lambda n: (_draw_numbers(n, 50), {"at": _spread_times(n, 600)}),
        _EVERYONE | {"counters": ("counters", None, {}), "ping": ("ping", None, {})},
        events_a_counter=200,
    ),
]
