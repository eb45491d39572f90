"""The compiled queries of `buckets` and `sketch` counters. A window is the union of some cells."""

from footfall_protocol.times import NEVER
from footfall_server.counters.bucketed import ultraloglog, user_sets
from footfall_server.counters.bucketed.cell_table import (
    DENSE,
    EVERYONE,
    estimate_read_ns,
)
from footfall_server.counters.bucketed.group_unions import open_unions
from footfall_server.counters.bucketed.last_seen_index import (
    count_recent_users,
    get_newest_bucket,
)
from footfall_server.counters.bucketed.state import (
    HISTOGRAM_WORDS,
    BucketedState,
    get_user_bitset,
    select_range,
)
from footfall_server.counters.bucketed.ultraloglog import HISTOGRAM_LENGTH, SketchUnion
from footfall_server.counters.bucketed.union_cache import (
    STALE,
    UnionCache,
    add_to_hash_set,
    create_body,
    get_body,
    get_hash_set_capacity,
    open_entry,
    refill_credit,
)
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.group_cache import NO_ENTRY, as_group_entry
from footfall_server.counters.kind_spec import SKETCH
from footfall_server.counters.time_policy import get_horizon, get_now
from footfall_server.native.arrays import I32, view_as_i32, view_as_u8
from footfall_server.native.intrinsics import copy_elements, round_up_to_power_of_two
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import get_bit
from footfall_server.structures.id_hash_index import confirm_slot


