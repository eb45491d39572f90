"""The state of `buckets` and `sketch` counters, and their compiled writes."""

from footfall_protocol.times import NEVER
from footfall_server.counters import event_status
from footfall_server.counters.base import Counter, reserve_seen_bits
from footfall_server.counters.bucketed import ultraloglog, user_sets
from footfall_server.counters.bucketed.cell_table import (
    DENSE,
    EVERYONE,
    CellTable,
    open_cell,
    pack_cell_key,
    select_cells,
)
from footfall_server.counters.bucketed.last_seen_index import (
    LastSeenIndex,
    get_index_bytes,
    get_newest_bucket,
    prefetch_code,
    prepare_bucket,
    raise_newest_bucket,
)
from footfall_server.counters.bucketed.ultraloglog import HISTOGRAM_LENGTH, SketchUnion
from footfall_server.counters.bucketed.union_cache import (
    STALE,
    UnionCache,
    add_to_hash_set,
    drop_body,
    get_body,
    get_first_link,
    remove_entry,
)
from footfall_server.counters.event_batch import MEMORY_AVAILABLE, MEMORY_EXHAUSTED, EventBatch
from footfall_server.counters.key_table import touch_key
from footfall_server.counters.kind_spec import SKETCH
from footfall_server.native.arrays import I32, I64, view_as_i32, view_as_i64, view_as_u8
from footfall_server.native.intrinsics import prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import define_cast, struct
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import get_bit, set_bit
from footfall_server.structures.change_log import append_change
from footfall_server.structures.id_column import ABSENT, SIGNED, STABLE_SEED, hash_id
from footfall_server.structures.id_hash_index import confirm_slot, find_ids, get_table_bytes, insert_id

HISTOGRAM_WORDS = HISTOGRAM_LENGTH // 2  # at the start of a sketch's dense body


@struct
class BucketedState(Counter):
    cells: CellTable
    unions: UnionCache
    # The bucket of the last event, and its cell of everyone, or -1.
    last_bucket: int
    last_bucket_start: int
    last_cell: int
    # Only for `buckets`.
    users: LastSeenIndex
    forgotten: I64  # a bitset of slots that the cells may still hold
    needs_erasure: bool
    # Only for `sketch`.
    scratch_union: SketchUnion


as_bucketed = define_cast(BucketedState)


@inline
def get_bucketed_bytes(counter: BucketedState) -> int:
    cell_bytes = get_table_bytes(counter.cells) + 8 * counter.cells.pool.size
    if counter.kind == SKETCH:
        return cell_bytes + 2 * len(counter.scratch_union.registers)
    return cell_bytes + get_index_bytes(counter.users) + 8 * len(counter.forgotten) + counter.users.size // 8


@inline
def _get_bucket(counter: BucketedState, time: int) -> int:
    if not 0 <= time - counter.last_bucket_start < counter.policy.bucket:
        counter.last_bucket, counter.last_cell = time // counter.policy.bucket, -1
        counter.last_bucket_start = counter.last_bucket * counter.policy.bucket
    return counter.last_bucket


