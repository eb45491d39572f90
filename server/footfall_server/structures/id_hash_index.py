"""The compiled half of the id table: from an id to its slot.

Layout: an integer from 0 to `len(direct) - 1` finds one more than its slot at that index of `direct`. Ids from a
database sequence are mostly such, and there they take half the memory and a third of the time. Every other id is in
`entries`, an open-addressing table that is at most two thirds full. An entry holds the id's family in its top
two bits, its slot in the bits that the table's size needs, and more of the hash in between, so a probe seldom
reads another id. The ids themselves are stored by slot.

A hashed lookup is up to three dependent cache misses (entry, word, text). So `find_ids` is a pipeline, in which
each stage prefetches what the next one will read.
"""

from footfall_server.native.arrays import I32, I64, U8, U32
from footfall_server.native.intrinsics import count_leading_zeros, prefetch
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import (
    FAMILY_MASK,
    LENGTH_BITS,
    LENGTH_MASK,
    SIGNED,
    TEXT,
    IdColumn,
    append_text,
    hash_id,
    is_same_text,
)

SLOT_BITS = 30
NOT_FOUND = -1

_STAGE_DISTANCE = 16  # how many ids each stage of the pipeline is ahead of the next
_PREFETCHED_BYTES_MAX = 256
_UNRESOLVED = -2
_LOW_HALF = 0xFFFFFFFF


@struct
class IdHashIndex(Struct):
    direct: U32
    entries: U32
    words: I64
    half_words: I32  # in place of `words` while `is_narrow`
    forms: U8
    text: U8
    free_slots: I32  # a stack, with the lowest slot on top
    is_narrow: bool
    size: int  # one more than the highest slot in use
    size_max: int
    text_size: int
    free_count: int
    hashed_count: int
    hashed_count_max: int
    seed: int
    slot_mask: int
    slot_bytes: int
    index_bytes: int
    # Set by `insert_id` when it stops.
    needs_capacity: bool
    needs_wide_words: bool
    needed_text_bytes: int


@inline
def get_table_bytes(table: IdHashIndex) -> int:
    return table.size * table.slot_bytes + table.index_bytes + table.text_size


@inline
def count_ids(table: IdHashIndex) -> int:
    return table.size - table.free_count


@inline
def get_word(table: IdHashIndex, slot: int) -> int:
    return int(table.half_words[slot] if table.is_narrow else table.words[slot])


@inline
def _is_direct(table: IdHashIndex, word: int, form: int) -> bool:
    return (form & FAMILY_MASK == SIGNED) & (word >= 0) & (word < len(table.direct))


@inline
def _begin_probe(table: IdHashIndex, word: int, form: int, text: U8) -> int:
    """Returns a probe: an index of `entries` in its high half, and the id's tag in its low half."""
    hashed = hash_id(word, form, text, table.seed)
    tag = (form & FAMILY_MASK) << 28 | (hashed >> 32) & ((1 << SLOT_BITS) - 1) & ~table.slot_mask
    return (hashed & (len(table.entries) - 1)) << 32 | tag


@inline
def _find_candidate(table: IdHashIndex, index: int, tag: int) -> int:
    """Returns the first entry from `index` on that is empty or has `tag`."""
    entries = table.entries
    while min(entries[index], entries[index] & ~table.slot_mask ^ tag):  # one branch to mispredict, not two
        index = (index + 1) & (len(entries) - 1)
    return index


@inline
def _find_entry(table: IdHashIndex, probe: int, word: int, form: int, text: U8) -> int:
    """Returns the index of the id's entry, or of the empty one where it belongs."""
    index = probe >> 32
    while True:
        index = _find_candidate(table, index, probe & _LOW_HALF)
        if table.entries[index] == 0:
            return index
        other = get_word(table, table.entries[index] & table.slot_mask)
        if is_same_text(word, text, other, table.text) if form >= TEXT else word == other:
            return index
        index = (index + 1) & (len(table.entries) - 1)


@inline
def _get_entry_slot(table: IdHashIndex, index: int) -> int:
    return table.entries[index] & table.slot_mask if table.entries[index] else NOT_FOUND


