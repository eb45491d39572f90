import shutil

import pytest

pytest.importorskip("nats", reason="nats-py is not installed; install footfall[cluster]")

from footfall_server.native.jit import load_kernels
from tests.cluster.nodes import Nodes
from tests.cluster.processes import Nats


@pytest.fixture(scope="package", autouse=True)
def nats_server():
    if not shutil.which("nats-server"):
        pytest.skip("nats-server is not on PATH")
    load_kernels()  # compiling on the nodes' loop would outlast their timeouts


@pytest.fixture(scope="package")
def nats(nats_server):
    with Nats() as servers:
        yield servers


@pytest.fixture(scope="module")
def single_nats(nats_server):
    with Nats(1) as server:
        yield server


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr("footfall_server.cluster.routing.partition_client.RETRY_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("footfall_server.cluster.replication.follower.LOSS_CONFIRMATION_SECONDS", 0.3)


@pytest.fixture
def no_retention(monkeypatch):
    monkeypatch.setattr("footfall_server.cluster.replication.retention.RETENTION_SECONDS", 0)


@pytest.fixture(scope="module")
def shared_nodes(nats):
    """For tests that leave all three running."""
    with Nodes(nats.urls) as nodes:
        yield nodes


@pytest.fixture
def nodes(nats, short_timeouts):
    with Nodes(nats.urls) as nodes:
        yield nodes
