"""`check` and `retract`: one event under several keys.

Each first decides for all of its keys, which changes nothing, and then cannot be refused. So it is atomic.
"""

from footfall_protocol.times import FOREVER, NEVER
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.base import Counter
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.events.check_layout import (
    get_key_windows,
    get_limit,
    get_limit_rows,
    get_outcome,
    is_applicable,
)
from footfall_server.counters.events.event_log import (
    LINKS,
    ROW_WORDS,
    VALUE,
    find_first_row,
    find_linked_row,
    get_item,
    get_rows,
    get_rows_if_known,
    pack_links,
    remove_row,
)
from footfall_server.counters.events.limit_search import find_passing_time
from footfall_server.counters.events.state import (
    EventsState,
    admit_event,
    as_events,
    compute_stats,
    find_event_id,
    get_value_bits,
    is_ambiguous,
    prepare_rows,
)
from footfall_server.counters.key_table import admit_new_keys
from footfall_server.counters.kinds import (
    check_event_time,
    check_windows,
    get_event_time,
    refuse_request,
    set_event_status,
)
from footfall_server.counters.request import RETRACT, UNSET, Request, WindowStatsArray
from footfall_server.counters.time_policy import get_horizon_after_event
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget
from footfall_server.structures.expiring_id_table import get_newest
from footfall_server.structures.id_column import ABSENT
from footfall_server.structures.id_hash_index import confirm_slot


@subroutine
def _end_request(request: Request, batch: EventBatch, status: int) -> None:
    """Gives `status` to the event under every key."""
    for index in range(request.first_event, request.first_event + request.event_count):
        set_event_status(request, batch, index, status)
    request.executed_count = request.event_count


@inline
def _set_pending_event(counter: EventsState, batch: EventBatch, index: int) -> None:
    """An item that the counter does not have gets a slot that no row has."""
    item, row = -1, counter.aggregates.pending_row
    if batch.labels.forms[index] != ABSENT:
        item = batch.label_slots[index] if batch.label_slots[index] >= 0 else counter.items.size
    row[VALUE], row[LINKS] = get_value_bits(batch, index), pack_links(item, -1)


@inline
def _get_previous_time(counter: EventsState, key: int, row: int, horizon: int) -> int:
    time = get_rows(counter.log, key)[ROW_WORDS * (row - 1)] if row else NEVER
    return time if time >= horizon else UNSET


@subroutine
def _find_live_event_id(counter: EventsState, batch: EventBatch, index: int, horizon: int) -> int:
    event_id = find_event_id(counter, batch, index) if batch.event_ids.forms[index] != ABSENT else -1
    return event_id if get_newest(counter.event_ids, event_id) >= horizon else -1


@subroutine
def _answer_repeat(
    counter: EventsState,
    request: Request,
    batch: EventBatch,
    rows: WindowStatsArray,
    horizon: int,
    budget: WorkBudget,
) -> bool:
    """For an event id that some key holds. Returns False if the caller has to stop."""
    for key_index in range(request.event_count):
        index = request.first_event + key_index
        key, event_id = batch.id_slots[index], _find_live_event_id(counter, batch, index, horizon)
        if event_id < 0:
            refuse_request(request, reasons.EVENT_ID_PARTLY_HELD, key_index)
            return True
        time = counter.event_ids.newest[event_id]
        stored, pending = get_rows(counter.log, key), counter.aggregates.pending_row
        row = find_linked_row(counter.log, key, time, event_id, budget)
        if row == STOPPED:
            return False
        _set_pending_event(counter, batch, index)
        has_same_value = stored[ROW_WORDS * row + VALUE] == pending[VALUE]
        is_same = has_same_value and get_item(stored, row) == get_item(pending, 0)
        if not (is_same or is_ambiguous(counter, event_id)):
            refuse_request(request, reasons.EVENT_ID_REUSED, key_index)
            return True
        get_outcome(request, rows, key_index).previous = _get_previous_time(counter, key, row, horizon)
        windows = get_key_windows(request, rows, key_index)
        check_windows(counter, request, windows, time, batch.stamp)
        if request.error:
            return True
        if not compute_stats(counter, key, time, False, windows, budget):
            return False
    return True


@subroutine
def _apply_limits(
    counter: EventsState,
    request: Request,
    batch: EventBatch,
    rows: WindowStatsArray,
    time: int,
    budget: WorkBudget,
) -> int:
    """Records the limits that are exceeded at `time`. Returns the first time when none is, FOREVER or STOPPED."""
    candidate, passing = NEVER, time
    while candidate < passing < FOREVER:
        candidate = passing
        for key_index in range(request.event_count):
            _set_pending_event(counter, batch, request.first_event + key_index)
            key = batch.id_slots[request.first_event + key_index]
            outcome = get_outcome(request, rows, key_index)
            for limit_index in range(request.limit_count):
                limit = get_limit(request, rows, limit_index)
                if is_applicable(limit, key_index):
                    earliest = find_passing_time(counter, key, limit, candidate, budget)
                    if earliest == STOPPED:
                        return STOPPED
                    outcome.exceeded_mask |= int(candidate == time and earliest > time) << limit_index
                    passing = max(passing, earliest)
    return passing


