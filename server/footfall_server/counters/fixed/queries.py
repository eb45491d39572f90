"""The compiled queries of a `fixed` counter."""

from footfall_protocol.times import NEVER
from footfall_server.counters.base import reserve_seen_bits
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.fixed.group_counts import count_fixed_groups
from footfall_server.counters.fixed.key_membership import (
    get_first_link,
    get_key_number,
    mark_members,
    update_live_counts,
)
from footfall_server.counters.fixed.state import FixedState, get_pair_time, get_user_time
from footfall_server.counters.fixed.timestamp_index import count_users
from footfall_server.native.arrays import I32, I64, U8
from footfall_server.native.intrinsics import prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import get_bit, set_bit
from footfall_server.structures.id_hash_index import confirm_slot

_LOOKUP_NS = 40
_LOOKED_UP_KEYS_MAX = 4  # with more, `online` reads each user's own pairs


@kernel
def update_key_counts(counter: FixedState, start: int, budget: WorkBudget) -> int:
    is_done = update_live_counts(
        counter.pairs, counter.timestamps.times, start, counter.policy.window, budget
    )
    return 0 if is_done else STOPPED


@kernel
def mark_users_in_keys(counter: FixedState, key_slots: I32, start: int, bits: I64, budget: WorkBudget) -> int:
    return mark_members(counter.pairs, key_slots, counter.timestamps.times, start, bits, budget)


@subroutine
def count_fixed(counter: FixedState, key_slots: I32, has_keys: bool, start: int, budget: WorkBudget) -> int:
    if not has_keys:
        return count_users(counter.timestamps, start, counter.policy.window, budget)
    if len(key_slots) > 1:
        return count_fixed_groups(counter, key_slots, key_slots[:0], start, counter.seen[:0], budget)
    if len(key_slots) == 0 or key_slots[0] < 0:
        return 0
    is_stopped = update_key_counts(counter, start, budget) == STOPPED
    return STOPPED if is_stopped else counter.pairs.live_counts[get_key_number(counter.pairs, key_slots[0])]


@kernel
def mark_all_users(counter: FixedState, start: int, bits: I64) -> None:
    for user in range(counter.users.size):
        bits[user >> 6] |= int(get_user_time(counter, user) >= start) << (user & 63)


@inline
def _find_time_in_keys(counter: FixedState, user: int, key_slots: I32) -> int:
    time = NEVER
    for index in range(len(key_slots)):
        time = max(time, get_pair_time(counter, key_slots[index], user))
    return time


@subroutine
def find_fixed_last_seen(
    counter: FixedState, batch: EventBatch, index: int, key_slots: I32, has_keys: bool, budget: WorkBudget
) -> int:
    if not spend_budget(budget, _LOOKUP_NS * len(key_slots)):
        return STOPPED
    user = confirm_slot(counter.users, batch.ids, batch.id_slots, index)
    return _find_time_in_keys(counter, user, key_slots) if has_keys else get_user_time(counter, user)


@inline
def _keep_users_in_marked_keys(
    counter: FixedState, user_slots: I32, start: int, results: U8, budget: WorkBudget
) -> bool:
    pairs, times = counter.pairs, counter.timestamps.times
    for index in range(len(user_slots)):
        link, results[index] = get_first_link(pairs, user_slots[index]) if results[index] else 0, 0
        while link and not results[index]:
            if not spend_budget(budget, _LOOKUP_NS):
                return False
            is_selected = get_bit(counter.seen, pairs.words[link - 1] >> 32)
            results[index] = is_selected & int(times[pairs.ticks[link - 1]] >= start)
            link = pairs.next_of_user[link - 1]
    return True


@subroutine
def mark_online_fixed(
    counter: FixedState,
    user_slots: I32,
    key_slots: I32,
    has_keys: bool,
    start: int,
    results: U8,
    budget: WorkBudget,
) -> bool:
    """Sets each of `results` to 1 or 0. Returns False if the caller has to stop, and to call it again."""
    for index in range(len(user_slots)):
        prefetch(counter.users.ticks, user_slots[index])
    for index in range(len(user_slots)):
        results[index] = int(get_user_time(counter, user_slots[index]) >= start)
    if not has_keys:
        return True
    if len(key_slots) <= _LOOKED_UP_KEYS_MAX:
        if not spend_budget(budget, _LOOKUP_NS * len(key_slots) * len(user_slots)):
            return False
        for index in range(len(user_slots)):
            if results[index]:
                results[index] = int(_find_time_in_keys(counter, user_slots[index], key_slots) >= start)
        return True
    if not (reserve_seen_bits(counter, counter.keys.size + 1) and spend_budget(budget, 4 * len(key_slots))):
        return False
    for index in range(len(key_slots)):
        if key_slots[index] >= 0:
            set_bit(counter.seen, key_slots[index] + 1)
    is_done = _keep_users_in_marked_keys(counter, user_slots, start, results, budget)
    for index in range(len(key_slots)):
        counter.seen[max(key_slots[index] + 1, 0) >> 6] = 0
    return is_done
