"""Replays a write of storage format 1, so that every event that it acknowledged is accepted again.

Its rules differed on the event clock: any step was allowed, a request met `max_keys` at the horizon after its
newest event, and an event moved the clock even if it was a repeat or was over `max_keys` or `max_events`.
"""

from itertools import pairwise

import numpy as np

from footfall_protocol.times import AHEAD_SECONDS_MAX, NEVER, SECOND_US
from footfall_server.counters import event_status
from footfall_server.counters.time_policy import advance_clock
from footfall_server.engine.journal_entry import JournalEntry
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.engine.table_runner import run_table


def replay_write(managed: ManagedCounter, entry: JournalEntry) -> None:
    batch, starts, counter = entry.batch, entry.request_starts, managed.counter
    assert batch is not None
    assert starts is not None
    batch.stamp, batch.allows_clock_jumps = entry.stamp, True
    table = RequestTable.from_batch(entry.method, batch, starts, entry.arguments.get("windows"))
    for index, sender, seq, settled in entry.numbered:
        request = table.requests[index]
        request["sender"] = table.append_text(sender.encode())
        request["seq"], request["settled"] = seq, settled
    if not counter.policy.is_event_clock or entry.method not in ("record", "add"):
        run_table(managed, table, entry.stamp)
        return
    latest = entry.stamp + (0 if counter.policy.is_ordered else AHEAD_SECONDS_MAX * SECOND_US)
    times = np.where(
        (batch.statuses == event_status.AT) & (batch.times.words <= latest), batch.times.words, NEVER
    )
    if counter.keys.size + batch.length > counter.settings.max_keys:
        for index, (first, stop) in enumerate(pairwise(starts.tolist())):
            advance_clock(counter.policy, int(times[first:stop].max(initial=NEVER)))
            table.request_count = index + 1
            run_table(managed, table, entry.stamp)
    run_table(managed, table, entry.stamp)
    if not table.errors:
        advance_clock(counter.policy, int(times.max(initial=NEVER)))
