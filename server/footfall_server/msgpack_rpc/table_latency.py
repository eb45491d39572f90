"""Measures the requests of a table, with one clock reading for all that are answered together."""

from time import perf_counter_ns

import numpy as np

from footfall_server.counters.request import COUNT, METHODS
from footfall_server.engine.latency import BOUNDS_NS, HISTOGRAM_LENGTH, SUM_INDEX, RequestLatencies
from footfall_server.msgpack_rpc.input_table import InputTable
from footfall_server.native.arrays import embed_constant
from footfall_server.native.jit import kernel

_BOUNDS_NS = embed_constant(np.array(BOUNDS_NS))


def record_table_latency(latencies: RequestLatencies, table: InputTable, start_ns: int) -> None:
    """Call it after each `encode_replies` that has finished. `start_ns` is a reading of `perf_counter_ns`."""
    elapsed_ns = perf_counter_ns() - start_ns
    if _record_replied_requests(latencies, table, elapsed_ns) and elapsed_ns >= latencies.slow_query_ns:
        _log_slow_queries(latencies, table, elapsed_ns)


@kernel
def _record_replied_requests(latencies: RequestLatencies, table: InputTable, elapsed_ns: int) -> bool:
    """Returns whether there is a query among them."""
    histograms, bucket, has_query = latencies.histograms, 0, False
    while bucket < len(_BOUNDS_NS) and elapsed_ns > _BOUNDS_NS[bucket]:
        bucket += 1
    for reply_index in range(table.reply_count):
        segment = table.segments[table.replied_segments[reply_index]]
        for index in range(segment.first_request, segment.stop_request):
            method = table.requests[index].method
            histograms[HISTOGRAM_LENGTH * method + bucket] += 1
            histograms[HISTOGRAM_LENGTH * method + SUM_INDEX] += elapsed_ns
            has_query |= method >= COUNT
    return has_query


def _log_slow_queries(latencies: RequestLatencies, table: InputTable, elapsed_ns: int) -> None:
    segments, methods = table.segments[table.replied_segments[: table.reply_count]], table.requests["method"]
    queries = dict.fromkeys(
        (METHODS[methods[index]], table.get_counter_name(index).decode(errors="replace"))
        for first, stop in segments[["first_request", "stop_request"]].tolist()
        for index in (first + np.flatnonzero(methods[first:stop] >= COUNT)).tolist()
    )
    for method, counter in queries:
        latencies.log_slow_query(method, counter, elapsed_ns)
