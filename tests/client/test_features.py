"""Protocol extensions, which the client uses only if the reply to `hello` lists them."""

import time

import pytest

from footfall import FootfallError, MaybeAppliedError, RefusedError, WriteError
from tests.client.support import HELLO, ScriptedServer, wait_until

FULL_HELLO = HELLO | {"features": ["sent_at", "resent_after", "goodbye", "forget_role"]}
ACCEPTED = {"accepted": 1, "refused": []}


def accept_request(method, params):
    return None, ACCEPTED


def write_with_each_method(ff):
    ff.record("c", "ann")
    ff.add("c", "card", windows=[])
    ff.leave("c", "ann")
    assert ff.forget("c", "ann") == 1


def test_server_without_features_gets_no_extension(connect):
    with ScriptedServer(accept_request) as server:
        ff = connect(server.address)
        write_with_each_method(ff)
        with pytest.raises(RefusedError, match=r"unsupported.*forget_role"):
            ff.forget("c", "ann", role="item")
        ff.close()
        wait_until(lambda: not server.open_connection_count)
    assert [method for method, _ in server.frames] == ["hello", "record", "add", "leave", "forget"]
    assert not any("sent_at" in params[-1] for _, params in server.frames)


def test_sent_at_calibrates_the_connection_and_goodbye_ends_it(connect):
    with ScriptedServer(accept_request, FULL_HELLO) as server:
        start = time.monotonic()
        ff = connect(server.address)
        write_with_each_method(ff)
        ff.close()
        wait_until(lambda: not server.open_connection_count)
    methods = [method for method, _ in server.frames]
    assert methods == ["hello", "ping", "record", "add", "leave", "forget", "goodbye"]
    readings = [start, *(params[-1]["sent_at"] for _, params in server.frames[1:5]), time.monotonic()]
    assert readings == sorted(readings)
    assert ("sent_at" in server.frames[5][1][-1], server.frames[6][1]) == (False, [])


def test_resend_carries_resent_after_and_may_be_refused_as_possibly_applied(connect):
    def answer(method, params):
        if method == "ping":
            return None, "pong"
        return "possibly_applied: evicted" if "resent_after" in params[-1] else "unavailable: stopping", None

    with ScriptedServer(answer, FULL_HELLO) as server:
        ff = connect(server.address)
        with pytest.raises(MaybeAppliedError, match="may have been applied"):
            ff.add("c", "card", windows=[300])
        ff.record("c", "ann")
        with pytest.raises(WriteError, match="may have been applied") as caught:
            ff.flush()
        ff.close()
        wait_until(lambda: not server.open_connection_count)
    assert (isinstance(caught.value, RefusedError), caught.value.events) == (False, [{"user": "ann"}])
    first, second = [params[-1] for method, params in server.frames if method == "add"]
    assert first["seq"] == second["seq"]
    assert second["resent_after"] == pytest.approx(second["sent_at"] - first["sent_at"])
    assert ("goodbye", []) not in server.frames


def test_no_goodbye_while_a_write_is_unacknowledged(connect):
    def answer(method, params):
        wait_until(lambda: method == "ping" or is_closed)
        return None, ACCEPTED

    is_closed = False
    with ScriptedServer(answer, FULL_HELLO) as server:
        ff = connect(server.address)
        ff.ping()
        ff.record("c", "ann")
        with pytest.raises(FootfallError, match="not acknowledged"):
            ff.close(timeout=0.05)
        is_closed = True
        wait_until(lambda: not server.open_connection_count)
    assert ("goodbye", []) not in server.frames


def test_forget_role_and_alter_arguments_are_sent_only_if_given(connect):
    with ScriptedServer(lambda *_: (None, ACCEPTED | {"found": 0}), FULL_HELLO) as server:
        ff = connect(server.address)
        assert (ff.forget("c", "ann"), ff.forget("c", "Oslo", role="item")) == (0, 0)
        with pytest.raises(RefusedError, match="`role` must be one of user, key, item"):
            ff.forget("c", "ann", role="card")
        ff.alter("c", window="1m")
        ff.alter("c", grace="2m", now=5)
    named = [params[-1] for _, params in server.frames[2:]]
    assert [arguments.get("role") for arguments in named[:2]] == [None, "item"]
    assert named[2:] == [{"window": 60}, {"grace": 120, "now": 5}]
