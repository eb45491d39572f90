"""Work grows no faster than the job needs. It is counted, not timed."""

import numpy as np
import pytest

from footfall_server.counters.bucketed import user_sets
from tests.engine.test_work_budget import fill, run_beside_other_requests
from tests.support.in_process_server import InProcessServer


@pytest.mark.parametrize("user_count", [30_000, 300_000])
def test_export_reads_a_bounded_multiple_of_its_rows(user_count, monkeypatch):
    server, counts, list_rows = InProcessServer(), [], user_sets.list_rows
    monkeypatch.setattr(
        user_sets, "list_rows", lambda *arguments: counts.append(list_rows(*arguments)) or counts[-1]
    )
    server.call("create", "c")
    for users in np.array_split(np.arange(user_count), 3):
        server.call("record", "c", users.tolist())
        server.time += 10
    cursor = None
    while cursor := server.call("export", "c", cursor=cursor)["cursor"]:
        pass
    assert user_count <= sum(counts) < 1.5 * user_count


def test_forgetting_a_key_and_adding_to_it_again_is_independent_of_other_keys():
    server = fill("events")
    add = [0, 1, "add", ["c", "other", {"event_id": "again"}]]
    run_beside_other_requests(server, add)
    # One at a time, because `forget` is authorized in Python and so takes an iteration of its own.
    for frame in ([0, 1, "forget", ["c", "other"]], add):
        assert not run_beside_other_requests(server, frame)[0]
    assert server.count("c", key="other") == 1
