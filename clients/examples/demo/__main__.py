import math
import os
import signal
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from clients.examples.demo.game import Game
from footfall import Client, FootfallError
from footfall_protocol import DEFAULT_PORT

LIVE_STEP_SECONDS = 0.25


@click.command()
@click.option("--port", default=DEFAULT_PORT, show_default=True, help="The TCP port; 0 picks a free one.")
@click.option("--http-port", default=DEFAULT_PORT + 1, show_default=True, help="The dashboard's port.")
@click.option("--seconds", type=click.FloatRange(0), default=math.inf, help="Stop after this long.")
@click.option("--days", type=click.IntRange(1, 60), default=35, show_default=True, help="Of history.")
def main(port: int, http_port: int, seconds: float, days: int) -> None:
    """Run a server in memory, and feed it the traffic of an imaginary game."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            _run_server(port, http_port) as (address, url),
            Client(address) as client,
        ):
            game = Game(client, history_days=days)
            client.flush()
            click.echo(f"listening on {address}\ndashboard on {url}\nPress Ctrl-C to stop.")
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                game.advance_to(time.time())
                client.flush()
                time.sleep(LIVE_STEP_SECONDS)
    except FootfallError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def _run_server(port: int, http_port: int) -> Iterator[tuple[str, str]]:
    """Yields its TCP address and its dashboard URL. It inherits no `FOOTFALL_` variable."""
    program = Path(sysconfig.get_path("scripts"), "footfall-server")
    with subprocess.Popen(
        [str(program), "--memory", "--port", str(port), "--http-port", str(http_port)],
        env={name: value for name, value in os.environ.items() if not name.startswith("FOOTFALL_")},
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,  # Ctrl-C stops the traffic first
    ) as process:
        try:
            assert process.stdout
            address, url = (process.stdout.readline().strip().rpartition(" ")[2] for _ in range(2))
            if not url:
                raise click.ClickException("the server did not start; see its log above")
            yield address, url
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
