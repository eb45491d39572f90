"""The state of an `events` counter, and its compiled methods."""

from footfall_protocol.times import FOREVER, NEVER
from footfall_server.counters import event_status
from footfall_server.counters.base import Counter, reserve_seen_bits
from footfall_server.counters.event_batch import MEMORY_EXHAUSTED, EventBatch
from footfall_server.counters.events.aggregates import BlockAggregateCache, aggregate_rows
from footfall_server.counters.events.event_log import (
    LINKS,
    NO_VALUE,
    ROW_WORDS,
    EventLog,
    append_row,
    count_rows_within_budget,
    find_first_row,
    get_rows,
    get_rows_if_known,
    pack_links,
    sort_rows,
)
from footfall_server.counters.key_table import touch_key
from footfall_server.counters.request import WindowStats, WindowStatsArray
from footfall_server.native.arrays import I32
from footfall_server.native.intrinsics import prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import define_cast, struct
from footfall_server.native.work_budget import STOPPED, WorkBudget
from footfall_server.structures.bitset import set_bit
from footfall_server.structures.expiring_id_table import (
    ExpiringIdTable,
    ExpiringPairTable,
    find_pair,
    get_newest,
    insert_pair,
    join_pair,
    touch_id,
)
from footfall_server.structures.id_column import ABSENT, TEXT, TYPE_MASK
from footfall_server.structures.id_hash_index import find_ids, get_table_bytes

# The form of an event id from storage format 1 that could belong to any of several rows.
AMBIGUOUS = TEXT | TYPE_MASK

_NO_ROW_TIME = 4 * FOREVER


@struct
class EventsState(Counter):
    log: EventLog  # the same table as `keys`
    items: ExpiringIdTable
    event_ids: ExpiringPairTable  # by (key, event id): when it was counted. Its form has the event id's type
    aggregates: BlockAggregateCache
    max_events: int


as_events = define_cast(EventsState)


@inline
def get_events_bytes(counter: EventsState) -> int:
    return 8 * counter.log.pool.size + get_table_bytes(counter.items) + get_table_bytes(counter.event_ids)


@inline
def _prefetch_key(log: EventLog, key: int) -> None:
    prefetch(log.heads, key)
    prefetch(log.orders, key)
    prefetch(log.newest, key)


@inline
def _prefetch_last_row(log: EventLog, key: int) -> None:
    if key >= 0:
        end = log.heads[key].start + ROW_WORDS * log.heads[key].used
        prefetch(log.pool.words, end - ROW_WORDS)
        prefetch(log.pool.words, end + LINKS)


@subroutine
def locate_keyed_events(
    counter: EventsState, batch: EventBatch, first: int, stop: int, has_labels: bool
) -> None:
    find_ids(counter.log, batch.ids, first, stop, batch.id_slots, batch.probes)
    if has_labels:
        find_ids(counter.items, batch.labels, first, stop, batch.label_slots, batch.probes)
    for index in range(first, stop):
        _prefetch_key(counter.log, batch.id_slots[index])
    for index in range(first, stop):
        _prefetch_last_row(counter.log, batch.id_slots[index])


@inline
def find_event_id(counter: EventsState, batch: EventBatch, index: int) -> int:
    return find_pair(counter.event_ids, join_pair(counter.event_ids, batch.ids, batch.event_ids, index, True))


@subroutine
def find_event_id_time(counter: EventsState, batch: EventBatch, index: int) -> int:
    """Returns when the key counted this event id, or NEVER."""
    return get_newest(counter.event_ids, find_event_id(counter, batch, index))


@inline
def is_ambiguous(counter: EventsState, event_id: int) -> bool:
    return bool(counter.event_ids.forms[event_id] == AMBIGUOUS)


@inline
def get_value_bits(batch: EventBatch, index: int) -> int:
    return batch.values.words[index] if batch.values.forms[index] != ABSENT else NO_VALUE


@inline
def admit_event(counter: EventsState, batch: EventBatch, key: int, horizon: int, budget: WorkBudget) -> int:
    """Returns 0, the status that refuses one more event of `key`, or STOPPED."""
    if batch.memory_level == MEMORY_EXHAUSTED:
        return event_status.NO_MEMORY
    if key >= 0 and counter.log.heads[key].used >= counter.max_events:
        live_count = count_rows_within_budget(counter.log, key, horizon, _NO_ROW_TIME, budget)
        if live_count == STOPPED or live_count >= counter.max_events:
            return STOPPED if live_count == STOPPED else event_status.TOO_MANY_EVENTS
    return 0


