"""Chooses the requests of the next round from the pending tables, and the partitions of each, in compiled code.

A partition applies a round's writes in order, and then answers its queries. So a connection's order holds if its
requests are in one round at a time, and none of its writes follows one of its queries within that round.
"""

from typing import Annotated

import numpy as np
import trio

from footfall_protocol.commands import ROLES
from footfall_protocol.errors import FootfallError
from footfall_server.cluster.routing.partitioner import compute_partition
from footfall_server.cluster.table_transfer import find_counter_kind
from footfall_server.counters.column_decoder import read_id
from footfall_server.counters.kind_spec import SKETCH
from footfall_server.counters.request import COUNT, FORGET, ONLINE, Request
from footfall_server.engine.counter_registry import CounterRegistry
from footfall_server.engine.request_table import RequestTable, is_keyed_event
from footfall_server.msgpack_rpc.input_table import SEGMENT_WORDS, InputTable
from footfall_server.native.allocation import round_up_capacity
from footfall_server.native.arrays import I64, U8, Array
from footfall_server.native.intrinsics import fold_product
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Int32, Record, Struct, define_cast, record, struct
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, STABLE_SEED
from footfall_server.structures.msgpack_tokenizer import STR

ALL_PARTITIONS, BY_EVENT = -1, -2  # in place of a request's one partition

_ROUND_SIZE_MAX = 250_000  # of events, windows and weighted requests; the last request may exceed it
_REQUEST_WEIGHT = 16
_USER_ROLE = 1 + ROLES.index("user")
_OPEN, _HAS_QUERY, _BLOCKED = range(3)  # the state of a connection while a round is planned


@record
class Route(Record):
    """The routing state of one request."""

    connection: int
    round_number: int  # 0 unless it is in flight
    partition: Int32
    pending_count: Int32  # of its partitions that have not answered
    merged_count: Int32
    attempt_count: Int32
    is_unpartitioned: bool
    has_kind: bool  # a holder has corrected `is_unpartitioned`
    needs_retry: bool
    has_mixed_windows: bool  # the partitions of a `count` have answered for different times
    has_inclusive_end: bool
    has_error: bool


type Routes = Annotated[Array, Route]


@struct
class PendingTable(Struct):
    table: RequestTable  # its owner reuses it once `unfinished_count` is 0
    routes: Routes
    event_partitions: U8
    unfinished_count: int
    connection_count: int

    def __init__(self, table: RequestTable) -> None:
        self.table, self.routes = table, np.zeros(table.request_count, Route.DTYPE)
        self.event_partitions = np.empty(table.event_count, np.uint8)
        self.unfinished_count, self.connection_count = table.request_count, 1
        self.errors: dict[int, FootfallError] = {}  # by request, until all its partitions have answered
        if isinstance(table, InputTable):
            _assign_connections(self, table)


as_pending_table = define_cast(PendingTable)


@struct
class RoundPlan(Struct):
    number: int
    table_addresses: I64  # of the PendingTables, oldest first
    write_counts: I64  # of requests, by partition
    query_counts: I64
    request_count: int
    # Scratch space.
    last_requests: I64  # by partition: the number of the last request that was counted there
    connections: I64  # a hash table of pairs: a connection, and its state

    def __init__(self, number: int, tables: list[PendingTable], partition_count: int) -> None:
        self.number, self.table_addresses = number, np.array([table.address for table in tables], np.int64)
        self.write_counts, self.query_counts, self.last_requests = np.zeros((3, partition_count), np.int64)
        capacity = round_up_capacity(2 * sum(table.connection_count for table in tables))
        self.connections = np.zeros(2 * capacity, np.int64)
        self.tables, self.part_count, self.answered = tables, 0, trio.Event()
        self.write_failures: dict[int, FootfallError] = {}  # of numbered writes, by connection
        self.is_detached = False  # the router no longer waits for it


@kernel
def _assign_connections(pending: PendingTable, table: InputTable) -> None:
    pending.connection_count = table.segment_count
    for number in range(table.segment_count):
        for index in range(table.segments[number].first_request, table.segments[number].stop_request):
            pending.routes[index].connection = table.segment_inputs[SEGMENT_WORDS * number]


