"""`footfall-server` as an operator runs it."""

import asyncio
import csv
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import aio_msgpack_rpc
import pytest
import trustme

from footfall import Client
from footfall_protocol.errors import RefusedError
from footfall_server.cli.config_file import read_config
from footfall_server.cli.main import main
from footfall_server.errors import ConfigError
from footfall_server.limits import read_available_memory_bytes
from tests.client.support import wait_until
from tests.support.processes import BIN, ServerProcess, build_clean_environment
from tests.support.raw_rpc_client import RawRpcClient


def get_startup_error(*flags, **env):
    command = [BIN / "footfall-server", "--port", "0", "--no-http", *flags]
    run = subprocess.run(
        command, capture_output=True, text=True, env=build_clean_environment(**env), timeout=120
    )
    assert run.returncode != 0
    assert "Traceback" not in run.stderr
    return run.stderr.splitlines()[-1]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_server_cleanly(signal_number):
    with ServerProcess() as server, RawRpcClient(server.port) as rpc:
        rpc.call("ping")
        assert server.stop(signal_number) == 0
        assert rpc.read_closing_reason() == "unavailable: the server is stopping"
        assert "Traceback" not in server.log


def test_third_party_msgpack_rpc_client_is_served(server, name):
    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        client = aio_msgpack_rpc.Client(reader, writer)
        await client.call("create", name)
        await client.notify("record", name, ["ann", 42], {"key": "eu"})
        with pytest.raises(Exception, match="bad_window"):
            await client.call("count", name, {"window": 7})
        reply = await client.call("count", name, {"key": "eu"})
        client.close()
        return reply

    assert asyncio.run(run_client())["count"] == 2