@inline
def store_keyed_event(
    counter: EventsState, batch: EventBatch, index: int, key: int, time: int, horizon: int, budget: WorkBudget
) -> int:
    log, has_event_id = counter.log, batch.event_ids.forms[index] != ABSENT
    if has_event_id and find_event_id_time(counter, batch, index) >= horizon:
        return event_status.IGNORED
    status = admit_event(counter, batch, key, horizon, budget)
    if status:
        return status
    # All but the last step can be repeated after a stop.
    key, item, event_id = touch_key(log, batch.ids, index, key, time, horizon), -1, -1
    if batch.labels.forms[index] != ABSENT:
        item = touch_id(counter.items, batch.labels, index, batch.label_slots[index], time, horizon)
    if has_event_id:
        event_id = insert_pair(
            counter.event_ids, join_pair(counter.event_ids, batch.ids, batch.event_ids, index, True)
        )
    if min(key, min(item, event_id)) == STOPPED:
        return STOPPED
    if not append_row(
        log, key, time, get_value_bits(batch, index), pack_links(item, event_id), horizon, budget
    ):
        return STOPPED
    if has_event_id:
        counter.event_ids.newest[event_id] = time
        counter.event_ids.forms[event_id] = TEXT | batch.event_ids.forms[index] & TYPE_MASK
    return 0


@subroutine
def count_events(counter: EventsState, key_slots: I32, start: int, end: int, budget: WorkBudget) -> int:
    if not reserve_seen_bits(counter, counter.log.size):
        return STOPPED
    total = 0
    for index in range(len(key_slots)):
        if total != STOPPED and key_slots[index] >= 0 and set_bit(counter.seen, key_slots[index]):
            count = count_rows_within_budget(counter.log, key_slots[index], start, end, budget)
            total = STOPPED if count == STOPPED else total + count
    for index in range(len(key_slots)):
        counter.seen[max(key_slots[index], 0) >> 6] = 0
    return total


@subroutine
def find_last_event(counter: EventsState, key: int, now: int, budget: WorkBudget) -> int:
    """Returns the time of the key's newest event up to `now`, NEVER or STOPPED."""
    log = counter.log
    if key < 0 or log.newest[key] <= now:
        return get_newest(log, key)
    if not sort_rows(log, key, budget):
        return STOPPED
    count = find_first_row(get_rows(log, key), log.heads[key].used, now + 1)
    return get_rows(log, key)[ROW_WORDS * (count - 1)] if count else NEVER


@inline
def _copy_stats(source: WindowStats, target: WindowStats) -> None:
    target.count, target.value_count, target.distinct = source.count, source.value_count, source.distinct
    target.sum, target.min, target.max, target.changes = source.sum, source.min, source.max, source.changes


@inline
def prepare_rows(counter: EventsState, key: int, budget: WorkBudget) -> bool:
    """Provides what `aggregate_rows` needs for `key`, which may be unknown. Returns False if the caller has to stop."""
    counter.aggregates.needed_item_count = counter.items.size
    return key < 0 or (
        len(counter.aggregates.item_marks) >= counter.items.size and sort_rows(counter.log, key, budget)
    )


@kernel
def sort_key_rows(counter: EventsState, key: int, budget: WorkBudget) -> int:
    return 0 if sort_rows(counter.log, key, budget) else STOPPED


@subroutine
def compute_stats(
    counter: EventsState, key: int, now: int, has_pending: bool, windows: WindowStatsArray, budget: WorkBudget
) -> bool:
    """Fills in each of `windows`, which end at `now`. Returns False if the caller has to stop."""
    if not prepare_rows(counter, key, budget):
        return False
    cache, rows = counter.aggregates, get_rows_if_known(counter.log, key)
    cache.pending_position = stop = find_first_row(rows, len(rows) // ROW_WORDS, now + 1)
    for index in range(len(windows)):
        first = find_first_row(rows, stop, now - windows[index].window)
        if index and windows[index - 1].count == stop - first + has_pending:  # the same rows
            _copy_stats(windows[index - 1], windows[index])
        elif not aggregate_rows(cache, counter.log, key, first, stop, has_pending, windows[index], budget):
            return False
    return True
