import http.client
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from footfall import Client
from tests.client.support import wait_until
from tests.support.processes import BIN, build_clean_environment
from tests.support.proxy import Proxy

EXAMPLES = Path(__file__).parents[2] / "clients" / "examples"


@contextmanager
def run_example(*command, **options):
    with subprocess.Popen(command, cwd=EXAMPLES, text=True, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def test_game_server_counts_players_by_room_and_platform(server):
    format_reply = "{} here, {} on this platform, {} online".format

    def join_room(line):
        player = socket.create_connection(("127.0.0.1", port), 20)
        return player, send_line(player, line)

    def send_line(player, line):
        player.sendall(line)
        return player.recv(100).decode().strip()

    with run_example(sys.executable, "game_server.py", server.address, "0") as game:
        port = int(game.stdout.readline().split()[-1])
        players, answers = zip(
            *map(join_room, [b"ann cave pc\n", b"bob cave vr\n", b"bob tower pc\n"]), strict=True
        )
        assert answers == (format_reply(1, 1, 1), format_reply(2, 1, 2), format_reply(1, 2, 2))
        with players[0] as ann, players[1] as bob_in_cave, players[2] as bob_in_tower:
            for leaving, answer in [
                (bob_in_cave, format_reply(1, 2, 2)),
                (bob_in_tower, format_reply(1, 1, 1)),
            ]:
                leaving.shutdown(socket.SHUT_WR)
                assert leaving.recv(1) == b""
                assert send_line(ann, b"\n") == answer


GUNICORN = "gunicorn --preload --workers 2 --bind fd://{fd} web_app:app"
UWSGI = "pyuwsgi --master --processes 2 --enable-threads --die-on-term --http-socket fd://{fd} --module "
WEB_SERVERS = {
    "gunicorn-sync": GUNICORN,
    "gunicorn-threads": f"{GUNICORN} --threads 4",
    "gunicorn-gevent": f"{GUNICORN} --worker-class gevent",
    "uwsgi": f"{UWSGI} web_app:app",
    "uvicorn": "uvicorn --workers 2 --no-access-log --fd {fd} fastapi_app:app",
}
# These connect in the master process, before the fork.
CONNECTED_APP = """
from web_app import app, ff
ff.create("spending", kind="events", max_window="1h")
"""
WEB_SERVERS |= {
    f"{name}-connected": WEB_SERVERS[name].replace("web_app:", "connected_app:")
    for name in ("gunicorn-gevent", "uwsgi")
}


@contextmanager
def run_web_server(name, footfall_address, directory):
    """Yields a function that returns the body of a page."""

    def get_page(path, user):
        with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=60)) as connection:
            connection.request("GET", path, headers={"X-User": user})
            return connection.getresponse().read().decode()

    (directory / "connected_app.py").write_text(CONNECTED_APP)
    paths = {
        "HOME": str(directory),
        "XDG_RUNTIME_DIR": str(directory),
        "PYTHONPATH": f"{directory}:{EXAMPLES}",
    }
    env = build_clean_environment(FOOTFALL_SERVER=footfall_address, **paths)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program, *flags = WEB_SERVERS[name].format(fd=listener.fileno()).split()
        with run_example(BIN / program, *flags, pass_fds=[listener.fileno()], env=env):
            yield get_page


@pytest.fixture
def observer(server):
    with Client(server.address) as ff:
        yield ff
        for counter in {"visitors", "spending"} & {counter["name"] for counter in ff.counters()}:
            ff.drop(counter)


@pytest.mark.parametrize("host", WEB_SERVERS)
def test_web_app_counts_every_visit_and_crosses_no_replies(host, server, observer, tmp_path):
    def pay_repeatedly(card):
        amount = 1000 + card
        for count in range(1, 16):
            page = get_page(f"/pay?card={card}&amount={amount}", f"user-{card}")
            assert page == f"{count * amount}.00 spent in an hour\n"

    with run_web_server(host, server.address, tmp_path) as get_page, ThreadPoolExecutor(8) as pool:
        assert get_page("/actives", "user-0") == "1 active today\n"
        list(pool.map(pay_repeatedly, range(8)))
        users = [f"user-{index % 20}" for index in range(50)]
        assert set(pool.map(get_page, ["/"] * 50, users)) == {"hello\n"}
    assert (observer.count("visitors", window="30m"), observer.info("visitors")["accepted"]) == (20, 171)


@pytest.mark.parametrize("host", ["gunicorn-sync", "uvicorn"])
def test_web_app_boots_while_the_server_is_down(host, server, observer, tmp_path):
    with Proxy(server.port) as proxy:
        proxy.refusing = True
        with run_web_server(host, proxy.address, tmp_path) as get_page:
            assert get_page("/", "ann") == "hello\n"
            proxy.refusing = False
    assert list(observer.users("visitors", window="30m")) == ["ann"]


def test_job_runner_counts_the_events_of_each_child(server):
    command = [sys.executable, EXAMPLES / "job_runner.py"]
    output = subprocess.check_output(
        command, text=True, env=build_clean_environment(FOOTFALL_SERVER=server.address)
    )
    assert output.splitlines() == ["spring 1000", "summer 250", "autumn 40"]


def test_payment_check_declines_payments_over_a_limit(server):
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "payment_check.py", server.address], text=True
    )
    assert output.splitlines() == [
        "p1 approved",
        "p2 approved",
        "p2 approved",
        "p3 declined: over 1,000 spent in an hour; 2 changes of city in an hour",
        "p4 approved",
        "p5 declined: over 3 payments in a minute",
    ]


def test_payment_check_approves_only_small_payments_during_an_outage(server):
    authorize_payment = runpy.run_path(EXAMPLES / "payment_check.py")["authorize_payment"]
    with Proxy(server.port) as proxy, Client(proxy.address, fail_fast=True) as ff:
        proxy.refusing = True
        ff.declare("payments", kind="events", max_window="1h")
        outcomes = [
            authorize_payment(ff, f"p{amount}", "2", "192.0.2.8", amount, "Oslo") for amount in (21, 20)
        ]
        assert outcomes == ["declined: the limits cannot be checked", "approved unchecked"]
        proxy.refusing = False
        wait_until(lambda: not ff.buffered)
        assert [event.event_id for event in ff.events("payments", "card:2")] == ["p20"]
