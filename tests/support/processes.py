"""Real `footfall-server` processes on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

BIN = Path(sys.executable).parent


def build_clean_environment(**extra):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FOOTFALL_")}
    return kept | extra


class ServerProcess:
    """Runs in memory unless `data` is given. After `stop` or `kill`, `start` restarts it on the same port."""

    def __init__(self, *flags, data=None, http=False, env=None, program=(BIN / "footfall-server",)):
        storage = ["--data", data] if data else [] if "--nats" in flags else ["--memory"]
        self.command = [*program, *storage, *(["--http-port", "0"] if http else ["--no-http"]), *flags]
        self.env = build_clean_environment(**(env or {}))
        self.http = http
        self.port = 0
        self.process = None
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def spawn(self):
        command = [str(part) for part in (*self.command, "--port", self.port)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._log, text=True, env=self.env
        )

    def start(self):
        self.spawn()
        self.port = int(self._read_announcement("listening on ").rpartition(":")[2])
        if self.http:
            self.http_url = self._read_announcement("dashboard on ")
        return self

    def _read_announcement(self, prefix):
        line = self.process.stdout.readline().strip()
        if not line.startswith(prefix):
            self.kill()
            raise RuntimeError(f"the server did not start:\n{line}\n{self.log}")
        return line.removeprefix(prefix)

    def stop(self, signal_number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self._log.close()
