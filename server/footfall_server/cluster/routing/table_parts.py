"""Copies one partition's share of a round into a table, and merges its results back, in compiled code."""

from typing import Annotated

import numpy as np

from footfall_server.cluster.errors import ATTEMPTS_MAX
from footfall_server.cluster.routing.round_planner import (
    ALL_PARTITIONS,
    BY_EVENT,
    PendingTable,
    RoundPlan,
    Route,
    as_pending_table,
)
from footfall_server.cluster.table_transfer import MISROUTED, RequestResult, RequestResults
from footfall_server.counters import event_status
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.kind_spec import EVENTS, FIXED, SKETCH
from footfall_server.counters.kinds import set_event_status
from footfall_server.counters.request import (
    ADD,
    COUNT,
    ONLINE,
    UNSET,
    Request,
    WindowStats,
    WindowStatsArray,
)
from footfall_server.engine.request_table import RequestTable, is_keyed_event
from footfall_server.native.allocation import allocate, round_up_capacity
from footfall_server.native.arrays import I64, U8, Array
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Int32, Record, record, struct
from footfall_server.structures.id_column import LENGTH_MASK, TEXT, IdColumn, append_text

_TEXT_START = 8  # no word of text is 0
_NO_TEXT, _TEXT_FIELD_COUNT = -1, 7
_COUNTER_NAME, _SENDER, _TAG_FILTER, _PERIOD, _IDS, _LABELS, _EVENT_IDS = range(_TEXT_FIELD_COUNT)


@record
class Origin(Record):
    """Where a part's request was copied from."""

    table_index: Int32
    request_index: Int32


type Origins = Annotated[Array, Origin]


@struct
class PartTable(RequestTable):
    """Reused for each part."""

    origins: Origins
    is_unpartitioned: U8
    last_texts: I64  # for each field: the last word that was copied, and its word here

    def __init__(self) -> None:
        super().__init__(EventBatch(0))
        self.origins, self.is_unpartitioned = np.zeros(0, Origin.DTYPE), np.zeros(0, np.uint8)
        self.last_texts = np.zeros(2 * _TEXT_FIELD_COUNT, np.int64)

    def fill(self, plan: RoundPlan, partition: int, *, has_queries: bool) -> tuple[Origins, bytes]:
        """Takes the partition's writes or its queries. Returns their origins and `is_unpartitioned` flags."""
        while not _copy_part(self, plan, partition, has_queries):
            capacity = round_up_capacity(max(self.request_count, len(self.requests)))
            self.requests, self.origins = allocate(capacity, Request.DTYPE), allocate(capacity, Origin.DTYPE)
            self.is_unpartitioned = allocate(capacity, np.uint8)
            self.windows = allocate(
                round_up_capacity(max(self.window_count, len(self.windows))), WindowStats.DTYPE
            )
            self.input = allocate(round_up_capacity(max(self.input_size, len(self.input))), np.uint8)
            self.batch = EventBatch(round_up_capacity(max(self.event_count, self.batch.length)))
            self.batch.set_text(self.input)
        count = self.request_count
        return self.origins[:count].copy(), self.is_unpartitioned[:count].tobytes()


@inline
def _has_event(pending: PendingTable, route: Route, event: int, partition: int) -> bool:
    return route.partition != BY_EVENT or pending.event_partitions[event] == partition


@subroutine
def _copy_text(part: PartTable, field: int, word: int, source: U8) -> int:
    """Adjacent equal words share their text, so that a constant column stays constant."""
    last = part.last_texts[2 * field :]
    if word != last[0]:
        last[0], offset = word, part.input_size
        part.input_size += word & LENGTH_MASK
        if part.input_size <= len(part.input):
            last[1] = append_text(word, source, part.input, offset)
    copied_word: int = last[1]
    return copied_word


