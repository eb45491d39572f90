"""NATS servers with JetStream, on free loopback ports and in a temporary directory."""

import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from clients.examples.demo_cluster.nats_config import format_config, remove_unsupported_settings


class NatsProcess:
    def __init__(self, store_directory: Path, address: str, password: str) -> None:
        self.store_directory, self.name, self.address = store_directory, store_directory.name, address
        self.url = f"nats://footfall:{password}@{address}"
        self.config_file = store_directory.with_suffix(".conf")

    def start(self) -> None:
        command = ["nats-server", "--config", str(self.config_file), "--log", f"{self.store_directory}.log"]
        self.process = subprocess.Popen(command, process_group=0)  # Ctrl-C stops the traffic first

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class NatsServers:
    """One server, or several as a cluster."""

    def __init__(
        self,
        server_count: int = 3,
        *,
        max_file_store: str = "10GB",
        max_file: str = "8GB",
        extra_config: str = "",
    ) -> None:
        self._server_count = server_count
        self._max_file_store = max_file_store
        self._max_file = max_file
        self._extra_config = extra_config
        self.password = secrets.token_hex(16)
        self.servers: list[NatsProcess] = []

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(server.url for server in self.servers)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            route_addresses = [_reserve_address(stack) for _ in range(self._server_count)]
            route_password = secrets.token_hex(16)
            for index, route_address in enumerate(route_addresses):
                server = NatsProcess(directory / f"nats-{index}", _reserve_address(stack), self.password)
                config = format_config(
                    name=server.name,
                    address=server.address,
                    password=self.password,
                    store_directory=str(server.store_directory),
                    max_file_store=self._max_file_store,
                    max_file=self._max_file,
                    route_address=route_address,
                    route_password=route_password,
                    peer_addresses=route_addresses if self._server_count > 1 else (),
                )
                server.config_file.write_text(remove_unsupported_settings(config) + self._extra_config)
                server.start()
                stack.callback(server.kill)
                self.servers.append(server)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _reserve_address(stack: ExitStack) -> str:
    """On Linux the port stays reserved while its server is down, so that no other process gets it."""
    reservation = stack.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    reservation.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{reservation.getsockname()[1]}"
    if sys.platform != "linux":
        reservation.close()
    return address
