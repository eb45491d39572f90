"""The dashboard's caches after a `forget` or a `drop`, with the TTLs that a large counter gets."""

import time
from contextlib import ExitStack

import pytest

from footfall import Client
from tests.client.support import wait_until
from tests.support.processes import ServerProcess
from tests.web.support import create_http_client, find_program

pytest.importorskip("nats", reason="nats-py is not installed; install footfall[cluster]")

from tests.cluster.processes import Cluster, Nats, create_patched_program

PROGRAM = create_patched_program(
    "from footfall_server.web.dashboard import views; Cache = views.QueryCache; "
    "views.QueryCache = lambda **_: Cache(0.1, 900, time_fraction=1e-12)"
)
IDS = ["id-0", "id-2"]  # in partitions 0 and 3


@pytest.fixture(scope="module", params=["single", "cluster"])
def server(request):
    """In the cluster it holds only partition 0 of four."""
    with ExitStack() as stack:
        if request.param == "single":
            yield stack.enter_context(ServerProcess(http=True, program=PROGRAM))
            return
        find_program("nats-server")
        urls = stack.enter_context(Nats(1)).urls
        cluster = Cluster(urls, "--nats-replicas", 1, holdings=[(0,), (1, 2, 3)], http=True, program=PROGRAM)
        yield stack.enter_context(cluster).nodes[0]


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def get_view(server, client, name):
    def get_view(view, **parameters):
        return http.get(f"/view/{view}", params={"counter": name, **parameters}).raise_for_status().json()

    with create_http_client(server) as http:
        yield get_view


def fill_cache(get_result):
    """An entry gets its long TTL at its second refresh."""
    get_result()
    time.sleep(0.15)
    return get_result()


@pytest.mark.parametrize("key", IDS)
def test_forgotten_key_leaves_the_views(client, get_view, name, key):
    def get_shown():
        return [row["text"] for row in get_view("breakdown")["keys"]], get_view("key", key=key)["event_count"]

    client.create(name, kind="events")
    client.add(name, key)
    client.flush()
    assert fill_cache(get_shown) == ([key], 1)
    client.forget(name, key)
    wait_until(lambda: get_shown() == ([], 0))


@pytest.mark.parametrize("user", IDS)
def test_tag_value_of_a_forgotten_user_leaves_the_breakdown(client, get_view, name, user):
    def list_values():
        return [row["text"] for tag in get_view("breakdown")["tags"] for row in tag["rows"]]

    client.create(name)
    client.record(name, user, tags={"device": "phone"})
    client.flush()
    assert fill_cache(list_values) == ["phone"]
    client.forget(name, user)
    wait_until(lambda: list_values() == [])


def test_recreated_counter_shows_nothing_of_the_dropped_one(client, get_view, name):
    def create_counter(user_count):
        client.create(name, bucket=3600, window="2h", max_window="2d")
        client.record_many(name, range(user_count))
        client.flush()

    def get_counts():
        return {
            get_view("counter")["count"]["count"],
            max(count for _, count in get_view("history")["points"]),
            max(count for _, count in get_view("actives")["day"]["points"]),
            max(cohort["size"] for cohort in get_view("retention")["cohorts"]),
        }

    create_counter(50)
    assert fill_cache(get_counts) == {50}
    client.drop(name)
    create_counter(3)
    wait_until(lambda: get_counts() == {3})
