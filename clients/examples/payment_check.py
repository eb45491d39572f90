"""A payment check: limits on a card and an IP address, decided and recorded in one atomic call.

python payment_check.py 127.0.0.1:7440
"""

import sys
from decimal import Decimal

from footfall import Client, Limit, MaybeAppliedError, UnavailableError

CHECK_TIMEOUT_SECONDS = 2
UNCHECKED_AMOUNT_MAX = Decimal(20)


def authorize_payment(ff: Client, payment_id: str, card: str, ip: str, amount: Decimal, city: str) -> str:
    card_key, ip_key = f"card:{card}", f"ip:{ip}"
    rules = {
        Limit("1m", count=3, key=card_key): "over 3 payments in a minute",
        Limit("1h", sum=1000, key=card_key): "over 1,000 spent in an hour",
        Limit("1h", changes=1, key=card_key): "2 changes of city in an hour",
        Limit("1h", distinct=5, key=ip_key): "over 5 cards from one address",
    }
    try:
        # A declined payment is not stored. With `event_id`, one that is checked twice counts once.
        decision = ff.check(
            "payments",
            [card_key, ip_key],
            value=amount,
            item=[city, card],
            event_id=payment_id,
            limits=list(rules),
            timeout=CHECK_TIMEOUT_SECONDS,
        )
    except UnavailableError, MaybeAppliedError:
        # No decision arrived: approve small payments and decline the others.
        if amount > UNCHECKED_AMOUNT_MAX:
            # After MaybeAppliedError it may count towards the limits until it is retracted or expires.
            return "declined: the limits cannot be checked"
        # Buffered until the server is back, so that the payment counts towards later limits, once.
        ff.add_many("payments", [card_key, ip_key], value=amount, item=[city, card], event_id=payment_id)
        return "approved unchecked"
    if decision:
        return "approved"
    return "declined: " + "; ".join(rules[limit] for limit, _ in decision.exceeded)


def main(footfall_address: str) -> None:
    payments = [
        ("p1", "12.50", "Oslo"),
        ("p2", "80.00", "Lima"),
        ("p2", "80.00", "Lima"),
        ("p3", "990.00", "Oslo"),
        ("p4", "5.00", "Lima"),
        ("p5", "5.00", "Lima"),
    ]
    with Client(footfall_address) as ff:
        ff.declare("payments", kind="events", max_window="1h")
        for payment_id, amount, city in payments:
            print(payment_id, authorize_payment(ff, payment_id, "1", "192.0.2.7", Decimal(amount), city))


if __name__ == "__main__":
    main(*sys.argv[1:])
