"""Dispatch by kind: the class of each, and the compiled writes of the request table.

A function that stops, for capacity or for the work budget, continues where it left off when it is called again.
"""

from footfall_protocol.commands import KINDS
from footfall_protocol.times import FOREVER
from footfall_server.counters import event_status
from footfall_server.counters.base import Counter
from footfall_server.counters.bucketed import state as bucketed
from footfall_server.counters.bucketed.exact_counter import ExactCounter
from footfall_server.counters.bucketed.sketch_counter import SketchCounter
from footfall_server.counters.event_batch import MEMORY_AVAILABLE, EventBatch
from footfall_server.counters.events import state as events
from footfall_server.counters.events.counter import EventsCounter
from footfall_server.counters.fixed import state as fixed
from footfall_server.counters.fixed.counter import FixedCounter
from footfall_server.counters.key_table import admit_key
from footfall_server.counters.kind_spec import BUCKETS, EVENTS, FIXED, SKETCH
from footfall_server.counters.request import (
    LEAVE,
    MERGE,
    RECORD,
    Request,
    WindowStatsArray,
)
from footfall_server.counters.settings import Settings
from footfall_server.counters.tags.index import get_index_bytes
from footfall_server.counters.time_policy import (
    TimePolicy,
    accept_event_time,
    get_horizon_after_event,
    get_now,
    is_clock_jump,
    resolve_window,
    validate_event_time,
)
from footfall_server.native.intrinsics import prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget
from footfall_server.structures.id_column import ABSENT
from footfall_server.structures.id_hash_index import (
    confirm_slot,
    find_ids,
    get_table_bytes,
    prefetch_direct,
    prefetch_id,
)
from footfall_server.structures.id_table import State

LOCATED_EVENTS_MAX = 512  # what they prefetch has to stay in the processor's cache until they are applied

_NO_STATUS = -1
_CLASSES: dict[str, type[Counter]] = {
    KINDS[FIXED]: FixedCounter,
    KINDS[BUCKETS]: ExactCounter,
    KINDS[SKETCH]: SketchCounter,
    KINDS[EVENTS]: EventsCounter,
}


def create_counter(settings: Settings, server_time: int) -> Counter:
    return _CLASSES[settings.kind](settings, server_time)


def load_counter(state: State) -> Counter:
    counter = create_counter(Settings(**state["settings"]), 0)
    counter.load(state)
    return counter


@kernel
def measure_memory(counter: Counter) -> int:
    """Sets and returns `counter.memory_bytes`."""
    if counter.kind == FIXED:
        size = fixed.get_fixed_bytes(fixed.as_fixed(counter))
    elif counter.kind == EVENTS:
        size = events.get_events_bytes(events.as_events(counter))
    else:
        size = bucketed.get_bucketed_bytes(bucketed.as_bucketed(counter))
    counter.memory_bytes = size + get_table_bytes(counter.keys) + get_index_bytes(counter.keys.tag_index)
    return counter.memory_bytes


@inline
def prefetch_event(counter: Counter, batch: EventBatch, index: int) -> None:
    """Starts the first cache miss of locating an event."""
    if counter.kind == FIXED:
        prefetch_id(fixed.as_fixed(counter).users, batch.ids, index)
    elif counter.kind == BUCKETS:
        prefetch_id(bucketed.as_bucketed(counter).users, batch.ids, index)
    elif counter.kind == EVENTS:
        prefetch_id(counter.keys, batch.ids, index)


@inline
def _has_labels(batch: EventBatch, first: int, stop: int) -> bool:
    label_forms = 0
    for index in range(first, stop):
        label_forms |= batch.labels.forms[index]
    return label_forms != ABSENT


@subroutine
def locate_events(counter: Counter, batch: EventBatch, first: int, stop: int) -> None:
    """Finds the slots of the events' ids, and prefetches what applying them will read. It changes nothing."""
    has_labels = _has_labels(batch, first, stop)
    if counter.kind == EVENTS:
        events.locate_keyed_events(events.as_events(counter), batch, first, stop, has_labels)
        return
    if has_labels:
        find_ids(counter.keys, batch.labels, first, stop, batch.label_slots, batch.probes)
        for index in range(first, stop):
            prefetch(counter.keys.newest, batch.label_slots[index])
    if counter.kind == FIXED:
        fixed.locate_fixed_events(fixed.as_fixed(counter), batch, first, stop, has_labels)
    else:
        bucketed.locate_bucketed_events(bucketed.as_bucketed(counter), batch, first, stop, has_labels)


