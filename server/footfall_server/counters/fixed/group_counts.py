"""Counts the distinct users of groups of keys of a `fixed` counter.

A cache entry has a bit for each pair that its counts include, and the change log has the pairs that have entered or
left the window.
"""

from footfall_server.counters.base import reserve_seen_bits
from footfall_server.counters.fixed.key_membership import (
    LINK_NS,
    KeyMembership,
    count_chained_pairs,
    get_first_link,
    get_key_number,
    mark_members,
    update_live_counts,
)
from footfall_server.counters.fixed.state import FixedState
from footfall_server.counters.group_cache import (
    ENTRY_NS,
    NO_ENTRY,
    GroupEntry,
    as_group_entry,
    create_entry,
    find_entry,
    get_key_group,
    reserve_scratch,
)
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import clear_array, copy_elements, prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import get_bit, set_bit
from footfall_server.structures.change_log import NO_POSITION, get_change, has_changes_from

_SCAN_NS, _CHAIN_NS, _CHANGE_NS = 1, 15, 150
_LINKS_PER_CHANGE = 16  # on average; beyond that a new count is quicker
_SCANNED_PAIRS_MAX = 1024  # at a time
_LOW_HALF = 0xFFFFFFFF


@inline
def _get_live_group(counter: FixedState, entry: GroupEntry, start: int, pair: int) -> int:
    """Returns -1 unless the pair is live and in a group."""
    group = entry.groups[counter.pairs.words[pair] >> 32]
    return group if group >= 0 and counter.timestamps.times[counter.pairs.ticks[pair]] >= start else -1


@inline
def _include_pair(counter: FixedState, entry: GroupEntry, start: int, members: I32, pair: int) -> None:
    """Lists the user of a live pair in their group's part of `members`, or if that is empty, counts them."""
    group, user = _get_live_group(counter, entry, start, pair), counter.pairs.words[pair] & _LOW_HALF
    if group < 0:
        return
    set_bit(entry.bits, pair)
    if len(members):
        members[entry.counts[group]] = user
        entry.counts[group] += 1
    else:
        entry.counts[0] += set_bit(counter.seen, user)


@subroutine
def _scan_pairs(counter: FixedState, entry: GroupEntry, start: int, members: I32, selected: I32) -> None:
    pairs = counter.pairs
    for first in range(0, pairs.size, _SCANNED_PAIRS_MAX):
        count = 0
        for pair in range(first, min(first + _SCANNED_PAIRS_MAX, pairs.size)):
            selected[count] = pair  # no branch, because whether a key is in a group is unpredictable
            count += entry.groups[pairs.words[pair] >> 32] >= 0
        for index in range(count):
            _include_pair(counter, entry, start, members, selected[index])


@subroutine
def _follow_chains(counter: FixedState, entry: GroupEntry, start: int, members: I32, links: I32) -> None:
    """Follows all the chains of `links` in lockstep, so that their cache misses overlap."""
    pairs, chain_count = counter.pairs, len(links)
    while chain_count:
        remaining_count = 0
        for index in range(chain_count):
            ahead = links[min(index + 8, chain_count - 1)]
            prefetch(pairs.words, ahead)
            prefetch(pairs.ticks, ahead)
            prefetch(pairs.next_of_key, ahead)
            pair = links[index] - 1
            if pair >= 0:
                _include_pair(counter, entry, start, members, pair)
                links[remaining_count] = pairs.next_of_key[pair]
                remaining_count += 1
        chain_count = remaining_count


@inline
def _count_distinct(members: I32, seen: I64, counts: I64) -> None:
    """Replaces the end of each group's part of `members`, in `counts`, with its number of distinct users."""
    first = 0
    for group in range(len(counts)):
        users, first, counts[group] = members[first : counts[group]], counts[group], 0
        for index in range(len(users)):
            counts[group] += set_bit(seen, users[index])
        if 8 * len(users) > len(seen):
            clear_array(seen)
            continue
        for index in range(len(users)):
            seen[users[index] >> 6] = 0


@inline
def _locate_members(pairs: KeyMembership, key_slots: I32, key_groups: I32, starts: I64) -> int:
    """Sets the zeroed `starts` to the offset of each group's live pairs in a list of all. Returns its length."""
    for index in range(len(key_groups)):
        starts[get_key_group(key_groups, index)] += pairs.live_counts[get_key_number(pairs, key_slots[index])]
    length = 0
    for group in range(len(starts)):
        starts[group], length = length, length + starts[group]
    return length