def test_real_log_over_many_connections_gives_known_counts(server, name, real_logs):
    with (real_logs / "wikipedia_edits.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    def send(share):
        with Client(server.address) as client:
            for row in rows[share::16]:
                client.record(name, row["user"], key=row["channel"], at=datetime.fromisoformat(row["time"]))

    with Client(server.address) as client, ThreadPoolExecutor(16) as threads:
        client.create(name, bucket=60, max_window=86400, clock="event")
        list(threads.map(send, range(16)))
        assert [client.count(name, window=window) for window in (300, 3600, 86400)] == [72, 631, 10531]


def test_a_public_address_needs_a_token():
    assert "--token-file" in get_startup_error("--memory", "--host", "0.0.0.0")


def test_mistakes_in_settings_get_one_line(server, tmp_path):
    assert "Address already in use" in get_startup_error("--memory", "--port", str(server.port))
    assert "exclude each other" in get_startup_error("--memory", "--data", tmp_path)
    assert "1 to 256 bytes" in get_startup_error("--memory", FOOTFALL_TOKEN=" ")
    assert "is not a size" in get_startup_error("--memory", FOOTFALL_MEMORY_BYTES_MAX="1,5GB")
    assert "is not a size" in get_startup_error("--memory", "--memory-bytes-max", "0.5")


def test_tls_and_tokens(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    flags = (
        "--tls-cert",
        tmp_path / "server.pem",
        "--token-file",
        tmp_path / "token",
        "--log-level",
        "debug",
    )
    with ServerProcess(*flags, env={"FOOTFALL_READ_TOKEN": "hunter3"}) as server:
        with pytest.raises(ssl.SSLCertVerificationError):
            RawRpcClient(server.port, ssl.create_default_context())
        with RawRpcClient(server.port, context) as rpc, pytest.raises(RefusedError, match="unauthorized"):
            rpc.call("hello", token="hunter4")
        with RawRpcClient(server.port, context) as rpc:
            rpc.call("hello", token="hunter2")
            rpc.call("create", "c")
            rpc.call("record", "c", [f"{n:040}" for n in range(50_000)])
            assert rpc.call("hello", token="hunter3")["access"] == "read"
            assert len(rpc.call("users", "c", limit=50_000)["users"]) == 50_000
        assert "hunter" not in server.log


def test_flag_overrides_variable_which_overrides_file(tmp_path):
    config = tmp_path / "footfall.toml"
    config.write_text('data = "here"\nframe-bytes-max = "1MiB"\nbatch_events_max = 5\ncounters_max = 1\n')
    env = {"FOOTFALL_BATCH_EVENTS_MAX": "6", "FOOTFALL_COUNTERS_MAX": "1"}
    with (
        ServerProcess("--config", config, "--counters-max", "2", env=env) as server,
        RawRpcClient(server.port) as rpc,
    ):
        hello = rpc.call("hello")
        rpc.call("create", "one"), rpc.call("create", "two")
        assert (hello["frame_bytes_max"], hello["batch_events_max"]) == (1 << 20, 6)
        assert rpc.call("info")["storage"] == "memory"


def test_declared_counters_follow_the_file_and_keep_their_data(tmp_path):
    config, data = tmp_path / "footfall.toml", tmp_path / "data"
    for window in ("5m", "10m"):
        config.write_text(f'[counters.online]\nkind = "fixed"\nwindow = "{window}"\n')
        with ServerProcess("--config", config, data=data) as server, RawRpcClient(server.port) as rpc:
            rpc.call("record", "online", window)
            info = rpc.call("info", "online")
            count = rpc.call("count", "online", now=rpc.call("info")["now"] + 300)
    assert (info["window"], count["count"]) == (600, 2)
    config.write_text('[counters.online]\nkind = "sketch"\n')
    assert "exists with kind=fixed" in get_startup_error("--config", config, "--data", data)


@pytest.mark.parametrize(
    "content",
    [
        b'port = 1\n[counters.Online]\nkind = "fixed"\nwindow = 90\n',
        b'\xef\xbb\xbf# Footfall\r\n\r\nPORT = 1\r\n[Counters.Online]\r\nKind = "Fixed"\r\nWindow = "1.5M"',
    ],
)
def test_config_file_may_have_bom_crlf_and_mixed_case(tmp_path, content):
    (tmp_path / "f.toml").write_bytes(content)
    assert read_config(tmp_path / "f.toml", ["port"]) == (
        {"port": 1},
        {"Online": {"kind": "fixed", "window": 90}},
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prot = 1", "unknown setting 'prot'"),
        (b"port = 1\nPort = 2", "sets port twice"),
        (b"My settings\nport = 1", "line 1"),
        (b"[counters.c]\nbucket = 1,5", "line 2"),
        (b'[counters.c]\nbucket = "1,5m"', "not a duration"),
        (b"[counters.c]\nbucket = 60\nwindow = 90", r"\[counters.c\]: window 90s is not a whole number"),
        ("port = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_config_file_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    (tmp_path / "f.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        read_config(tmp_path / "f.toml", ["port"])


def test_the_memory_cap_follows_the_container(tmp_path):
    (tmp_path / "cgroup").write_text("0::/pod/app\n")
    (tmp_path / "pod/app").mkdir(parents=True)
    (tmp_path / "pod/memory.max").write_text("12345678\n")
    (tmp_path / "pod/app/memory.max").write_text("max\n")
    assert read_available_memory_bytes(tmp_path, tmp_path / "cgroup") == 12345678


def test_a_config_file_never_shortens_history(tmp_path):
    config, data = tmp_path / "footfall.toml", tmp_path / "data"
    for days in (90, 32):
        config.write_text(f'[counters.c]\nbucket = "1h"\nmax_window = "{days}d"\n')
        with ServerProcess("--config", config, data=data) as server, RawRpcClient(server.port) as rpc:
            rpc.call("record", "c", days, age=60 * 86400)
            count, log = rpc.call("count", "c", window=90 * 86400)["count"], server.log
    assert count == 2
    assert "footfall alter" in log


def test_the_port_variable_of_a_kubernetes_service_is_ignored(monkeypatch):
    monkeypatch.setenv("FOOTFALL_PORT", "tcp://127.0.0.1:9999")
    assert main.make_context("footfall-server", ["--memory"]).params["port"] == 7440


def test_server_survives_sighup():
    with ServerProcess() as server, RawRpcClient(server.port) as rpc:
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "SIGHUP" in server.log)
        assert rpc.call("ping") == "pong"
        assert server.stop() == 0


def test_a_stopping_server_answers_every_write_that_it_applies(tmp_path):
    with ServerProcess(data=tmp_path) as server:
        with RawRpcClient(server.port) as rpc:
            rpc.call("create", "c")
            rpc.send(*([0, n, "record", ["c", list(range(n * 1000, n * 1000 + 1000))]] for n in range(300)))
            replies = [rpc.receive()]
            server.process.send_signal(signal.SIGTERM)
            *later_replies, closing = iter(rpc.receive, None)
        assert (server.process.wait(60), closing[1]) == (0, "closing")
        accepted = sum(result["accepted"] for _, _, error, result in replies + later_replies if not error)
        server.kill()
        with RawRpcClient(server.start().port) as rpc:
            assert rpc.call("count", "c")["count"] == accepted > 0


def test_declared_metric_tags_keep_their_case_and_follow_the_file(tmp_path):
    config, data = tmp_path / "footfall.toml", tmp_path / "data"
    for setting, expected in (('metric_tags = "Region"', ["Region"]), ("", [])):
        config.write_text(f'[counters.live]\nkind = "fixed"\n{setting}\n')
        with ServerProcess("--config", config, data=data) as server, RawRpcClient(server.port) as rpc:
            assert rpc.call("info", "live")["metric_tags"] == expected
