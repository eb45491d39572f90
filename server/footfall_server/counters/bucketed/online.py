"""`online` on a `buckets` counter: each user's newest bucket decides if it can, and otherwise the cells do."""

from footfall_protocol.times import NEVER
from footfall_server.counters.bucketed import user_sets
from footfall_server.counters.bucketed.cell_table import estimate_read_ns, prefetch_cells
from footfall_server.counters.bucketed.group_unions import open_unions
from footfall_server.counters.bucketed.last_seen_index import get_newest_bucket, prefetch_code
from footfall_server.counters.bucketed.state import BucketedState, get_user_bitset, select_range
from footfall_server.counters.group_cache import NO_ENTRY, as_group_entry
from footfall_server.native.arrays import I32, U8
from footfall_server.native.jit import subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import get_bit, set_bit


@subroutine
def mark_online_bucketed(
    counter: BucketedState,
    user_slots: I32,
    key_slots: I32,
    has_keys: bool,
    start: int,
    end: int,
    results: U8,
    budget: WorkBudget,
) -> bool:
    """Sets `results[i]` to whether the user in `user_slots[i]`, which may be negative, is in the range and the keys.

    Returns False if the caller has to stop, and to call it again.
    """
    cells, first, stop = counter.cells, start // counter.policy.bucket, end // counter.policy.bucket
    if not spend_budget(budget, 10 * len(user_slots)):
        return False
    for index in range(min(len(user_slots), 256)):
        prefetch_code(counter.users, user_slots[index])
    needs_cells = False
    for index in range(len(user_slots)):
        newest = get_newest_bucket(counter.users, user_slots[index]) if user_slots[index] >= 0 else NEVER
        results[index] = newest >= first
        needs_cells |= (newest >= first) & (has_keys | (newest >= stop))
    if not needs_cells:
        return True
    if has_keys:
        address, cell_count = open_unions(counter, key_slots, key_slots[:0], 1, (first, stop), budget)
    else:
        address, cell_count = NO_ENTRY, select_range(counter, key_slots, False, first, stop, budget)
    if address == STOPPED or cell_count == STOPPED:
        return False
    if address != NO_ENTRY:
        for index in range(len(user_slots)):
            if results[index]:
                results[index] = get_bit(as_group_entry(address).bits, user_slots[index])
        return True
    selection, unmatched = cells.selection[:cell_count], get_user_bitset(counter)
    if not spend_budget(budget, estimate_read_ns(cells, selection)):
        return False
    for index in range(len(user_slots)):
        if results[index]:
            set_bit(unmatched, user_slots[index])
    for position in range(cell_count):
        prefetch_cells(cells, selection, position)
        user_sets.unmark_members(unmatched, cells, selection[position], user_slots)
    for index in range(len(user_slots)):
        if results[index]:
            results[index] = 1 - get_bit(unmatched, user_slots[index])
    for index in range(len(user_slots)):
        unmatched[max(user_slots[index], 0) >> 6] = 0
    return True
