from contextlib import ExitStack, suppress

import pytest
from anyio.from_thread import start_blocking_portal

from footfall import AsyncClient, Client, FootfallError
from tests.client.support import BlockingClientAdapter
from tests.support.proxy import Proxy


@pytest.fixture(params=["threads", "trio", "asyncio"])
def connect(request):
    """Creates clients of each type, and closes them after the test."""

    def close_client(client):
        with suppress(FootfallError):
            client.close(timeout=0)

    def create_client(address, **options):
        if request.param == "threads":
            client = Client(address, **options)
        else:
            portal = exit_stack.enter_context(start_blocking_portal(request.param))
            client = BlockingClientAdapter(
                portal,
                exit_stack.enter_context(portal.wrap_async_context_manager(AsyncClient(address, **options))),
            )
        exit_stack.callback(close_client, client)
        return client

    with ExitStack() as exit_stack:
        yield create_client


@pytest.fixture
def ff(connect, server):
    return connect(server.address)


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as running:
        yield running
