"""Real Redis clients against a real server."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import hiredis
import pytest
import redis
import trustme

from footfall_protocol.commands import COMMANDS
from tests.support.in_process_server import InProcessServer, encode_command
from tests.support.method_cases import CASES, NOW, build_resp_command, call_with_arguments, prepare_case
from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

TOKEN = "a-token-for-the-tests"
SERVER_DEPENDENT_FIELDS = {"as_of", "memory_bytes"}
both_versions = pytest.mark.parametrize("version", [2, 3])
needs_redis_cli = pytest.mark.skipif(not shutil.which("redis-cli"), reason="redis-cli is not on PATH")


@pytest.fixture(scope="module")
def server():
    with ServerProcess(env={"FOOTFALL_TOKEN": TOKEN}) as process:
        yield process


@pytest.fixture
def call(server):
    """Calls a method over MessagePack-RPC. Afterwards the server has no counters."""
    with RawRpcClient(server.port) as client:
        client.call("hello", token=TOKEN)
        yield client.call
        for counter in client.call("counters"):
            client.call("drop", counter["name"])


def connect(server, version=3, **options):
    return redis.Redis("127.0.0.1", server.port, protocol=version, **{"password": TOKEN, **options})


def convert_result(value, version):
    """Returns what redis-py makes of a result, according to protocol/RESP.md."""
    if isinstance(value, dict):
        entries = {key.encode(): convert_result(entry, version) for key, entry in value.items()}
        return entries if version == 3 else [part for entry in entries.items() for part in entry]
    if isinstance(value, list):
        return [convert_result(element, version) for element in value]
    if isinstance(value, float) and version == 2:
        return repr(value).removesuffix(".0").encode()
    return value.encode() if isinstance(value, str) else value


def test_every_method_has_a_case():
    assert CASES.keys() == COMMANDS.keys()


@both_versions
@pytest.mark.parametrize("method", COMMANDS)
def test_method_gives_the_same_result_as_over_msgpack(server, call, method, version):
    reference = InProcessServer(NOW + 100)
    reference.call("hello", sender="sender-1")
    expected = call_with_arguments(reference.call, method, prepare_case(reference.call, method, "c"))
    with connect(server, version, single_connection_client=True) as client:
        client.execute_command("FF.HELLO", "SENDER", "sender-1")
        result = client.execute_command(*build_resp_command(method, prepare_case(call, method, "c")))
    for field in SERVER_DEPENDENT_FIELDS & expected.keys() if isinstance(expected, dict) else ():
        del expected[field]
        if version == 3:
            del result[field.encode()]
        else:
            index = result.index(field.encode())
            del result[index : index + 2]
    assert result == convert_result(expected, version)
    assert call("counters") == reference.call("counters")


@both_versions
def test_redis_py_authenticates_and_raises_error_replies(server, call, version):
    with connect(server, version, client_name="app", username="anyone", decode_responses=True) as client:
        assert (client.ping(), client.client_getname(), client.info()["loading"]) == (True, "app", 0)
        with pytest.raises(redis.ResponseError, match=r"^no_such_counter "):
            client.execute_command("FF.COUNT", "typo")
        with pytest.raises(redis.ResponseError, match=r"FF\.RECORD"):
            client.zadd("online", {"ann": 1})
        call("create", "c")
        with pytest.raises(redis.ResponseError, match="no transactions"):
            client.pipeline().execute_command("FF.RECORD", "c", "ann").execute()
        assert call("count", "c")["count"] == 0
    for password in ("wrong", None):
        with (
            connect(server, version, password=password, retry=None) as client,
            pytest.raises(redis.AuthenticationError),
        ):
            client.ping()


def run_pipelines(client):
    """Returns the final count. The pipelines span many reads, and mix compiled and other commands."""

    def record_users(number):
        pipeline = client.pipeline(transaction=False)
        for index in range(3000):
            pipeline.execute_command("FF.RECORD", "c", f"{number}-{index:040}", "KEY", number)
            if index % 1000 == 0:
                pipeline.echo(index)
        replies = pipeline.execute_command("FF.COUNT", "c", "KEY", number).execute()
        assert [reply for reply in replies if isinstance(reply, bytes)] == [b"0", b"1000", b"2000"]
        assert replies[-1][b"count"] == 3000

    client.execute_command("FF.CREATE", "c")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(record_users, range(3)))
    batch = [word for index in range(50_000) for word in ("USERS", index)]
    assert client.execute_command("FF.RECORD", "c", "ann", *batch)[b"accepted"] == 50_001
    assert len(client.execute_command("FF.USERS", "c", "LIMIT", 100_000)[b"users"]) == 59_001
    return client.execute_command("FF.COUNT", "c")[b"count"]


def test_pipelines_and_batches_are_counted(server, call):
    with connect(server) as client:
        assert run_pipelines(client) == 59_001


def test_pipelines_and_batches_are_counted_over_tls_on_disk(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    flags = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    with (
        ServerProcess(*flags, data=tmp_path / "data") as server,
        connect(server, ssl=True, ssl_ca_data=authority.cert_pem.bytes().decode()) as client,
    ):
        assert run_pipelines(client) == 59_001


def test_replies_survive_a_full_socket(server, call):
    call("create", "e", kind="events")
    command, reply_count = encode_command("FF.STATS e k" + " WINDOWS 60" * 32), 2000
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(encode_command(["AUTH", TOKEN]))
        assert connection.recv(5) == b"+OK\r\n"
        for _ in range(reply_count // 10):
            connection.sendall(command * 10)
            call("ping")
        connection.shutdown(socket.SHUT_WR)
        reader = hiredis.Reader()
        while data := connection.recv(1 << 20):
            reader.feed(data)
    replies = list(iter(reader.gets, False))
    assert replies == [convert_result(call("stats", "e", "k", windows=[60] * 32), 2)] * reply_count


@needs_redis_cli
def test_redis_cli_records_and_counts(server, call):
    def run_cli(*words, stdin=b""):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(server.port), "--no-auth-warning", "-a", TOKEN]
        return subprocess.check_output([*command, *words], input=stdin).decode()

    run_cli("FF.CREATE", "online", "KIND", "fixed")
    assert run_cli("FF.RECORD", "online", "ann", "KEY", "eu").split()[:2] == ["accepted", "1"]
    commands = b"".join(encode_command(f"FF.RECORD online user-{index}") for index in range(20_000))
    assert "errors: 0, replies: 20000" in run_cli("--pipe", stdin=commands)
    assert json.loads(run_cli("--json", "FF.COUNT", "online", "WINDOW", "5m"))["count"] == 20_001
    assert run_cli(stdin=b"FF.COUNT online KEY eu\n").split()[:2] == ["count", "1"]
