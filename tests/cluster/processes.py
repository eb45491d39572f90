"""Real NATS servers on loopback, and Footfall nodes on top of them."""

import asyncio
import os
import shutil
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import nats

from clients.examples.demo_cluster.nats_servers import NatsServers
from tests.support.processes import ServerProcess

PARTITION_COUNT = 4
HOLDINGS = [(0, 1, 3), (0, 2, 3), (1, 2)]  # each partition twice


class Nats(NatsServers):
    def run_jetstream(self, operation):
        """Runs an async function of a JetStream context."""

        async def run():
            async with await nats.connect(list(self.urls), reconnect_time_wait=0.2) as client:
                return await operation(client.jetstream())

        return asyncio.run(run())

    def find_leader(self, stream):
        name = self.run_jetstream(lambda js: js.stream_info(stream)).cluster.leader
        return next(server for server in self.servers if server.name == name)

    def publish(self, subject, messages):
        async def publish_all(js):
            for message in messages:
                await js.publish(subject, message)

        self.run_jetstream(publish_all)

    def get_stream_state(self, stream):
        return self.run_jetstream(lambda js: js.stream_info(stream, ">")).state

    def copy_stores(self, directory):
        for server in self.servers:
            with freeze_process(server):
                shutil.copytree(server.store_directory, directory / server.name)

    def roll_back_stores(self, directory):
        """Simulates a power cut that loses everything since `copy_stores`."""
        for server in self.servers:
            server.kill()
        for server in self.servers:
            shutil.rmtree(server.store_directory)
            shutil.copytree(directory / server.name, server.store_directory)
            server.start()


@contextmanager
def freeze_process(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


class NodeProcess(ServerProcess):
    def __init__(self, urls, cluster, *flags, partitions=PARTITION_COUNT, **options):
        super().__init__(
            "--nats", ",".join(urls), "--cluster", cluster, "--partitions", partitions, *flags, **options
        )


def create_patched_program(statement):
    """The command line of a `footfall-server` that first executes `statement`."""
    return sys.executable, "-c", f"{statement}; from footfall_server.cli.main import main; main()"


class Cluster:
    """Footfall nodes, started side by side."""

    def __init__(self, urls, *flags, holdings=HOLDINGS, **options):
        self.name = f"local-{uuid.uuid4().hex[:8]}"
        self.nodes = [
            NodeProcess(urls, self.name, "--hold", ",".join(map(str, held)), *flags, **options)
            for held in holdings
        ]

    @property
    def addresses(self):
        return [node.address for node in self.nodes]

    def get_stream_name(self, partition):
        return f"footfall_{self.name}_{partition}"

    def start(self):
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            try:
                list(pool.map(NodeProcess.start, self.nodes))
            except BaseException:
                self.kill()
                raise

    def kill(self):
        for node in self.nodes:
            if node.process:
                node.kill()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
