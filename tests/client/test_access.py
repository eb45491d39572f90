"""Tokens and TLS, in the clients and on the command line."""

import ssl

import pytest
import trustme

from footfall import AsyncClient, Client, RefusedError, UnavailableError
from tests.cli.support import run_footfall
from tests.support.processes import ServerProcess

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    tls_directory = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tls_directory / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tls_directory / "cert.pem")
    certificate.private_key_pem.write_to_path(tls_directory / "key.pem")
    (tls_directory / "token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    return tls_directory


@pytest.fixture(scope="module")
def tls_server(tls_directory):
    flags = ["--tls-cert", tls_directory / "cert.pem", "--tls-key", tls_directory / "key.pem"]
    with ServerProcess(*flags, env={"FOOTFALL_TOKEN": TOKEN}) as process:
        yield process


@pytest.fixture
def tls_context(tls_directory):
    return ssl.create_default_context(cafile=tls_directory / "ca.pem")


def test_large_writes_and_replies_pass_through_tls(connect, tls_server, tls_context, name):
    ff = connect(tls_server.address, token=TOKEN, tls=tls_context)
    ff.create(name)
    users = {f"{n:0200}" for n in range(30_000)}
    ff.record_many(name, users)
    assert set(ff.users(name)) == users


def test_an_unknown_authority_or_another_host_name_is_refused(connect, tls_server, tls_context):
    for address, tls in [(tls_server.address, True), (f"localhost:{tls_server.port}", tls_context)]:
        with pytest.raises(RefusedError, match="untrusted"):
            connect(address, token=TOKEN, tls=tls).ping()


@pytest.mark.parametrize("token", [None, "not-the-right-token"])
def test_a_wrong_token_fails_calls_and_keeps_events(connect, tls_server, tls_context, token):
    ff = connect(tls_server.address, token=token, tls=tls_context)
    ff.record("c", "ann")
    with pytest.raises(RefusedError, match="unauthorized"):
        ff.flush()
    assert ff.buffered == 1


def test_address_and_token_default_to_the_environment(tls_server, tls_context, monkeypatch):
    monkeypatch.setenv("FOOTFALL_SERVER", tls_server.address)
    monkeypatch.setenv("FOOTFALL_TOKEN", f"{TOKEN}\n")
    with Client(tls=tls_context) as ff:
        assert ff.ping() == "pong"
    with Client(tls=tls_context, token="") as ff, pytest.raises(RefusedError, match="unauthorized"):
        ff.ping()
    assert (AsyncClient().address, AsyncClient().token) == (tls_server.address, TOKEN)
    assert Client("a:1").address == "a:1"


def test_tls_never_falls_back_to_plain_text(connect, server, tls_context):
    with pytest.raises(UnavailableError):
        connect(server.address, tls=tls_context, fail_fast=True).ping()


def test_the_command_takes_a_token_and_an_authority(tls_server, tls_directory):
    tls = ["--tls-ca", tls_directory / "ca.pem"]
    ping = run_footfall(tls_server.address, *tls, "ping", "--token-file", tls_directory / "token")
    assert ping.stdout == "pong\n"
    load = run_footfall(tls_server.address, "load", *tls, "--duration", "0.1", FOOTFALL_TOKEN=TOKEN)
    assert load.exit_code == 0
    assert "unauthorized" in run_footfall(tls_server.address, "ping", *tls).stderr
    assert "untrusted" in run_footfall(tls_server.address, "ping", "--tls").stderr
    assert "TLS" in run_footfall(tls_server.address, "ping").stderr
