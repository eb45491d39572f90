from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from tests.engine.test_against_model import InProcessMachine
from tests.support.in_process_server import InProcessServer
from tests.support.model import Event
from tests.support.velocity_machine import ITEMS, LIMITS, VelocityRules
from tests.support.velocity_model import VelocityModel

START = 1_700_000_000


class VelocityMachine(VelocityRules, InProcessMachine):
    pass


def test_check_retract_and_events_equal_the_model():
    run_state_machine_as_test(VelocityMachine, settings=settings(stateful_step_count=50))


@settings(max_examples=5 * settings().max_examples)
@given(
    stored=st.lists(
        st.tuples(st.integers(-10, 20), st.sampled_from([0.1, 0.2, 5, -5, None]), ITEMS),
        min_size=4,
        max_size=25,
    ),
    limits=st.lists(LIMITS, min_size=1, max_size=2),
    item=ITEMS,
)
def test_retry_after_is_the_first_time_that_passes(stored, limits, item):
    server = InProcessServer(START)
    model = VelocityModel(START, server.call("create", "tx", kind="events"))
    events = [Event("a", START + halves / 2, value=value, item=label) for halves, value, label in stored]
    columns = {name: [getattr(event, name) for event in events] for name in ("at", "value", "item")}
    server.call("add", "tx", ["a"] * len(events), **columns)
    assert not any(map(model.write, events))
    expected = model.check([Event("a", value=0.2, item=item)], limits, [])
    assert server.call("check", "tx", "a", value=0.2, item=item, limits=limits) == expected


@given(st.permutations(range(12)))
def test_no_order_of_arrival_gets_past_a_limit(offsets):
    server = InProcessServer(START)
    server.call("create", "tx", kind="events")
    for offset in offsets:
        server.call("check", "tx", "a", age=offset, limits={"window": 3, "count": 2})
    assert max(server.count("tx", key="a", window=3, now=START - offset) for offset in offsets) == 2
