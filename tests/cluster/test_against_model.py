import itertools
from dataclasses import replace

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule, run_state_machine_as_test

from tests.cluster.nodes import PARTITION_COUNT, Nodes, get_users_in_partition
from tests.support.machine import KEY_LISTS, CounterMachine, require_kind
from tests.support.model import NEVER


class RoundRobin:
    """Each request goes to the next node."""

    def __init__(self, nodes):
        self.nodes, self._node_indexes = nodes, itertools.cycle(range(3))

    time = property(lambda self: self.nodes.time, lambda self, seconds: setattr(self.nodes, "time", seconds))

    def call(self, *required, **named):
        return self.nodes[next(self._node_indexes)].call(*required, **named)

    def exchange(self, *frames):
        wire = self.nodes[next(self._node_indexes)]
        wire.send(*frames)
        return [wire.receive() for _ in frames]


class ClusterMachine(CounterMachine):
    """`max_keys` and a fixed counter's order hold in each partition; `test_answers.py` covers those."""

    clocks = ("wall",)
    caps = (1000,)
    name = None
    latest = NEVER

    @initialize(data=st.data(), grace=st.sampled_from([0, 3]))
    def create(self, data, grace):
        """A partition without any event can answer for a longer `max_window` at once, so each gets one."""
        super().create(data, grace)
        users = [get_users_in_partition(partition)[0] for partition in range(PARTITION_COUNT)]
        self.send([[self.build_event(user, 0, None) for user in users]])

    def teardown(self):
        if self.name:
            self.server.call("drop", self.name)

    def build_event(self, user, offset, age, key=None, **rest):
        event, now = super().build_event(user, offset, age, key, **rest), self.model.time
        if self.kind != "fixed" or (time := event.at or now - age) > now:
            return event
        self.latest = max(self.latest, time)
        return replace(event, at=self.latest) if event.at else replace(event, age=now - self.latest)

    @require_kind("fixed", "buckets", "sketch")
    @rule(keys=KEY_LISTS)
    def export_and_merge(self, keys):
        server, page = self.server, {}
        server.call("create", "copy", **self.call_server("alter"))
        while page.get("cursor", True):
            page = self.call_server("export", cursor=page.get("cursor"))
            assert server.call("merge", "copy", page["chunk"])["refused"] == []
        if isinstance(expected := self.call_model("count", keys=keys), int):
            assert server.call("count", "copy", key=keys)["count"] == expected
        server.call("drop", "copy")

    @rule(number=st.integers(0, 2), chance=st.integers(0, 9))
    def restart_node(self, number, chance):
        if chance == 9:
            self.server.nodes.stop(number)
            self.server.nodes.start(number)


@pytest.fixture(scope="module")
def round_robin(nats):
    with pytest.MonkeyPatch.context() as patch, Nodes(nats.urls, snapshot_bytes=100_000) as nodes:
        patch.setattr("footfall_server.cluster.replication.retention.RETENTION_SECONDS", 2)
        yield RoundRobin(nodes)


@pytest.mark.parametrize("kind", ["fixed", "buckets", "sketch", "events"])
def test_each_kind_equals_the_model(round_robin, kind):
    machine = type(f"{kind.title()}Machine", (ClusterMachine,), {"kind": kind, "server": round_robin})
    examples = settings.default.max_examples // 10
    # The nodes' time only moves forward, so a failure cannot be run again to shrink it.
    options = settings(max_examples=examples, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=options)
