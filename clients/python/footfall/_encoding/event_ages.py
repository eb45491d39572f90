"""Computes `age`, so that the server stamps a buffered event with the time when it was recorded."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter, mul
from struct import Struct

from footfall._encoding.msgpack_format import FLOAT_64, NIL, encode_array_header
from footfall_protocol.framing import wrap_packed

# Runs of consecutive events: their monotonic timestamp (None if they have `at`) and their number.
type TimestampRuns = Sequence[tuple[float | None, int]]

_RESOLUTION_SECONDS = 0.001
_ENCODED_NIL = bytes([NIL])
_pack_tagged_float = Struct(">Bd").pack
_get_run_length = itemgetter(1)


def group_timestamps(timestamps: Sequence[float]) -> TimestampRuns:
    """Returns runs of 1 ms. Each takes its latest timestamp, so that no age is overstated."""
    ordered = sorted(timestamps)  # a thread can be preempted between reading the clock and appending
    runs, start, event_count = [], 0, len(ordered)
    while start < event_count:
        end = bisect_left(ordered, ordered[start] + _RESOLUTION_SECONDS, start + 1)
        runs.append((ordered[end - 1], end - start))
        start = end
    return runs


def expand_runs(runs: TimestampRuns) -> list[float | None]:
    return [timestamp for timestamp, count in runs for _ in range(count)]


def compress_runs(timestamps: Sequence[float | None]) -> TimestampRuns:
    return [(timestamp, len(list(run))) for timestamp, run in groupby(timestamps)]


def encode_ages(runs: TimestampRuns, now: float) -> object:
    """Returns the `age` argument in whole milliseconds, or a falsy value if it can be omitted."""
    if len(runs) == 1 and (timestamp := runs[0][0]) is not None and now - timestamp < _RESOLUTION_SECONDS:
        return None
    ages = [
        None if timestamp is None else int((now - timestamp) * 1000) / 1000 if timestamp < now else 0.0
        for timestamp, _ in runs
    ]
    if ages.count(ages[0]) == len(ages):
        return ages[0]
    counts = list(map(_get_run_length, runs))
    encoded = [_ENCODED_NIL if age is None else _pack_tagged_float(FLOAT_64, age) for age in ages]
    return wrap_packed(encode_array_header(sum(counts)) + b"".join(map(mul, encoded, counts, strict=True)))
