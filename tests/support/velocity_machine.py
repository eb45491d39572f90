"""Rules for `check`, `retract` and `events`, to be mixed into a `CounterMachine` of kind events."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.support.model import Event, get_identity
from tests.support.velocity_model import VelocityModel

KEYS = st.lists(st.sampled_from([42, "42", "ann", "bob"]), min_size=1, max_size=3, unique_by=get_identity)
EVENT_IDS = st.sampled_from([1, "1", "t2", "t3", "t4"])
VALUES = st.sampled_from([0.1, 0.2, 0.2, 2.06, 5, 5, 0, None])
ITEMS = st.sampled_from(["eu", "us", 1, None])
LIMITS = st.fixed_dictionaries(
    {"window": st.sampled_from([0, 1, 2, 2, 4, 4, 10])},
    optional={
        "count": st.integers(0, 6),
        "sum": st.sampled_from([0, 0.3, 5, 10.5]),
        "distinct": st.integers(0, 3),
        "changes": st.integers(0, 4),
    },
).filter(lambda limit: len(limit) > 1)


class VelocityRules:
    kind, model_class, key_lists = "events", VelocityModel, KEYS
    last_request, seq = None, 0

    def call_server_numbered(self, method, *required, **named):
        self.server.call("hello", sender="tester")
        self.seq += 1
        reply = self.call_server(method, *required, seq=self.seq, **named)
        if isinstance(reply, dict):
            self.last_request = (method, required, named | {"seq": self.seq}), reply
        return reply

    @rule(
        data=st.data(),
        offset=st.sampled_from([None, None, 0, 0, 0.5, 1, 3, -0.5, -1, -2, -3, -9, -30, 121]),
        event_id=st.none() | EVENT_IDS,
        limits=st.lists(LIMITS, max_size=3),
        windows=st.lists(st.sampled_from([0, 2, 10]), max_size=2),
        repeat_count=st.integers(1, 3),
    )
    def check(self, data, offset, event_id, limits, windows, repeat_count):
        keys, at = data.draw(self.key_lists), None if offset is None else self.model.time + offset
        events = [
            Event(key, at, value=data.draw(VALUES), item=data.draw(ITEMS), event_id=event_id) for key in keys
        ]
        limits = [
            limit | data.draw(st.sampled_from([{}, {}, *({"key": key} for key in keys)])) for limit in limits
        ]
        columns = {name: [getattr(event, name) for event in events] for name in ("value", "item")}
        for _ in range(repeat_count):
            reply = self.call_server_numbered(
                "check", keys, at=at, event_id=event_id, limits=limits, windows=windows, **columns
            )
            assert reply == self.call_model("check", events, limits, windows)

    @rule(
        events=st.lists(st.tuples(st.integers(-8, 8), st.sampled_from([0.1, 2.06, 5, -5]), ITEMS), max_size=8)
    )
    def add_late_and_early_events(self, events):
        self.send(
            [
                [
                    self.build_event("ann", halves / 2, None, value=value, item=item)
                    for halves, value, item in events
                ]
            ]
        )

    @rule(data=st.data(), event_id=EVENT_IDS)
    def retract(self, data, event_id):
        keys = data.draw(self.key_lists)
        assert self.call_server_numbered("retract", keys, event_id) == self.model.retract(keys, event_id)

    @precondition(lambda self: self.last_request)
    @rule()
    def resend(self):
        (method, required, named), reply = self.last_request
        self.server.call("hello", sender="tester")
        assert self.call_server(method, *required, **named) == reply

    @rule(
        key=st.sampled_from([42, "ann", "bob"]),
        window=st.sampled_from([2, 10]),
        limit=st.sampled_from([1, 3, 1000]),
    )
    def list_events(self, key, window, limit):
        listed, cursor = [], None
        while isinstance(
            page := self.call_server(
                "events", key, window=window, limit=limit, cursor=cursor, as_strings=True
            ),
            dict,
        ):
            listed += page["events"]
            if not (cursor := page["cursor"]):
                break
        assert (listed if isinstance(page, dict) else page) == self.call_model("list_events", key, window)