@subroutine
def find_id(table: IdHashIndex, word: int, form: int, text: U8) -> int:
    """Returns the id's slot, or NOT_FOUND."""
    if _is_direct(table, word, form):
        return int(table.direct[word] - 1)
    if form < SIGNED:
        return NOT_FOUND
    return _get_entry_slot(table, _find_entry(table, _begin_probe(table, word, form, text), word, form, text))


@inline
def prefetch_direct(table: IdHashIndex, word: int) -> None:
    """Does no harm for an id that is hashed."""
    prefetch(table.direct, word & max(len(table.direct) - 1, 0))


@subroutine
def prefetch_id(table: IdHashIndex, ids: IdColumn, index: int) -> None:
    word, form = ids.words[index], ids.forms[index]
    if _is_direct(table, word, form):
        prefetch(table.direct, word)
    elif form >= SIGNED:
        prefetch(table.entries, _begin_probe(table, word, form, ids.text) >> 32)


@inline
def find_integer(table: IdHashIndex, word: int) -> int:
    return find_id(table, word, SIGNED, table.text)


@inline
def confirm_slot(table: IdHashIndex, ids: IdColumn, slots: I32, index: int) -> int:
    """Returns the slot of `ids[index]`, which may have been inserted since `find_ids` filled `slots`."""
    slot = slots[index]
    return slot if slot >= 0 else find_id(table, ids.words[index], ids.forms[index], ids.text)


@inline
def _store_id(table: IdHashIndex, word: int, form: int, text: U8) -> int:
    text_bytes = word & LENGTH_MASK if form >= TEXT else 0
    is_too_wide = table.is_narrow and ((word + 2**31) >> 32 | form >> 3) != 0
    is_full = table.size >= table.size_max and table.free_count == 0
    if is_too_wide or is_full or table.text_size + text_bytes > len(table.text):
        table.needs_capacity, table.needs_wide_words, table.needed_text_bytes = True, is_too_wide, text_bytes
        return STOPPED
    if table.free_count:
        table.free_count -= 1
        slot = table.free_slots[table.free_count]
    else:
        slot = table.size
        table.size += 1
    if text_bytes:
        word = append_text(word, text, table.text, table.text_size)
        table.text_size += text_bytes
    if table.is_narrow:
        table.half_words[slot] = word
    else:
        table.words[slot] = word
    table.forms[slot] = form
    return int(slot)


@subroutine
def _insert_hashed(table: IdHashIndex, word: int, form: int, text: U8) -> int:
    probe = _begin_probe(table, word, form, text)
    index = _find_entry(table, probe, word, form, text)
    if table.entries[index]:
        return _get_entry_slot(table, index)
    if table.hashed_count >= table.hashed_count_max:
        table.needs_capacity = True
        return STOPPED
    slot = _store_id(table, word, form, text)
    if slot != STOPPED:
        table.entries[index] = probe & _LOW_HALF | slot
        table.hashed_count += 1
    return slot


@inline
def insert_id(table: IdHashIndex, word: int, form: int, text: U8) -> int:
    """Returns the id's slot, which is new if need be, or STOPPED. A new slot's columns are zero or blank."""
    if not _is_direct(table, word, form):
        return _insert_hashed(table, word, form, text)
    slot = table.direct[word] - 1
    if slot < 0:
        slot = _store_id(table, word, form, text)
        table.direct[word] = max(slot + 1, 0)
    return int(slot)


@inline
def _find_direct_ids(table: IdHashIndex, ids: IdColumn, first: int, stop: int, slots: I32) -> int:
    """Returns the number of ids that are left to be hashed."""
    unresolved_count = 0
    for index in range(first, stop):
        prefetch_direct(table, ids.words[min(index + 2 * _STAGE_DISTANCE, stop - 1)])
        word, form = ids.words[index], ids.forms[index]
        if _is_direct(table, word, form):
            slots[index] = table.direct[word] - 1
        else:
            slots[index] = _UNRESOLVED if form >= SIGNED else NOT_FOUND
            unresolved_count += form >= SIGNED
    return unresolved_count


