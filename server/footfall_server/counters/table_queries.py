"""The queries of the request table, dispatched by kind in compiled code."""

from footfall_protocol.times import NEVER
from footfall_server.counters import request as reasons
from footfall_server.counters.base import Counter, reserve_seen_bits
from footfall_server.counters.bucketed import state as bucketed
from footfall_server.counters.bucketed.online import mark_online_bucketed
from footfall_server.counters.bucketed.queries import count_bucketed, find_bucketed_last_seen
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.events import state as events
from footfall_server.counters.fixed import queries as fixed_queries
from footfall_server.counters.fixed import state as fixed
from footfall_server.counters.group_cache import remove_repeated_keys
from footfall_server.counters.kind_spec import BUCKETS, EVENTS, FIXED, SKETCH
from footfall_server.counters.kinds import check_windows, refuse_request
from footfall_server.counters.period_cache import resolve_cached_period
from footfall_server.counters.request import (
    COUNT,
    NO_KEYS,
    ONLINE,
    SELECTED_KEYS,
    STATS,
    UNSET,
    Request,
    WindowStatsArray,
)
from footfall_server.counters.tags.index import select_keys
from footfall_server.counters.time_policy import (
    get_data_since,
    get_horizon,
    get_now,
    resolve_range,
)
from footfall_server.native.arrays import I32, U8
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, SIGNED
from footfall_server.structures.id_hash_index import (
    confirm_slot,
    find_id,
    find_ids,
)

_LOOKUP_NS = 30


@inline
def _count(counter: Counter, request: Request, key_slots: I32, server_time: int, budget: WorkBudget) -> int:
    policy, has_keys = counter.policy, request.key_count != NO_KEYS
    reason, start, end = resolve_range(
        policy, server_time, request.window, request.now, request.since, request.until
    )
    if counter.kind == EVENTS and has_keys and request.is_restricted:  # its key is a person or a card
        reason = reasons.READ_ACCESS_REQUIRED
    if reason or (counter.kind == EVENTS and not has_keys):
        refuse_request(request, reason or reasons.KEY_REQUIRED, start)
        return 0
    request.start, request.end, request.data_since = start, end, get_data_since(policy, server_time)
    includes_end = policy.is_ordered or policy.includes_window_start
    if request.since == UNSET and includes_end:
        request.start, request.end = start - policy.is_ordered, end - 1
    if counter.kind == FIXED:
        return fixed_queries.count_fixed(fixed.as_fixed(counter), key_slots, has_keys, start, budget)
    if counter.kind == EVENTS:
        return events.count_events(events.as_events(counter), key_slots, start, end, budget)
    state = bucketed.as_bucketed(counter)
    request.precision = state.scratch_union.precision if counter.kind == SKETCH else 0
    return count_bucketed(state, key_slots, has_keys, start, end, budget)


@inline
def _find_last_seen(
    counter: Counter,
    request: Request,
    batch: EventBatch,
    key_slots: I32,
    server_time: int,
    budget: WorkBudget,
) -> int:
    index, has_keys = request.first_event, request.key_count != NO_KEYS
    if counter.kind == FIXED:
        time = fixed_queries.find_fixed_last_seen(
            fixed.as_fixed(counter), batch, index, key_slots, has_keys, budget
        )
    elif counter.kind == BUCKETS:
        state = bucketed.as_bucketed(counter)
        time = find_bucketed_last_seen(state, batch, index, key_slots, has_keys, server_time, budget)
    elif has_keys:
        refuse_request(request, reasons.KEY_NOT_ALLOWED, 0)
        time = NEVER
    else:
        key = confirm_slot(counter.keys, batch.ids, batch.id_slots, index)
        time = events.find_last_event(
            events.as_events(counter), key, get_now(counter.policy, server_time), budget
        )
    return time if time == STOPPED or time >= get_horizon(counter.policy, server_time) else UNSET


