"""The grid under `buckets` and `sketch`: one cell for each key and bucket that has had an event.

A cell is a list in a shared pool, so a small key costs some fifty bytes a bucket and no Python object. It
starts *sparse*, as a list of values that may repeat, and turns *dense* (a bitset, or a sketch's registers) once
that is no larger. Key number 0 is everyone; the key in slot `s` has number `s + 1`.
"""

from typing import ClassVar

import numpy as np

from footfall_protocol.times import NEVER
from footfall_server.native.allocation import allocate, round_up_capacity
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import struct
from footfall_server.native.work_budget import STOPPED, WorkBudget, check_budget, spend_budget
from footfall_server.structures.bitset import get_bit, set_bit
from footfall_server.structures.id_column import SIGNED
from footfall_server.structures.id_hash_index import find_integer, insert_id
from footfall_server.structures.id_table import Column, IdTable, State, pack_pairs
from footfall_server.structures.list_pool import ListHead, ListHeads, ListPool, release_lists

DENSE = -1  # in place of the number of values used
EVERYONE = 0  # as a key number

_LOW_HALF = 0xFFFFFFFF
_LOOKUP_NS, _SCAN_NS = 25, 2  # for each cell


@struct
class CellTable(IdTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (
        Column("heads", ListHead.DTYPE, "head"),
        Column("buckets", np.int64, "bucket", NEVER),
        Column("change_times", np.int64, "changed"),
    )
    heads: ListHeads
    buckets: I64
    change_times: I64
    pool: ListPool
    selection: I32  # scratch space for `select_cells`
    needed_selection_length: int

    def __init__(self) -> None:
        super().__init__()
        self.pool, self.selection = ListPool(), np.zeros(0, np.int32)

    def grow(self) -> None:
        super().grow()
        self.pool.grow()
        if self.needed_selection_length > len(self.selection):
            self.selection = allocate(round_up_capacity(self.needed_selection_length), np.int32)

    def get_key_slots(self, cells: I32 | slice) -> I32:
        return ((self.words[: self.size][cells] >> 32) - 1).astype(np.int32)

    def sort_by_group(self, cells: I32, key_groups: I32, group_count: int) -> tuple[I32, I64]:
        """Returns `cells` in the order of their keys' groups, and the index at which each group starts."""
        check_budget(5 * len(cells) + group_count)
        sorted_cells, starts = np.empty(len(cells), np.int32), np.zeros(group_count + 2, np.int64)
        _sort_by_group(self, cells, key_groups, sorted_cells, starts)
        return sorted_cells, starts[:-1]

    def find_changed(self, since: int, first_bucket: int, first_cell: int, limit: int) -> I32:
        """Returns up to `limit` cells from `first_cell` on, and reads no further than those."""
        found = np.zeros(0, np.int64)
        for start in range(first_cell, self.size, 8 * limit):
            part = slice(start, min(start + 8 * limit, self.size))
            check_budget(2 * (part.stop - start))
            is_changed = (self.change_times[part] >= since) & (self.buckets[part] >= first_bucket)
            if len(found := np.append(found, np.flatnonzero(is_changed) + start)) >= limit:
                break
        return found[:limit].astype(np.int32)

    def clear_keys(self, key_slots: I32) -> None:
        check_budget(20 * self.size)
        cells = np.flatnonzero(np.isin(self.get_key_slots(slice(None)), key_slots)).astype(np.int32)
        release_lists(self.pool, self.heads, cells)
        self.buckets[cells] = NEVER

    def sweep(self, first_bucket: int, new_key_slots: I32 | None, *, thorough: bool) -> bool:
        """Frees the cells before `first_bucket`. Returns True if the others were renumbered."""
        is_live = self.buckets[: self.size] >= first_bucket
        release_lists(self.pool, self.heads, np.flatnonzero(~is_live).astype(np.int32))
        # Thorough if keys moved: a dead cell must not be left under a number that is now another key's.
        is_renumbered = self.retain(is_live, thorough=new_key_slots is not None) is not None
        if new_key_slots is not None:
            words = self.words[: self.size]
            self.replace_words(pack_pairs(np.append(0, new_key_slots + 1)[words >> 32], words).words)
        self.pool.compact(self.heads[: self.size], thorough=thorough)
        self.selection, self.needed_selection_length = np.zeros(0, np.int32), 0
        return is_renumbered

    def dump(self) -> State:
        return {"table": super().dump(), "pool": self.pool.dump()}

    def load(self, state: State) -> None:
        super().load(state["table"])
        self.pool.load(state["pool"])


@inline
def pack_cell_key(key_number: int, bucket: int) -> int:
    return key_number << 32 | bucket & _LOW_HALF


@inline
def open_cell(cells: CellTable, cell: int, key_number: int, bucket: int, change_time: int) -> int:
    """Returns the cell to write to, or STOPPED. `cell` is negative if it has not been found."""
    if cell < 0:
        cell = insert_id(cells, pack_cell_key(key_number, bucket), SIGNED, cells.text)
        if cell == STOPPED:
            return STOPPED
    cells.change_times[cell] = change_time
    if cells.buckets[cell] != bucket:  # new, or dead for 2^32 buckets and not yet swept
        cells.buckets[cell], cells.heads[cell].used = bucket, 0
    return cell


@inline
def prefetch_cells(cells: CellTable, selection: I32, index: int) -> None:
    if index + 16 < len(selection):
        prefetch(cells.heads, selection[index + 16])
        prefetch(cells.pool.words, cells.heads[selection[index + 8]].start)


@subroutine
def select_cells(
    cells: CellTable,
    key_slots: I32,
    has_keys: bool,
    first_bucket: int,
    stop_bucket: int,
    seen: I64,
    budget: WorkBudget,
) -> int:
    """Lists the cells of `key_slots`, or everyone's, in `cells.selection`. Returns their number, or STOPPED.

    `seen` is a zeroed bitset over the key numbers.
    """
    key_count = len(key_slots) if has_keys else 1
    lookup_count, count = key_count * max(stop_bucket - first_bucket, 0), 0
    cells.needed_selection_length = min(lookup_count, cells.size) + 1
    if len(cells.selection) < cells.needed_selection_length:
        return STOPPED
    if not spend_budget(budget, min(_LOOKUP_NS * lookup_count, _SCAN_NS * cells.size + len(seen))):
        return STOPPED
    is_scan = _LOOKUP_NS * lookup_count > _SCAN_NS * cells.size + len(seen)
    for index in range(key_count):
        key_number = key_slots[index] + 1 if has_keys else EVERYONE
        if (key_number or not has_keys) and set_bit(seen, key_number) and not is_scan:
            for bucket in range(first_bucket, stop_bucket):
                cell = find_integer(cells, pack_cell_key(key_number, bucket))
                if cell >= 0 and cells.buckets[cell] == bucket:
                    cells.selection[count] = cell
                    count += 1
    if is_scan:
        selection, buckets, words, forms = cells.selection, cells.buckets, cells.words, cells.forms
        for cell in range(cells.size):
            if first_bucket <= buckets[cell] < stop_bucket and forms[cell]:
                key_number = words[cell] >> 32
                selection[count] = cell  # no branch, because whether a key is selected is unpredictable
                count += get_bit(seen, key_number)
    for index in range(key_count):
        seen[(key_slots[index] + 1 if has_keys else EVERYONE) >> 6] = 0
    return count


@kernel
def estimate_read_ns(cells: CellTable, selection: I32) -> int:
    total = 0
    for index in range(len(selection)):
        head = cells.heads[selection[index]]
        total += 20 + (head.capacity // 4 if head.used == DENSE else 3 * head.used)
    return total


@kernel
def _sort_by_group(table: CellTable, cells: I32, key_groups: I32, sorted_cells: I32, starts: I64) -> None:
    """A counting sort."""
    for index in range(len(cells)):
        starts[key_groups[(table.words[cells[index]] >> 32) - 1] + 2] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for index in range(len(cells)):
        group = key_groups[(table.words[cells[index]] >> 32) - 1]
        sorted_cells[starts[group + 1]] = cells[index]
        starts[group + 1] += 1