@subroutine
def _rebuild_entry(
    counter: FixedState, entry: GroupEntry, key_slots: I32, key_groups: I32, start: int, budget: WorkBudget
) -> bool:
    """Returns False if the caller has to stop."""
    pairs, cache, seen = counter.pairs, counter.group_cache, counter.seen[: counter.users.size // 64 + 1]
    entry.log_position, pair_count = NO_POSITION, count_chained_pairs(pairs, key_slots)
    clear_array(entry.counts)
    member_count = _locate_members(pairs, key_slots, key_groups, entry.counts)
    if not (
        reserve_scratch(cache, member_count + max(len(key_slots), _SCANNED_PAIRS_MAX))
        and spend_budget(
            budget, min(_CHAIN_NS * pair_count, _SCAN_NS * pairs.size) + 8 * pair_count + entry.row_words
        )
    ):
        return False
    clear_array(entry.bits)
    members, scratch = cache.scratch[:member_count], cache.scratch[member_count:]
    if _CHAIN_NS * pair_count < _SCAN_NS * pairs.size:
        for index in range(len(key_slots)):
            scratch[index] = pairs.first_of_key[get_key_number(pairs, key_slots[index])]
        _follow_chains(counter, entry, start, members, scratch[: len(key_slots)])
    else:
        _scan_pairs(counter, entry, start, members, scratch)
    if member_count:
        _count_distinct(members, seen, entry.counts)
    else:
        clear_array(seen)
    return True


@subroutine
def _apply_changes(counter: FixedState, entry: GroupEntry, start: int) -> bool:
    """Returns False if users with very many pairs make that too slow."""
    pairs, log = counter.pairs, counter.pairs.change_log
    remaining_links = 1000 + _LINKS_PER_CHANGE * (log.position - entry.log_position)
    for position in range(entry.log_position, log.position):
        pair = get_change(log, position)
        difference = int(_get_live_group(counter, entry, start, pair) >= 0) - get_bit(entry.bits, pair)
        if difference == 0:
            continue
        entry.bits[pair >> 6] ^= 1 << (pair & 63)
        group, link = (
            entry.groups[pairs.words[pair] >> 32],
            get_first_link(pairs, pairs.words[pair] & _LOW_HALF),
        )
        while link:
            other = link - 1
            if (
                other != pair
                and get_bit(entry.bits, other)
                and entry.groups[pairs.words[other] >> 32] == group
            ):
                break
            link, remaining_links = pairs.next_of_user[other], remaining_links - 1
        if remaining_links < 0:
            return False
        entry.counts[group] += 0 if link else difference
    return True


@inline
def _update_entry(
    counter: FixedState, entry: GroupEntry, key_slots: I32, key_groups: I32, start: int, budget: WorkBudget
) -> bool:
    """Returns False if the caller has to stop."""
    pairs, log = counter.pairs, counter.pairs.change_log
    if not update_live_counts(pairs, counter.timestamps.times, start, counter.policy.window, budget):
        return False
    is_logged = has_changes_from(log, entry.log_position)
    if is_logged and not spend_budget(budget, _CHANGE_NS * (log.position - entry.log_position)):
        return False
    is_updated = is_logged and _apply_changes(counter, entry, start)
    if not (is_updated or _rebuild_entry(counter, entry, key_slots, key_groups, start, budget)):
        return False
    entry.log_position = log.position
    return True


@kernel
def count_fixed_groups(
    counter: FixedState, key_slots: I32, key_groups: I32, start: int, counts: I64, budget: WorkBudget
) -> int:
    """Sets `counts`, by group. Returns the first group's count, or STOPPED.

    `key_slots` are distinct. If they are all one group, `key_groups` and `counts` may be empty.
    """
    pairs, cache, group_count = counter.pairs, counter.group_cache, max(len(counts), 1)
    if not reserve_seen_bits(counter, counter.users.size):
        return STOPPED
    seen, row_words = counter.seen[: counter.users.size // 64 + 1], pairs.size // 64 + 1
    address = find_entry(cache, counter.keys, key_slots, key_groups, group_count, (0, 0), row_words)
    if address == NO_ENTRY:
        cost_ns = (
            ENTRY_NS if len(counts) else LINK_NS * count_chained_pairs(pairs, key_slots) + len(seen) // 4
        )
        address = create_entry(
            cache, counter.keys, key_slots, key_groups, group_count, (0, 0), row_words, cost_ns
        )
    if address == NO_ENTRY:
        count = mark_members(pairs, key_slots, counter.timestamps.times, start, seen, budget)
        if count > 0:
            clear_array(seen)
        return count
    entry = as_group_entry(address)
    if address == STOPPED or not _update_entry(counter, entry, key_slots, key_groups, start, budget):
        return STOPPED
    copy_elements(entry.counts, 0, counts, 0, len(counts))
    return int(entry.counts[0])
