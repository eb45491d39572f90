"""Cells as sets of user slots: a list of 32-bit slots while sparse, a bitset once that is no larger.

`seen` is a zeroed scratch bitset with exactly enough words for all slots. `forgotten` is a bitset of any length:
unions and counts leave its slots out.
"""

from footfall_server.counters.bucketed.cell_table import DENSE, CellTable, prefetch_cells
from footfall_server.native.arrays import I32, I64, view_as_i32
from footfall_server.native.intrinsics import (
    clear_array,
    clear_lowest_bit,
    copy_elements,
    count_trailing_zeros,
    prefetch,
    round_up_to_power_of_two,
    shift_right,
)
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.work_budget import STOPPED, WorkBudget, spend_budget
from footfall_server.structures.bitset import count_bits, get_bit, set_bit, subtract_bits, write_members
from footfall_server.structures.list_pool import allocate_block, get_block, replace_block, resize_list


@inline
def get_sparse_slots(cells: CellTable, cell: int) -> I32:
    return view_as_i32(get_block(cells.pool, cells.heads[cell]))[: cells.heads[cell].used]


@inline
def _get_bits(cells: CellTable, cell: int, word_count: int) -> I64:
    return get_block(cells.pool, cells.heads[cell])[:word_count]


@inline
def add_cell(union: I64, cells: CellTable, cell: int) -> None:
    if cells.heads[cell].used == DENSE:
        bits = _get_bits(cells, cell, len(union))
        for index in range(len(bits)):
            union[index] |= bits[index]
    else:
        slots = get_sparse_slots(cells, cell)
        for index in range(len(slots)):
            set_bit(union, slots[index])


@inline
def _add_four_bitsets(union: I64, cells: CellTable, selection: I32) -> bool:
    """Memory delivers several streams faster than one. False unless the first four are bitsets of one size."""
    for index in range(4):
        if index == len(selection) or cells.heads[selection[index]].used != DENSE:
            return False
    first, second = _get_bits(cells, selection[0], len(union)), _get_bits(cells, selection[1], len(union))
    third, fourth = _get_bits(cells, selection[2], len(union)), _get_bits(cells, selection[3], len(union))
    if not len(first) == len(second) == len(third) == len(fourth):
        return False
    for index in range(len(first)):
        union[index] |= first[index] | second[index] | third[index] | fourth[index]
    return True


@kernel
def add_to_union(union: I64, cells: CellTable, selection: I32, forgotten: I64) -> None:
    index = 0
    while index < len(selection):
        prefetch_cells(cells, selection, index)
        if _add_four_bitsets(union, cells, selection[index:]):
            index += 4
        else:
            add_cell(union, cells, selection[index])
            index += 1
    subtract_bits(union, forgotten)


@kernel
def add_to_rows(
    matrix: I64, row_words: int, first_word: int, cells: CellTable, selection: I32, rows: I32
) -> None:
    """Adds cell `selection[i]` to row `rows[i]`. A row is the part of a bitset from `first_word` on."""
    for index in range(len(selection)):
        prefetch_cells(cells, selection, index)
        head, row = cells.heads[selection[index]], matrix[rows[index] * row_words :][:row_words]
        if head.used == DENSE:
            bits = get_block(cells.pool, head)[min(first_word, head.capacity) :][:row_words]
            for position in range(len(bits)):
                row[position] |= bits[position]
        else:
            slots = get_sparse_slots(cells, selection[index])
            for position in range(len(slots)):
                slot = slots[position]
                word_index = shift_right(slot - 64 * first_word, 6)  # large for a slot before the row
                if word_index < row_words:
                    row[word_index] |= 1 << (slot & 63)


@inline
def _unmark_slots(seen: I64, slots: I32) -> None:
    for index in range(len(slots)):
        seen[slots[index] >> 6] = 0


@inline
def _is_small_union(cells: CellTable, selection: I32, word_count: int) -> bool:
    """Whether two passes over the cells cost less than counting and clearing a whole bitset."""
    cost = 0
    for index in range(len(selection)):
        used = cells.heads[selection[index]].used
        cost += 4 * used + 16
        if used == DENSE or cost > word_count:
            return False
    return True


@subroutine
def count_union(cells: CellTable, selection: I32, seen: I64, forgotten: I64) -> int:
    if not _is_small_union(cells, selection, len(seen)):
        add_to_union(seen, cells, selection, forgotten)
        count = count_bits(seen)
        clear_array(seen)
        return count
    count = 0
    for index in range(len(selection)):
        prefetch_cells(cells, selection, index)
        slots = get_sparse_slots(cells, selection[index])
        for position in range(len(slots)):
            count += set_bit(seen, slots[position]) & ~get_bit(forgotten, slots[position])
    for index in range(len(selection)):
        _unmark_slots(seen, get_sparse_slots(cells, selection[index]))
    return count


@kernel
def count_unions(
    cells: CellTable, selection: I32, starts: I64, stops: I64, seen: I64, forgotten: I64, counts: I64
) -> None:
    for group in range(len(counts)):
        counts[group] = count_union(cells, selection[starts[group] : stops[group]], seen, forgotten)


@subroutine
def _count_members(cells: CellTable, cell: int, seen: I64) -> int:
    """Also removes the repeats of a sparse cell."""
    if cells.heads[cell].used == DENSE:
        return count_bits(_get_bits(cells, cell, len(seen)))
    slots, count = get_sparse_slots(cells, cell), 0
    for index in range(len(slots)):
        slots[count] = slots[index]
        count += set_bit(seen, slots[index])
    _unmark_slots(seen, slots[:count])
    cells.heads[cell].used = count
    return count