@inline
def _prefetch_word(table: IdHashIndex, probe: int) -> int:
    index = _find_candidate(table, probe >> 32, probe & _LOW_HALF)
    if table.is_narrow:
        prefetch(table.half_words, table.entries[index] & table.slot_mask)
    else:
        prefetch(table.words, table.entries[index] & table.slot_mask)
    return index << 32 | probe & _LOW_HALF


@inline
def _prefetch_text(table: IdHashIndex, probe: int) -> None:
    word = table.words[table.entries[probe >> 32] & table.slot_mask]
    start, length = word >> LENGTH_BITS, min(word & LENGTH_MASK, _PREFETCHED_BYTES_MAX)
    for offset in range(0, length, 64):
        prefetch(table.text, start + offset)
    prefetch(table.text, start + length)


@kernel
def find_ids(table: IdHashIndex, ids: IdColumn, first: int, stop: int, slots: I32, probes: I64) -> None:
    """Sets `slots[first:stop]` as `find_id` would. `probes` is scratch space, indexed like `ids`."""
    if _find_direct_ids(table, ids, first, stop, slots) == 0:
        return
    distance = min(_STAGE_DISTANCE, stop - first - 1)
    for step in range(first, stop + 3 * distance):
        if step < stop and slots[step] == _UNRESOLVED:
            probes[step] = _begin_probe(table, ids.words[step], ids.forms[step], ids.text)
            prefetch(table.entries, probes[step] >> 32)
        index = step - distance
        if first <= index < stop and slots[index] == _UNRESOLVED:
            probes[index] = _prefetch_word(table, probes[index])
        index -= distance
        if table.text_size and first <= index < stop and slots[index] == _UNRESOLVED:
            _prefetch_text(table, probes[index])
        index -= distance
        if index >= first and slots[index] == _UNRESOLVED:
            entry = _find_entry(table, probes[index], ids.words[index], ids.forms[index], ids.text)
            slots[index] = _get_entry_slot(table, entry)


@kernel
def insert_ids(table: IdHashIndex, ids: IdColumn, first: int, slots: I32) -> int:
    """Returns the index at which it stopped for capacity, or `len(slots)`."""
    for index in range(first, len(slots)):
        slot = insert_id(table, ids.words[index], ids.forms[index], ids.text)
        if slot == STOPPED:
            return index
        slots[index] = slot
    return len(slots)


@kernel
def choose_direct_length(table: IdHashIndex, entries_per_id: int, histogram: I64) -> tuple[int, int]:
    """Returns `(length, id_count)` of the direct index that minimizes memory if a hashed id costs `entries_per_id`.

    `histogram` is 65 zeros.
    """
    for slot in range(table.size):
        bit_length = 64 - count_leading_zeros(get_word(table, slot))
        histogram[bit_length] += table.forms[slot] & FAMILY_MASK == SIGNED
    length = id_count = below = 0
    for bits in range(SLOT_BITS + 1):
        below += histogram[bits]
        if entries_per_id * below - (1 << bits) > entries_per_id * id_count - length:
            length, id_count = 1 << bits, below
    return length, id_count


@kernel
def build_index(table: IdHashIndex, probes: I64) -> None:
    """Enters every id into empty `entries` and `direct`. `probes` is a ring whose length is a power of two."""
    ring_mask = len(probes) - 1
    for slot in range(-ring_mask, table.size):
        ahead = slot + ring_mask
        if ahead < table.size:
            word, form = get_word(table, ahead), table.forms[ahead]
            if _is_direct(table, word, form):
                prefetch(table.direct, word)
            else:
                probes[ahead & ring_mask] = _begin_probe(table, word, form, table.text)
                prefetch(table.entries, probes[ahead & ring_mask] >> 32)
        if slot < 0 or not table.forms[slot]:
            continue
        if _is_direct(table, get_word(table, slot), table.forms[slot]):
            table.direct[get_word(table, slot)] = slot + 1
        else:
            index = probes[slot & ring_mask] >> 32
            while table.entries[index]:
                index = (index + 1) & (len(table.entries) - 1)
            table.entries[index] = probes[slot & ring_mask] & _LOW_HALF | slot