@kernel
def find_unroutable_request(table: RequestTable, first: int, partition_count: int) -> int:
    """Returns the next request that the decoder has refused or that must be atomic over partitions, or -1."""
    for index in range(first, table.request_count):
        request = table.requests[index]
        if request.error or (is_keyed_event(request) and request.event_count > 1 and partition_count > 1):
            return index
    return -1


@inline
def _find_state_index(connections: I64, connection: int) -> int:
    key, mask = connection + 1, len(connections) - 2
    index = fold_product(key, STABLE_SEED) & mask
    while connections[index] != 0 and connections[index] != key:
        index = (index + 2) & mask
    connections[index] = key
    return index + 1


@subroutine
def _choose_partition(pending: PendingTable, request: Request, route: Route, partition_count: int) -> int:
    table, first = pending.table, request.first_event
    if route.is_unpartitioned or (request.method < COUNT and request.event_count == 0):
        name = request.counter_name
        word, form = read_id(table.input, STR, name & LENGTH_MASK, name >> LENGTH_BITS)
        return compute_partition(word, form, table.input, partition_count)
    # Any partition may hold a key or an item that is to be forgotten.
    if request.method == FORGET and request.role > _USER_ROLE:
        return ALL_PARTITIONS
    if request.method == ONLINE and request.result != 1:  # its rows also hold its keys, so it is not split
        return ALL_PARTITIONS
    ids = table.batch.labels if request.method == COUNT else table.batch.ids
    count = request.event_count if request.method < COUNT else min(request.event_count, 1)
    for index in range(first, first + count):
        pending.event_partitions[index] = compute_partition(
            ids.words[index], ids.forms[index], ids.text, partition_count
        )
    if request.method == COUNT:
        return ALL_PARTITIONS
    return pending.event_partitions[first] if count == 1 else BY_EVENT


@inline
def _count_part(plan: RoundPlan, request: Request, route: Route, partition: int) -> None:
    if plan.last_requests[partition] != plan.request_count:
        plan.last_requests[partition] = plan.request_count
        counts = plan.write_counts if request.method < COUNT else plan.query_counts
        counts[partition] += 1
        route.pending_count += 1


@inline
def _add_request(plan: RoundPlan, registry: CounterRegistry, pending: PendingTable, index: int) -> None:
    request, route = pending.table.requests[index], pending.routes[index]
    if not route.has_kind:
        route.is_unpartitioned = find_counter_kind(registry, pending.table, request) == SKETCH
    route.round_number, route.merged_count = plan.number, 0
    route.needs_retry = route.has_mixed_windows = False
    route.attempt_count += 1
    route.partition = _choose_partition(pending, request, route, len(plan.write_counts))
    plan.request_count += 1
    if route.partition == BY_EVENT:
        for event in range(request.first_event, request.first_event + request.event_count):
            _count_part(plan, request, route, pending.event_partitions[event])
    elif route.partition == ALL_PARTITIONS:
        for partition in range(len(plan.write_counts)):
            _count_part(plan, request, route, partition)
    else:
        _count_part(plan, request, route, route.partition)


@kernel
def plan_round(plan: RoundPlan, registry: CounterRegistry) -> None:
    """`registry` is that of a local replica, which may not have a new counter yet. Holders verify its kinds."""
    size, states = 0, plan.connections
    for number in range(len(plan.table_addresses)):
        pending = as_pending_table(plan.table_addresses[number])
        for index in range(len(pending.routes)):
            request, route = pending.table.requests[index], pending.routes[index]
            if request.is_done:
                continue
            state_index = _find_state_index(states, route.connection)
            if route.round_number or (request.method < COUNT and states[state_index] == _HAS_QUERY):
                states[state_index] = _BLOCKED
            if states[state_index] != _BLOCKED:
                states[state_index] = _OPEN if request.method < COUNT else _HAS_QUERY
                _add_request(plan, registry, pending, index)
                size += _REQUEST_WEIGHT + request.event_count + max(request.window_count, 0)
                if size >= _ROUND_SIZE_MAX:
                    return
