"""`check`, `retract` and `events`."""

from decimal import Decimal
from uuid import UUID

import pytest

from footfall import Event, Limit, MaybeAppliedError, RefusedError
from tests.client.support import ScriptedServer, wait_until

START = 1_700_000_000


@pytest.fixture
def payments(ff, name):
    ff.create(name, kind="events", max_window="1d", clock="event")
    return ff


def test_decision_maps_limits_keys_and_windows_as_passed(payments, name):
    card, ip = UUID(int=7), "10.0.0.1"
    count_limit, sum_limit = Limit("1m", count=2), Limit("1h", sum=Decimal("50.00"), key=card)

    def pay(offset, amount):
        return payments.check(
            name,
            [card, ip],
            at=START + offset,
            value=Decimal(amount),
            item=["shop", None],
            limits=[count_limit, sum_limit],
            windows=["1h"],
        )

    first = pay(0, "19.99")
    assert (bool(first), first.exceeded, first.retry_after) == (True, [], 0)
    assert first.previous == {card: None, ip: None}
    declined = pay(1, "30.02")
    assert (bool(declined), declined.exceeded) == (False, [(sum_limit, card)])
    assert declined.stats[card]["1h"].sum == 50.01
    assert declined.previous == {card: START, ip: START}
    allowed = pay(2, "30.01")
    assert (allowed.stats[card]["1h"].distinct, allowed.stats[ip]["1h"].distinct) == (1, 0)
    assert pay(3, "0").exceeded == [(count_limit, card), (count_limit, ip)]
    assert pay(4, "51").retry_after is None


def test_retract_removes_event_from_listing(payments, name):
    for index in range(5):
        assert payments.check(name, "card", at=START + index, value=index, item="shop", event_id=f"p{index}")
    assert payments.retract(name, ["card", "other"], "p3") == 1
    assert list(payments.events(name, "card", window="1h", page_size=2)) == [
        Event(START + index, index, "shop", f"p{index}") for index in (4, 2, 1, 0)
    ]


def test_pipelined_checks_run_in_order(payments, name):
    with payments.pipeline() as pipeline:
        decisions = [pipeline.check(name, "card", at=START, limits=[Limit(60, count=2)]) for _ in range(3)]
        events = pipeline.events(name, "card")
    assert [bool(decision.result()) for decision in decisions] == [True, True, False]
    assert len(events.result()) == 2


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"limits": [{"window": 60, "count": 1}]}, "takes Limit objects"),
        ({"limits": [Limit("soon", count=1)]}, "'soon' is not a duration"),
        ({"limits": [Limit(60)]}, "count"),
        ({"limits": [Limit(60, count=1, key="other")]}, "key"),
        ({"value": "12"}, "'12' is not a number"),
    ],
)
def test_invalid_check_stores_nothing(payments, name, arguments, expected_message):
    with pytest.raises(RefusedError, match=expected_message):
        payments.check(name, "card", at=START, **arguments)
    assert payments.info(name)["accepted"] == 0


def test_timed_out_check_is_numbered_and_never_resent(connect):
    def answer(method, params):
        wait_until(lambda: method == "ping" or has_timed_out)
        return ("unavailable: stopping", None) if method == "check" else (None, "pong")

    has_timed_out = False
    with ScriptedServer(answer) as server:
        ff = connect(server.address)
        ff.ping()
        with pytest.raises(MaybeAppliedError):
            ff.check("tx", "card", timeout=0.05)
        has_timed_out = True
        assert ff.ping() == "pong"
    assert [params[-1]["seq"] for method, params in server.frames if method == "check"] == [1]