@inline
def _build_sketch_body(cache: UnionCache, index: int, union: SketchUnion) -> bool:
    if union.count != DENSE:
        if not create_body(cache, index, get_hash_set_capacity(union.count), False):
            return False
        for position in range(union.count):
            add_to_hash_set(cache, index, union.hashes[position])
        return True
    if not create_body(
        cache, index, round_up_to_power_of_two(HISTOGRAM_WORDS + len(union.registers) // 8), True
    ):
        return False
    body = get_body(cache, index)
    copy_elements(union.histograms, 0, view_as_i32(body), 0, HISTOGRAM_LENGTH)
    copy_elements(union.registers, 0, view_as_u8(body), 8 * HISTOGRAM_WORDS, len(union.registers))
    return True


@inline
def _build_exact_body(counter: BucketedState, index: int, selection: I32, count: int) -> bool:
    cache, cells = counter.unions, counter.cells
    dense_words = round_up_to_power_of_two(len(get_user_bitset(counter)))
    is_dense = get_hash_set_capacity(count) >= dense_words
    for position in range(len(selection)):
        is_dense |= cells.heads[selection[position]].used == DENSE
    if not create_body(cache, index, dense_words if is_dense else get_hash_set_capacity(count), is_dense):
        return False
    if is_dense:
        user_sets.add_to_union(get_body(cache, index), cells, selection, counter.forgotten)
        return True
    for position in range(len(selection)):
        slots = user_sets.get_sparse_slots(cells, selection[position])
        for row in range(len(slots)):
            if not get_bit(counter.forgotten, slots[row]):
                add_to_hash_set(cache, index, slots[row])
    return True


@subroutine
def _count_range(
    counter: BucketedState,
    key_slots: I32,
    has_keys: bool,
    first: int,
    stop: int,
    entry: int,
    budget: WorkBudget,
) -> int:
    """Counts the union of the buckets from `first` to `stop`, and fills the cached union `entry` unless that is -1."""
    cell_count = select_range(counter, key_slots, has_keys, first, stop, budget)
    if cell_count == STOPPED:
        return STOPPED
    cache, selection = counter.unions, counter.cells.selection[:cell_count]
    cost_ns, needs_body = (
        estimate_read_ns(counter.cells, selection),
        entry >= 0 and cache.entries[entry].needs_body,
    )
    if not spend_budget(budget, cost_ns * (1 + 2 * needs_body)):
        return STOPPED
    if counter.kind == SKETCH:
        count = ultraloglog.count_union(counter.cells, selection, counter.scratch_union)
        if needs_body and not _build_sketch_body(cache, entry, counter.scratch_union):
            return STOPPED
    else:
        count = user_sets.count_union(counter.cells, selection, get_user_bitset(counter), counter.forgotten)
        if needs_body and not _build_exact_body(counter, entry, selection, count):
            return STOPPED
    if entry >= 0:
        cache.entries[entry].count, cache.entries[entry].rebuild_ns = count, cost_ns
    return count


@subroutine
def _count_key_group(
    counter: BucketedState, key_slots: I32, first: int, stop: int, budget: WorkBudget
) -> int:
    address, cell_count = open_unions(counter, key_slots, key_slots[:0], 1, (first, stop), budget)
    if address != NO_ENTRY:
        return STOPPED if address == STOPPED else as_group_entry(address).counts[0]
    selection = counter.cells.selection[:cell_count]
    if not spend_budget(budget, estimate_read_ns(counter.cells, selection)):
        return STOPPED
    return user_sets.count_union(counter.cells, selection, get_user_bitset(counter), counter.forgotten)


@subroutine
def count_bucketed(
    counter: BucketedState, key_slots: I32, has_keys: bool, start: int, end: int, budget: WorkBudget
) -> int:
    policy, cache = counter.policy, counter.unions
    first, stop = start // policy.bucket, end // policy.bucket
    if counter.kind != SKETCH and not has_keys and end > policy.newest:
        if not spend_budget(budget, stop - first):
            return STOPPED
        return count_recent_users(counter.users, first, policy.newest // policy.bucket)
    if counter.kind != SKETCH and len(key_slots) > 1:
        return _count_key_group(counter, key_slots, first, stop, budget)
    if has_keys and (len(key_slots) != 1 or key_slots[0] < 0):
        return _count_range(counter, key_slots, True, first, stop, -1, budget)
    index = open_entry(cache, key_slots[0] + 1 if has_keys else EVERYONE, first, stop)
    if index == STOPPED:
        return STOPPED
    entry = cache.entries[index]
    if entry.count == STALE and cache.bodies[index].used == DENSE:
        if not spend_budget(budget, 10_000):
            return STOPPED
        entry.count = ultraloglog.estimate_from_histogram(
            counter.scratch_union, view_as_i32(get_body(cache, index))
        )
    elif (
        entry.count == STALE
        and _count_range(counter, key_slots, has_keys, first, stop, index, budget) == STOPPED
    ):
        return STOPPED
    refill_credit(entry)
    return int(entry.count)


@subroutine
def find_bucketed_last_seen(
    counter: BucketedState,
    batch: EventBatch,
    index: int,
    key_slots: I32,
    has_keys: bool,
    now: int,
    budget: WorkBudget,
) -> int:
    """Returns the start of the user's newest bucket up to `now`, NEVER or STOPPED."""
    policy, cells = counter.policy, counter.cells
    user = confirm_slot(counter.users, batch.ids, batch.id_slots, index)
    newest = get_newest_bucket(counter.users, user) if user >= 0 else NEVER
    first, last = (
        get_horizon(policy, now) // policy.bucket,
        min(newest, get_now(policy, now) // policy.bucket),
    )
    if last == newest and last >= first and not has_keys:
        return newest * policy.bucket
    bucket_count = 1
    while last >= first:  # backwards in doubling steps, since the answer is usually near the end
        cell_count = select_range(
            counter, key_slots, has_keys, max(first, last - bucket_count + 1), last + 1, budget
        )
        if cell_count == STOPPED or not spend_budget(
            budget, estimate_read_ns(cells, cells.selection[:cell_count]) // 8
        ):
            return STOPPED
        found = NEVER
        for position in range(cell_count):
            cell = cells.selection[position]
            if cells.buckets[cell] > found and user_sets.contains_slot(cells, cell, user):
                found = cells.buckets[cell]
        if found != NEVER:
            return found * policy.bucket
        last, bucket_count = last - bucket_count, 2 * bucket_count
    return NEVER
