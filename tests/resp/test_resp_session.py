"""RESP sessions without sockets: the handshake, errors, limits, fragmentation and fuzzing."""

import re
import ssl
from contextlib import suppress
from pathlib import Path

import hiredis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footfall_protocol.commands import COMMANDS, KINDS
from footfall_server.auth import Authenticator
from footfall_server.msgpack_rpc import session
from tests.support import fuzz
from tests.support.in_process_server import InProcessServer, RespPeer, encode_command

ACCEPTED = [b"accepted", 1, b"refused", []]


def create_server(**options):
    server = InProcessServer(**options)
    server.call("hello", token="secret")
    server.call("create", "c")
    server.call("create", "e", kind="events")
    return server


@pytest.fixture
def server():
    return create_server()


@pytest.fixture
def protected_server():
    return create_server(authenticator=Authenticator("secret"))


def exchange(server, *commands, peer=None):
    """Returns the replies on a new connection, with an error as its text."""
    replies = server.exchange(*commands, peer=peer or server.connect(RespPeer))
    return [str(reply) if isinstance(reply, hiredis.ReplyError) else reply for reply in replies]


def get_codes(replies):
    return [reply.split()[0] if isinstance(reply, str) else None for reply in replies]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (
            "ZADD c 1 ann",
            "bad_request unknown command 'ZADD'; this is Footfall, whose commands have the form FF.",
        ),
        ("FF.NONSENSE c", "bad_request unknown command 'FF.NONSENSE'"),
        (
            "FF.RECORD c",
            "bad_request a required argument is missing; usage: FF.RECORD counter users [AT value]",
        ),
        ("FF.RECORD c ann bob", "bad_request FF.RECORD has no argument 'bob'"),
        ("FF.COUNT c WINDOW", "bad_request argument 'WINDOW' has no value"),
        ("FF.COUNT c WINDOW soon", "bad_window `window` must be"),
        ("FF.COUNT c WINDOW 60 WINDOW 120", "bad_window `window` must be"),
        ("FF.COUNT c COUNTER e", "bad_request `counter` must be"),
        ("FF.USERS c AS_STRINGS maybe", "bad_request `as_strings` must be true or false"),
        ("FF.ADD e k VALUE 1,5", "bad_request `value`"),
        ("FF.CHECK e k LIMITS {count:3}", "bad_request the value of 'LIMITS' must be JSON"),
        ("FF.CHECK e k LIMITS " + "[" * 100_000, "too_large the JSON of 'LIMITS' nests over 16 deep"),
        ('FF.CHECK e k LIMITS {"most":3}', "bad_request a limit has no 'most'"),
        (["FF.RECORD", "c", ""], "bad_id"),
        (["FF.COUNT", "x\r\n+OK"], "no_such_counter"),
        (["x\r\n+OK"], "bad_request unknown command 'x\\r\\n+OK'"),
        ("SELECT 1", "unsupported Footfall has only database 0"),
        ("HELLO 4", "NOPROTO"),
        ("HELLO 3 AUTH secret", "bad_request usage: HELLO"),
        ("ECHO", "bad_request wrong number"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_command_gets_one_error_and_the_connection_continues(server, command, error):
    first, reply, last = exchange(server, "FF.RECORD c ann", command, "FF.RECORD c bob")
    assert first == last == ACCEPTED
    assert reply.startswith(error)


def test_reference_examples_run():
    reference = (Path(__file__).parents[2] / "protocol/RESP.md").read_text()
    commands = re.findall(r"^FF\..*", reference, re.MULTILINE)
    replies = exchange(InProcessServer(), *commands)
    assert len(replies) == len(commands) > 5
    assert [reply for reply in replies if isinstance(reply, str)] == []


# What each client pipelines on connecting, by its source. A command with `?` may fail.
HANDSHAKES = {
    "redis-py": "HELLO 3 AUTH default secret; ?CLIENT MAINT_NOTIFICATIONS ON; CLIENT SETINFO LIB-NAME redis-py",
    "ioredis": "AUTH secret; CLIENT setname app; CLIENT SETINFO LIB-VER 6; READONLY; info",
    "go-redis": "hello 3 auth default secret setname app; client setinfo LIB-NAME go-redis",
    "Lettuce": "HELLO 3 AUTH default secret; CLIENT SETINFO lib-name Lettuce; ?CLIENT MAINT_NOTIFICATIONS on",
    "Jedis": "AUTH secret; HELLO 3; CLIENT SETNAME app; SELECT 0",
    "StackExchange.Redis": "AUTH secret; CLIENT SETNAME app; CLIENT ID; CONFIG GET databases; "
    "?SENTINEL MASTERS; INFO replication; ?CLUSTER NODES; ECHO tracer; PING",
    "redis-cli": "AUTH secret; ?COMMAND DOCS; CONFIG GET save",
}


@pytest.mark.parametrize("client", HANDSHAKES)
def test_handshake_succeeds_and_counts_no_refusal(protected_server, client):
    commands = HANDSHAKES[client].split("; ")
    *replies, last = exchange(protected_server, *(line.lstrip("?") for line in commands), "FF.DROP e")
    assert get_codes(replies) == ["ERR" if command[0] == "?" else None for command in commands]
    assert last is None
    assert not any(protected_server.call("info")["refused"].values())


def test_version_changes_between_pipelined_replies():
    server = create_server(delays_commits=True)
    replies = exchange(server, "FF.RECORD c a", "HELLO 3", "FF.RECORD c b", "HELLO 2", "FF.RECORD c c")
    assert replies[::2] == [ACCEPTED, {b"accepted": 1, b"refused": []}, ACCEPTED]
    assert replies[1][b"proto"] == 3


def test_status_replies_are_simple_strings_and_nothing_runs_after_quit(server):
    peer = server.connect(RespPeer)
    exchange(server, "PING", b"\r\n", "PING Hi", "QUIT", "FF.RECORD c ann", peer=peer)
    assert peer.received == b"+PONG\r\n$2\r\nHi\r\n+OK\r\n"
    assert (bool(peer.session.close_reason), server.count("c")) == (True, 0)


def test_transaction_runs_nothing(server):
    replies = exchange(server, "MULTI", "FF.RECORD c ann", "FF.DROP c", "EXEC", "FF.RECORD c bob")
    assert get_codes(replies) == [None, "unsupported", "unsupported", "EXECABORT", None]
    assert server.call("users", "c")["users"] == ["bob"]


def test_unauthenticated_connection_runs_nothing(protected_server):
    replies = exchange(protected_server, "PING", "HELLO 3", "INFO", "FF.RECORD c ann", "FF.COUNT c")
    assert get_codes(replies) == ["NOAUTH"] * 3 + ["unauthorized"] * 2


@pytest.mark.parametrize("command", ["AUTH hunter2", "HELLO 3 AUTH default hunter2"])
def test_wrong_token_closes_the_connection_and_is_not_echoed(protected_server, command):
    replies = exchange(protected_server, command, "AUTH secret", "FF.RECORD c ann")
    assert get_codes(replies) == ["WRONGPASS", "unauthorized"]
    assert "hunter2" not in str(replies)
    assert protected_server.count("c") == 0


def test_size_limit_rises_with_authentication(protected_server):
    large = ["FF.RECORD", "c", "x" * 1000, "KEY", "y" * 1000]
    assert get_codes(exchange(protected_server, large)) == ["too_large"]
    assert exchange(protected_server, "AUTH secret", large) == [b"OK", ACCEPTED]


def test_sender_makes_a_resend_count_once(protected_server):
    for _ in range(2):
        exchange(protected_server, "AUTH secret", "FF.HELLO SENDER s", "FF.ADD e k SEQ 1")
    assert protected_server.count("e", key="k") == 1


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"PING\r\n", "bad_frame"),
        (b"*0\r\n", "bad_frame"),
        (b"*-1\r\n", "bad_frame"),
        (b"*1\r\n*1\r\n$4\r\nPING\r\n", "bad_frame"),
        (b"*1\r\n$-1\r\n", "bad_frame"),
        (b"*1\r\n$3\r\nPING\r\n", "bad_frame"),
        (b"*1\n$4\nPING\n", "bad_frame"),
        (b"*" + b"0" * 30, "bad_frame"),
        (b"*9999999\r\n$1\r\nx\r\n$9000000\r\n", "too_large"),
        (b"*1\r\n$9000000\r\n", "too_large"),
    ],
)
def test_invalid_input_closes_the_connection_after_its_replies(server, data, code):
    assert get_codes(exchange(server, "FF.RECORD c ann", data, "FF.DROP c")) == [None, code]
    assert server.count("c") == 1


