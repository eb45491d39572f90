"""Named tokens in a real server: their files, their scope, the audit log and SIGHUP."""

import signal
import ssl

import pytest
import trustme

from footfall_protocol.errors import RefusedError
from footfall_server.auth import Grant
from footfall_server.cli.credentials import TokenSources
from footfall_server.errors import ConfigError
from tests.client.support import wait_until
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient
from tests.web.support import create_http_client, parse_samples

TOKENS = {name: f"secret-of-the-{name}-token" for name in ("root", "game", "public", "sender")}
GAME_TABLE = '[tokens.game]\nfile = "game.tokens"\ncounters = ["game.*"]\naccess = "admin"\n'
CONFIG = f"""{GAME_TABLE}
[tokens.root]
file = "root.tokens"
access = "admin"
[tokens.public]
file = "public.tokens"
access = "count"
[tokens.sender]
file = "sender.tokens"
access = "send"
"""


def write_config(directory):
    for name, token in TOKENS.items():
        (directory / f"{name}.tokens").write_text(f"{token}\n")
    (directory / "footfall.toml").write_text(CONFIG)
    return directory / "footfall.toml"


def connect_with_token(server, token, tls=None):
    wire = RawRpcClient(server.port, tls)
    wire.call("hello", token=token)
    return wire


def send_sighup(server, line_count=1):
    expected_count = server.log.count("SIGHUP: ") + line_count
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count("SIGHUP: ") == expected_count)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with ServerProcess("--config", write_config(tmp_path_factory.mktemp("tokens")), http=True) as server:
        with connect_with_token(server, TOKENS["root"]) as wire:
            wire.call("create", "game.online")
            wire.call("create", "payments", kind="events")
            wire.call("record", "game.online", ["ann", "bob", ""], key="eu")
            wire.call("add", "payments", ["card"] * 5 + [""] * 3)
        yield server


def test_other_counters_are_invisible(shared_server):
    with create_http_client(shared_server, TOKENS["game"]) as http:
        assert [counter["name"] for counter in http.get("/api/counters").json()] == ["game.online"]
        info, own_info = http.get("/api/info").json(), http.get("/api/info?counter=game.online").json()
        assert (info["counters"], info["accepted"], info["refused"]) == (1, 2, {"bad_id": 1})
        assert info["memory_bytes"] == own_info["memory_bytes"]
        existing, missing = (http.get(f"/api/info?counter={name}") for name in ("payments", "missing"))
        assert existing.status_code == missing.status_code == 403
        assert existing.text.replace("payments", "missing") == missing.text
        with create_http_client(shared_server, TOKENS["root"]) as root_http:
            assert "payments" in root_http.get("/metrics").text
        text = http.get("/metrics").text
    assert "payments" not in text
    assert "duration" not in text
    samples = parse_samples(text)
    assert (
        samples["footfall_server_accepted_events_total",]
        == samples["footfall_active_users", "game.online", "5m"]
        == 2
    )
    assert samples["footfall_server_unread_counters",] == 0


def test_count_access_cannot_look_up_a_card(shared_server):
    with connect_with_token(shared_server, TOKENS["public"]) as wire:
        assert wire.call("count", "game.online", key="eu")["count"] == 2
        with pytest.raises(RefusedError, match=r"unauthorized.*events counter"):
            wire.call("count", "payments", key="card")
    with create_http_client(shared_server, TOKENS["public"]) as http:
        assert http.get("/api/count?counter=payments&key=card").status_code == 403
        assert http.get("/metrics").status_code == 200


def test_send_access_cannot_scrape(shared_server):
    with create_http_client(shared_server, TOKENS["sender"]) as http:
        assert http.get("/metrics").status_code == 403


def test_audit_log_has_token_name_and_peer_but_no_secret_or_id(shared_server):
    counter, start = "game.x\nforged line", len(shared_server.log)
    requests = [("create", {}), ("alter", {"window": 60}), ("forget", {"users": "private-id"}), ("drop", {})]
    with connect_with_token(shared_server, TOKENS["game"]) as wire:
        wire.call("create", counter), wire.call("alter", counter, window=60)
        wire.call("forget", counter, "private-id"), wire.call("drop", counter)
    with create_http_client(shared_server, TOKENS["game"]) as http:
        for method, arguments in requests:
            http.post(f"/api/{method}", json={"counter": counter} | arguments).raise_for_status()
    log = shared_server.log[start:]
    lines = [
        line.partition("audit: ")[2].rpartition(":")[0] for line in log.splitlines() if "audit: " in line
    ]
    assert (
        lines == [f"{method} counter={counter!r} token='game' peer=127.0.0.1" for method, _ in requests] * 2
    )
    assert "secret" not in log
    assert "private" not in log


