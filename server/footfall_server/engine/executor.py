"""Executes a request table in compiled code: every method of it, on every kind, for any number of counters.

Each counter sees its requests in the table's order. Consecutive requests for one counter form a *run*, whose ids
are located together, so that their cache misses overlap. The kernel stops at a request that needs Python: one
that is refused, that needs capacity or more budget, or whose counter is locked. It can be called again from there.
"""

from footfall_protocol.times import FOREVER
from footfall_server.counters import event_status, kinds
from footfall_server.counters import request as reasons
from footfall_server.counters.events import velocity
from footfall_server.counters.kind_spec import EVENTS, FIXED
from footfall_server.counters.kinds import LOCATED_EVENTS_MAX
from footfall_server.counters.request import ADD, COUNT, FORGET, ONLINE, RETRACT, Request
from footfall_server.counters.table_queries import answer_query
from footfall_server.counters.time_policy import advance_wall_clock, get_horizon
from footfall_server.engine.counter_registry import CounterRegistry, account_memory, find_counter_address
from footfall_server.engine.deduplication import begin_numbered_request, remember_request
from footfall_server.engine.managed_counter import ManagedCounter, as_managed_counter
from footfall_server.engine.request_table import RequestTable, get_request_windows, is_keyed_event
from footfall_server.native.arrays import I64
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import WorkBudget, spend_budget
from footfall_server.structures.id_column import is_same_text

_REQUEST_NS, _EVENT_NS, _UNCACHED_EVENT_NS = 60, 20, 100
_RESOLVED_REQUESTS_MAX = 16
_LAST_ADDRESS = 1  # ends the chain of changed counters
_CACHED_BYTES_MAX = 64 * 1024 * 1024


@struct
class Execution(Struct):
    """Which requests to execute, and how far that has come."""

    registry: CounterRegistry
    counter_address: int  # of the one counter that a job works on; 0 to find each by name in `registry`
    owner: int
    skips_waiting: bool
    now: int
    located_events_max: int
    located_stop: int  # the events before this index are located

    def __init__(self, registry: CounterRegistry, counter_address: int = 0, owner: int = 0) -> None:
        self.registry, self.counter_address, self.owner = registry, counter_address, owner
        self.located_events_max = LOCATED_EVENTS_MAX


@inline
def _is_selected(execution: Execution, request: Request) -> bool:
    is_held_back = execution.skips_waiting and request.waits_for_commit
    return request.owner == execution.owner and not (request.is_done or is_held_back)


@subroutine
def _locate_run(
    execution: Execution,
    managed: ManagedCounter,
    table: RequestTable,
    index: int,
    first: int,
    budget: WorkBudget,
) -> bool:
    """Locates the events from `first`, which is in request `index`, on. Returns False if the caller has to stop."""
    counter, request, limit = managed.counter, table.requests[index], first + execution.located_events_max
    stop = request.first_event + request.event_count
    limit = max(limit, stop) if is_keyed_event(request) else limit
    while stop < limit and index + 1 < table.request_count:
        index += 1
        following = table.requests[index]
        if not (
            _is_selected(execution, following)
            and is_same_text(request.counter_name, table.input, following.counter_name, table.input)
        ):
            break
        stop += following.event_count
    stop = min(stop, limit)
    event_ns = _EVENT_NS if counter.memory_bytes <= _CACHED_BYTES_MAX else _UNCACHED_EVENT_NS
    if counter.events_before_sweep < 0 or not spend_budget(budget, event_ns * (stop - first)):
        return False
    kinds.locate_events(counter, table.batch, first, stop)
    execution.located_stop = stop
    return True


@inline
def _begin_write(managed: ManagedCounter, table: RequestTable, request: Request) -> None:
    counter, batch = managed.counter, table.batch
    request.is_started = True
    advance_wall_clock(counter.policy, batch.stamp)
    if request.sender:
        # Frames take unequal times to arrive, which must not reorder a `leave` or what `changes` counts.
        request.keeps_sender_order = counter.kind == FIXED or counter.kind == EVENTS
        begin_numbered_request(managed.senders, table, request)
    if (
        request.method == ADD
        and request.window_count > 0
        and not request.is_resend
        and batch.times.forms[request.first_event] <= event_status.AGED
    ):
        time = kinds.get_event_time(request, batch, request.first_event, batch.stamp)
        if (
            get_horizon(counter.policy, batch.stamp) <= time <= FOREVER
        ):  # otherwise the event itself is refused
            kinds.check_windows(counter, request, get_request_windows(table, request), time, batch.stamp)
    counter.change_time = max(counter.change_time + 1, batch.stamp)


@inline
def count_accepted(request: Request) -> int:
    return request.event_count - request.refused_count - request.skipped_count * (request.method != FORGET)


@subroutine
def count_refusals(request: Request, table: RequestTable, counts: I64) -> None:
    statuses = table.batch.times.forms
    for index in range(request.first_event, request.first_event + request.event_count):
        counts[statuses[index]] += statuses[index] > event_status.SKIPPED


