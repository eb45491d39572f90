import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from footfall import Client
from footfall_protocol.commands import KINDS


@contextmanager
def run_demo(*flags):
    command = [sys.executable, "-m", "clients.examples.demo", "--port", "0", "--http-port", "0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_demo_has_every_kind_with_tags_and_a_month_of_history():
    with run_demo("--seconds", "120") as process:
        address, url = (process.stdout.readline().split()[-1] for _ in range(2))
        with Client(address) as client, httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            assert sorted(counter["kind"] for counter in client.counters()) == sorted(KINDS)
            assert client.info()["refused"] == {}
            assert all(counter["number"] for counter in http.get("/view/counters").json()["counters"])
            for name in ("active-players", "online"):
                points = http.get(f"/view/history?counter={name}&range=all").json()["points"]
                assert points[-1][0] - points[0][0] > 31 * 86400
                assert all(count for _, count in points)
            tags = http.get("/view/breakdown?counter=active-players").json()["tags"]
            assert [tag["name"] for tag in tags] == ["mode", "platform", "region"]
            cohort = http.get("/view/retention?counter=active-players").json()["cohorts"][0]
            assert cohort["size"] > cohort["returned"][0] > cohort["returned"][-1] > 0
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", httpx.URL(url).port))


def test_demo_stops_after_the_given_seconds():
    with run_demo("--seconds", "0.3", "--days", "1") as process:
        assert "dashboard on http://127.0.0.1:" in process.stdout.read()
        assert process.wait() == 0


def test_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        run_demo("--http-port", str(listener.getsockname()[1])) as process,
    ):
        assert "--http-port" in process.stderr.read()
        assert process.wait() == 1
