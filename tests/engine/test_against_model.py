from contextlib import ExitStack

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule, run_state_machine_as_test

from tests.support.capacities import CAPACITIES, limit_capacities
from tests.support.in_process_server import InProcessServer
from tests.support.machine import KEY_LISTS, CounterMachine, require_kind
from tests.support.tag_machine import FILTERS, TagRules


class InProcessMachine(CounterMachine):
    """Adds what must not change any answer: sweeps, snapshots, restarts, and work that is retried in a thread."""

    def __init__(self):
        super().__init__()
        self.server = InProcessServer()
        self.exit_stack = ExitStack()

    def teardown(self):
        self.exit_stack.close()

    @initialize(capacities=CAPACITIES)
    def choose_capacities(self, capacities):
        self.exit_stack.enter_context(limit_capacities(capacities))

    @rule()
    def run_maintenance(self):
        self.server.sweep()

    @rule(snapshot=st.booleans(), restart=st.booleans())
    def store(self, snapshot, restart):
        if snapshot:
            self.server.take_snapshot()
        if restart:
            self.server.restart()

    @require_kind("fixed", "buckets", "sketch")
    @rule(keys=KEY_LISTS, where=st.none() | FILTERS, random=st.randoms(use_true_random=True))
    def export_and_merge(self, keys, where, random):
        """In any order and with repeats, the chunks make a counter that gives the same count."""
        server, chunks, cursor = self.server, [], None
        while not chunks or cursor:
            reply = server.call("export", self.name, cursor=cursor)
            chunks, cursor = [*chunks, reply["chunk"]], reply["cursor"]
        (own,) = server.call("counters")
        server.call("create", "copy", **{key: value for key, value in own.items() if key != "name"})
        for chunk in random.sample(chunks * 2, 2 * len(chunks)):
            assert server.call("merge", "copy", chunk)["refused"] == []
        if isinstance(expected := self.call_model("count", keys=keys, where=where), int):
            assert server.count("copy", key=keys, where=where, now=self.model.now) == expected
        server.call("drop", "copy")


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch", "events"])
def test_each_kind_equals_the_model(kind):
    machine = type(f"{kind.title()}Machine", (InProcessMachine,), {"kind": kind})
    run_state_machine_as_test(machine, settings=settings(stateful_step_count=50))


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch"])
def test_tags_and_presence_equal_the_model(kind):
    machine = type(f"{kind.title()}TagMachine", (TagRules, InProcessMachine), {"kind": kind})
    example_count = settings().max_examples // (
        1 if kind == "fixed" else 3
    )  # only `fixed` has leaves and a history
    run_state_machine_as_test(machine, settings=settings(stateful_step_count=50, max_examples=example_count))