@subroutine
def refit_cell(cells: CellTable, cell: int, seen: I64, budget: WorkBudget) -> bool:
    """Fits a full cell to its members and to the number of slots. Returns False if the caller has to stop."""
    pool, head = cells.pool, cells.heads[cell]
    if not spend_budget(budget, 8 * head.capacity):
        return False
    count = _count_members(cells, cell, seen)
    sparse_words, dense_words = (
        round_up_to_power_of_two(count * 2 // 3 + 1),
        round_up_to_power_of_two(len(seen)),
    )
    if head.used != DENSE and sparse_words < dense_words:
        return sparse_words <= head.capacity or resize_list(pool, head, sparse_words, (count + 1) // 2)
    capacity = min(sparse_words, dense_words)
    start = allocate_block(pool, capacity)
    if start == STOPPED:
        return False
    block = pool.words[start : start + capacity]
    if capacity < dense_words:
        write_members(_get_bits(cells, cell, len(seen)), view_as_i32(block))
    else:
        clear_array(block)
        add_cell(block, cells, cell)
        count = DENSE
    replace_block(pool, head, start, capacity, count)
    return True


@inline
def insert_slot(cells: CellTable, cell: int, slot: int) -> int:
    """Returns 0 if the cell is known to have had `slot`, STOPPED if it has to be refitted first, else 1."""
    head = cells.heads[cell]
    if head.used == DENSE:
        return set_bit(cells.pool.words, 64 * head.start + slot) if slot >> 6 < head.capacity else STOPPED
    if head.used == 2 * head.capacity:
        return STOPPED
    view_as_i32(cells.pool.words)[2 * head.start + head.used] = slot
    head.used += 1
    return 1


@subroutine
def contains_slot(cells: CellTable, cell: int, slot: int) -> bool:
    if cells.heads[cell].used == DENSE:
        return get_bit(get_block(cells.pool, cells.heads[cell]), slot) != 0
    slots, match_count = get_sparse_slots(cells, cell), 0
    for index in range(len(slots)):
        match_count += slots[index] == slot
    return match_count > 0


@subroutine
def unmark_members(marked: I64, cells: CellTable, cell: int, candidates: I32) -> None:
    """Clears the bits of the cell's members. `candidates` has every slot of `marked`, and may have negative ones."""
    if cells.heads[cell].used != DENSE:
        slots = get_sparse_slots(cells, cell)
        for index in range(len(slots)):
            marked[slots[index] >> 6] &= ~(1 << (slots[index] & 63))
        return
    bits = _get_bits(cells, cell, len(marked))
    if 16 * len(candidates) > len(bits):
        subtract_bits(marked, bits)
        return
    for index in range(len(candidates)):
        if 0 <= candidates[index] >> 6 < len(bits):
            marked[candidates[index] >> 6] &= ~bits[candidates[index] >> 6]


@kernel
def list_rows(
    cells: CellTable, selection: I32, first_slot: int, seen: I64, row_cells: I32, row_slots: I32
) -> int:
    """Lists (cell, slot) rows in ascending order of the cells, from `first_slot` of the first on, until the arrays
    are full. Returns their number. The slots of a cell that is cut short are its lowest."""
    count = 0
    for index in range(len(selection)):
        cell, low = selection[index], first_slot if index == 0 else 0
        bits, is_dense = seen, cells.heads[cell].used == DENSE
        if is_dense:
            bits = _get_bits(cells, cell, len(seen))
        elif low == 0 and count + _count_members(cells, cell, seen) < len(row_slots) - 1:
            member_count = cells.heads[cell].used
            copy_elements(get_sparse_slots(cells, cell), 0, row_slots, count, member_count)
            for row in range(count, count + member_count):
                row_cells[row] = cell
            count += member_count
            continue
        else:
            add_cell(seen, cells, cell)
        for word_index in range(low >> 6, len(bits)):
            word = bits[word_index] & (-1 << (low & 63) if word_index == low >> 6 else -1)
            while word and count < len(row_slots):
                row_cells[count], row_slots[count] = cell, word_index << 6 | count_trailing_zeros(word)
                word, count = clear_lowest_bit(word), count + 1
            if count == len(row_slots):
                break
        if not is_dense:
            _unmark_slots(seen, get_sparse_slots(cells, cell))
        if count == len(row_slots):
            break
    return count


@kernel
def remove_slots(cells: CellTable, removed: I64) -> None:
    for cell in range(cells.size):
        prefetch(cells.pool.words, cells.heads[min(cell + 8, cells.size - 1)].start)
        if cells.heads[cell].used == DENSE:
            subtract_bits(get_block(cells.pool, cells.heads[cell]), removed)
        else:
            slots, count = get_sparse_slots(cells, cell), 0
            for index in range(len(slots)):
                slots[count] = slots[index]
                count += 1 - get_bit(removed, slots[index])
            cells.heads[cell].used = count


@kernel
def renumber_slots(cells: CellTable, new_slots: I32) -> None:
    """No slot's number rises, so a bitset can be rewritten in place from the front."""
    for cell in range(cells.size):
        if cells.heads[cell].used == DENSE:
            bits = get_block(cells.pool, cells.heads[cell])
            for index in range(len(bits)):
                word, bits[index] = bits[index], 0
                while word:
                    set_bit(bits, new_slots[index << 6 | count_trailing_zeros(word)])
                    word = clear_lowest_bit(word)
        else:
            slots = get_sparse_slots(cells, cell)
            for index in range(len(slots)):
                slots[index] = new_slots[slots[index]]