@inline
def set_event_status(request: Request, batch: EventBatch, index: int, status: int) -> None:
    """For an event that is skipped or refused."""
    if status == event_status.BAD_TAGS and (request.method == RECORD or request.method == LEAVE):
        status = batch.times.words[index]
    batch.times.forms[index] = status
    if status == event_status.SKIPPED:
        request.skipped_count += 1
    else:
        request.refused_count += 1
        request.status_mask |= 1 << status


@inline
def get_event_time(request: Request, batch: EventBatch, index: int, now: int) -> int:
    time = batch.times.words[index]
    return max(now - time, request.aged_time_min) if batch.times.forms[index] == event_status.AGED else time


@inline
def check_event_time(policy: TimePolicy, batch: EventBatch, time: int, status: int, is_merged: bool) -> int:
    """Returns `status`, which is AT or AGED, or the status that refuses the event."""
    status = validate_event_time(policy, time, status, batch.stamp, is_merged)
    if status <= event_status.AGED and is_clock_jump(policy, time) and not batch.allows_clock_jumps:
        return event_status.CLOCK_JUMP
    return status


@inline
def _store_event(
    counter: Counter,
    kind: int,
    is_merged: bool,
    is_plain: bool,
    batch: EventBatch,
    index: int,
    time: int,
    horizon: int,
    budget: WorkBudget,
) -> int:
    """Returns 0, IGNORED, STOPPED or the status that refuses the event, which then has changed nothing.

    `is_plain` says that memory is available and that the event has no label. It is a constant at each call.
    """
    key_slot = -1
    keys, key_slots = (batch.ids, batch.id_slots) if kind == EVENTS else (batch.labels, batch.label_slots)
    if not is_plain and keys.forms[index] != ABSENT:
        key_slot = confirm_slot(counter.keys, keys, key_slots, index)
        retention = counter.policy.retention
        status = admit_key(counter.keys, key_slot, horizon, retention, batch.memory_level, budget)
        if status:
            return status
    if kind == FIXED:
        return fixed.store_fixed_event(
            fixed.as_fixed(counter), is_plain, batch, index, key_slot, time, horizon, budget
        )
    if kind == EVENTS:
        return events.store_keyed_event(
            events.as_events(counter), batch, index, key_slot, time, horizon, budget
        )
    state = bucketed.as_bucketed(counter)
    if kind == SKETCH and is_merged:
        return bucketed.store_sketch_cell(state, batch, index, key_slot, time, horizon, budget)
    return bucketed.store_bucketed_event(
        state, is_plain, batch, index, key_slot, time, horizon, kind == SKETCH, budget
    )


@inline
def _prefetch_following(counter: Counter, kind: int, batch: EventBatch, index: int, stop: int) -> None:
    """Overlaps the cache misses of the next ids to be located, and of a cell, with storing event `index`."""
    next_word = batch.ids.words[min(index + LOCATED_EVENTS_MAX, len(batch.ids.words) - 1)]
    if kind == FIXED:
        prefetch_direct(fixed.as_fixed(counter).users, next_word)
    elif kind == BUCKETS:
        prefetch_direct(bucketed.as_bucketed(counter).users, next_word)
        bucketed.prefetch_member(bucketed.as_bucketed(counter), batch.id_slots[min(index + 16, stop - 1)])


@inline
def _store_events(
    counter: Counter,
    kind: int,
    is_plain: bool,
    request: Request,
    batch: EventBatch,
    first: int,
    stop: int,
    budget: WorkBudget,
) -> int:
    """Returns the index at which it stopped. An event with the time of an accepted predecessor is not validated."""
    policy, times, is_merged = counter.policy, batch.times, not is_plain and request.method == MERGE
    accepted_word, accepted_status, time, horizon = 0, _NO_STATUS, 0, 0
    for index in range(first, stop):
        if accepted_status != _NO_STATUS:  # so a cell has been written
            _prefetch_following(counter, kind, batch, index, stop)
        status = times.forms[index]
        is_new_time = (times.words[index] ^ accepted_word) | (status ^ accepted_status)
        if is_new_time:
            accepted_status = _NO_STATUS
            if status <= event_status.AGED:
                time = get_event_time(request, batch, index, batch.stamp)
                status = check_event_time(policy, batch, time, status, is_merged)
            if status > event_status.AGED:
                set_event_status(request, batch, index, status)
                continue
            horizon = get_horizon_after_event(policy, time)
        status = _store_event(counter, kind, is_merged, is_plain, batch, index, time, horizon, budget)
        if status == STOPPED:
            return index
        if status > event_status.AGED:
            set_event_status(request, batch, index, status)
        elif status == 0 and is_new_time:
            accept_event_time(policy, time)
            request.event_time = min(request.event_time, time)
            accepted_word, accepted_status = times.words[index], times.forms[index]
            if request.keeps_sender_order and accepted_status == event_status.AGED:
                request.aged_time_min = time
    return stop


