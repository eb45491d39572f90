"""A hypothesis state machine that compares a server with the model.

A subclass supplies `self.server` with a settable `time`, `exchange(*frames)` and `call(method, ...)`.
"""

import uuid

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from footfall_protocol.errors import RefusedError
from tests.support.model import Event, Model, Refused, get_identity

USERS = st.sampled_from(
    [42, "42", b"42", "042", 0, -7, "-7", 2**63 + 5, "ann", b"ann", "bob", "Åse", "x" * 300]
)
KEYS = st.sampled_from(["eu", "e", "us", 1, "1", "room with a long name"])
KEY_LISTS = st.none() | st.lists(KEYS, max_size=3)
OFFSETS = st.sampled_from([0, 0, 0, 0.5, 1, 2, -0.5, -1, -2, -4, -9, -10, -13, -14, -30, 7, 120, 121])
WINDOWS = st.sampled_from([None, None, None, 0, 2, 3, 4, 10, 12])
NOWS = st.sampled_from([None, None, None, 0, 0.5, 3, 9, -1, -3, -8])
AGES = st.sampled_from([0, 0, 0.5, 3, 11, 20])
EVENTS = st.fixed_dictionaries(
    {"user": USERS, "offset": OFFSETS, "age": st.sampled_from([None] * 5 + [0, 0.5, 3, 20])},
    optional={
        "key": KEYS,
        "value": st.sampled_from([0.0, 2.06, 0.888889, -5, 1e16, -1e16]),
        "item": KEYS,
        "event_id": st.sampled_from([1, "1", "t2", "t3"]),
    },
)


def build_write(kind, request):
    """Returns the method, and the params after the counter, for one event or a list of them."""
    names = ("at", "age", "value", "item", "event_id") if kind == "events" else ("at", "age", "key")

    def get_column(name):
        return (
            [getattr(event, name) for event in request]
            if isinstance(request, list)
            else getattr(request, name)
        )

    return "add" if kind == "events" else "record", [
        get_column("user"),
        {name: get_column(name) for name in names},
    ]


def require_kind(*kinds):
    return precondition(lambda self: self.kind in kinds)


