"""Lowers the executor's limits, so that it suspends and resumes as often as possible."""

from contextlib import contextmanager

import pytest
from hypothesis import strategies as st

from footfall_server.engine import executor
from footfall_server.msgpack_rpc import dispatcher
from footfall_server.native import work_budget

# The work budget of a step in nanoseconds, the events that are located at once, and the input of a table in bytes.
CAPACITIES = st.sampled_from([None, None, (100, 1, 50), (21_000, 3, 200), (300, 512, 1 << 16)]) | st.tuples(
    st.integers(100, 60_000), st.sampled_from([2, 512]), st.just(1 << 16)
)


@contextmanager
def limit_capacities(capacities):
    with pytest.MonkeyPatch.context() as patch:
        if capacities:
            patch.setattr(work_budget, "STEP_NS_MAX", capacities[0])
            patch.setattr(executor, "LOCATED_EVENTS_MAX", capacities[1])
            patch.setattr(dispatcher, "_TABLE_BYTES_MIN", capacities[2])
            patch.setattr(dispatcher, "_TABLE_BYTES_MAX", capacities[2])
        yield
