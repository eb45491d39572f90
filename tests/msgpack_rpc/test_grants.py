"""What a session does with its token's grant: the counter scope, reloads and the audit log."""

import logging

import pytest

from footfall_protocol.errors import RefusedError
from footfall_server.auth import Authenticator, Grant
from footfall_server.msgpack_rpc import session
from tests.support.in_process_server import InProcessServer, RespPeer

ROOT = {"root": Grant("root", "admin")}


@pytest.fixture
def authenticator():
    return Authenticator.from_tokens(ROOT | {"secret": Grant("game", "admin", ("game.*", "*.shared"))})


@pytest.fixture
def server(authenticator):
    server = InProcessServer(authenticator=authenticator, delays_commits=True)
    server.call("hello", token="root")
    for name in ("game.a", "x.shared", "shop"):
        server.call("create", name)
    return server


@pytest.fixture
def peer(server):
    peer = server.connect()
    assert server.call("hello", token="secret", peer=peer)["role"] == "admin"
    return peer


def test_scope_applies_to_each_request_of_a_pipeline(server, peer):
    names = ["game.a", "shop", "x.shared", b"shop", "game.a"]
    replies = server.exchange(
        *([0, 1, "record", [name, "ann"]] for name in names), [2, "record", ["shop", 1]], peer=peer
    )
    assert [str(reply[2]).startswith("unauthorized") for reply in replies] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert server.count("shop") == 0


def test_requests_in_scope_need_no_python(server, peer, monkeypatch):
    monkeypatch.setattr(session, "decode_frame", None)
    server.call("record", "game.a", "ann", peer=peer)
    assert server.count("game.a", peer=peer) == 1


def test_reload_narrows_and_revokes_an_open_connection(server, peer, authenticator):
    authenticator.set_tokens(ROOT | {"secret": Grant("game", "read", ("shop",))})
    peer.session.refresh_grant()
    assert server.count("shop", peer=peer) == 0
    for method, required in (("count", ["game.a"]), ("record", ["shop", "ann"])):
        with pytest.raises(RefusedError, match="unauthorized"):
            server.call(method, *required, peer=peer)
    authenticator.set_tokens(ROOT)
    peer.session.refresh_grant()
    assert server.exchange([0, 1, "count", ["shop"]], peer=peer) == [
        [2, "closing", ["unauthorized: the token has been revoked"]]
    ]


def test_reload_does_not_end_a_refused_transaction(server):
    peer = server.connect(RespPeer)
    server.exchange("AUTH secret", "MULTI", peer=peer)
    peer.session.refresh_grant()
    server.exchange("FF.RECORD game.a ann", peer=peer)
    assert server.count("game.a") == 0


def test_each_forget_is_audited_once_without_its_ids(server, peer, caplog):
    caplog.set_level(logging.INFO)
    frames = [[0, 1, method, ["game.a", "ann"]] for method in ("record", "forget", "forget")]
    assert [reply[3].get("found") for reply in server.exchange(*frames, peer=peer)] == [None, 1, 0]
    assert caplog.messages == ["audit: forget counter='game.a' token='game' peer=in-process"] * 2
