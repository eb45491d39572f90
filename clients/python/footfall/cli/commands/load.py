"""`footfall load`."""

import signal
from dataclasses import asdict
from typing import Any

import click

from footfall.cli.connection import add_connection_options, build_client_options, is_json_output
from footfall.cli.output import echo_fields, echo_json
from footfall.cli.parameter_types import DURATION
from footfall.load.config import LoadConfig
from footfall_protocol.commands import KINDS
lazy from footfall.load.runner import run_load  # numpy would slow down `footfall --help`

_DURATION_SECONDS_MAX = 86400


@click.command(context_settings={"show_default": True})
@click.option(
    "--connections", type=click.IntRange(1, 50_000), default=16, help="Each has one request in flight."
)
@click.option("--users", type=click.IntRange(1, 20_000_000), default=100_000, help="Distinct users, or keys.")
@click.option("--rate", type=click.IntRange(1), help="Events a second. Default: as many as the server takes.")
@click.option("--batch", type=click.IntRange(1, 1_000_000), default=1000, help="Events in a request.")
@click.option("--duration", type=DURATION, default="10s", help="How long to send, at most 1d.")
@click.option("--kind", type=click.Choice(KINDS), default="buckets", help="The kind of counter.")
@click.option("--ids", type=click.Choice(["int", "uuid", "text"]), default="int", help="The shape of ids.")
@click.option("--skew", type=click.FloatRange(0, 5), default=0.0, help="Zipf exponent of users' activity.")
@click.option("--queries", type=click.FloatRange(0, 0.999), default=0.0, help="Their share of requests.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the order of ids.")
@add_connection_options
def load(**arguments: Any) -> None:
    """Measure a server's throughput and latency.

    It works on a counter of its own, checks the final count against what it sent, and drops the counter.
    """
    config = LoadConfig(**arguments)
    if not 0 < config.duration <= _DURATION_SECONDS_MAX:
        raise click.UsageError(f"--duration must be above zero and at most 1d, not {config.duration:g} s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the counter is dropped
    report = run_load(config, build_client_options(), _show_progress)
    if is_json_output():
        echo_json({"plan": asdict(config), **asdict(report)})
    else:
        echo_fields({name: value for name, value in asdict(report).items() if value != {}})
    if not report.ok:
        raise click.ClickException(
            f"the counts do not match what was sent: {report.expected:,} expected, {report.counted:,} counted"
        )


def _show_progress(seconds: float, event_count: int) -> None:
    click.echo(
        f"{seconds:4.0f} s  {event_count:>15,} events  {event_count / seconds:>13,.0f} a second", err=True
    )
