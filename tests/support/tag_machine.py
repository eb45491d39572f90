"""Rules for tags, `online` and the history of `fixed`, to be mixed into a `CounterMachine` of a distinct kind."""

from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from tests.support.machine import AGES, KEY_LISTS, OFFSETS, USERS, require_kind
from tests.support.model import Event, format_tags, get_identity

TAG_VALUES = {"region": ["eu", "e u", b"us"], "room": [1, "1", 2], 'o"s': ["pc", "\n"]}
TAGS = st.fixed_dictionaries(
    {}, optional={name: st.sampled_from(values) for name, values in TAG_VALUES.items()}
).filter(bool)
FILTERS = st.fixed_dictionaries(
    {},
    optional={
        name: st.sampled_from(values) | st.lists(st.sampled_from(values), max_size=3)
        for name, values in TAG_VALUES.items()
    },
).filter(bool)
FEW_USERS = st.sampled_from([42, "ann", "bob"])
# Repeated after every step, so that cached counts are compared too.
_POLLED_FILTER, _POLLED_NAMES = {"region": ["eu", "us"]}, ["room"]


class TagRules:
    caps = (5, 1000, 1000)

    def _record(self, events, **named):
        reply = self.call_server("record", [event.user for event in events], **named)
        codes = {position: row["code"] for row in reply["refused"] for position in row["positions"]}
        assert [codes.get(position) for position in range(len(events))] == list(map(self.model.write, events))

    @rule(
        rows=st.lists(st.tuples(FEW_USERS, TAGS), min_size=1, max_size=5),
        age=st.none() | AGES,
        offset=OFFSETS,
    )
    def record_tag_columns(self, rows, age, offset):
        at = self.model.time + offset if age is None else None
        columns = {name: [tags.get(name) for _, tags in rows] for name in TAG_VALUES}
        self._record(
            [Event(user, at, age, format_tags(tags)) for user, tags in rows], tags=columns, at=at, age=age
        )

    @rule(tags=TAGS, first=st.sampled_from([0, 30]), is_plain_key=st.booleans())
    def record_many_users_with_tags(self, tags, first, is_plain_key):
        key, at = format_tags(tags), self.model.time
        named = {"key": key} if is_plain_key else {"tags": tags}
        self._record([Event(user, at, None, key) for user in range(first, first + 70)], at=at, **named)

    @require_kind("fixed")
    @rule(user=FEW_USERS, tags=TAGS, age=AGES)
    def leave_with_tags(self, user, tags, age):
        assert self.call_server("leave", user, tags=tags, age=age)["accepted"] == 1
        self.model.leave(user, format_tags(tags), age)

    @rule(tags=TAGS)
    def forget_combination(self, tags):
        key = format_tags(tags)
        assert self.call_server("forget", key, role="key")["found"] == self.model.forget(key, "key")

    @invariant()
    def check_polled_counts(self):
        self.count_where(_POLLED_FILTER)
        self.top_by(_POLLED_NAMES, None, 10)

    @rule(where=FILTERS)
    def count_where(self, where):
        reply = self.call_server("count", where=where)
        assert (reply if isinstance(reply, str) else reply["count"]) == self.call_model("count", where=where)
        assert self.call_server("top", where=where, as_strings=True) == self.call_model(
            "top", 10, where=where
        )

    @rule(
        names=st.lists(st.sampled_from([*TAG_VALUES, "unknown"]), min_size=1, max_size=3),
        where=st.none() | FILTERS,
        limit=st.sampled_from([1, 2, 10]),
    )
    def top_by(self, names, where, limit):
        assert self.call_server("top", by=names, where=where, limit=limit) == self.call_model(
            "top_by", names, limit, where=where
        )

    @require_kind("fixed", "buckets")
    @rule(users=st.lists(USERS, max_size=4), keys=KEY_LISTS, where=st.none() | FILTERS)
    def online_and_last_seen(self, users, keys, where):
        expected = self.call_model("users", keys=keys, where=where)
        if isinstance(expected, set):
            expected = [get_identity(user) in expected for user in users]
        assert self.call_server("online", users, key=keys, where=where) == expected
        assert self.call_server("last_seen", "ann", key=keys, where=where) == self.model.last_seen(
            "ann", keys, where
        )

    @require_kind("fixed")
    @rule(own=FILTERS, also_in=FILTERS, not_in=FILTERS)
    def count_audience(self, own, also_in, not_in):
        users = [self.call_model("users", where=where) for where in (own, also_in, not_in)]
        reply = self.call_server("count", where=own, also_in=[{"where": also_in}], not_in=[{"where": not_in}])
        if isinstance(reply, str):
            assert reply == users[0]
        else:
            assert reply["count"] == len(users[0] & users[1] - users[2])

    @precondition(lambda self: self.kind == "fixed" and self.model.now)
    @rule(step=st.sampled_from([10, 10, 30]), ahead=st.sampled_from([0, 20]))
    def history(self, step, ahead):
        until = int(self.model.now) // 10 * 10 + ahead
        query = {"step": step, "since": until - 900, "until": until}
        expected = self.model.history(**query)
        assert self.call_server("series", **query) == expected
        time, count = max(expected, key=lambda point: point[1])
        assert self.call_server("peak", **query) == {"count": count, "at": time}
