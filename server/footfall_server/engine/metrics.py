"""The server's totals of accepted and refused work, which every protocol's reply encoder adds to."""

import collections

import numpy as np

from footfall_server.counters import event_status
from footfall_server.counters.request import Request
from footfall_server.engine.executor import count_accepted, count_refusals
from footfall_server.engine.managed_counter import count_by_code
from footfall_server.engine.request_table import RequestTable
from footfall_server.native.arrays import I64
from footfall_server.native.jit import inline
from footfall_server.native.structs import Struct, struct


@struct
class Metrics(Struct):
    connection_count: int
    accepted_count: int  # of events
    refused_counts: I64  # of events, by status
    notification_status_mask: int  # a bit for each status that has refused an event whose sender got no reply

    def __init__(self) -> None:
        self.refused_counts = np.zeros(event_status.STATUS_COUNT, np.int64)
        self.refused_requests: collections.Counter[str] = collections.Counter()  # by code

    def get_refusals(self) -> dict[str, int]:
        return count_by_code(self.refused_counts, self.refused_requests)


@inline
def count_write(metrics: Metrics, table: RequestTable, request: Request) -> None:
    if not request.is_resend:
        metrics.accepted_count += count_accepted(request)
        if request.refused_count:
            count_refusals(request, table, metrics.refused_counts)