def create_client_hello():
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="x").do_handshake()
    return outgoing.read()


@pytest.mark.parametrize(
    "prefix",
    [b"POST / HTTP/1.1\r\nHost: x\r\n\r\n", b"* / HTTP/1.1\r\n\r\n", create_client_hello()],
    ids=["http", "http-method-asterisk", "tls"],
)
def test_other_protocols_run_nothing(server, prefix):
    peer = server.connect()
    peer.send(prefix, encode_command("FF.DROP c"), [0, 1, "drop", ["c"]])
    server.run_until_idle(peer)
    assert peer.session.close_reason.code == "bad_frame"
    assert server.count("c") == 0


def test_table_methods_need_no_python(server, monkeypatch):
    monkeypatch.setattr(session, "decode_frame", None)
    replies = exchange(
        server,
        "FF.RECORD c ann KEY eu AGE 1s",
        'FF.RECORD c bob TAGS {"region":"eu","room":17}',
        "FF.COUNT c WINDOW 5m",
        'FF.CHECK e k VALUE 19.99 WINDOWS 1h LIMITS {"window":"1m","count":3}',
    )
    assert get_codes(replies) == [None] * 4


PIPELINE_COMMANDS = [
    *("FF.RECORD c ann", "FF.RECORD c bob" + " USERS u" * 300, "FF.COUNT c", "FF.TOP c", "FF.FORGET c ann"),
    *("PING", "GET x", "HELLO 3", "MULTI", "EXEC", 'FF.CHECK e k LIMITS {"count":2}', b"\r\n"),
]


