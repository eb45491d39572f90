"""Runs one load test: creates a counter, sends the load, verifies the count and drops the counter."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from footfall.client import Client
from footfall.load.config import LoadConfig
from footfall.load.generator import LoadGenerator
from footfall.load.id_batches import IdBatchSource
from footfall.options import Options
from footfall_protocol.errors import FootfallError

_SPARE_MINUTES = 10  # of window, so that nothing expires while connecting or checking
_SKETCH_ERRORS_MAX = 5  # standard errors
_CHECKED_KEYS = 200


@dataclass(frozen=True)
class LoadReport:
    seconds: float
    events: int
    events_per_second: float
    queries: int
    queries_per_second: float
    write_latency_ms: dict[str, float]
    query_latency_ms: dict[str, float]
    expected: int
    counted: int
    ok: bool


def run_load(config: LoadConfig, options: Options, on_progress: Callable[[float, int], object]) -> LoadReport:
    counter = f"load-{os.urandom(6).hex()}"
    window = 60 * (math.ceil(config.duration / 60) + _SPARE_MINUTES)
    with Client(**vars(options)) as client:
        client.create(
            counter, kind=config.kind, window=window, max_window=None if config.kind == "fixed" else window
        )
        try:
            id_source = IdBatchSource(config)
            generator = LoadGenerator(config, id_source, counter, options)
            generator.run(on_progress)
            check_counts = _check_events if config.kind == "events" else _check_users
            expected, counted, ok = check_counts(client, counter, id_source)
        finally:
            _drop_counter(client, counter)
    events, queries = id_source.sent_batch_count * config.batch, len(generator.queries)
    return LoadReport(
        seconds=round(generator.seconds, 3),
        events=events,
        events_per_second=round(events / generator.seconds, 1),
        queries=queries,
        queries_per_second=round(queries / generator.seconds, 1),
        write_latency_ms=generator.writes.compute_percentiles_ms(),
        query_latency_ms=generator.queries.compute_percentiles_ms(),
        expected=expected,
        counted=counted,
        ok=ok,
    )


def _drop_counter(client: Client, counter: str) -> None:
    try:
        client.drop(counter)
    except FootfallError as error:
        error.add_note(f"(the counter remains; remove it with `footfall drop {counter}`)")
        raise


def _check_users(client: Client, counter: str, id_source: IdBatchSource) -> tuple[int, int, bool]:
    expected, counted = int(np.count_nonzero(id_source.count_events_by_user())), client.count(counter)
    return expected, int(counted), abs(counted - expected) <= _SKETCH_ERRORS_MAX * counted.error * expected


def _check_events(client: Client, counter: str, id_source: IdBatchSource) -> tuple[int, int, bool]:
    """Compares the server's total, and the counts of a sample of keys that includes the most frequent."""
    sent = id_source.count_events_by_user()
    used = np.flatnonzero(sent)
    sample = np.append(used[:: len(used) // _CHECKED_KEYS + 1], sent.argmax())
    counts = [client.count(counter, key=key) for key in id_source.list_ids(sample)]
    expected, counted = int(sent.sum()), client.info(counter)["accepted"]
    return expected, counted, counted == expected and counts == sent[sample].tolist()
