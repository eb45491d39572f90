"""Every method with every access level on every protocol, inside and outside the token's counters."""

import base64
from contextlib import contextmanager

import httpx
import pytest
import redis

from footfall_protocol.commands import ACCESS_LEVELS, COMMANDS
from footfall_protocol.errors import RefusedError
from tests.support.method_cases import build_resp_command, call_with_arguments, prepare_case, takes_counter
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

# Written from the manual, not derived from the command table.
ANY = {"ping", "hello"}
COUNT = {"count", "series", "peak", "retention", "counters", "info"}
SEND = {"record", "add", "leave", "check", "retract", "create", "goodbye"}
READ = COUNT | {"users", "online", "stats", "events", "top", "last_seen", "export"}
ALLOWED_METHODS = {
    "count": ANY | COUNT,
    "send": ANY | SEND,
    "read": ANY | READ,
    "write": ANY | SEND | READ | {"merge"},
    "admin": ANY | SEND | READ | {"merge", "alter", "drop", "forget"},
}
CONNECTION_METHODS = {"hello", "goodbye"}  # HTTP has neither
ROOT_TOKEN = "the-token-for-all-counters"


def get_token(level):
    return f"the-{level}-token-for-games"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory, config = tmp_path_factory.mktemp("tokens"), ""
    for level in ALLOWED_METHODS:
        (directory / level).write_text(get_token(level))
        config += (
            f'[tokens.{level}]\nfile = "{directory / level}"\naccess = "{level}"\ncounters = ["game.*"]\n'
        )
    (directory / "footfall.toml").write_text(config)
    flags = ("--config", directory / "footfall.toml")
    with ServerProcess(*flags, http=True, env={"FOOTFALL_TOKEN": ROOT_TOKEN}) as process:
        yield process


@contextmanager
def connect_msgpack(server, token):
    def send(method, arguments):
        client.call("hello", token=token, sender="sender-1")
        return call_with_arguments(
            client.call, method, arguments | ({"token": token} if method == "hello" else {})
        )

    with RawRpcClient(server.port) as client:
        yield send


@contextmanager
def connect_resp(server, token):
    def send(method, arguments):
        client.execute_command("FF.HELLO", "SENDER", "sender-1")
        try:
            return client.execute_command(*build_resp_command(method, arguments))
        except redis.ResponseError as error:
            raise RefusedError(*str(error).split(" ", 1)) from None

    options = {"protocol": 3, "decode_responses": True, "encoding_errors": "replace"}
    with redis.Redis(
        "127.0.0.1", server.port, password=token, single_connection_client=True, **options
    ) as client:
        yield send


@contextmanager
def connect_http(server, token):
    def send(method, arguments):
        if "chunk" in arguments:
            arguments = arguments | {"chunk": {"base64": base64.b64encode(arguments["chunk"]).decode()}}
        response = client.post(f"/api/{method}", json=arguments)
        if response.is_error:
            raise RefusedError(response.json()["error"]["code"], response.json()["error"]["message"])
        return response.json()

    with httpx.Client(base_url=server.http_url, headers={"Authorization": f"Bearer {token}"}) as client:
        yield send


every_protocol = pytest.mark.parametrize(
    "connect", [connect_msgpack, connect_resp, connect_http], ids=["msgpack", "resp", "http"]
)


@pytest.fixture
def call_as_root(server):
    with RawRpcClient(server.port) as client:
        client.call("hello", token=ROOT_TOKEN)
        yield client.call
        drop_counters(client.call)


def drop_counters(call):
    for counter in call("counters"):
        call("drop", counter["name"])


def get_stored_state(call):
    """Changes with any accepted write of the cases."""
    counters = call("counters")
    infos = [call("info", counter["name"]) for counter in counters]
    counts = [call("count", info["name"], key="card" if info["kind"] == "events" else None) for info in infos]
    return counters, [info["accepted"] for info in infos], counts


def get_error_code(send, method, arguments):
    try:
        send(method, arguments)
    except RefusedError as error:
        return error.code
    return None


def test_table_covers_every_level_and_method():
    assert (ALLOWED_METHODS.keys(), ALLOWED_METHODS["admin"]) == (ACCESS_LEVELS.keys(), COMMANDS.keys())


@every_protocol
@pytest.mark.parametrize("level", ALLOWED_METHODS)
@pytest.mark.parametrize("counter", ["game.users", "shop.game.users"])
def test_method_needs_its_level_and_a_counter_in_scope(server, call_as_root, connect, level, counter):
    codes, expected_codes = {}, {}
    with connect(server, get_token(level)) as send:
        for method in COMMANDS.keys() - (CONNECTION_METHODS if connect is connect_http else set()):
            is_in_scope = counter == "game.users" or not takes_counter(method)
            expected_codes[method] = (
                None if is_in_scope and method in ALLOWED_METHODS[level] else "unauthorized"
            )
            arguments = prepare_case(call_as_root, method, counter)
            state = get_stored_state(call_as_root)
            codes[method] = get_error_code(send, method, arguments)
            if expected_codes[method]:
                assert get_stored_state(call_as_root) == state, method
            drop_counters(call_as_root)
    assert codes == expected_codes


@every_protocol
def test_counters_outside_the_scope_are_invisible(server, call_as_root, connect):
    for counter in ("game.users", "shop.users"):
        call_as_root("create", counter)
    with connect(server, get_token("admin")) as send:
        assert [counter["name"] for counter in send("counters", {})] == ["game.users"]
        assert get_error_code(send, "count", {"counter": "shop.missing"}) == "unauthorized"


@every_protocol
def test_count_access_cannot_look_up_a_key_of_events(server, call_as_root, connect):
    call_as_root("create", "game.tx", kind="events")
    with connect(server, get_token("count")) as send:
        assert get_error_code(send, "count", {"counter": "game.tx", "key": "card"}) == "unauthorized"
