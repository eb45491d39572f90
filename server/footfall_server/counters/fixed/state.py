"""The state of a `fixed` counter, and its compiled writes."""

from typing import ClassVar

import numpy as np

from footfall_protocol.times import FOREVER, NEVER, SECOND_US
from footfall_server.counters import event_status
from footfall_server.counters.base import Counter
from footfall_server.counters.event_batch import MEMORY_AVAILABLE, MEMORY_EXHAUSTED, EventBatch
from footfall_server.counters.fixed.history import (
    History,
    get_history_bytes,
    is_sample_due,
    move_binned_users,
    take_samples,
)
from footfall_server.counters.fixed.key_membership import (
    NO_KEY,
    KeyMembership,
    end_all_pairs,
    end_pair,
    get_first_link,
    get_membership_bytes,
    open_pair,
    pack_pair,
    set_pair_tick,
    spend_on_chain,
)
from footfall_server.counters.fixed.tagged_leaves import LeaveShapes, add_shapes, split_key, write_subset
from footfall_server.counters.fixed.timestamp_index import TimestampIndex, move_user, open_tick
from footfall_server.counters.key_table import touch_key
from footfall_server.counters.tags.canonical_json import count_tags, has_all_tags
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import copy_elements, prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import define_cast, struct
from footfall_server.native.work_budget import STOPPED, WorkBudget
from footfall_server.structures.expiring_id_table import (
    ExpiringPairTable,
    find_pair,
    get_newest,
    insert_pair,
    join_owner,
    join_pair,
)
from footfall_server.structures.id_column import ABSENT, SIGNED, TEXT, IdColumn
from footfall_server.structures.id_hash_index import (
    confirm_slot,
    find_ids,
    find_integer,
    get_table_bytes,
    insert_id,
)
from footfall_server.structures.id_table import Column, IdTable

WRITE_LOG_LENGTH = 1024

_EVERY_KEY = -1  # as a key number
_TAG_MATCH_NS = 300


