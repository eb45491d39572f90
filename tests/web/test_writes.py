"""`POST /api/METHOD`."""

import json

import httpx
import pytest

from footfall import Client
from footfall_server.web.arguments import CONTAINERS_MAX
from tests.client.support import wait_until
from tests.support.processes import ServerProcess
from tests.web.support import MARKUP, MAY_2015, connect, create_http_client

TOKEN = "admin-token"
BODY_BYTES_MAX = 2_000_000


@pytest.fixture(scope="module")
def durable_server(tmp_path_factory):
    flags = ("--frame-bytes-max", BODY_BYTES_MAX, "--batch-events-max", 5000)
    with ServerProcess(
        *flags, data=tmp_path_factory.mktemp("data"), http=True, env={"FOOTFALL_TOKEN": TOKEN}
    ) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def admin(durable_server):
    with create_http_client(durable_server, TOKEN) as http:
        http.post("/api/create", json={"counter": "c"}).raise_for_status()
        yield http


@pytest.fixture
def post(admin, name):
    def post(method, **arguments):
        response = admin.post(f"/api/{method}", json={"counter": name} | arguments)
        assert response.status_code == 200, response.text
        return response.json()

    return post


def test_batch_is_counted_and_refused_events_are_listed(post):
    post("create", bucket="1m")
    reply = post("record", users=[*range(2000), "", MARKUP, {"base64": "/wA="}], key="eu")
    assert reply["accepted"] == post("count", key=["eu"], window="5m")["count"] == 2002
    assert [(group["code"], group["positions"]) for group in reply["refused"]] == [("bad_id", [2000])]
    assert post("last_seen", user={"base64": "/wA="}) is not None
    assert post("forget", users=[1, 2, 5000])["found"] == 2
    assert post("count")["count"] == 2000


def test_times_may_be_iso_8601(post):
    post("create", bucket=60, clock="event")
    post("record", users="ann", at="2015-05-07T12:00:10.000Z")
    post("record", users=["bob", "cid"], at=[MAY_2015 + 70, "2015-05-07T14:02:10+02:00"])
    assert post("series", window="1m", since="2015-05-07T12:00:00Z") == [
        [MAY_2015 + end, 1] for end in (60, 120, 180)
    ]


def test_check_declines_over_a_limit_and_retract_removes_the_event(post):
    post("create", kind="events")
    limits = [{"window": "1m", "count": 2}]
    decisions = [
        post("check", keys="card", value=1.5, event_id=number, limits=limits) for number in (1, 2, 2, 3)
    ]
    assert [decision["allowed"] for decision in decisions] == [True, True, True, False]
    assert post("retract", keys=["card"], event_id=1) == {"removed": 1}
    assert post("add", keys="card", value=2, windows=["1m"])["stats"][0]["sum"] == 3.5
    assert [event["value"] for event in post("events", key="card")["events"]] == [2, 1.5]


def test_exported_chunk_merges_and_counter_drops(admin, post, name):
    post("create"), post("create", counter=f"{name}-copy")
    post("record", users=list(range(50)))
    post("merge", counter=f"{name}-copy", chunk=post("export")["chunk"])
    assert post("count", counter=f"{name}-copy")["count"] == 50
    assert post("alter", window="1m")["window"] == 60
    assert admin.post("/api/create", json={"counter": name, "kind": "fixed"}).status_code == 409
    post("drop")
    assert admin.post("/api/record", json={"counter": name, "users": 1}).status_code == 404


BAD_BODIES = {
    "empty": (b"", 400, "`counter` in the JSON object"),
    "form": (b"counter=c&users=1", 400, "not valid JSON"),
    "array": (b'["c", 1]', 400, "JSON object"),
    "not UTF-8": (b'{"counter": "c", "users": "\xff"}', 400, "UTF-8"),
    "null": (b'{"counter": "c", "users": null}', 400, "`users`"),
    "repeated name": (b'{"counter": "c", "users": 1, "users": 2}', 400, "twice"),
    "unknown name": (b'{"counter": "c", "users": 1, "kye": 2}', 400, "no argument 'kye'"),
    "NaN": (b'{"counter": "c", "users": 1, "at": NaN}', 400, "NaN"),
    "local time": (b'{"counter": "c", "users": 1, "at": "2015-05-07 12:00"}', 400, "offset"),
    "long integer": (b'{"counter": "c", "users": 1%s}' % (b"0" * 20), 400, "64 bits"),
    "surrogate": (rb'{"counter": "c", "users": "\ud800"}', 400, "surrogate"),
    "base64": (b'{"counter": "c", "users": {"base64": "!"}}', 400, "base64"),
    "empty id": (b'{"counter": "c", "users": ""}', 400, "1,024 bytes"),
    "seq": (b'{"counter": "c", "users": 1, "seq": 1}', 400, "event_id"),
    "column lengths": (b'{"counter": "c", "users": [1, 2], "key": [1, 2, 3]}', 400, "length"),
    "batch size": (json.dumps({"counter": "c", "users": [1] * 5001}).encode(), 400, "5,000"),
    "nesting": (b'{"counter": "c", "users": %s%s}' % (b"[" * 40, b"]" * 40), 400, "nests over 32"),
    "endless nesting": (b"[" * 400_000, 400, "nests over 32"),
    "containers": (b"[%s[]]" % (b"[]," * CONTAINERS_MAX), 400, "500,000"),
    "size": (b" " * (BODY_BYTES_MAX + 1), 413, "2,000,000 bytes"),
    "frame size": (b'{"counter": "c", "users": [%s1]}' % (b"0.5," * 400_000), 400, "2,000,000 bytes"),
}


