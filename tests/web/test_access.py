import ssl

import httpx
import pytest
import trustme

from footfall_server.web.security_middleware import is_own_host
from tests.support.processes import ServerProcess

PROTECTED_PATHS = ["/metrics", "/api", "/api/info", "/view/counters"]


@pytest.fixture(scope="module")
def tls_http(tmp_path_factory):
    """A client of a server with TLS and both tokens."""
    authority, pem = trustme.CA(), tmp_path_factory.mktemp("tls") / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    tokens = {"FOOTFALL_TOKEN": "full", "FOOTFALL_READ_TOKEN": "läsa"}
    with (
        ServerProcess("--tls-cert", pem, http=True, env=tokens) as server,
        httpx.Client(base_url=server.http_url, verify=trust, trust_env=False) as http,
    ):
        yield http


@pytest.mark.parametrize("path", PROTECTED_PATHS)
def test_protected_path_needs_a_valid_bearer_token(tls_http, path):
    def get_status(authorization):
        return tls_http.get(path, headers={"authorization": authorization.encode()}).status_code

    assert [get_status(value) for value in ("Bearer full", "bearer läsa")] == [200, 200]
    assert {get_status(value) for value in ("", "Bearer", "Bearer ful", "Basic full", "full")} == {401}
    assert tls_http.get(path, params={"token": "full"}).headers["www-authenticate"] == "Bearer"


def test_health_and_the_page_need_no_token(tls_http):
    for path in ("/", "/static/main.js", "/healthz", "/readyz"):
        assert tls_http.get(path).status_code == 200, path


@pytest.mark.parametrize("path", ["/static/%2e%2e/app.py", "/static/%2e%2e/api/info"])
def test_static_path_traversal_is_refused(tls_http, path):
    assert tls_http.get(path).status_code == 404


def test_with_a_token_any_host_is_answered(tls_http):
    headers = {"host": "footfall.example.com", "authorization": "Bearer full"}
    assert tls_http.get("/api/ping", headers=headers).json() == "pong"


def test_tls_port_survives_plain_http(tls_http):
    with pytest.raises(httpx.TransportError):
        tls_http.get(tls_http.base_url.copy_with(scheme="http"))
    assert tls_http.get("/healthz").text == "ok\n"


@pytest.mark.parametrize("path", ["/", "/healthz", *PROTECTED_PATHS])
def test_without_a_token_a_public_name_is_refused(http, path):
    response = http.get(path, headers={"host": "rebound.example.com:7441"})
    assert response.status_code == 421
    assert "token" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("hosts", "on_loopback", "elsewhere"),
    [
        (["127.0.0.1:7441", "10.0.0.7", "[::1]:80", "LocalHost.:1", "a.localhost", ""], True, True),
        (["footfall:7441", "ff.prod.svc", "ff.prod.svc.cluster.local", "db.internal"], False, True),
        (["example.com", "example.com.", "localhost.example.com", "127.0.0.1.example.com"], False, False),
        (["example.com@localhost", "localhost:80:80", "[::1", "a b"], False, False),
    ],
)
def test_only_unregistrable_hosts_are_own(hosts, on_loopback, elsewhere):
    for host in hosts:
        assert is_own_host(host, on_loopback=True) == on_loopback, host
        assert is_own_host(host, on_loopback=False) == elsewhere, host


@pytest.mark.parametrize("path", ["/", "/api/info", "/api/count", "/missing"])
def test_every_response_has_security_headers(http, path):
    headers = http.get(path).headers
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"
    assert "access-control-allow-origin" not in headers
