# ruff: noqa: F811
import re
import ssl
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from footfall import Client
from tests.support.processes import ServerProcess
from tests.web.browser import browser, page  # noqa: F401
from tests.web.support import MAY_2015, create_http_client, find_program

DAY = 86400
TOKEN_CONFIG = """
[tokens.{access}]
file = "{file}"
counters = ["{pattern}"]
access = "{access}"
"""


def load_players(client, name, clock="event", start_time=MAY_2015):
    client.create(name, bucket=3600, window="2h", max_window="32d", grace="60d", clock=clock)
    for day, users in enumerate([range(100), range(60, 100), range(30)]):
        tags = {"region": ["eu" if user % 3 else "us" for user in users]}
        client.record_many(name, users, at=start_time + day * DAY, tags=tags)
    client.flush()


def expect_players(page):
    expect(page.locator("#number")).to_have_text("30")
    expect(page.locator("#peak .metric")).to_have_text("100")
    expect(page.locator("#groups li")).to_have_text(["eu20", "us10"])
    expect(page.locator("#actives-day dd")).to_have_text(["30", re.compile(": 40$")])
    expect(page.locator("#retention tbody tr").first.locator("td")).to_have_text(["100", "40%"])


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@contextmanager
def run_reverse_proxy(upstream_url, prefix):
    """Yields its URL. It strips `prefix`, and has nothing at other paths."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                self.send_error(404)
                return
            response = upstream.get(self.path.removeprefix(prefix))
            self.send_response(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

    with (
        httpx.Client(base_url=upstream_url, trust_env=False, timeout=30) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()


def test_page_works_behind_a_reverse_proxy_under_a_path(page, site, client, name):
    load_players(client, name)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with run_reverse_proxy(site.http_url, "/tools/footfall/") as proxy_url:
        page.goto(f"{proxy_url}#counter={name}")
        expect_players(page)
    assert all(url.startswith(proxy_url) for url in urls)


def test_page_signs_in_over_https_and_reconnects_after_a_restart(page, tmp_path):
    authority, urls = trustme.CA(), []
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.configure_trust(context := ssl.create_default_context())
    page.on("request", lambda request: urls.append(request.url))
    with ServerProcess(
        "--tls-cert", tmp_path / "server.pem", http=True, env={"FOOTFALL_TOKEN": "sesam-ö"}
    ) as server:
        with Client(server.address, token="sesam-ö", tls=context) as client:
            load_players(client, "players")
        assert server.http_url.startswith("https://")
        page.goto(server.http_url)
        sign_in(page, "wrong")
        expect(page.locator("#token-error")).to_be_visible()
        sign_in(page, "sesam-ö")
        expect_players(page)
        assert all(url.startswith(server.http_url) and "sesam" not in url for url in [*urls, page.url])

        assert server.stop() == 0
        expect(page.locator("#connection")).to_have_text("Offline")
        expect(page.locator("#banner")).to_contain_text("not answering")
        server.command += ["--http-port", server.http_url.rpartition(":")[2]]
        server.start()
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#empty")).to_be_visible()


def test_token_sees_only_its_counters_and_its_access_level(page, tmp_path):
    patterns_by_access = {"admin": "*", "read": "game.*", "count": "game.*", "send": "*"}
    with (tmp_path / "footfall.toml").open("w") as config:
        for access, pattern in patterns_by_access.items():
            (tmp_path / access).write_text(f"{access}-token-0123456789")
            config.write(TOKEN_CONFIG.format(access=access, file=tmp_path / access, pattern=pattern))
    with (
        ServerProcess("--config", tmp_path / "footfall.toml", http=True) as server,
        Client(server.address, token="admin-token-0123456789") as client,
        create_http_client(server) as http,
    ):
        client.create("game.payments", kind="events")
        for name in ("game.players", "secret"):
            load_players(client, name)

        def get_statuses(view, counter):
            """`admin` is first, so that its result is in the cache for the others."""
            url = f"/view/{view}?counter={counter}&key=a"
            headers = (
                {"authorization": f"Bearer {access}-token-0123456789"} for access in patterns_by_access
            )
            return [http.get(url, headers=header).status_code for header in headers]

        assert get_statuses("counters", "") == [200, 200, 200, 403]
        for view in ("counter", "history", "actives", "retention"):
            assert get_statuses(view, "game.players") == [200, 200, 200, 403]
            assert get_statuses(view, "secret") == [200, 403, 403, 403]
        assert get_statuses("breakdown", "game.players") == [200, 200, 403, 403]
        assert get_statuses("breakdown", "secret") == [200, 403, 403, 403]
        assert get_statuses("key", "game.payments") == [200, 200, 403, 403]

        page.goto(f"{server.http_url}/#counter=game.players")
        sign_in(page, "count-token-0123456789")
        expect(page.locator("#actives-summary .metric")).to_have_text(["30", "100", "100"])
        expect(page.locator("#counter-list .text")).to_have_text(["game.payments", "game.players"])
        expect(page.locator("#breakdown")).to_be_hidden()
        page.goto(f"{server.http_url}/#counter=secret")
        expect(page.locator("#live > .status")).to_contain_text("covers only")
        expect(page.locator("#number")).to_be_hidden()


def test_cluster_node_shows_the_total_of_all_partitions(page):
    pytest.importorskip("nats", reason="nats-py is not installed; install footfall[cluster]")
    find_program("nats-server")
    from tests.cluster.processes import Nats, NodeProcess

    with (
        Nats(1) as nats,
        NodeProcess(nats.urls, f"local-{uuid.uuid4().hex[:8]}", "--nats-replicas", 1, http=True) as node,
        Client(node.address) as client,
    ):
        # A cluster has only the wall clock. In this zone it is about noon, so the date does not change.
        now = time.time()
        zone = f"Etc/GMT{time.gmtime(now).tm_hour - 12:+}"
        load_players(client, "players", clock="wall", start_time=now - 2 * DAY)
        client.create("online", kind="fixed")
        client.record_many("online", range(501))
        client.flush()
        page.goto(f"{node.http_url}/#{urlencode({'counter': 'players', 'tz': zone})}")
        expect(page.locator("#about")).to_contain_text("cluster node")
        expect_players(page)
        page.get_by_role("link", name="online").click()
        expect(page.locator("#peaks .metric")).to_have_text(["501", "501"])