@inline
def _copy_value(part: PartTable, field: int, source: IdColumn, event: int, target: IdColumn) -> None:
    word, form = source.words[event], source.forms[event]
    if field != _NO_TEXT and form >= TEXT:
        word = _copy_text(part, field, word, source.text)
    if part.event_count < len(target.words):
        target.words[part.event_count], target.forms[part.event_count] = word, form


@subroutine
def _copy_events(
    part: PartTable, pending: PendingTable, request: Request, route: Route, partition: int
) -> None:
    source, target = pending.table.batch, part.batch
    has_values = request.method == ADD or is_keyed_event(request)
    for event in range(request.first_event, request.first_event + request.event_count):
        if _has_event(pending, route, event, partition):
            _copy_value(part, _IDS, source.ids, event, target.ids)
            _copy_value(part, _NO_TEXT, source.times, event, target.times)
            _copy_value(part, _LABELS, source.labels, event, target.labels)
            if has_values:
                _copy_value(part, _EVENT_IDS, source.event_ids, event, target.event_ids)
                _copy_value(part, _NO_TEXT, source.values, event, target.values)
            part.event_count += 1


@inline
def _copy_request(part: PartTable, pending: PendingTable, origin: tuple[int, int], partition: int) -> None:
    table, index = pending.table, origin[1]
    request, route, first_event = table.requests[index], pending.routes[index], part.event_count
    _copy_events(part, pending, request, route, partition)
    if route.partition == BY_EVENT and part.event_count == first_event:
        return
    name = _copy_text(part, _COUNTER_NAME, request.counter_name, table.input)
    sender = _copy_text(part, _SENDER, request.sender, table.input) if request.sender else 0
    tag_filter = _copy_text(part, _TAG_FILTER, request.tag_filter, table.input) if request.tag_filter else 0
    period = _copy_text(part, _PERIOD, request.period, table.input) if request.period else 0
    target_index, first_window = part.request_count, part.window_count
    part.request_count += 1
    part.window_count += max(request.window_count, 0)
    if part.request_count <= len(part.requests) and part.window_count <= len(part.windows):
        copy_elements(table.requests, index, part.requests, target_index, 1)
        copy_elements(
            table.windows, request.first_window, part.windows, first_window, part.window_count - first_window
        )
        copy = part.requests[target_index]
        copy.counter_name, copy.sender, copy.first_window = name, sender, first_window
        copy.tag_filter, copy.period = tag_filter, period
        copy.is_resend = False  # an earlier attempt may have set it
        copy.first_event, copy.event_count = first_event, part.event_count - first_event
        part.origins[target_index].table_index, part.origins[target_index].request_index = origin
        part.is_unpartitioned[target_index] = route.is_unpartitioned


@kernel
def _copy_part(part: PartTable, plan: RoundPlan, partition: int, has_queries: bool) -> bool:
    """Returns False if `part` lacks capacity. Its counts are then what it needs."""
    part.request_count = part.event_count = part.window_count = 0
    part.input_size = _TEXT_START
    for number in range(len(plan.table_addresses)):
        pending = as_pending_table(plan.table_addresses[number])
        for field in range(_TEXT_FIELD_COUNT):
            part.last_texts[2 * field] = 0
        for index in range(len(pending.routes)):
            route = pending.routes[index]
            if (
                route.round_number == plan.number
                and (route.partition < 0 or route.partition == partition)
                and (pending.table.requests[index].method >= COUNT) == has_queries
            ):
                _copy_request(part, pending, (number, index), partition)
    part.write_count = 0 if has_queries else part.request_count
    return (
        part.request_count <= len(part.requests)
        and part.event_count <= len(part.batch.ids.words)
        and part.window_count <= len(part.windows)
        and part.input_size <= len(part.input)
    )


