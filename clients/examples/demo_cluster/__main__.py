import math
import os
import random
import shutil
import signal
import subprocess
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from clients.examples.demo_cluster.nats_servers import NatsServers
from footfall import Client, FootfallError

PARTITIONS_BY_NODE = ["0,1,3", "0,2,3", "1,2"]  # each of four partitions twice
PLAYER_COUNT = 50_000
REGIONS = ["eu", "us", "asia"]
HEARTBEATS_PER_SECOND = 2_000


@click.command()
@click.option("--seconds", type=click.FloatRange(0), default=math.inf, help="Stop after this long.")
def main(seconds: float) -> None:
    """Run three NATS servers and three nodes on loopback, with some traffic. Nothing is kept."""
    if not shutil.which("nats-server"):
        raise click.ClickException("nats-server is not on PATH; on Debian, run: apt install nats-server")
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), NatsServers() as nats, ExitStack() as stack:
        for server in nats.servers:
            click.echo(f"pid {server.process.pid}: NATS on {server.address}")
        addresses = [_start_node(stack, nats.urls, partitions) for partitions in PARTITIONS_BY_NODE]
        click.echo("Kill any one of these and the count goes on. Press Ctrl-C to stop.")
        try:
            _send_traffic(addresses, time.monotonic() + seconds)
        except FootfallError as error:
            raise click.ClickException(str(error)) from None


def _start_node(stack: ExitStack, urls: tuple[str, ...], partitions: str) -> str:
    """Starts a node that holds `partitions`, and returns its address."""
    command = [str(Path(sysconfig.get_path("scripts"), "footfall-server")), "--port=0", "--http-port=0"]
    command += ["--cluster=demo", "--partitions=4", f"--hold={partitions}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FOOTFALL_")}
    environment["FOOTFALL_NATS"] = ",".join(urls)  # keeps the password out of the process list
    node = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, process_group=0)
    stack.enter_context(node)
    stack.callback(node.kill)
    assert node.stdout
    listening, dashboard = (node.stdout.readline().strip() for _ in range(2))
    if not dashboard:
        raise click.ClickException(f"the node for partitions {partitions} did not start; see its log above")
    click.echo(f"pid {node.pid}: node with partitions {partitions}, {listening}, {dashboard}")
    return listening.rpartition(" ")[2]


def _send_traffic(addresses: list[str], deadline: float) -> None:
    with Client(addresses, timeout=30) as client:
        client.create("online", window=60)
        while time.monotonic() < deadline:
            players = random.sample(range(PLAYER_COUNT), HEARTBEATS_PER_SECOND)
            client.record_many("online", players, key=[REGIONS[player % len(REGIONS)] for player in players])
            click.echo(f"{time.strftime('%H:%M:%S')}  {client.count('online'):>6,} online")
            time.sleep(1)


if __name__ == "__main__":
    main()
