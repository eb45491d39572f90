import signal

from click.testing import CliRunner

from footfall.cli import main


def run_footfall(address, *arguments, stdin=None, **env):
    """The command, in this process. Anything that would be a traceback fails the test."""
    runner = CliRunner(env={"FOOTFALL_SERVER": address, "FOOTFALL_TOKEN": None, **env})
    handler = signal.getsignal(signal.SIGTERM)
    try:
        return runner.invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
