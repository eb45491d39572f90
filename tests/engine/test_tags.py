"""Tags on the wire: the canonical key, bad input, and the index across sweeps and restarts."""

import json

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_protocol.errors import RefusedError
from footfall_protocol.framing import PACKED
from footfall_protocol.ids import format_id
from tests.support.in_process_server import InProcessServer

KINDS = ("fixed", "buckets", "sketch")
TEXTS = st.text(st.sampled_from('a!"\\,:{}\n\x01\x7f é€😀'), min_size=1, max_size=4)
VALUES = TEXTS | st.integers(-(2**63), 2**64 - 1) | st.binary(min_size=1, max_size=5)


def create_server(kind="fixed", **settings):
    server = InProcessServer()
    server.call("create", "c", kind=kind, **settings)
    return server


def pack_column(values):
    return msgpack.ExtType(PACKED, msgpack.packb(values))


@given(tags=st.dictionaries(TEXTS, VALUES, min_size=1, max_size=8))
def test_key_is_compact_sorted_json_and_every_tag_selects_it(tags):
    server = create_server()
    server.call("record", "c", "ann", tags=tags)
    texts = {name: format_id(value) for name, value in tags.items()}
    key = json.dumps(texts, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert server.call("top", "c") == [[key, 1]]
    assert server.call("top", "c", by=list(tags), where=tags) == [[list(texts.values()), 1]]
    name = max(tags)
    server.call("leave", "c", "ann", tags={name: tags[name]})
    assert server.count("c") == 0


@pytest.mark.parametrize("kind", KINDS)
def test_columns_scalars_nil_and_keys_mix_in_one_batch(kind):
    server = create_server(kind)
    tags = {"room": pack_column([1, "1", 2.0, None, None]), "os": ["pc", "pc", None, "ios", None]}
    server.call("record", "c", [1, 2, 3, 4, 5], tags=tags, key=[None] * 4 + ["plain"])
    server.call("record", "c", [1, 6], tags={"room": [2, 2], "os": "pc"})
    server.restart()
    assert server.call("top", "c", by="room") == [["2", 3], ["1", 2]]
    assert server.call("top", "c", by="os", where={"room": [1, 2]}) == [["pc", 3]]
    assert server.call("top", "c", where={"os": "ios"}) == [['{"os":"ios"}', 1]]
    assert [server.count("c", key="plain"), server.count("c", where={"os": "pc"})] == [1, 3]


@pytest.mark.parametrize(
    "key",
    ['{"b":"1","a":"1"}', '{"a":1}', '{"a": "1"}', '{"a":"1"', '{"a":"\\u0031"}', '{"a":"1","a":"1"}', "{"],
)
def test_key_that_is_not_canonical_has_no_tags(key):
    server = create_server()
    server.call("record", "c", [1, 2], key=[key, '{"a":"1"}'])
    assert server.call("top", "c", by="a") == [["1", 1]]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({}, "map of 1 to 8"),
        ("eu", "map of 1 to 8"),
        (dict.fromkeys("abcdefghi", 1), "map of 1 to 8"),
        ({"a": 1, "": 1}, "name 2 of `tags`"),
        ({"a": 1, b"a": 2}, "name 2 of `tags`"),
        ({b"\xff": 1}, "name 1 of `tags`"),
        ({"a": [1, 2, 3]}, "length 2"),
        ({"a": msgpack.ExtType(PACKED, b"\x92\x01\x02\x03")}, "packed column"),
    ],
)
def test_bad_tag_map_refuses_the_request(tags, message):
    server = create_server()
    with pytest.raises(RefusedError, match=message):
        server.call("record", "c", [1, 2], tags=tags)
    assert server.count("c") == 0


def test_bad_tag_value_refuses_only_its_event():
    server = create_server()
    values = ["x" * 1016, "x" * 1017, "", 1.5, [1], "\x01" * 1024, "eu"]
    reply = server.call("record", "c", list(range(7)), tags={"a": values}, key=[None] * 6 + ["k"])
    assert [(refusal["message"].split(";")[0], refusal["positions"]) for refusal in reply["refused"]] == [
        ("the value of a tag is not an id", [2, 3, 4]),
        ("the event's tags take over 1,024 bytes as a JSON object", [1, 5]),
        ("an event has `key` or `tags`, not both", [6]),
    ]
    server.restart()
    assert server.call("users", "c")["users"] == [0]


