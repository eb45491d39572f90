"""The cached unions of groups of keys of a `buckets` counter.

An entry has a bitset of users for each group. The change log has each user that a key's cell has gained. An entry
that is too old for the log reads the cells that have been written since.
"""

from footfall_server.counters.bucketed import user_sets
from footfall_server.counters.bucketed.cell_table import estimate_read_ns, prefetch_cells
from footfall_server.counters.bucketed.state import BucketedState, select_range
from footfall_server.counters.group_cache import (
    ENTRY_NS,
    NO_ENTRY,
    GroupEntry,
    are_rows_affordable,
    as_group_entry,
    create_entry,
    find_entry,
)
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import count_bits, set_bit, subtract_bits
from footfall_server.structures.change_log import get_change, has_changes_from

_CHANGE_NS = 15
_LOW_HALF = 0xFFFFFFFF


@inline
def _get_row(entry: GroupEntry, group: int) -> I64:
    return entry.bits[group * entry.row_words :][: entry.row_words]


@inline
def _apply_changes(counter: BucketedState, entry: GroupEntry, budget: WorkBudget) -> bool:
    cells, log = counter.cells, counter.group_cache.log
    if not spend_budget(budget, _CHANGE_NS * (log.position - entry.log_position)):
        return False
    for position in range(entry.log_position, log.position):
        cell, user = get_change(log, position) >> 32, get_change(log, position) & _LOW_HALF
        group = entry.groups[cells.words[cell] >> 32]
        if group >= 0 and entry.first_bucket <= cells.buckets[cell] < entry.stop_bucket:
            entry.counts[group] += set_bit(_get_row(entry, group), user)
    return True


@subroutine
def _add_written_cells(counter: BucketedState, entry: GroupEntry, selection: I32, budget: WorkBudget) -> bool:
    cells, count = counter.cells, 0
    for index in range(len(selection)):
        selection[count] = selection[index]
        count += cells.change_times[selection[index]] > entry.change_time
    selection = selection[:count]
    if not spend_budget(budget, estimate_read_ns(cells, selection) + 2 * len(entry.bits)):
        return False
    for index in range(count):
        prefetch_cells(cells, selection, index)
        group = entry.groups[cells.words[selection[index]] >> 32]
        user_sets.add_cell(_get_row(entry, group), cells, selection[index])
    for group in range(len(entry.counts)):
        subtract_bits(_get_row(entry, group), counter.forgotten)
        entry.counts[group] = count_bits(_get_row(entry, group))
    return True


@subroutine
def open_unions(
    counter: BucketedState,
    key_slots: I32,
    key_groups: I32,
    group_count: int,
    buckets: tuple[int, int],
    budget: WorkBudget,
) -> tuple[int, int]:
    """Returns the address of an entry that is up to date, NO_ENTRY or STOPPED, for the distinct `key_slots`.

    With NO_ENTRY comes the number of the query's cells, which are in `counter.cells.selection`.
    """
    cache, cells, row_words = counter.group_cache, counter.cells, counter.users.size // 64 + 1
    address = find_entry(cache, counter.keys, key_slots, key_groups, group_count, buckets, row_words)
    if address != NO_ENTRY and has_changes_from(cache.log, as_group_entry(address).log_position):
        is_updated = _apply_changes(counter, as_group_entry(address), budget)
    else:
        available_ns = budget.remaining_ns
        cell_count = select_range(counter, key_slots, True, buckets[0], buckets[1], budget)
        if cell_count == STOPPED:
            return STOPPED, 0
        selection = cells.selection[:cell_count]
        if address == NO_ENTRY and are_rows_affordable(group_count, row_words, counter.memory_bytes):
            cost_ns = available_ns - budget.remaining_ns + estimate_read_ns(cells, selection)
            cost_ns += ENTRY_NS if len(key_groups) else 0
            address = create_entry(
                cache, counter.keys, key_slots, key_groups, group_count, buckets, row_words, cost_ns
            )
        if address <= NO_ENTRY:
            return address, cell_count
        is_updated = _add_written_cells(counter, as_group_entry(address), selection, budget)
    if not is_updated:
        return STOPPED, 0
    entry = as_group_entry(address)
    entry.log_position, entry.change_time = cache.log.position, counter.change_time
    return address, 0


@kernel
def count_cached_groups(
    counter: BucketedState,
    key_slots: I32,
    key_groups: I32,
    first: int,
    stop: int,
    counts: I64,
    budget: WorkBudget,
) -> int:
    """Sets `counts`, by group, for the buckets from `first` to `stop`. Returns NO_ENTRY if they are too many."""
    address = open_unions(counter, key_slots, key_groups, len(counts), (first, stop), budget)[0]
    if address > NO_ENTRY:
        copy_elements(as_group_entry(address).counts, 0, counts, 0, len(counts))
    return address