@subroutine
def _mark_online(
    counter: Counter,
    request: Request,
    batch: EventBatch,
    key_slots: I32,
    server_time: int,
    budget: WorkBudget,
) -> bool:
    """Stores each user's answer, 1 or 0, in their event's status. Returns False if the caller has to stop."""
    first, stop = request.first_event, request.first_event + request.result
    reason, start, end = resolve_range(
        counter.policy, server_time, request.window, request.now, request.since, request.until
    )
    for index in range(first, stop):
        reason = reasons.BAD_QUERY_ID if batch.ids.forms[index] < SIGNED else reason
    if reason:
        refuse_request(request, reason, start)
        return True
    if not spend_budget(budget, _LOOKUP_NS * (stop - first)):
        return False
    user_slots, results, has_keys = (
        batch.id_slots[first:stop],
        batch.times.forms[first:stop],
        request.key_count != NO_KEYS,
    )
    if counter.kind == FIXED:
        find_ids(fixed.as_fixed(counter).users, batch.ids, first, stop, batch.id_slots, batch.probes)
        return fixed_queries.mark_online_fixed(
            fixed.as_fixed(counter), user_slots, key_slots, has_keys, start, results, budget
        )
    state = bucketed.as_bucketed(counter)
    find_ids(state.users, batch.ids, first, stop, batch.id_slots, batch.probes)
    return mark_online_bucketed(state, user_slots, key_slots, has_keys, start, end, results, budget)


@inline
def _find_listed_keys(counter: Counter, request: Request, batch: EventBatch) -> int:
    """Puts the slots of the query's `key` in its events' `label_slots`. Returns their number, or STOPPED.

    They are distinct and not negative, except for one unknown key of a `count` or `last_seen`.
    """
    first, labels = request.first_event, batch.labels
    key_slots = batch.label_slots[first : first + max(request.key_count, 0)]
    needs_distinct_keys = len(key_slots) > 1 or request.method == ONLINE
    for index in range(len(key_slots)):
        if labels.forms[first + index] < SIGNED:
            refuse_request(request, reasons.BAD_QUERY_ID, 0)
        if needs_distinct_keys or key_slots[0] < 0 or counter.kind == EVENTS:
            key_slots[index] = find_id(
                counter.keys, labels.words[first + index], labels.forms[first + index], labels.text
            )
    if not (needs_distinct_keys and len(key_slots)):
        return len(key_slots)
    return (
        remove_repeated_keys(key_slots, counter.seen)
        if reserve_seen_bits(counter, counter.keys.size)
        else STOPPED
    )


@subroutine
def _select_keys(counter: Counter, request: Request, text: U8, budget: WorkBudget) -> int:
    if counter.kind == EVENTS:
        refuse_request(request, reasons.TAGS_UNSUPPORTED, 0)
        return 0
    start = request.tag_filter >> LENGTH_BITS
    end = start + (request.tag_filter & LENGTH_MASK)
    return select_keys(counter.keys.tag_index, counter.keys, text, start, end, budget)


@subroutine
def answer_query(
    counter: Counter,
    request: Request,
    batch: EventBatch,
    text: U8,
    windows: WindowStatsArray,
    server_time: int,
    budget: WorkBudget,
) -> bool:
    """Returns False if the caller has to stop.

    The request's words refer to `text`. Its first event is located, unless it is an `online`.
    """
    first = request.first_event
    if request.period and not resolve_cached_period(
        counter.periods, counter.policy, request, text, server_time
    ):
        return False
    if request.method != COUNT and request.method != ONLINE and batch.ids.forms[first] < SIGNED:
        refuse_request(request, reasons.BAD_QUERY_ID, 0)
    if request.tag_filter:
        key_count, key_slots = _select_keys(counter, request, text, budget), counter.keys.tag_index.selection
    elif request.key_count == SELECTED_KEYS:
        key_count, key_slots = len(batch.selected_slots), batch.selected_slots
    else:
        key_count, key_slots = _find_listed_keys(counter, request, batch), batch.label_slots[first:]
    if request.error or key_count == STOPPED:
        return request.error != 0
    key_slots = key_slots[:key_count]
    if request.method == ONLINE:
        return _mark_online(counter, request, batch, key_slots, server_time, budget)
    if request.method == STATS:
        check_windows(counter, request, windows, request.now, server_time)
        now = get_now(counter.policy, server_time) if request.now == UNSET else request.now
        key = confirm_slot(counter.keys, batch.ids, batch.id_slots, first)
        return request.error != 0 or events.compute_stats(
            events.as_events(counter), key, now, False, windows, budget
        )
    if request.method == COUNT:
        request.result = _count(counter, request, key_slots, server_time, budget)
    else:
        request.result = _find_last_seen(counter, request, batch, key_slots, server_time, budget)
    return request.result != STOPPED