class CounterMachine(RuleBasedStateMachine):
    kind, model_class = "buckets", Model
    clocks = ("wall", "event")
    caps = (2, 1000)  # for max_keys

    @initialize(data=st.data(), grace=st.sampled_from([0, 3]))
    def create(self, data, grace):
        self.name = uuid.uuid4().hex
        named = {"kind": self.kind, "window": 4, "grace": grace}
        named |= {
            "clock": data.draw(st.sampled_from(self.clocks)),
            "max_keys": data.draw(st.sampled_from(self.caps)),
        }
        if self.kind == "events":
            named |= {"max_window": 10, "max_events": data.draw(st.sampled_from([3, 1000]))}
        elif self.kind != "fixed":
            named |= {"max_window": 10, "bucket": 2}
        self.model = self.model_class(self.server.time, self.server.call("create", self.name, **named))

    def call_server(self, method, *required, **named):
        try:
            return self.server.call(method, self.name, *required, **named)
        except RefusedError as error:
            return error.code

    def call_model(self, method, *arguments, **named):
        try:
            return getattr(self.model, method)(*arguments, **named)
        except Refused as error:
            return error.code

    def now(self, offset):
        return None if offset is None else self.model.now + offset

    @rule(seconds=st.sampled_from([0.5, 1, 2, 3, 5, 11, 130]))
    def advance_time(self, seconds):
        self.server.time = self.model.time = self.model.time + seconds

    def build_event(self, user, offset, age, key=None, **rest):
        at = None if age is not None else self.model.time + offset
        return Event(user, at, age, **rest) if self.kind == "events" else Event(user, at, age, key)

    @rule(requests=st.lists(EVENTS | st.lists(EVENTS, max_size=6), min_size=1, max_size=4))
    def write(self, requests):
        """Sends `requests` in one write, so that the server batches them."""
        self.send(
            [
                [self.build_event(**e) for e in r] if isinstance(r, list) else self.build_event(**r)
                for r in requests
            ]
        )

    @rule(
        first=st.integers(100, 400),
        count=st.sampled_from([20, 70, 200]),
        key=st.none() | KEYS,
        text=st.booleans(),
    )
    def write_many_users(self, first, count, key, text):
        users = [f"user-{number}" if text else number for number in range(first, first + count)]
        if self.kind == "events":
            self.send(
                [
                    [
                        self.build_event("ann", -(n % 9), None, value=n, item=user)
                        for n, user in enumerate(users)
                    ]
                ]
            )
        else:
            self.send([[self.build_event(user, 0, None, key) for user in users]])

    def send(self, requests):
        writes = [build_write(self.kind, request) for request in requests]
        frames = [[0, 7, method, [self.name, *params]] for method, params in writes]
        for request, (_, _, error, result) in zip(requests, self.server.exchange(*frames), strict=True):
            if not isinstance(request, list):
                assert (error and error.partition(":")[0]) == self.model.write(request)
                continue
            codes = {position: r["code"] for r in result["refused"] for position in r["positions"]}
            assert [codes.get(position) for position in range(len(request))] == list(
                map(self.model.write, request)
            )
            assert result["accepted"] == len(request) - len(codes)

    @require_kind("fixed")
    @rule(user=USERS, key=st.none() | KEYS, age=AGES)
    def leave(self, user, key, age):
        assert self.call_server("leave", user, key=key, age=age)["accepted"] == 1
        self.model.leave(user, key, age)

    @require_kind("fixed", "buckets", "events")
    @rule(user=USERS)
    def forget(self, user):
        found = self.model.forget(user, "key" if self.kind == "events" else "user")
        assert self.call_server("forget", user) == {"accepted": 1, "refused": [], "found": found}

    @rule(value=KEYS)
    def forget_label(self, value):
        role = "item" if self.kind == "events" else "key"
        assert self.call_server("forget", value, role=role)["found"] == self.model.forget(value, role)

    @rule(data=st.data(), longest=st.sampled_from([4, 10, 40]))
    def alter(self, data, longest):
        clock = data.draw(st.sampled_from(self.clocks))
        reply = self.call_server(
            "alter", clock=clock, **{"window" if self.kind == "fixed" else "max_window": longest}
        )
        self.model.alter(clock, longest)
        assert (reply["clock"], reply["window"]) == (clock, self.model.window)

    @invariant()
    def check_default_count(self):
        self.count(None, None, ["ann"] if self.kind == "events" else None)

    @rule(window=WINDOWS, offset=NOWS, keys=KEY_LISTS)
    def count(self, window, offset, keys):
        keys = [*(keys or ()), 42] if self.kind == "events" else keys
        reply = self.call_server("count", window=window, now=self.now(offset), key=keys)
        count = reply if isinstance(reply, str) else reply["count"]
        assert count == self.call_model("count", window=window, now=self.now(offset), keys=keys)

    @require_kind("fixed", "buckets")
    @rule(window=WINDOWS, offset=NOWS, keys=KEY_LISTS, limit=st.sampled_from([2, 50, 1000]))
    def users(self, window, offset, keys, limit):
        query = {"window": window, "now": self.now(offset)}
        expected, listed, cursor = self.call_model("users", keys=keys, **query), [], None
        while isinstance(
            page := self.call_server("users", key=keys, limit=limit, cursor=cursor, **query), dict
        ):
            listed += page["users"]
            if not (cursor := page["cursor"]):
                assert sorted(map(repr, listed)) == sorted(
                    repr(self.model.recorded_ids[user]) for user in expected
                )
                return
        assert page == expected

    @require_kind("fixed", "buckets")
    @rule(between=st.lists(st.tuples(st.sampled_from([0, 0.5, 1, 2]), EVENTS), min_size=1, max_size=4))
    def paginate_while_window_slides(self, between):
        """A user who stays in the cursor's window is listed exactly once, or the cursor expires."""
        throughout, listed, cursor = self.call_model("users"), [], None
        if isinstance(throughout, str):
            return
        while isinstance(
            page := self.call_server("users", limit=max(2, len(throughout) // 4), cursor=cursor), dict
        ):
            listed += map(get_identity, page["users"])
            if not (cursor := page["cursor"]):
                assert all(listed.count(user) == 1 for user in throughout)
                return
            if between:
                seconds, event = between.pop()
                self.advance_time(seconds)
                self.write([event])
                self.run_maintenance()
        assert page == "cursor_expired"

    def run_maintenance(self):
        """A hook for the server's background work, such as sweeps."""

    @require_kind("buckets", "sketch")
    @rule(
        window=st.sampled_from([2, 4, 10]),
        step=st.sampled_from([2, 6]),
        points=st.integers(1, 7),
        keys=KEY_LISTS,
        ahead=st.integers(0, 5),
    )
    def series(self, window, step, points, keys, ahead):
        until = int(self.model.now) // 2 * 2 + 2 * ahead
        query = {"window": window, "step": step, "since": until - points * step, "until": until}
        expected = self.call_model("series", keys=keys, **query)
        assert self.call_server("series", key=keys, **query) == expected
        if isinstance(expected, list):
            time, count = max(expected, key=lambda point: point[1])
            assert self.call_server("peak", key=keys, **query) == {"count": count, "at": time}

    @rule(
        window=WINDOWS,
        offset=NOWS,
        limit=st.sampled_from([1, 2, 10]),
        prefix=st.sampled_from([None, "e", "4"]),
    )
    def top(self, window, offset, limit, prefix):
        query = {"window": window, "now": self.now(offset), "limit": limit}
        assert self.call_server("top", prefix=prefix, as_strings=True, **query) == self.call_model(
            "top", prefix=prefix or "", **query
        )

    @require_kind("fixed", "buckets", "events")
    @rule(user=USERS, keys=KEY_LISTS)
    def last_seen(self, user, keys):
        keys = None if self.kind == "events" else keys
        assert self.call_server("last_seen", user, key=keys) == self.model.last_seen(user, keys)

    @require_kind("events")
    @rule(key=USERS, window=st.sampled_from([0, 1, 4, 10, 11]), offset=NOWS)
    def stats(self, key, window, offset):
        reply = self.call_server("stats", key, windows=[window], now=self.now(offset))
        assert (reply if isinstance(reply, str) else reply[0]) == self.call_model(
            "stats", key, window, self.now(offset)
        )