def test_text_of_a_batch_is_bounded_unless_all_events_share_it():
    server, users, long_value = create_server(), list(range(30_000)), "x" * 900
    with pytest.raises(RefusedError, match="split this batch"):
        server.call("record", "c", users, tags={"a": long_value, "b": [1] * len(users)})
    assert server.call("record", "c", users, tags={"a": long_value})["accepted"] == len(users)
    tags = {"a": long_value, "b": [2] * 3000}
    frames = [
        [0, 1, "record", ["c", users[first : first + 3000], {"tags": tags}]] for first in (0, 3000, 6000)
    ]
    assert [result["accepted"] for *_, result in server.exchange(*frames)] == [3000] * 3
    server.restart()
    assert [server.count("c", where={"a": long_value}), server.count("c", where={"b": 2})] == [30_000, 9000]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kept_count", [10, 70])  # a sweep renumbers the key slots, or frees some for reuse
def test_index_follows_key_slots_through_a_sweep(kind, kept_count):
    server = create_server(kind, window=10, grace=0, **({} if kind == "fixed" else {"max_window": 10}))
    for rooms in (range(100), range(kept_count), [*range(kept_count), *range(200, 260)]):
        for room in rooms:
            server.call("record", "c", room, tags={"room": room, "parity": room % 2})
            if room == 0:
                server.sweep()
                server.call("top", "c", by="room")
        assert server.count("c", where={"parity": 1}) == len(rooms) // 2
        server.time += 20
        server.call(
            "record",
            "c",
            list(range(kept_count)),
            tags={"room": list(range(kept_count)), "parity": [0, 1] * (kept_count // 2)},
        )


def test_events_counter_refuses_where_and_by():
    server = create_server("events")
    for method, named in [("count", {"key": 1, "where": {"a": 1}}), ("top", {"by": "a"})]:
        with pytest.raises(RefusedError, match="has no tags"):
            server.call(method, "c", **named)


@pytest.mark.parametrize("kind", ["fixed", "buckets"])
def test_online_answers_for_one_user_many_users_and_none(kind):
    server = create_server(kind)
    server.call("record", "c", list(range(0, 2000, 2)), tags={"room": [n % 10 for n in range(1000)]})
    assert server.call("online", "c", pack_column(list(range(2000)))) == [True, False] * 1000
    assert [server.call("online", "c", users) for users in ("2", [])] == [[True], []]
    assert server.call("online", "c", [0, 2, 12, 14], where={"room": [1, 2, 3, 4, 6]}) == [
        False,
        True,
        True,
        False,
    ]
    assert server.call("online", "c", [0, 2], key=["none", '{"room":"1"}', "other"]) == [False, True]
    with pytest.raises(RefusedError, match="an id is"):
        server.call("online", "c", [1, None])


def test_create_without_a_new_setting_accepts_any_value_of_it():
    server = create_server(history=60, metric_tags=["region"])
    reply = server.call("create", "c", kind="fixed")
    assert (reply["history"], reply["metric_tags"]) == (60, ["region"])
    with pytest.raises(RefusedError, match="metric_tags"):
        server.call("create", "c", kind="fixed", metric_tags=["room"])
    server.call("alter", "c", metric_tags=[])
    server.take_snapshot()
    server.restart()
    assert server.call("info", "c")["metric_tags"] == []


def test_large_tagged_batch_is_decoded_beside_the_requests_of_other_connections():
    server, users = create_server(), list(range(15_000))
    sender, other = server.connect(), server.connect()
    sender.send([0, 1, "record", ["c", users, {"tags": {"a": "x" * 900, "b": users}}]])
    for _ in range(20):
        other.send([0, 1, "count", ["c"]])
        server.run_iteration(sender, other)
        server.commit()
        server.run_tasks()
    assert [result["accepted"] for *_, result in sender.take_frames()] == [len(users)]