def test_sighup_rotates_narrows_and_revokes_tokens(tmp_path):
    config, new_token = write_config(tmp_path), "the-new-token-of-the-game"
    with (
        ServerProcess("--config", config, http=True) as server,
        connect_with_token(server, TOKENS["game"]) as old_wire,
    ):
        old_wire.call("create", "game.online")
        (tmp_path / "game.tokens").write_text(f"{TOKENS['game']}\n{new_token}\n")
        send_sighup(server)
        with connect_with_token(server, new_token) as new_wire:
            assert old_wire.call("record", "game.online", "ann")["accepted"] == 1
            (tmp_path / "game.tokens").write_text(new_token)
            config.write_text(GAME_TABLE.replace("admin", "read"))
            send_sighup(server)
            assert old_wire.read_closing_reason().startswith("unauthorized")
            with pytest.raises(RefusedError, match="unauthorized"):
                new_wire.call("record", "game.online", "bob")
            for broken_config, cause in (("[tokens", "not valid TOML"), ("", "no token is left")):
                config.write_text(broken_config)
                send_sighup(server)
                assert cause in server.log.partition("keeping the old tokens")[2]
                assert new_wire.call("count", "game.online")["count"] == 1
        with create_http_client(server, TOKENS["game"]) as http:
            assert http.get("/api/ping").status_code == 401


def test_sighup_reloads_certificate_on_both_ports(tmp_path):
    def issue_certificate():
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.configure_trust(context)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "server.pem"
        )
        return context

    old_trust = issue_certificate()
    with (
        ServerProcess("--tls-cert", tmp_path / "server.pem", http=True) as server,
        RawRpcClient(server.port, old_trust) as open_wire,
    ):
        new_trust = issue_certificate()
        send_sighup(server, 2)
        (tmp_path / "server.pem").write_text("truncated")
        send_sighup(server, 2)
        assert "keeping the old certificate" in server.log
        with (
            RawRpcClient(server.port, new_trust) as wire,
            create_http_client(server, verify=new_trust) as http,
        ):
            assert open_wire.call("ping") == wire.call("ping") == http.get("/api/ping").json() == "pong"
        with pytest.raises(ssl.SSLCertVerificationError):
            RawRpcClient(server.port, old_trust)


def read_tokens(directory, config, token_file):
    (directory / "footfall.toml").write_text(config)
    (directory / "game.tokens").write_bytes(token_file)
    return TokenSources(config_file=directory / "footfall.toml").read_tokens()


def test_token_file_may_have_bom_comments_and_crlf(tmp_path):
    config = '[Tokens.game]\nFile = "game.tokens"\nCounters = "game.*"\nAccess = "Read"'
    saved = b"\xef\xbb\xbf# rotated in January\r\n\r\n %s \r\n%s" % (b"a" * 16, b"b" * 16)
    assert read_tokens(tmp_path, config, saved) == dict.fromkeys(
        ("a" * 16, "b" * 16), Grant("game", "read", ("game.*",))
    )


@pytest.mark.parametrize(
    ("config", "token_file", "cause"),
    [
        (GAME_TABLE, b"# none\n", "has no token"),
        (GAME_TABLE, b"Tokens\n" + b"a" * 16, "line 1 of"),
        (GAME_TABLE, b"\n" + b"a" * 16 + b" # old", "line 2 of"),
        (GAME_TABLE, ("a" * 16).encode("utf-16"), "save it as UTF-8"),
        (GAME_TABLE + GAME_TABLE.replace("tokens.game", "tokens.copy"), b"a" * 16, "same token as 'game'"),
        (GAME_TABLE.replace("game.tokens", "missing"), b"", "No such file"),
        (GAME_TABLE.replace("admin", "root"), b"", "one of: count, send, read, write, admin"),
        (GAME_TABLE.replace("counters", "counter"), b"", "unknown setting 'counter'"),
        (GAME_TABLE.replace('["game.*"]', "[]"), b"", "names or patterns"),
        ('[tokens]\ngame = "aaaaaaaaaaaaaaaa"', b"", r"\[tokens.NAME\]"),
    ],
)
def test_bad_token_configuration_names_cause_but_no_token(tmp_path, config, token_file, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        read_tokens(tmp_path, config, token_file)
    assert "aaaa" not in str(error.value)