@inline
def _execute_write(
    execution: Execution, managed: ManagedCounter, table: RequestTable, index: int, budget: WorkBudget
) -> bool:
    request, counter, batch = table.requests[index], managed.counter, table.batch
    if 0 < table.position <= managed.restored_position:
        return True
    if not request.is_started:
        _begin_write(managed, table, request)
    if request.error or request.is_resend:
        return True
    managed.revision += 1
    end = request.first_event + request.event_count
    if is_keyed_event(request) and not request.is_decided:
        if end > execution.located_stop and not _locate_run(
            execution, managed, table, index, request.first_event, budget
        ):
            return False
        request.is_decided = velocity.decide_request(
            counter, request, batch, get_request_windows(table, request), budget
        )
        if request.error or not request.is_decided:
            return bool(request.is_decided)
    while request.executed_count < request.event_count:
        first = request.first_event + request.executed_count
        if request.method == FORGET:
            return False
        if first >= execution.located_stop and not _locate_run(
            execution, managed, table, index, first, budget
        ):
            return False
        stop = min(end, execution.located_stop)
        if request.method == RETRACT:
            reached = velocity.retract_events(counter, request, batch, first, stop, budget)
        else:
            reached = kinds.write_events(counter, request, batch, first, stop, budget)
        request.executed_count += reached - first
        counter.events_before_sweep -= reached - first
        if reached < stop:
            return False
    if request.refused_count:
        request.window_count = -1
    if request.window_count > 0 and request.method == ADD:
        if not kinds.compute_event_stats(
            counter, request, batch, get_request_windows(table, request), budget
        ):
            return False
        if request.error:
            return True
    if request.sender and not remember_request(managed.senders, table, request):
        return False
    managed.accepted_count += count_accepted(request)
    if request.refused_count:
        count_refusals(request, table, managed.refused_counts)
    return True


@inline
def _execute_request(
    execution: Execution, managed: ManagedCounter, table: RequestTable, index: int, budget: WorkBudget
) -> bool:
    """Returns False if the caller has to stop before the request is done."""
    request, counter = table.requests[index], managed.counter
    if not counter.method_mask >> request.method & 1:
        kinds.refuse_request(request, reasons.UNSUPPORTED_METHOD, 0)
        return True
    if not spend_budget(budget, _REQUEST_NS):
        return False
    if request.method < COUNT:
        return _execute_write(execution, managed, table, index, budget)
    needs_slots = (
        request.event_count > 0 and request.method != ONLINE and request.first_event >= execution.located_stop
    )
    if needs_slots and not _locate_run(execution, managed, table, index, request.first_event, budget):
        return False
    return answer_query(
        counter, request, table.batch, table.input, get_request_windows(table, request), execution.now, budget
    )


@subroutine
def _resolve_counters(execution: Execution, table: RequestTable, first: int, stop: int) -> None:
    """Finds the counters of some requests. Where runs are short, it starts their first cache misses together."""
    previous = table.requests[first]
    for index in range(first, stop):
        request = table.requests[index]
        if _is_selected(execution, request):
            previous_address = (
                previous.counter_address if index > first and _is_selected(execution, previous) else 0
            )
            if previous_address and is_same_text(
                request.counter_name, table.input, previous.counter_name, table.input
            ):
                request.counter_address = previous_address
            else:
                request.counter_address = find_counter_address(
                    execution.registry, request.counter_name, table.input
                )
                managed = as_managed_counter(request.counter_address)
                if (
                    index > first
                    and request.counter_address
                    and request.event_count
                    and not managed.is_locked
                ):
                    kinds.prefetch_event(managed.counter, table.batch, request.first_event)
        previous = request


@kernel
def execute_requests(execution: Execution, table: RequestTable, first: int, budget: WorkBudget) -> int:
    """Executes the selected requests from index `first` on. Returns the index at which it stopped, or -1."""
    is_job, resolved_stop, stop_index, changed_address = execution.counter_address != 0, first, -1, 0
    execution.located_stop = 0
    for index in range(first, table.request_count):
        request = table.requests[index]
        if not _is_selected(execution, request):
            continue
        if index >= resolved_stop and not is_job:
            resolved_stop = min(index + _RESOLVED_REQUESTS_MAX, table.request_count)
            _resolve_counters(execution, table, index, resolved_stop)
        address = execution.counter_address if is_job else request.counter_address
        if address == 0 and request.error == 0:
            kinds.refuse_request(request, reasons.NO_SUCH_COUNTER, 0)
        managed = as_managed_counter(address)
        if request.error == 0 and (is_job or not managed.is_locked):
            if request.method < COUNT and not (is_job or managed.next_changed_address):
                managed.next_changed_address, changed_address = changed_address or _LAST_ADDRESS, address
            request.is_done = _execute_request(execution, managed, table, index, budget)
        if request.error or not request.is_done:
            stop_index = index
            break
    while changed_address > _LAST_ADDRESS:
        managed = as_managed_counter(changed_address)
        account_memory(execution.registry, managed)
        changed_address, managed.next_changed_address = managed.next_changed_address, 0
    return stop_index


@kernel
def transfer_requests(execution: Execution, table: RequestTable, first: int, owner: int) -> None:
    """Gives `owner` the selected requests from index `first` on that have the same counter as that one."""
    name = table.requests[first].counter_name
    for index in range(first, table.request_count):
        request = table.requests[index]
        if _is_selected(execution, request) and is_same_text(
            request.counter_name, table.input, name, table.input
        ):
            request.owner = owner


@kernel
def release_requests(table: RequestTable, owner: int) -> None:
    for index in range(table.request_count):
        if table.requests[index].owner == owner:
            table.requests[index].owner = 0
