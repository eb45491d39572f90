"""The expected result of each method, computed with lists and sets from docs/kinds.md and protocol/SPEC.md.

Times are seconds. Nothing here expires: an event is *live* while its time is not behind the horizon.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

NEVER = -math.inf
AHEAD_SECONDS_MAX = 120
CLOCK_JUMP_SECONDS_MAX = 30 * 86400
SAMPLE_SECONDS = 10


class Refused(Exception):
    def __init__(self, code):
        self.code = code


def get_identity(value):
    return value if value is None or isinstance(value, bytes) else str(value).encode()


def format_tags(tags):
    texts = {name: get_identity(value).decode() for name, value in tags.items()}
    return json.dumps(texts, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def parse_tags(key):
    """Returns the tags of a key's identity. The tests' plain keys do not start with a brace."""
    return json.loads(key) if key and key.startswith(b"{") else {}


def matches_filter(key, where):
    tags = parse_tags(key)
    return all(
        name in tags
        and tags[name].encode() in map(get_identity, values if isinstance(values, list) else [values])
        for name, values in (where or {}).items()
    )


def is_covered_by_leave(key, left_key):
    tags = parse_tags(left_key)
    return left_key in (None, key) or (bool(tags) and matches_filter(key, tags))


def sum_exactly(values):
    """A decimal of up to 15 digits and 9 decimal places counts as that decimal, and any other value as its float."""
    total = Fraction(0)
    for value in values:
        decimal = Decimal(repr(value)).normalize()
        _, digits, exponent = decimal.as_tuple()
        total += Fraction(decimal if exponent >= -9 and len(digits) + max(exponent, 0) <= 15 else value)
    return float(total)


@dataclass
class Event:
    user: object  # the key, for `events`
    at: float | None = None
    age: float | None = None
    key: object = None
    value: float | None = None
    item: object = None
    event_id: object = None


class Model:
    """One counter. `time` is the server's, and the test moves it."""

    def __init__(self, time, settings):
        self.time = time
        self.kind, self.clock, self.grace = settings["kind"], settings["clock"], settings["grace"]
        self.window, self.bucket = settings["window"], settings.get("bucket")
        self.max_window = settings.get("max_window", self.window)
        self.max_keys, self.max_events = settings["max_keys"], settings.get("max_events", math.inf)
        self.events = []  # with identities for ids and `at` filled in, in the order of arrival
        self.newest = self.horizon_min = NEVER
        self.key_times = {}  # a key stays live until its newest event expires, even if its users have gone
        self.item_times = {}  # and so does an item, even if its events are retracted or forgotten
        self.leave_times = {}  # by (user, key)
        self.recorded_ids = {}  # each user in the type that it was first recorded in
        self.samples, self.sampled_until = {}, NEVER  # of `fixed`, by time; those before that time are final

    @property
    def now(self):
        now = self.time if self.clock == "wall" else self.newest
        return 0 if now == NEVER else now

    @property
    def horizon(self):
        return self._get_horizon(self.newest)

    def _get_horizon(self, newest):
        edge = (self.time if self.clock == "wall" else newest) - self.max_window - self.grace
        return max(self.horizon_min, edge - edge % self.bucket if self.bucket and edge != NEVER else edge)

    def alter(self, clock, max_window):
        """A longer `max_window` does not restore expired events."""
        self._take_samples(self.now)
        if self.newest == NEVER:
            self.sampled_until = NEVER
        if self.newest != NEVER:
            self.horizon_min = self.horizon
        self.clock, self.max_window = clock, max_window
        self.window = max_window if self.kind == "fixed" else min(self.window, max_window)

    def _compute_samples(self, until):
        """Returns the samples from `sampled_until` to `until`, both included, that are not 0."""
        users_by_time = {}
        for event in self.events if self.kind == "fixed" else ():
            first = math.ceil(max(self.sampled_until, event.at) / SAMPLE_SECONDS) * SAMPLE_SECONDS
            for time in range(first, math.ceil(event.at + self.window), SAMPLE_SECONDS):
                if time <= until and event.at >= self.horizon_min:
                    users_by_time.setdefault(time, set()).add(event.user)
        return {time: len(users) for time, users in users_by_time.items()}

    def _take_samples(self, until):
        self.samples |= {time: count for time, count in self._compute_samples(until).items() if time < until}
        self.sampled_until = max(self.sampled_until, until)

    def history(self, step, since, until):
        samples = {
            time: count
            for time, count in (self.samples | self._compute_samples(self.now)).items()
            if time <= self.now
        }
        return [
            [end, max((count for time, count in samples.items() if end - step < time <= end), default=0)]
            for end in range(since + step, until + 1, step)
        ]

    def write(self, event):
        """Returns the error code or None. A refused event changes nothing."""
        time = self.time - (event.age or 0) if event.at is None else event.at
        stored = Event(*map(get_identity, [event.user]), time, None, get_identity(event.key), event.value)
        stored = replace(stored, item=get_identity(event.item), event_id=get_identity(event.event_id))
        horizon, key = self._get_horizon(max(self.newest, time)), self._get_key(stored)
        if code := self._check_time(event, time, horizon):
            return code
        live_keys = {other for other, newest in self.key_times.items() if newest >= horizon}
        if key is not None and key not in live_keys and len(live_keys) >= self.max_keys:
            return "too_large"
        own_events = [other for other in self.events if other.user == stored.user and other.at >= horizon]
        if stored.event_id is not None and any(other.event_id == stored.event_id for other in own_events):
            return None
        if len(own_events) >= self.max_events:
            return "too_large"
        self.newest = max(self.newest, time)
        self._take_samples(self.now)
        if not any(
            user == stored.user and time < left_time and is_covered_by_leave(key, left_key)
            for (user, left_key), left_time in self.leave_times.items()
        ):
            if not own_events:
                self.recorded_ids[stored.user] = event.user
            if key is not None:
                self.key_times[key] = max(time, self.key_times.get(key, NEVER))
            self.item_times[stored.item] = max(time, self.item_times.get(stored.item, NEVER))
            self.events.append(stored)
        return None

    def _check_time(self, event, time, horizon):
        if event.at is None and self.clock == "event":
            return "bad_request"
        if time > self.time + (0 if self.kind == "fixed" else AHEAD_SECONDS_MAX):
            return "in_future"
        if self.kind == "fixed" and event.at is not None and time < self.newest:
            return "out_of_order"
        if time < self.horizon:
            return "too_old"
        is_jump = self.clock == "event" and NEVER < self.newest < time - CLOCK_JUMP_SECONDS_MAX
        return "in_future" if is_jump and self.horizon <= self.newest < horizon else None

    def add_with_stats(self, event, windows):
        """Returns the statistics as of the event's time, or as of its first time if it is a repeat."""
        time = self.time - (event.age or 0) if event.at is None else event.at
        if time >= self.horizon:
            for window in windows:
                self.select(window, time)
        identity = (get_identity(event.user), get_identity(event.event_id))
        horizon = self._get_horizon(max(self.newest, time))
        first_times = [
            event.at
            for event in self.events
            if (event.user, event.event_id) == identity and event.at >= horizon
        ]
        if code := self.write(event):
            raise Refused(code)
        time = first_times[0] if first_times and event.event_id is not None else time
        return [self.stats(event.user, window, time) for window in windows]

    def leave(self, user, key, age):
        """It ends each presence that is not newer than itself."""
        user, key, time = get_identity(user), get_identity(key), self.now - age
        self._take_samples(self.now)
        if time >= self.horizon:
            self.leave_times[user, key] = max(time, self.leave_times.get((user, key), NEVER))
        self.events = [
            event
            for event in self.events
            if event.user != user or not is_covered_by_leave(event.key, key) or event.at > time
        ]

    def forget(self, value, role):
        """Returns how many ids it found."""
        value = get_identity(value)
        self._take_samples(self.now)
        live_events = [event for event in self.events if event.at >= self.horizon]
        if role == "item":
            is_found = value in self.item_times and self.item_times.pop(value) >= self.horizon
            self.events = [
                replace(event, item=None) if event.item == value else event for event in self.events
            ]
            return int(is_found)
        position = int(role == "key")
        self.leave_times = {pair: time for pair, time in self.leave_times.items() if pair[position] != value}
        if role == "user" or self.kind == "events":
            self.events = [event for event in self.events if event.user != value]
        else:  # its users still count, without a key
            self.events = [replace(event, key=None) if event.key == value else event for event in self.events]
        if role == "key":
            return int(value in self.key_times and self.key_times.pop(value) >= self.horizon)
        return int(any(event.user == value for event in live_events))

    def select(self, window=None, now=None, keys=None, where=None):
        """Returns the events of a window, in time order."""
        window, now = self.window if window is None else window, self.now if now is None else now
        if window > self.max_window or (self.kind == "fixed" and window != self.window):
            raise Refused("bad_window")
        if self.kind != "events" and (window == 0 or window % (self.bucket or window)):
            raise Refused("bad_window")
        if self.kind == "fixed" and now < self.newest:
            raise Refused("out_of_order")
        end = now - now % self.bucket + self.bucket if self.bucket else now
        if end - window < self.horizon:
            raise Refused("bad_window")
        is_inside = {
            "fixed": lambda at: end - window < at <= end,
            "events": lambda at: end - window <= at <= end,
        }.get(self.kind, lambda at: end - window <= at < end)
        identities = None if keys is None else set(map(get_identity, keys))
        selected = [
            event
            for event in self.events
            if is_inside(event.at) and (keys is None or self._get_key(event) in identities)
        ]
        return sorted(
            (event for event in selected if matches_filter(event.key, where)), key=lambda event: event.at
        )

    def _get_key(self, event):
        return event.user if self.kind == "events" else event.key

    def users(self, **query):
        return {event.user for event in self.select(**query)}

    def count(self, **query):
        return len(self.select(**query) if self.kind == "events" else self.users(**query))

    def series(self, window, step, since, until, keys=None):
        times = range(since + step, until + 1, step)
        return [[time, self.count(window=window, now=time - self.bucket, keys=keys)] for time in times]

    def top(self, limit, prefix="", **query):
        pairs = [(self._get_key(event), event.user) for event in self.select(**query)]
        keys = [key for key, _ in (pairs if self.kind == "events" else set(pairs))]
        counts = Counter(key.decode() for key in keys if key and key.decode().startswith(prefix))
        return [list(row) for row in sorted(counts.items(), key=lambda row: (-row[1], row[0]))[:limit]]

    def top_by(self, names, limit, **query):
        tagged = [(parse_tags(event.key), event.user) for event in self.select(**query)]
        pairs = {
            (tuple(tags[name] for name in names), user) for tags, user in tagged if tags.keys() >= set(names)
        }
        counts = Counter(values for values, _ in pairs)
        return [
            [list(values), count]
            for values, count in sorted(counts.items(), key=lambda row: (-row[1], row[0]))[:limit]
        ]

    def last_seen(self, user, keys=None, where=None):
        times = [
            event.at - event.at % self.bucket if self.bucket else event.at
            for event in self.events
            if event.user == get_identity(user)
            and (keys is None or event.key in map(get_identity, keys))
            and matches_filter(event.key, where)
        ]
        return max((time for time in times if self.horizon <= time <= self.now), default=None)

    def stats(self, key, window, now=None):
        events = self.select(window, now, [key])
        values = [event.value for event in events if event.value is not None]
        items = [event.item for event in events if event.item is not None]
        return {
            "window": window,
            "count": len(events),
            "sum": sum_exactly(values),
            "min": min(values, default=None),
            "max": max(values, default=None),
            "mean": sum_exactly(values) / len(values) if values else None,
            "distinct": len(set(items)),
            "changes": sum(one != other for one, other in pairwise(items)),
        }