@struct
class UserTable(IdTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (Column("ticks", np.int32, "tick"),)
    MAY_BE_NARROW: ClassVar[bool] = True
    ticks: I32


@struct
class FixedState(Counter):
    users: UserTable
    timestamps: TimestampIndex
    pairs: KeyMembership
    leaves: ExpiringPairTable  # when each user last left each key, or all keys
    leave_shapes: LeaveShapes
    newest_leave: int
    history: History
    # For `export`, two words for each second: its last `change_time`, and the oldest time that was written in it.
    write_log: I64
    write_log_size: int


as_fixed = define_cast(FixedState)


@inline
def get_fixed_bytes(counter: FixedState) -> int:
    tables = get_table_bytes(counter.users) + get_table_bytes(counter.leaves)
    return (
        tables
        + get_membership_bytes(counter.pairs)
        + 12 * counter.timestamps.size
        + get_history_bytes(counter.history)
    )


@subroutine
def locate_fixed_events(
    counter: FixedState, batch: EventBatch, first: int, stop: int, has_labels: bool
) -> None:
    find_ids(counter.users, batch.ids, first, stop, batch.id_slots, batch.probes)
    if has_labels or counter.pairs.size:
        for index in range(first, stop):
            user, key_slot = batch.id_slots[index], batch.label_slots[index] if has_labels else -1
            is_known = user >= 0 and (key_slot >= 0 or batch.labels.forms[index] == ABSENT)
            batch.pairs.words[index] = pack_pair(key_slot + 1, user)
            batch.pairs.forms[index] = SIGNED if is_known else ABSENT
            prefetch(counter.pairs.first_of_user, user)
        find_ids(counter.pairs, batch.pairs, first, stop, batch.pair_slots, batch.probes)
        for index in range(first, stop):
            prefetch(counter.pairs.ticks, batch.pair_slots[index])
    else:
        for index in range(first, stop):
            batch.pair_slots[index] = -1
    for index in range(first, min(first + 16, stop)):
        prefetch(counter.users.ticks, batch.id_slots[index])


@subroutine
def log_write(counter: FixedState, oldest_time: int) -> None:
    log, size = counter.write_log, counter.write_log_size
    if size and log[size - 2] // SECOND_US == counter.change_time // SECOND_US:
        oldest_time, size = min(oldest_time, log[size - 1]), size - 2
    elif size == len(log):
        log[3], size = min(log[1], log[3]), size - 2
        copy_elements(log, 2, log, 0, size)
    log[size], log[size + 1], counter.write_log_size = counter.change_time, oldest_time, size + 2


@inline
def get_user_time(counter: FixedState, user: int) -> int:
    return counter.timestamps.times[counter.users.ticks[user]] if user >= 0 else NEVER


@subroutine
def get_pair_time(counter: FixedState, key_slot: int, user: int) -> int:
    pair = find_integer(counter.pairs, pack_pair(key_slot + 1, user)) if min(key_slot, user) >= 0 else -1
    return counter.timestamps.times[counter.pairs.ticks[pair]] if pair >= 0 else NEVER


@inline
def _set_user_tick(counter: FixedState, user: int, tick: int) -> None:
    if counter.history.length:
        move_binned_users(counter.history, get_user_time(counter, user), counter.timestamps.times[tick], 1)
    move_user(counter.timestamps, counter.users.ticks[user], tick)
    counter.users.ticks[user] = tick


@inline
def take_due_samples(counter: FixedState, until: int, clock: int, budget: WorkBudget) -> bool:
    """Call it before a change at the time `until`. Returns False if the caller has to stop."""
    return (
        not is_sample_due(counter.history, until)
        or take_samples(counter.history, counter.timestamps, until, clock, budget) != STOPPED
    )


@inline
def _compare_leave(leaves: ExpiringPairTable, word: int, time: int, breaks_tie: bool) -> int:
    slot = find_pair(leaves, word)
    if breaks_tie and get_newest(leaves, slot) == time:
        leaves.newest[slot] = time - 1
    return get_newest(leaves, slot)


@subroutine
def _find_newest_leave(
    counter: FixedState, batch: EventBatch, index: int, time: int, breaks_ties: bool
) -> int:
    """Among the leaves that cover an event. With `breaks_ties`, those at `time` move to just before it."""
    leaves, shapes, newest = counter.leaves, counter.leave_shapes, NEVER
    for has_key in range(2):
        word = join_pair(leaves, batch.ids, batch.labels, index, has_key != 0)
        newest = max(newest, _compare_leave(leaves, word, time, breaks_ties))
    for subset in range(1, split_key(shapes, batch.labels, index) if shapes.is_used else 0):
        key_word = write_subset(shapes, batch.labels.text, subset)
        if key_word:
            word = join_owner(leaves, batch.ids, index, key_word, TEXT, shapes.subset_text)
            newest = max(newest, _compare_leave(leaves, word, time, breaks_ties))
    return newest


@subroutine
def _is_overtaken(counter: FixedState, batch: EventBatch, index: int, time: int) -> bool:
    """Whether the event is a heartbeat from before its user's `leave`."""
    leave_time = _find_newest_leave(counter, batch, index, time, False)
    if leave_time == time:  # once exported, that leave would end this presence in the counter that merges it
        _find_newest_leave(counter, batch, index, time, True)
    return time < leave_time


@subroutine
def _exceeds_memory(counter: FixedState, batch: EventBatch, index: int, key_slot: int, horizon: int) -> bool:
    user = confirm_slot(counter.users, batch.ids, batch.id_slots, index)
    needs_pair = key_slot >= 0 and get_pair_time(counter, key_slot, user) < horizon
    return get_user_time(counter, user) < horizon or (needs_pair and batch.memory_level == MEMORY_EXHAUSTED)


@subroutine
def raise_pair(counter: FixedState, pair: int, key_number: int, user: int, tick: int) -> bool:
    """`pair` is negative if it has not been found. Returns False if the caller has to stop."""
    pairs, times = counter.pairs, counter.timestamps.times
    if pair < 0:
        if counter.users.ticks[user] and not get_first_link(pairs, user):
            pair = open_pair(pairs, NO_KEY, user)
            if pair == STOPPED:
                return False
            set_pair_tick(pairs, pair, counter.users.ticks[user], times)
        pair = open_pair(pairs, key_number, user)
        if pair == STOPPED:
            return False
    if times[pairs.ticks[pair]] < times[tick]:
        set_pair_tick(pairs, pair, tick, times)
    return True


@inline
def store_fixed_event(
    counter: FixedState,
    is_plain: bool,
    batch: EventBatch,
    index: int,
    key_slot: int,
    time: int,
    horizon: int,
    budget: WorkBudget,
) -> int:
    users, user = counter.users, batch.id_slots[index]
    prefetch(users.ticks, batch.id_slots[min(index + 16, len(batch.id_slots) - 1)])
    is_short_of_memory = not is_plain and batch.memory_level != MEMORY_AVAILABLE
    if is_short_of_memory and _exceeds_memory(counter, batch, index, key_slot, horizon):
        return event_status.NO_MEMORY
    if counter.policy.is_event_clock and not take_due_samples(counter, time, time, budget):
        return STOPPED
    if time <= counter.newest_leave and _is_overtaken(counter, batch, index, time):
        return 0
    tick = open_tick(counter.timestamps, time)
    if user < 0:
        user = insert_id(users, batch.ids.words[index], batch.ids.forms[index], batch.ids.text)
    if min(tick, user) == STOPPED:
        return STOPPED
    has_key = not is_plain and batch.labels.forms[index] != ABSENT
    if has_key:
        key_slot = touch_key(counter.keys, batch.labels, index, key_slot, time, horizon)
        if key_slot == STOPPED:
            return STOPPED
    needs_pair = has_key or (counter.pairs.size > 0 and get_first_link(counter.pairs, user) > 0)
    if needs_pair and not raise_pair(counter, batch.pair_slots[index], key_slot + 1, user, tick):
        return STOPPED
    old_time = get_user_time(counter, user)
    if old_time < horizon:
        users.forms[user] = batch.ids.forms[index]  # an expired id takes its new type
    _set_user_tick(
        counter, user, tick if old_time < time else users.ticks[user]
    )  # a branch would be mispredicted
    return 0


@subroutine
def _end_presence(counter: FixedState, user: int, key_number: int, through: int, budget: WorkBudget) -> bool:
    """Returns False if the caller has to stop."""
    tick, pairs, times = counter.users.ticks[user], counter.pairs, counter.timestamps.times
    if key_number != _EVERY_KEY:
        pair = find_integer(pairs, pack_pair(key_number, user))
        if pair >= 0 and times[pairs.ticks[pair]] <= through:
            tick = end_pair(pairs, pair, tick, times, budget)
    elif get_first_link(pairs, user):
        tick = end_all_pairs(pairs, user, through, times, budget)
    elif times[tick] <= through:
        tick = 0
    if tick != STOPPED:
        _set_user_tick(counter, user, tick)
    return bool(tick != STOPPED)


@subroutine
def _scan_matching_pairs(counter: FixedState, user: int, tags: IdColumn, index: int, through: int) -> int:
    """Ends the user's pairs that match `tags[index]`, up to the time `through`. Returns the newest match's time."""
    pairs, keys, times = counter.pairs, counter.keys, counter.timestamps.times
    link, newest_match, newest_tick = get_first_link(pairs, user), NEVER, 0
    if link == 0:
        return NEVER
    while link:
        pair, link = link - 1, pairs.next_of_user[link - 1]
        slot, time = (pairs.words[pair] >> 32) - 1, times[pairs.ticks[pair]]
        if (
            slot >= 0
            and time != NEVER
            and has_all_tags(keys.words[slot], keys.forms[slot], keys.text, tags.words[index], tags.text)
        ):
            newest_match = max(newest_match, time)
            if time <= through:
                set_pair_tick(pairs, pair, 0, times)
        if times[pairs.ticks[pair]] > times[newest_tick]:
            newest_tick = pairs.ticks[pair]
    _set_user_tick(counter, user, newest_tick)
    return newest_match


@subroutine
def store_leave(counter: FixedState, batch: EventBatch, index: int, time: int, budget: WorkBudget) -> int:
    """A key that is a combination of tags covers every combination that has those tags."""
    user, keys = confirm_slot(counter.users, batch.ids, batch.id_slots, index), batch.labels
    has_key, has_tags = (
        keys.forms[index] != ABSENT,
        count_tags(keys.words[index], keys.forms[index], keys.text) > 0,
    )
    key_slot = confirm_slot(counter.keys, keys, batch.label_slots, index) if has_key else -1
    if has_tags and user >= 0:
        if not spend_on_chain(counter.pairs, user, _TAG_MATCH_NS, budget):
            return STOPPED
        last_seen = _scan_matching_pairs(counter, user, keys, index, NEVER)
    else:
        last_seen = get_pair_time(counter, key_slot, user) if has_key else get_user_time(counter, user)
    horizon = counter.policy.horizon
    if time >= horizon and (batch.memory_level == MEMORY_AVAILABLE or last_seen >= horizon):
        slot = insert_pair(counter.leaves, join_pair(counter.leaves, batch.ids, keys, index, True))
        if slot == STOPPED:
            return STOPPED
        counter.leaves.newest[slot] = max(counter.leaves.newest[slot], time)
        counter.newest_leave = max(counter.newest_leave, time)
        if has_tags:
            add_shapes(counter.leave_shapes, keys, index, index + 1)
    if last_seen == NEVER:
        return 0
    # A leave does not move an event clock, but the samples before it include the user, until they expire anyway.
    sampled_until = min(time, last_seen + counter.policy.window)
    if counter.policy.is_event_clock and not take_due_samples(
        counter, sampled_until, counter.policy.clock, budget
    ):
        return STOPPED
    if has_tags:
        _scan_matching_pairs(counter, user, keys, index, time)
        return 0
    return (
        0 if _end_presence(counter, user, key_slot + 1 if has_key else _EVERY_KEY, time, budget) else STOPPED
    )


@kernel
def remove_users(counter: FixedState, user_slots: I32, budget: WorkBudget) -> int:
    for index in range(len(user_slots)):
        if not _end_presence(counter, user_slots[index], _EVERY_KEY, FOREVER, budget):
            return STOPPED
    return 0


@kernel
def remove_keys_of_pairs(counter: FixedState, pair_slots: I32, user_slots: I32, budget: WorkBudget) -> int:
    """Turns the presence of each pair into its user's presence without a key."""
    for index in range(len(pair_slots)):
        if not raise_pair(counter, -1, NO_KEY, user_slots[index], counter.pairs.ticks[pair_slots[index]]):
            return STOPPED
        set_pair_tick(counter.pairs, pair_slots[index], 0, counter.timestamps.times)
    return 0