@inline
def _admit_event(
    counter: EventsState, request: Request, batch: EventBatch, horizon: int, budget: WorkBudget
) -> int:
    """Returns 0 if every key takes the event, the status that refuses it, or STOPPED."""
    new_count = 0
    for index in range(request.first_event, request.first_event + request.event_count):
        new_count += get_newest(counter.log, batch.id_slots[index]) < horizon
        status = admit_event(counter, batch, batch.id_slots[index], horizon, budget)
        if status:
            return status
    if new_count == 0:
        return 0
    retention = counter.policy.retention
    return admit_new_keys(counter.log, new_count, horizon, retention, batch.memory_level, budget)


@inline
def _decide_check(
    counter: EventsState, request: Request, batch: EventBatch, rows: WindowStatsArray, budget: WorkBudget
) -> bool:
    first, time = request.first_event, get_event_time(request, batch, request.first_event, batch.stamp)
    status = check_event_time(counter.policy, batch, time, batch.times.forms[first], False)
    if status > event_status.AGED:
        _end_request(request, batch, status)
        return True
    horizon, is_repeat = get_horizon_after_event(counter.policy, time), False
    for key_index in range(request.event_count):
        is_repeat |= _find_live_event_id(counter, batch, first + key_index, horizon) >= 0
        outcome = get_outcome(request, rows, key_index)
        outcome.exceeded_mask = outcome.retry_after = 0
    if is_repeat:
        return _answer_repeat(counter, request, batch, rows, horizon, budget)
    check_windows(counter, request, get_key_windows(request, rows, 0), time, batch.stamp)
    check_windows(counter, request, get_limit_rows(request, rows), time, batch.stamp)
    if request.error:
        return True
    for key_index in range(request.event_count):
        key = batch.id_slots[first + key_index]
        stored = get_rows_if_known(counter.log, key)
        position = find_first_row(stored, len(stored) // ROW_WORDS, time + 1)
        get_outcome(request, rows, key_index).previous = _get_previous_time(counter, key, position, horizon)
        _set_pending_event(counter, batch, first + key_index)
        if not compute_stats(counter, key, time, True, get_key_windows(request, rows, key_index), budget):
            return False
    passing = _apply_limits(counter, request, batch, rows, time, budget)
    if passing == STOPPED:
        return False
    get_outcome(request, rows, 0).retry_after = UNSET if passing >= FOREVER else passing - time
    status = (
        event_status.SKIPPED if passing > time else _admit_event(counter, request, batch, horizon, budget)
    )
    if status > 0:
        _end_request(request, batch, status)
    return status != STOPPED


@subroutine
def decide_request(
    base: Counter, request: Request, batch: EventBatch, rows: WindowStatsArray, budget: WorkBudget
) -> bool:
    """The first step of a `check` or `retract` whose keys are all located. Returns False if the caller has to stop."""
    counter, first = as_events(base), request.first_event
    for index in range(first, first + request.event_count):
        if batch.times.forms[index] > event_status.AGED:
            _end_request(request, batch, batch.times.forms[index])
            return True
        batch.id_slots[index] = confirm_slot(counter.log, batch.ids, batch.id_slots, index)
        if batch.labels.forms[index] != ABSENT:
            batch.label_slots[index] = confirm_slot(counter.items, batch.labels, batch.label_slots, index)
        if not prepare_rows(counter, batch.id_slots[index], budget):
            return False
    if request.method != RETRACT:
        return _decide_check(counter, request, batch, rows, budget)
    for index in range(first, first + request.event_count):
        event_id = _find_live_event_id(counter, batch, index, counter.policy.horizon)
        if event_id >= 0 and is_ambiguous(counter, event_id):
            refuse_request(request, reasons.EVENT_ID_AMBIGUOUS, index - first)
    return True


@subroutine
def retract_events(
    base: Counter, request: Request, batch: EventBatch, first: int, stop: int, budget: WorkBudget
) -> int:
    """As `write_events`."""
    counter = as_events(base)
    for index in range(first, stop):
        event_id = _find_live_event_id(counter, batch, index, counter.policy.horizon)
        if event_id < 0:
            set_event_status(request, batch, index, event_status.SKIPPED)
            continue
        key = batch.id_slots[index]  # `decide_request` has sorted its rows
        row = find_linked_row(counter.log, key, counter.event_ids.newest[event_id], event_id, budget)
        if row == STOPPED or not remove_row(counter.log, key, row, budget):
            return index
        counter.event_ids.newest[event_id] = NEVER
    return stop