@inline
def _merge_statuses(
    pending: PendingTable, request: Request, route: Route, partition: int, statuses: U8
) -> None:
    target, index = pending.table.batch.times.forms, 0
    # An id is found if any partition has found it.
    keeps_minimum = route.partition == ALL_PARTITIONS and route.merged_count > 0
    for event in range(request.first_event, request.first_event + request.event_count):
        if _has_event(pending, route, event, partition):
            target[event] = min(target[event], statuses[index]) if keeps_minimum else statuses[index]
            index += 1


@inline
def _merge_count(request: Request, route: Route, result: RequestResult, is_key_owner: bool) -> None:
    is_first = route.merged_count == 0
    takes_window = is_first or result.end > request.end
    if result.kind == EVENTS and request.key_count == 1:  # the other partitions count no events
        takes_window = is_key_owner
    elif result.kind != FIXED and not is_first and result.end != request.end:
        route.has_mixed_windows, route.has_inclusive_end = True, result.kind == EVENTS
    if takes_window:
        request.start, request.end = result.start, result.end
    request.result = result.result + (0 if is_first else request.result)
    request.data_since = result.data_since if is_first else min(request.data_since, result.data_since)
    request.precision = result.precision


@kernel
def merge_results(
    plan: RoundPlan,
    partition: int,
    origins: Origins,
    results: RequestResults,
    statuses: U8,
    windows: WindowStatsArray,
) -> None:
    for index in range(len(origins)):
        pending = as_pending_table(plan.table_addresses[origins[index].table_index])
        table, result = pending.table, results[index]
        request = table.requests[origins[index].request_index]
        route = pending.routes[origins[index].request_index]
        route.pending_count -= 1
        if result.error == MISROUTED:
            route.has_kind, route.is_unpartitioned = True, result.kind == SKETCH
        if result.error:
            route.needs_retry = True  # unless it has an error
            continue
        if request.method < COUNT:
            _merge_statuses(pending, request, route, partition, statuses[result.first_event :])
            request.is_resend = result.is_resend and (request.is_resend or route.merged_count == 0)
        elif request.method == COUNT:
            is_key_owner = (
                request.key_count == 1 and pending.event_partitions[request.first_event] == partition
            )
            _merge_count(request, route, result, is_key_owner)
        elif request.method == ONLINE:  # only a user's own partition can answer 1
            flags = table.batch.times.forms[request.first_event :]
            for user in range(request.result):
                flags[user] = statuses[result.first_event + user] | (flags[user] if route.merged_count else 0)
        else:
            request.result = result.result
        request.window_count = min(request.window_count, result.window_count)
        copy_elements(
            windows, result.first_window, table.windows, request.first_window, max(request.window_count, 0)
        )
        route.merged_count += 1


@kernel
def finish_requests(pending: PendingTable, round_number: int) -> bool:
    """Finishes the round's requests whose partitions have all answered, or makes them eligible for another round.

    Returns whether some have failed. Those keep their `round_number` and get `has_error`.
    """
    table, has_failures = pending.table, False
    for index in range(len(pending.routes)):
        route = pending.routes[index]
        if route.round_number != round_number or route.pending_count:
            continue
        request, is_repeated = table.requests[index], route.needs_retry or route.has_mixed_windows
        if route.has_error or (is_repeated and route.attempt_count >= ATTEMPTS_MAX):
            route.has_error = has_failures = True
            continue
        route.round_number = 0
        if route.has_mixed_windows and not route.needs_retry:  # ask all for the latest window
            if request.period:
                request.since, request.until, request.period = request.start, request.end, 0
            elif request.since == UNSET:
                # The end of a window of buckets is exclusive. That of events is the time itself.
                request.now = request.end - 1 + route.has_inclusive_end
            else:
                request.until = request.end
        if is_repeated:
            continue
        statuses, stop = table.batch.times.forms, request.first_event + request.event_count
        for event in range(request.first_event, stop if request.method < COUNT else 0):
            if statuses[event] > event_status.AGED:
                set_event_status(request, table.batch, event, statuses[event])
        request.is_done = True
        pending.unfinished_count -= 1
    return has_failures