@inline
def get_user_bitset(counter: BucketedState) -> I64:
    return counter.seen[: counter.users.size // 64 + 1]


@kernel
def select_range(
    counter: BucketedState,
    key_slots: I32,
    has_keys: bool,
    first_bucket: int,
    stop_bucket: int,
    budget: WorkBudget,
) -> int:
    """As `select_cells`. It also provides the bitset that counting those cells needs."""
    if not reserve_seen_bits(
        counter, max(counter.keys.size + 1, 0 if counter.kind == SKETCH else counter.users.size)
    ):
        return STOPPED
    stop_bucket = min(stop_bucket, counter.policy.newest // counter.policy.bucket + 1)
    seen = counter.seen[: (counter.keys.size + 1) // 64 + 1]
    return select_cells(counter.cells, key_slots, has_keys, first_bucket, stop_bucket, seen, budget)


@subroutine
def locate_bucketed_events(
    counter: BucketedState, batch: EventBatch, first: int, stop: int, has_labels: bool
) -> None:
    cells = counter.cells
    if counter.kind != SKETCH:
        find_ids(counter.users, batch.ids, first, stop, batch.id_slots, batch.probes)
        for index in range(first, min(first + 16, stop)):
            prefetch_code(counter.users, batch.id_slots[index])
    if not has_labels:
        return
    for index in range(first, stop):
        status, time = batch.times.forms[index], batch.times.words[index]
        batch.pairs.forms[index] = ABSENT
        if batch.label_slots[index] >= 0 and status <= event_status.AGED:
            bucket = _get_bucket(counter, batch.stamp - time if status == event_status.AGED else time)
            batch.pairs.words[index] = pack_cell_key(batch.label_slots[index] + 1, bucket)
            batch.pairs.forms[index] = SIGNED
    find_ids(cells, batch.pairs, first, stop, batch.pair_slots, batch.probes)
    for index in range(first, stop):
        prefetch(cells.heads, batch.pair_slots[index])
        prefetch(cells.buckets, batch.pair_slots[index])
        prefetch(cells.change_times, batch.pair_slots[index])


@inline
def prefetch_member(counter: BucketedState, slot: int) -> None:
    """For the cell that was written last, if it is a bitset."""
    head = counter.cells.heads[counter.last_cell]
    prefetch(counter.cells.pool.words, head.start + (slot >> 6) * (head.used == DENSE))


@inline
def _update_union(counter: BucketedState, index: int, member: int) -> bool:
    """Adds a slot or a hash to the body of a cached union. Returns False if it cannot."""
    cache = counter.unions
    entry, head, body = cache.entries[index], cache.bodies[index], get_body(cache, index)
    if head.used != DENSE:
        is_added = head.capacity > 0 and add_to_hash_set(cache, index, member)
        entry.count = head.used
        return is_added and (counter.kind != SKETCH or head.used <= len(counter.scratch_union.hashes))
    if counter.kind != SKETCH:
        entry.count += set_bit(body, member) if member >> 6 < len(body) else 0
        return member >> 6 < len(body)
    registers, histogram = view_as_u8(body[HISTOGRAM_WORDS:]), view_as_i32(body)
    old, new = ultraloglog.update_register(registers, member, counter.scratch_union.precision)
    if old != new:
        histogram[old], histogram[new], entry.count = histogram[old] - 1, histogram[new] + 1, STALE
    return True


@subroutine
def _update_unions(counter: BucketedState, key_number: int, bucket: int, member: int) -> None:
    cache = counter.unions
    link = get_first_link(cache, key_number)
    while link:
        index = link - 1
        entry = cache.entries[index]
        link, entry.credit = entry.next_link, entry.credit - 1
        if entry.credit < 0:
            remove_entry(cache, key_number, index)
        elif entry.first_bucket <= bucket < entry.stop_bucket and not _update_union(counter, index, member):
            drop_body(cache, index)


@subroutine
def _refit_and_insert(counter: BucketedState, cell: int, slot: int, budget: WorkBudget) -> int:
    if not reserve_seen_bits(counter, counter.users.size):
        return STOPPED
    if not user_sets.refit_cell(counter.cells, cell, get_user_bitset(counter), budget):
        return STOPPED
    return user_sets.insert_slot(counter.cells, cell, slot)


@inline
def _insert_member(
    counter: BucketedState,
    cell: int,
    key_number: int,
    bucket: int,
    member: int,
    is_sketch: bool,
    budget: WorkBudget,
) -> int:
    """Returns the cell, or STOPPED. `cell` is negative if it has not been found."""
    cell = open_cell(counter.cells, cell, key_number, bucket, counter.change_time)
    if cell == STOPPED:
        return STOPPED
    if is_sketch:
        is_changed = ultraloglog.insert_hash(counter.cells, cell, member, counter.scratch_union)
    else:
        is_changed = user_sets.insert_slot(counter.cells, cell, member)
        if is_changed == STOPPED:
            is_changed = _refit_and_insert(counter, cell, member, budget)
    if is_changed == STOPPED:
        return STOPPED
    if get_first_link(counter.unions, key_number) and is_changed:
        _update_unions(counter, key_number, bucket, member)
    if key_number != EVERYONE and is_changed and not is_sketch:
        append_change(counter.group_cache.log, cell << 32 | member)
    return cell


@subroutine
def _exceeds_memory(counter: BucketedState, batch: EventBatch, index: int, bucket: int, horizon: int) -> bool:
    is_exhausted, has_key = batch.memory_level == MEMORY_EXHAUSTED, batch.labels.forms[index] != ABSENT
    if counter.kind == SKETCH:  # without keys, its size does not depend on the events
        return is_exhausted and has_key
    user = confirm_slot(counter.users, batch.ids, batch.id_slots, index)
    newest = get_newest_bucket(counter.users, user) if user >= 0 else NEVER
    return newest < horizon // counter.policy.bucket or (is_exhausted and (has_key or newest != bucket))


@inline
def _store_user(counter: BucketedState, batch: EventBatch, index: int, bucket: int, horizon: int) -> int:
    """Returns the user's slot, or STOPPED."""
    users, user = counter.users, batch.id_slots[index]
    prefetch_code(users, batch.id_slots[min(index + 16, len(batch.id_slots) - 1)])
    if not prepare_bucket(users, bucket, horizon, counter.policy.bucket):
        return STOPPED
    if user < 0:
        user = insert_id(users, batch.ids.words[index], batch.ids.forms[index], batch.ids.text)
        if user == STOPPED:
            return STOPPED
    old_bucket = get_newest_bucket(users, user)
    if old_bucket < users.first_bucket:
        if get_bit(counter.forgotten, user):
            counter.needs_erasure = True
            return STOPPED
        users.forms[user] = batch.ids.forms[index]  # an expired id takes its new type
    raise_newest_bucket(users, user, old_bucket, bucket)
    return int(user)


@inline
def store_bucketed_event(
    counter: BucketedState,
    is_plain: bool,
    batch: EventBatch,
    index: int,
    key_slot: int,
    time: int,
    horizon: int,
    is_sketch: bool,
    budget: WorkBudget,
) -> int:
    bucket = _get_bucket(counter, time)
    is_short_of_memory = not is_plain and batch.memory_level != MEMORY_AVAILABLE
    if is_short_of_memory and _exceeds_memory(counter, batch, index, bucket, horizon):
        return event_status.NO_MEMORY
    if is_sketch:
        member = hash_id(batch.ids.words[index], batch.ids.forms[index], batch.ids.text, STABLE_SEED)
    else:
        member = _store_user(counter, batch, index, bucket, horizon)
        if member == STOPPED:
            return STOPPED
    counter.last_cell = _insert_member(
        counter, counter.last_cell, EVERYONE, bucket, member, is_sketch, budget
    )
    if counter.last_cell == STOPPED:
        return STOPPED
    if is_plain or batch.labels.forms[index] == ABSENT:
        return 0
    key_slot = touch_key(counter.keys, batch.labels, index, key_slot, time, horizon)
    if key_slot == STOPPED:
        return STOPPED
    cell = _insert_member(counter, batch.pair_slots[index], key_slot + 1, bucket, member, is_sketch, budget)
    return STOPPED if cell == STOPPED else 0


@subroutine
def store_sketch_cell(
    counter: BucketedState,
    batch: EventBatch,
    index: int,
    key_slot: int,
    time: int,
    horizon: int,
    budget: WorkBudget,
) -> int:
    """Merges a row of a chunk. Its id is the cell's size, and its value is the cell's start in the chunk's words."""
    if batch.memory_level == MEMORY_EXHAUSTED:
        return event_status.NO_MEMORY
    if not spend_budget(budget, len(counter.scratch_union.registers) // 2):
        return STOPPED
    if batch.labels.forms[index] != ABSENT:
        key_slot = touch_key(counter.keys, batch.labels, index, key_slot, time, horizon)
        if key_slot == STOPPED:
            return STOPPED
    cell = open_cell(counter.cells, -1, key_slot + 1, time // counter.policy.bucket, counter.change_time)
    words = view_as_i64(batch.values.text)[batch.values.words[index] :]
    if cell == STOPPED:
        return STOPPED
    is_merged = ultraloglog.merge_into_cell(
        counter.cells, cell, words, batch.ids.words[index], counter.scratch_union
    )
    return 0 if is_merged else STOPPED
