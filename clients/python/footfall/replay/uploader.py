"""Sends an event table to a counter, and reports the events that the server refuses."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np

from footfall.client import Client
from footfall.errors import RefusedWriteError, WriteError
from footfall.replay.event_table import Batch, EventTable
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.times import CLOCK_JUMP_DAYS_MAX

# After one of these, later batches would also fail or would leave a gap in the history.
FATAL_CODES = (ErrorCode.NO_SUCH_COUNTER, ErrorCode.UNAUTHORIZED, ErrorCode.STORAGE, ErrorCode.OUT_OF_MEMORY)


def upload_events(
    table: EventTable,
    client: Client,
    counter: str,
    failures: deque[WriteError],
    on_progress: Callable[[int], None],
) -> int:
    """Returns the number of accepted events. The client's `on_error` must append to `failures`."""
    role = table.schema.required_role
    write_batch = client.record_many if role == "user" else client.add_many
    sent_count = refused_count = 0

    def flush_client() -> None:
        nonlocal refused_count
        with suppress(RefusedWriteError):
            client.flush()
        while failures:
            failure = failures.popleft()
            if failure.code in FATAL_CODES or not isinstance(failure, RefusedWriteError):
                raise FootfallError(failure.code, failure.message)
            examples = table.locate_events((event["at"], event[role]) for event in failure.events)
            table.report.add_rows(f"{failure.code}: {failure.message}", failure.count, examples, failure.code)
            refused_count += failure.count

    try:
        for batch, gap_end in split_at_gaps(table.iterate_batches()):
            flush_client()  # after the fetch, so that it overlaps with the server's work on the previous batch
            if gap_end is not None:
                confirm_gap(client, counter, gap_end)
            ids = batch.pop(role)
            sent_count += len(ids)
            if tag_names := table.schema.tag_names:
                batch["tags"] = {name: batch.pop(tag_role) for tag_role, name in tag_names.items()}
            write_batch(counter, ids, at=batch.pop("time"), **batch)
            on_progress(len(ids))
        flush_client()
    except FootfallError as error:
        add_unsent_note(error, table, sent_count)
        raise
    return sent_count - refused_count


def add_unsent_note(error: FootfallError, table: EventTable, sent_count: int) -> None:
    unsent_count = table.event_count - sent_count
    error.add_note(f"(the replay stopped with {unsent_count:,} of {table.event_count:,} events unsent)")


def split_at_gaps(batches: Iterable[Batch]) -> Iterator[tuple[Batch, float | None]]:
    """Yields each part with its first time, if that follows a longer gap than an event clock takes by itself."""
    previous_time = np.inf
    for batch in batches:
        times = np.asarray(batch["time"])
        gaps = np.flatnonzero(np.diff(times, prepend=previous_time) > CLOCK_JUMP_DAYS_MAX * 86400).tolist()
        for start, stop in pairwise(sorted({0, *gaps, len(times)})):
            yield (
                {role: column[start:stop] for role, column in batch.items()},
                times.item(start) if start in gaps else None,
            )
        previous_time = times[-1]


def confirm_gap(client: Client, counter: str, time: float) -> None:
    """Advances the event clock of `counter` to `time`."""
    with suppress(RefusedError):  # a wall clock needs no confirmation, and a time in the future gets none
        client.alter(counter, now=time)
