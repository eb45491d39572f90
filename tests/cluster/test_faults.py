"""Real processes under load: whatever dies or freezes, no acknowledged event is lost and none is doubled."""

import os
import threading
import time
from contextlib import contextmanager

import pytest

from footfall import Client
from footfall_protocol.errors import RefusedError
from tests.cluster.nodes import get_error_code, wait_until
from tests.cluster.processes import PARTITION_COUNT, Cluster, Nats, create_patched_program, freeze_process
from tests.support.raw_rpc_client import RawRpcClient

ROUND_COUNT = int(os.environ.get("FOOTFALL_FAULT_ROUNDS", "1"))
KEYS = list(range(200))
SHORT_RETENTION_PROGRAM = create_patched_program(
    "from footfall_server.cluster.replication import retention; retention.RETENTION_SECONDS = 1"
)


class Load:
    """Each batch adds one event to every key, with the batch's number as its value and an item that alternates."""

    def __init__(self, addresses, counter):
        self.client, self.counter = Client(addresses, timeout=60), counter
        self.batch_count, self.failure, self._stopping = 0, None, False
        self.client.create(counter, kind="events", window=3600)
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        try:
            while not self._stopping:
                for number in range(self.batch_count, self.batch_count + 4):
                    self.client.add_many(self.counter, KEYS, value=number, item=number % 2)
                    time.sleep(0.005)  # so that several writes are in flight
                self.client.flush()
                self.batch_count += 4
        except Exception as error:
            self.failure = error

    def wait_for_progress(self):
        before = self.batch_count
        wait_until(lambda: self.failure or self.batch_count > before + 8, seconds=60)
        assert not self.failure

    def finish(self):
        self._stopping = True
        self._thread.join()
        self.client.close()


@pytest.fixture(scope="module")
def nats():
    with Nats() as servers:
        yield servers


@pytest.fixture(scope="module")
def cluster(nats):
    with Cluster(nats.urls, "--snapshot-bytes", "500kB", program=SHORT_RETENTION_PROGRAM) as cluster:
        yield cluster


def call_node(node, *required, **named):
    with RawRpcClient(node.port) as wire:
        return wire.call(*required, **named)


def wait_for_service(nodes, counter):
    """Until a query that needs every partition works through each node. Returns the seconds that it took."""
    started = time.monotonic()
    for node in nodes:
        wait_until(lambda node=node: not get_error_code(call_node, node, "top", counter), seconds=60)
    return time.monotonic() - started


@contextmanager
def run_checked_load(cluster, counter):
    """A load through each node first. Afterwards every node must have exactly what was acknowledged."""
    addresses = cluster.addresses
    loads = [Load(addresses[n:] + addresses[:n], f"{counter}-{n}") for n in range(len(addresses))]

    def wait_for_progress():
        for load in loads:
            load.wait_for_progress()

    try:
        wait_for_progress()
        yield wait_for_progress
        wait_for_progress()
    finally:
        for load in loads:
            load.finish()
    assert [load.failure for load in loads] == [None] * len(loads)
    for node in cluster.nodes:
        with Client(node.address, timeout=60) as client:
            for load in loads:
                assert {count for _, count in client.top(load.counter, limit=len(KEYS))} == {load.batch_count}
                assert client.info(load.counter)["accepted"] == load.batch_count * len(KEYS)
                for key in KEYS[:12]:
                    stats = client.stats(load.counter, key)[3600]
                    assert (stats.sum, stats.changes) == (sum(range(load.batch_count)), load.batch_count - 1)
    with Client(addresses, timeout=60) as client:
        for load in loads:
            client.drop(load.counter)


@contextmanager
def kill_process(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("round_", range(ROUND_COUNT))
@pytest.mark.parametrize("fault", [kill_process, freeze_process])
@pytest.mark.parametrize("target", ["node", "leader"])
def test_losing_one_process_loses_and_doubles_nothing(nats, cluster, name, target, fault, round_):
    node = cluster.nodes[round_ % len(cluster.nodes)] if target == "node" else None
    process = node or nats.find_leader(cluster.get_stream_name(round_ % PARTITION_COUNT))
    with run_checked_load(cluster, name) as wait_for_progress, fault(process):
        seconds = wait_for_service([other for other in cluster.nodes if other is not node], f"{name}-0")
        print(f"service was back after {seconds:.1f} s")
        wait_for_progress()


@pytest.mark.parametrize("round_", range(ROUND_COUNT))
def test_killing_and_restarting_everything(nats, cluster, name, round_):
    def get_first_position():
        return nats.run_jetstream(lambda js: js.stream_info(cluster.get_stream_name(0))).state.first_seq

    with run_checked_load(cluster, name):
        before = get_first_position()
        # Without erased data, a journal whose snapshots come this often is trimmed only once in 8 MiB.
        call_node(cluster.nodes[0], "create", f"{name}-erased")
        call_node(cluster.nodes[0], "drop", f"{name}-erased")
        wait_until(lambda: get_first_position() > before)  # so that NATS has a trim to replay
        for server in nats.servers:
            server.kill()
        cluster.kill()
        started = time.monotonic()
        for server in nats.servers:
            server.start()
        cluster.start()
        wait_for_service(cluster.nodes, f"{name}-0")
        print(f"service was back after {time.monotonic() - started:.1f} s")


def test_without_a_quorum_nothing_is_answered(nats, cluster, name):
    node = cluster.nodes[0]
    call_node(node, "create", name)
    call_node(node, "record", name, KEYS)
    leader = nats.find_leader(cluster.get_stream_name(0))
    first, second = (server for server in nats.servers if server is not leader)
    with freeze_process(first), freeze_process(second):
        with pytest.raises(RefusedError, match=r"unavailable: partition \d cannot be served"):
            call_node(node, "count", name)
        assert get_error_code(call_node, node, "last_seen", name, 1) == "unavailable"
        assert any(part["held"] and part["lag"] is None for part in call_node(node, "info")["partitions"])
    wait_for_service([node], name)
    assert call_node(node, "count", name)["count"] == len(KEYS)
