"""Many connections race for the same limits on a durable server that is killed."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.processes import ServerProcess
from tests.support.raw_rpc_client import RawRpcClient

CLIENT_COUNT, CARD_COUNT, COUNT_MAX, SUM_MAX = 200, 12, 30, 5000


def build_payment(client, card):
    limits = [
        {"window": "1h", "count": COUNT_MAX, "key": f"card {card}"},
        {"window": "1h", "sum": SUM_MAX, "key": "merchant"},
    ]
    named = {"value": client % 50 + 0.1, "event_id": f"{client}-{card}", "windows": ["1h"], "seq": card}
    return [f"card {card}", "merchant"], named | {"limits": limits}


def send_payments(port, client, progress):
    """Returns each card's decision. A payment without a reply is sent again."""
    decisions, deadline = [], time.monotonic() + 120
    while len(decisions) < CARD_COUNT and time.monotonic() < deadline:
        try:
            with RawRpcClient(port) as rpc:
                rpc.call("hello", sender=f"client {client}")
                for card in range(len(decisions), CARD_COUNT):
                    keys, named = build_payment(client, card)
                    decisions.append(rpc.call("check", "tx", keys, **named))
                    progress.release()
        except OSError:
            time.sleep(random.uniform(0.1, 0.4))
    return decisions


def test_racing_clients_never_pass_a_limit_and_get_the_same_decisions_after_kills(tmp_path):
    progress = threading.Semaphore(0)
    with ServerProcess(data=tmp_path) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        with RawRpcClient(server.port) as rpc:
            rpc.call("create", "tx", kind="events")
        futures = [
            pool.submit(send_payments, server.port, client, progress) for client in range(CLIENT_COUNT)
        ]
        for _ in range(2):
            assert all(progress.acquire(timeout=60) for _ in range(2 * CLIENT_COUNT))
            server.kill()
            server.start()
        decisions = [future.result() for future in futures]
        server.kill()
        server.start()
        assert [send_payments(server.port, client, progress) for client in range(CLIENT_COUNT)] == decisions
        with RawRpcClient(server.port) as rpc:
            pages = [rpc.call("events", "tx", f"card {card}", window="1h") for card in range(CARD_COUNT)]
            (merchant,) = rpc.call("stats", "tx", "merchant", windows=["1h"])
    stored = [event["event_id"] for page in pages for event in page["events"]]
    allowed = [
        f"{client}-{card}"
        for client in range(CLIENT_COUNT)
        for card in range(CARD_COUNT)
        if decisions[client][card]["allowed"]
    ]
    assert sorted(stored) == sorted(allowed)
    assert max(len(page["events"]) for page in pages) == COUNT_MAX
    assert merchant["count"] == len(allowed)
    assert SUM_MAX - 50 < merchant["sum"] <= SUM_MAX