@given(st.lists(st.sampled_from(PIPELINE_COMMANDS), max_size=15), st.integers(1, 200), st.booleans())
def test_fragmentation_does_not_change_replies(commands, read_bytes, delays_commits):
    def run(batches, read_bytes):
        server = create_server(delays_commits=delays_commits)
        server.read_bytes, peer = read_bytes, server.connect(RespPeer)
        replies = [reply for batch in batches for reply in exchange(server, *batch, peer=peer)]
        return [reply for reply in replies if "proto" not in str(reply)]  # HELLO has the connection's id

    commands = ["PING", *commands]
    assert run([commands], read_bytes) == run([[command] for command in commands], 1 << 18)


WORDS = st.one_of(
    st.sampled_from(fuzz.RESP_WORDS),
    st.integers().map(str),
    st.floats().map(repr),
    st.binary(max_size=600),
    st.text('[]{}",:\\u01', max_size=20),
)


@st.composite
def draw_commands(draw):
    command = draw(st.sampled_from(list(COMMANDS.values())))
    words = [f"FF.{command.name}" if draw(st.integers(0, 5)) else draw(st.sampled_from(fuzz.RESP_WORDS))]
    for argument in command.required:
        words.append(draw(st.sampled_from(KINDS) if argument.name == "counter" else WORDS))
    names = [argument.name for argument in (*command.required, *command.named)] or ["x"]
    for name in draw(st.lists(st.sampled_from(names), max_size=3)):
        words += name, draw(WORDS)
    return encode_command(words)


@given(st.lists(draw_commands(), max_size=6), st.data())
@settings(max_examples=300)
def test_no_input_makes_the_server_fail(commands, data):
    stream = b"".join(commands)
    if data.draw(st.booleans()):
        start = data.draw(st.integers(0, len(stream)))
        stream = stream[:start] + data.draw(st.binary(max_size=3)) + stream[start + 1 :]
    fuzz.check_resp(fuzz.create_server(), stream)