@inline
def _record_events(
    counter: Counter,
    kind: int,
    request: Request,
    batch: EventBatch,
    first: int,
    stop: int,
    budget: WorkBudget,
) -> int:
    may_be_plain = kind != EVENTS and request.method != MERGE and batch.memory_level == MEMORY_AVAILABLE
    if may_be_plain and not _has_labels(batch, first, stop):
        return _store_events(counter, kind, True, request, batch, first, stop, budget)
    return _store_events(counter, kind, False, request, batch, first, stop, budget)


@subroutine
def _leave_events(
    counter: Counter, request: Request, batch: EventBatch, first: int, stop: int, budget: WorkBudget
) -> int:
    now = get_now(counter.policy, batch.stamp)
    for index in range(first, stop):
        status, time = batch.times.forms[index], get_event_time(request, batch, index, now)
        if status == event_status.AT and time > batch.stamp:
            status = event_status.IN_FUTURE
        if status > event_status.AGED:
            set_event_status(request, batch, index, status)
            continue
        if fixed.store_leave(fixed.as_fixed(counter), batch, index, time, budget) == STOPPED:
            return index
        request.event_time = min(request.event_time, time)
        if request.keeps_sender_order and status == event_status.AGED:
            request.aged_time_min = time
    return stop


@subroutine
def write_events(
    counter: Counter, request: Request, batch: EventBatch, first: int, stop: int, budget: WorkBudget
) -> int:
    """Applies some located events of `request`. Returns the index at which it stopped, or `stop`."""
    # A constant kind gives each one a loop of its own.
    if counter.kind == BUCKETS:
        return _record_events(counter, BUCKETS, request, batch, first, stop, budget)
    if counter.kind == SKETCH:
        return _record_events(counter, SKETCH, request, batch, first, stop, budget)
    if counter.kind == EVENTS:
        return _record_events(counter, EVENTS, request, batch, first, stop, budget)
    if not fixed.take_due_samples(
        fixed.as_fixed(counter), counter.policy.clock, counter.policy.clock, budget
    ):
        return first
    if request.method == LEAVE:
        stop = _leave_events(counter, request, batch, first, stop, budget)
    else:
        stop = _record_events(counter, FIXED, request, batch, first, stop, budget)
    fixed.log_write(fixed.as_fixed(counter), request.event_time)
    return stop


@inline
def refuse_request(request: Request, reason: int, value: int) -> None:
    request.error, request.error_value = reason, value


@subroutine
def check_windows(
    counter: Counter, request: Request, windows: WindowStatsArray, now: int, server_time: int
) -> None:
    """Refuses `request` unless the counter can answer each of `windows` at `now`. Fills in the default window."""
    for index in range(len(windows)):
        reason, start, end = resolve_window(counter.policy, server_time, windows[index].window, now)
        if reason:
            refuse_request(request, reason, start)
            return
        windows[index].window = end - start - 1


@subroutine
def compute_event_stats(
    counter: Counter, request: Request, batch: EventBatch, windows: WindowStatsArray, budget: WorkBudget
) -> bool:
    """For an `add` whose one event is accepted. Returns False if the caller has to stop."""
    state, index, time = events.as_events(counter), request.first_event, request.event_time
    if (
        time == FOREVER and batch.event_ids.forms[index] != ABSENT
    ):  # a repeat, which is answered as of its first time
        time = events.find_event_id_time(state, batch, index)
        check_windows(counter, request, windows, time, batch.stamp)
    key = confirm_slot(counter.keys, batch.ids, batch.id_slots, index)
    return request.error != 0 or events.compute_stats(state, key, time, False, windows, budget)
