"""An id table with the newest time of each id. An id is live while that time is not behind the horizon."""

from typing import ClassVar

import numpy as np

from footfall_protocol.times import NEVER
from footfall_server.native.arrays import I32, I64, U8, Mask
from footfall_server.native.intrinsics import copy_elements, load_word, store_word
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import struct
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_column import FAMILY_MASK, LENGTH_BITS, LENGTH_MASK, TEXT, IdColumn
from footfall_server.structures.id_hash_index import count_ids, find_id, insert_id
from footfall_server.structures.id_table import Column, IdTable

_PART_HEADER_BYTES = 9


@struct
class ExpiringIdTable(IdTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (Column("newest", np.int64, "newest", NEVER),)
    newest: I64

    def get_live_mask(self, horizon: int) -> Mask:
        return self.newest[: self.size] >= horizon

    def sweep(self, horizon: int, *, thorough: bool) -> I32 | None:
        return self.retain(self.get_live_mask(horizon), thorough=thorough)

    def expire_ids(self, ids: IdColumn, horizon: int) -> tuple[I32, Mask]:
        """Returns the slots of those of `ids` that the table had, and a mask of the `ids` that were live."""
        slots = self.find(ids)
        was_live = (slots >= 0) & (self.newest[slots] >= horizon)
        self.newest[slots[slots >= 0]] = NEVER
        return slots[slots >= 0], was_live


@inline
def get_newest(table: ExpiringIdTable, slot: int) -> int:
    return table.newest[slot] if slot >= 0 else NEVER


@subroutine
def insert_expiring_id(table: ExpiringIdTable, word: int, form: int, text: U8) -> int:
    """As `insert_id`. A new id is not live until its time is raised."""
    count = count_ids(table)
    slot = insert_id(table, word, form, text)
    if count_ids(table) > count:
        table.newest[slot] = NEVER
    return slot


@inline
def touch_id(table: ExpiringIdTable, ids: IdColumn, index: int, slot: int, time: int, horizon: int) -> int:
    """Raises the time of `ids[index]`, which is inserted if `slot` is negative. Returns its slot, or STOPPED."""
    if slot < 0:
        slot = insert_expiring_id(table, ids.words[index], ids.forms[index], ids.text)
        if slot == STOPPED:
            return STOPPED
    # An expired id takes its new type, whether or not a sweep has removed it.
    if table.newest[slot] < horizon:
        table.forms[slot] = ids.forms[index]
    table.newest[slot] = max(table.newest[slot], time)
    return slot


@struct
class ExpiringPairTable(ExpiringIdTable):
    """Its ids are (owner, other) pairs of ids, joined into text. The other may be absent."""

    pair_text: U8  # scratch space

    def __init__(self) -> None:
        super().__init__()
        self.pair_text = np.empty(LENGTH_MASK, np.uint8)

    def split_pairs(self, slots: I32 | I64 | slice) -> tuple[IdColumn, IdColumn]:
        """Returns the owners and the others, which share this table's text."""
        pairs = self.take(slots)
        owners, others = (IdColumn.create_absent(len(pairs.words)) for _ in range(2))
        owners.text = others.text = self.text
        _split_pairs(pairs, owners, others)
        return owners, others


@inline
def _append_part(word: int, form: int, source: U8, target: U8, offset: int) -> int:
    """Writes the family, then the integer or the length, then any text. Returns the offset after it."""
    family = form & FAMILY_MASK
    length = word & LENGTH_MASK if family == TEXT else 0
    target[offset] = family
    store_word(target, offset + 1, length if family == TEXT else word if family else 0)
    if length:
        copy_elements(source, word >> LENGTH_BITS, target, offset + _PART_HEADER_BYTES, length)
    return offset + _PART_HEADER_BYTES + length


@subroutine
def join_pair(
    table: ExpiringPairTable, owners: IdColumn, others: IdColumn, index: int, has_other: bool
) -> int:
    """Writes the pair at `index` to `table.pair_text`, and returns its word there."""
    word, form = (others.words[index], others.forms[index]) if has_other else (0, 0)
    return join_owner(table, owners, index, word, form, others.text)


@subroutine
def join_owner(table: ExpiringPairTable, owners: IdColumn, index: int, word: int, form: int, text: U8) -> int:
    """As `join_pair`, for `owners[index]` and any other id."""
    offset = _append_part(owners.words[index], owners.forms[index], owners.text, table.pair_text, 0)
    return _append_part(word, form, text, table.pair_text, offset)


@inline
def find_pair(table: ExpiringPairTable, word: int) -> int:
    return find_id(table, word, TEXT, table.pair_text)


@inline
def insert_pair(table: ExpiringPairTable, word: int) -> int:
    return insert_expiring_id(table, word, TEXT, table.pair_text)


@inline
def _read_part(text: U8, offset: int, target: IdColumn, index: int) -> int:
    family, word, length = text[offset], load_word(text, offset + 1), 0
    if family == TEXT:
        word, length = word | (offset + _PART_HEADER_BYTES) << LENGTH_BITS, word
    target.words[index], target.forms[index] = word, family
    return offset + _PART_HEADER_BYTES + length


@kernel
def _split_pairs(pairs: IdColumn, owners: IdColumn, others: IdColumn) -> None:
    for index in range(len(pairs.words)):
        if pairs.forms[index]:
            offset = _read_part(pairs.text, pairs.words[index] >> LENGTH_BITS, owners, index)
            _read_part(pairs.text, offset, others, index)