@pytest.mark.parametrize(("body", "status", "hint"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_bad_body_is_refused_with_its_cause(admin, body, status, hint):
    response = admin.post("/api/record", content=body)
    assert response.status_code == status
    assert hint in response.json()["error"]["message"]
    assert admin.get("/api/count?counter=c").json()["count"] == 0


def test_chunked_body_has_the_size_limit(admin):
    assert admin.post("/api/record", content=iter([b" " * BODY_BYTES_MAX, b" "])).status_code == 413
    assert admin.post("/api/count", content=iter([b'\xef\xbb\xbf{"counter"', b': "c"}'])).json()["count"] == 0


def test_arguments_in_url_and_compressed_body_are_refused(admin):
    assert admin.post("/api/drop?counter=c").status_code == 400
    compressed = admin.post("/api/drop", json={"counter": "c"}, headers={"content-encoding": "gzip"})
    assert compressed.status_code == 415
    assert admin.get("/api/drop?counter=c").status_code == 405


@pytest.mark.parametrize(
    "headers",
    [
        b"Expect: 100-continue\r\n",
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n",
    ],
    ids=["continue", "upgrade"],
)
def test_body_is_read_after_expect_or_upgrade(durable_server, post, name, headers):
    post("create")
    body = json.dumps({"counter": name, "users": "ann"}).encode()
    head = b"POST /api/record HTTP/1.1\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n" % (
        TOKEN.encode(),
        len(body),
    )
    with connect(durable_server) as peer:
        peer.sendall(head + headers + b"\r\n" + body[:5])
        if b"Expect" in headers:
            assert peer.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        peer.sendall(body[5:])
        assert peer.recv(1000).startswith(b"HTTP/1.1 200")
    assert post("count")["count"] == 1


def test_server_without_token_takes_no_writes(client, http, name):
    client.create(name)
    for headers in ({}, {"authorization": "Bearer any"}):
        response = http.post("/api/record", json={"counter": name, "users": 1}, headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (403, "unauthorized")
    assert http.post("/api/count", json={"counter": name}).json()["count"] == 0


def test_cross_site_request_cannot_write(durable_server):
    url, origin = f"{durable_server.http_url}/api/drop", {"origin": "https://example.com"}
    form = httpx.post(
        url, content=b'{"counter": "c"}', headers=origin | {"content-type": "text/plain"}, trust_env=False
    )
    preflight = httpx.options(
        url, headers=origin | {"access-control-request-method": "POST"}, trust_env=False
    )
    assert form.status_code == preflight.status_code == 401
    assert "access-control-allow-origin" not in preflight.headers


def test_stopping_server_answers_started_post_and_keeps_its_write(tmp_path):
    body = b'{"counter": "c", "users": "ann"}'
    head = b"POST /api/record HTTP/1.1\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n"
    with ServerProcess(data=tmp_path, http=True, env={"FOOTFALL_TOKEN": TOKEN}) as server:
        with create_http_client(server, TOKEN) as http, connect(server) as peer:
            http.post("/api/create", json={"counter": "c"})
            peer.sendall(head % (TOKEN.encode(), len(body)) + b"Expect: 100-continue\r\n\r\n")
            assert peer.recv(1000).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            wait_until(lambda: http.get("/readyz").text == "stopping\n")
            assert http.get("/api/ping").status_code == 503
            peer.sendall(body)
            assert peer.recv(1000).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
        server.kill()
        with Client(server.start().address, token=TOKEN) as client:
            assert client.count("c") == 1
