"""Sessions without sockets: bad requests, order, coalescing, resends, limits and access."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footfall_protocol.errors import RefusedError
from footfall_protocol.framing import wrap_packed
from footfall_server.auth import Authenticator
from footfall_server.engine import deduplication
from tests.support.in_process_server import InProcessServer


@pytest.fixture
def server():
    server = InProcessServer(batch_events_max=1000, counters_max=3)
    server.call("create", "c")
    server.call("create", "e", kind="events")
    return server


@pytest.mark.parametrize(
    ("method", "params", "error"),
    [
        ("nonsense", [], "bad_request: no method 'nonsense'"),
        (7, [], "bad_request: no method"),
        ("count", "c", "bad_request: the params of count are"),
        ("count", [], "bad_request: the params"),
        ("count", ["c", 300], "bad_request: the params"),
        ("count", ["c", {"widow": 1}], "bad_request: count has no argument 'widow'"),
        ("count", ["c", {5: 1}], "bad_request: count has no argument 5"),
        ("count", ["c", {"window": "soon"}], "bad_window: `window` must be"),
        ("count", ["c", {"now": float("nan")}], "bad_request: `now` must be"),
        ("count", ["c", {"key": [None]}], "bad_id"),
        ("count", ["c", {"key": list(range(10_001))}], "too_large"),
        ("count", ["typo"], "no_such_counter"),
        ("count", ["e"], "bad_request: count on an events counter needs a `key`"),
        ("users", ["c", {"limit": 100_001}], "too_large"),
        ("users", ["c", {"cursor": "x"}], "bad_request"),
        ("stats", ["c", "k"], "unsupported"),
        ("stats", ["e", "k", {"windows": [1] * 33}], "too_large"),
        ("series", ["c", {"since": 1_700_000_000, "until": 1_800_000_000}], "too_large"),
        ("record", ["e", "ann"], "unsupported: a counter of kind events has no record; use add"),
        ("record", ["typo", "ann"], "no_such_counter"),
        ("record", ["c", ["a", "b"], {"key": ["eu"]}], "bad_request: each column"),
        ("record", ["c", "a", {"at": 1, "age": 1}], "bad_request: `age`"),
        ("record", ["c", "a", {"value": 1}], "bad_request: record has no argument"),
        ("record", ["c", "a", {"seq": 1}], "bad_request: `seq` needs a sender"),
        ("record", ["c", wrap_packed(b"\x93\x01\x02\xa5")], "bad_request"),
        ("record", ["c", wrap_packed(b"\xdd\xff\xff\xff\xff")], "bad_request"),
        ("record", ["c", list(range(1001))], "too_large: a batch has at most 1,000"),
        ("add", ["e", ["a", "b"], {"windows": [1]}], "bad_request: `windows` goes with one event"),
        ("create", ["c", {"bucket": 60}], "conflict: counter 'c' exists with bucket=10"),
        ("create", ["n", {"kind": "hll"}], "bad_request: kind must be"),
        ("create", ["n", {"kind": "fixed", "bucket": 1}], "bad_request: kind fixed has no setting bucket"),
        ("create", ["n", {"bucket": 1, "max_window": 10_001}], "bad_window"),
        ("create", ["n" * 257], "bad_request"),
    ],
)
def test_bad_request_gets_its_error_and_the_connection_continues(server, method, params, error):
    good = [0, 1, "record", ["c", "ann"]]
    replies = server.exchange(good, [0, 2, method, params], good, [0, 4, "count", ["c"]])
    assert [reply[1] for reply in replies] == [1, 2, 1, 4]
    assert replies[1][2].startswith(error)
    assert (replies[2][3], replies[3][3]["count"]) == ({"accepted": 1, "refused": []}, 1)


def test_encodings_of_real_libraries_are_accepted(server):
    replies = server.exchange(
        [2, "nvim_set_client_info", [1, 2]],
        [0, 1, b"record", [b"c", b"ann", {b"at": msgpack.Timestamp(server.time), "key": None}]],
        b"\x94\x00\x02\xa6record\x92\xa1c\xa2\xff\xfe",  # bytes sent as str
        [0, 2**32 - 1, "users", ["c", None]],
    )
    assert replies[2] == [1, 2**32 - 1, None, {"users": [b"ann", b"\xff\xfe"], "cursor": None}]


@pytest.mark.parametrize("garbage", [b"GET / HTTP/1.1\r\n", b"\xc1", b"\x94\x01\x01\xc0\xc0", b"\x91" * 2000])
def test_bytes_that_are_no_frame_close_that_connection_after_its_replies(server, garbage):
    reply, closing = server.exchange(
        [0, 1, "record", ["c", "ann"]], garbage, [0, 2, "drop", ["c"]], peer=server.connect()
    )
    assert reply[3]["accepted"] == 1
    assert closing[2][0].startswith("bad_frame: ")
    assert server.count("c") == 1


USER = st.sampled_from(["ann", 1, 2, None, ["bob", "", 3], list(range(300))])
WHEN = st.fixed_dictionaries(
    {}, optional={"at": st.sampled_from([0, 500, 999, 1000]), "key": st.integers(0, 3)}
)
REQUEST = st.one_of(
    st.tuples(
        st.sampled_from(["record", "record", "record", "leave"]),
        st.tuples(st.sampled_from("fbx"), USER, WHEN),
    ),
    st.tuples(st.sampled_from(["count", "top", "drop", "create"]), st.tuples(st.sampled_from("fb"))),
)


@given(st.lists(st.tuples(REQUEST, st.booleans()), max_size=25), st.lists(st.integers(1, 700), min_size=1))
@settings(max_examples=150)
def test_any_split_or_coalescing_gives_the_same_replies(requests, piece_sizes):
    frames = [
        msgpack.packb([0, n, *request] if expects_reply else [2, *request])
        for n, (request, expects_reply) in enumerate(requests)
    ]
    stream, pieces = b"".join(frames), []
    while stream:
        size = piece_sizes[len(pieces) % len(piece_sizes)]
        pieces, stream = [*pieces, stream[:size]], stream[size:]

    def collect_replies(parts):
        server = InProcessServer(1000)
        server.call("create", "f", kind="fixed", max_keys=2)
        server.call("create", "b", clock="event", max_window=60, max_keys=2)
        return [reply for part in parts for reply in server.exchange(part)]

    assert collect_replies(frames) == collect_replies([b"".join(frames)]) == collect_replies(pieces)


def test_writes_of_many_connections_and_counters_share_one_entry(server):
    writes = [
        ["record", ["c", number or None]] if number % 2 == 0 else ["add", ["e", 1]] for number in range(20)
    ]
    position = server.state.position
    replies = server.exchange_concurrently(
        [[[0, n, *write], [0, 99, "count", ["e", {"key": 1}]]] for n, write in enumerate(writes)]
    )
    assert [(reply[1], bool(reply[2])) for reply, _ in replies] == [(n, n == 0) for n in range(20)]
    assert [reply[3]["count"] for _, reply in replies] == [(n + 1) // 2 for n in range(20)]
    assert (server.state.position - position, server.count("c")) == (1, 9)


def test_only_queries_behind_a_write_of_their_connection_wait_for_the_commit():
    server = InProcessServer(delays_commits=True)
    server.call("create", "c")
    writer, reader = server.connect(), server.connect()
    writer.send([0, 1, "record", ["c", "ann"]])
    reader.send([0, 1, "count", ["c"]])
    server.run_iteration(writer, reader)
    writer.send([0, 2, "count", ["c"]])
    server.run_iteration(writer)
    assert (writer.take_frames(), reader.take_frames()[0][3]["count"]) == ([], 0)
    assert server.run_until_idle(writer)[0][1][3]["count"] == 1


def test_pipelined_creates_and_drops_share_a_commit():
    server = InProcessServer(delays_commits=True)
    names = ["a", "b", "a", "a"]
    server.peer.send(*([0, n, "drop" if n == 2 else "create", [name]] for n, name in enumerate(names)))
    while server.run_iteration(server.peer):
        pass
    assert len(server.uncommitted) == len(names)
    assert [reply[2] for reply in server.run_until_idle(server.peer)[0]] == [None] * len(names)
    assert [counter["name"] for counter in server.call("counters")] == ["a", "b"]


class TestResends:
    def send(self, server, seq, settled=0, sender="s", keys=("k", None), **named):
        peer = server.connect()
        server.call("hello", sender=sender, peer=peer)
        return server.call("add", "e", keys, seq=seq, settled=settled, peer=peer, **named)

    @pytest.mark.parametrize("snapshot", [False, True])
    def test_count_once_and_get_the_first_reply_after_a_restart(self, server, snapshot):
        first = self.send(server, 1), self.send(server, 2, keys="k", windows=[60])
        if snapshot:
            server.take_snapshot()
        server.restart()
        self.send(server, 1, sender="other")
        assert (self.send(server, 1), self.send(server, 2, keys="k", windows=[60])) == first
        assert server.count("e", key="k") == 3

    def test_reordered_write_still_counts(self, server):
        for seq in (2, 1, 2, 1):
            self.send(server, seq)
        assert server.count("e", key="k") == 2

    def test_network_delays_do_not_reorder_a_sender(self, server):
        self.send(server, 1, keys=["k"] * 2, item=["Oslo", "Lima"], age=[0.003, 0])
        self.send(server, 2, keys=["k"], item="Oslo", age=0.005)
        assert server.call("stats", "e", "k")[0]["changes"] == 2

    def test_deduplication_memory_is_bounded(self, server, monkeypatch):
        monkeypatch.setattr(deduplication, "SENDERS_MAX", 5)
        server.restart()
        sizes = []
        for seq in range(40):
            self.send(server, seq, settled=seq, keys=[])
            self.send(server, 0, sender=f"brief-{seq}", keys=[])
            sizes.append(server.call("info", "e")["memory_bytes"])
        assert max(sizes[10:25]) == max(sizes[25:])
        self.send(server, 3)
        assert server.count("e", key="k") == 0


def test_the_number_of_counters_is_bounded(server):
    server.call("create", "third")
    with pytest.raises(RefusedError, match=r"too_large.*counters-max"):
        server.call("create", "fourth")
    assert server.call("create", "third")["kind"] == "buckets"


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch"])
def test_at_the_memory_cap_only_growth_is_refused(kind):
    server = InProcessServer(memory_bytes_max=500_000)
    server.call("create", "c", kind=kind)
    server.call("record", "c", list(range(50_000)))
    if kind == "sketch":
        server.call("record", "c", list(range(10_000)), key=list(range(10_000)))
    before = server.count("c"), server.call("info")["memory_bytes"]
    with pytest.raises(RefusedError, match="out_of_memory"):
        server.call("record", "c", "newcomer", key="new")
    with pytest.raises(RefusedError, match="out_of_memory"):
        server.call("create", "another")
    assert server.call("record", "c", 7)["accepted"] == 1
    assert (server.count("c"), server.call("info")["memory_bytes"]) == before
    server.time += 4000
    server.sweep()
    assert server.call("record", "c", "newcomer", key="new")["accepted"] == 1


class TestAccess:
    @pytest.fixture
    def server(self):
        server = InProcessServer(authenticator=Authenticator("secret", "reader"))
        server.call("hello", token="secret")
        server.call("create", "c")
        return server

    def test_an_unauthenticated_connection_gets_nothing(self, server):
        peer = server.connect()
        for method, required in (("ping", []), ("count", ["c"]), ("record", ["c", "ann"])):
            with pytest.raises(RefusedError, match="unauthorized"):
                server.call(method, *required, peer=peer)
        (closing,) = server.exchange([0, 1, "hello", ["x" * 2000]], peer=peer)
        assert closing[2][0].startswith("too_large")

    @pytest.mark.parametrize("token", ["secre", None, ["hunter2"], "hunter2" * 50])
    def test_a_wrong_token_is_not_echoed(self, server, token):
        replies = server.exchange(
            [0, 1, "hello", [{"token": token}]], [0, 2, "drop", ["c"]], peer=server.connect()
        )
        assert replies[0][2]
        assert "hunter2" not in str(replies)
        assert server.count("c") == 0

    def test_the_read_only_token_cannot_write_even_after_a_full_one(self, server):
        server.call("record", "c", "ann")
        assert server.call("hello", token="reader")["access"] == "read"
        for method, required in (("record", ["c", "bob"]), ("forget", ["c", "ann"]), ("drop", ["c"])):
            with pytest.raises(RefusedError, match="has read access"):
                server.call(method, *required)
        assert server.count("c") == 1
