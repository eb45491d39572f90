"""An inverted index from tags to key slots, for `where` and `by`.

It is derived from the keys' text alone. A query first indexes the keys that were inserted since the last one, so
writes pay nothing. Each tag of each key is an *entry*; a key's entries are adjacent, and a term's are chained. A link
is one more than an entry's index.
"""

import json
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, cast

import numpy as np

from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.ids import ID_BYTES_MAX
from footfall_server.counters.column_decoder import SINGLE, convert_ids, open_column, read_element, read_id
from footfall_server.counters.tags.canonical_json import (
    TERM_CAPACITY,
    count_tags,
    quote_text,
    read_term,
    write_term,
)
from footfall_server.native.allocation import allocate, resize_array, round_up_capacity
from footfall_server.native.arrays import I32, I64, U8, Array
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.native.work_budget import (
    STOPPED,
    WorkBudget,
    check_budget,
    spend_budget,
)
from footfall_server.structures.id_column import AS_STR, LENGTH_BITS, LENGTH_MASK, SIGNED, TEXT
from footfall_server.structures.id_hash_index import find_id, get_table_bytes, insert_id
from footfall_server.structures.id_table import Column, IdTable
from footfall_server.structures.msgpack_tokenizer import read_header

type TagFilter = Mapping[str, Sequence[str]]

_KEY_NS, _KEY_BYTE_NS, _FILTER_BYTE_NS, _MATCH_NS = 10, 8, 30, 20


class Grouping(NamedTuple):
    key_slots: I32  # of the keys that are in a group
    key_groups: I32  # the group of each
    terms: Array  # a row for each group, with the term of each name


@struct
class TermTable(IdTable):
    """Its ids are terms, and the quoted names of those."""

    COLUMNS: ClassVar[tuple[Column, ...]] = (
        Column("name_slots", np.int32, None),
        Column("first_links", np.int32, None),
        Column("key_counts", np.int32, None),
        Column("query_numbers", np.int64, None),
        Column("next_accepted", np.int32, None),
    )
    name_slots: I32
    first_links: I32
    key_counts: I32
    query_numbers: I64  # of the last filter that has accepted the term
    next_accepted: I32  # one more than that filter's next term with the same name


@struct
class TagIndex(Struct):
    terms: TermTable
    entry_terms: I32
    entry_keys: I32
    next_links: I32
    entry_count: int
    key_links: I32  # by key slot: its first entry. It ends after the last key that has tags
    needs_capacity: bool
    needed_key_count: int
    query_number: int
    selection: I32  # the result of `select_keys`
    term_text: U8  # scratch space
    # The key table's `size` and `free_count` as far as it is indexed. It takes free slots from the end of their list.
    indexed_size: int
    indexed_free_count: int

    def __init__(self, free_count: int) -> None:
        self.terms, self.indexed_free_count = TermTable(), free_count
        self.entry_terms = self.entry_keys = self.next_links = self.key_links = self.selection = np.zeros(
            0, np.int32
        )

    def grow(self) -> None:
        if not self.needs_capacity:
            return
        self.terms.grow()
        if self.needed_key_count > len(self.key_links):
            check_budget(2 * self.needed_key_count)
            self.key_links = resize_array(self.key_links, round_up_capacity(self.needed_key_count))
            self.selection, self.term_text = (
                allocate(len(self.key_links), np.int32),
                np.empty(TERM_CAPACITY, np.uint8),
            )
        if self.entry_count + TAGS_MAX >= len(self.entry_keys):
            check_budget(6 * self.entry_count)
            capacity = round_up_capacity(2 * (self.entry_count + TAGS_MAX))
            for name in ("entry_terms", "entry_keys", "next_links"):
                setattr(self, name, resize_array(getattr(self, name)[: self.entry_count], capacity))
        self.needs_capacity = False

    def group_keys(self, names: Sequence[str], key_slots: I32 | None, key_count: int) -> Grouping:
        """Groups `key_slots`, or all keys, by the values of `names`."""
        slots = np.arange(key_count, dtype=np.int32) if key_slots is None else key_slots
        check_budget(20_000 + 4 * key_count + len(names) * (40 * len(slots) + 4 * self.terms.size))
        terms: Array = np.empty((len(names), len(slots)), np.int32)
        for name_slot, row in zip(
            self.terms.find(convert_ids(list(map(quote_text, names)))).tolist(), terms, strict=True
        ):
            _read_terms(self, name_slot, slots, row)
        has_names = terms.min(axis=0) >= 0
        slots, terms = slots[has_names], terms[:, has_names]
        groups, group_count = np.zeros(len(slots), np.int32), 1
        for row in terms:
            value_numbers, value_count = _number_values(row, self.terms.size)
            combined = groups.astype(np.int64) * value_count + value_numbers
            groups, group_count = _number_values(combined, group_count * value_count)
        members = np.empty(group_count, np.int64)
        members[groups] = np.arange(len(slots))
        return Grouping(slots, groups, terms[:, members].T)

    def get_values(self, terms: Array) -> list[tuple[str, ...]]:
        """Returns the text of the value of each term, in rows like those of `terms`."""
        unique_terms, indexes = np.unique(terms, return_inverse=True)
        texts = cast(list[str], self.terms.take(unique_terms).to_list())
        values = [json.loads(f"{{{text}}}").popitem()[1] for text in texts]
        rows = cast(list[list[int]], indexes.reshape(terms.shape).tolist())
        return [tuple(values[index] for index in row) for row in rows]


def _number_values(values: Array, value_stop: int) -> tuple[I32, int]:
    """Numbers distinct values by first occurrence, so that a new key leaves the other groups' numbers unchanged."""
    if value_stop > 4 * len(values) + 4096:
        values, value_stop = np.unique(values, return_inverse=True)[1], len(values)
    numbers = values.astype(np.int32)
    return numbers, _renumber_values(numbers, allocate(value_stop, np.int32))


@kernel
def _renumber_values(values: I32, numbers: I32) -> int:
    count = 0
    for index in range(len(values)):
        if numbers[values[index]] == 0:
            count += 1
            numbers[values[index]] = count
        values[index] = numbers[values[index]] - 1
    return count


@inline
def get_index_bytes(index: TagIndex) -> int:
    return get_table_bytes(index.terms) + 12 * index.entry_count + 8 * len(index.key_links)


@inline
def _index_key(index: TagIndex, keys: IdTable, slot: int, budget: WorkBudget) -> bool:
    """Returns False if the caller has to stop. The key has no entries then."""
    word, form, terms = keys.words[slot], keys.forms[slot], index.terms
    tag_count = count_tags(word, form, keys.text)
    if not spend_budget(budget, _KEY_NS + _KEY_BYTE_NS * (word & LENGTH_MASK if tag_count else 0)):
        return False
    if tag_count == 0:
        return True
    if slot >= len(index.key_links) or index.entry_count + TAGS_MAX >= len(index.entry_keys):
        index.needed_key_count = slot + 1
        return False
    offset, first, stop = word >> LENGTH_BITS, index.entry_count, index.entry_count + tag_count
    for entry in range(first, stop):
        name_word, term_word, offset = read_term(keys.text, offset)
        name_slot = insert_id(terms, name_word, TEXT | AS_STR, keys.text)
        term = STOPPED if name_slot == STOPPED else insert_id(terms, term_word, TEXT | AS_STR, keys.text)
        if term == STOPPED:
            return False
        terms.name_slots[term], index.entry_terms[entry] = name_slot, term
    for entry in range(first, stop):
        term, index.entry_keys[entry] = index.entry_terms[entry], slot
        index.next_links[entry], terms.first_links[term] = terms.first_links[term], entry + 1
        terms.key_counts[term] += 1
    index.entry_keys[stop] = -1  # ends the last key's entries
    index.key_links[slot], index.entry_count = first + 1, stop
    return True


@inline
def _get_key_link(index: TagIndex, slot: int) -> int:
    return index.key_links[slot] if slot < len(index.key_links) else 0


@subroutine
def index_new_keys(index: TagIndex, keys: IdTable, budget: WorkBudget) -> bool:
    """Returns False if the caller has to stop."""
    while index.indexed_size < keys.size or index.indexed_free_count > keys.free_count:
        is_appended = index.indexed_size < keys.size
        slot = index.indexed_size if is_appended else keys.free_slots[index.indexed_free_count - 1]
        if _get_key_link(index, slot) == 0 and not _index_key(index, keys, slot, budget):
            index.needs_capacity = True
            return False
        index.indexed_size += int(is_appended)
        index.indexed_free_count -= int(not is_appended)
    return True


@inline
def _accept_terms(index: TagIndex, data: U8, name: int, offset: int) -> tuple[int, int, int]:
    """Accepts the terms of the word `name` and the ids at `offset`, and chains them.

    Returns the link to the first, the number of keys that have them, and the offset after the ids.
    """
    terms, first_link, key_count = index.terms, 0, 0
    length, offset, _ = open_column(data, offset)
    for _ in range(1 if length == SINGLE else length):
        value_type, number, start, offset = read_element(data, offset, len(data))
        word, form = read_id(data, value_type, number, start)
        size = write_term(data, name, word, form, index.term_text) if form >= SIGNED else ID_BYTES_MAX
        term = find_id(terms, size, TEXT, index.term_text) if size < ID_BYTES_MAX else -1
        if term >= 0 and terms.query_numbers[term] != index.query_number:
            terms.query_numbers[term], terms.next_accepted[term] = index.query_number, first_link
            first_link, key_count = term + 1, key_count + terms.key_counts[term]
    return first_link, key_count, offset


@inline
def _match_keys(index: TagIndex, term_link: int, name_count: int) -> int:
    """Lists the keys that have a term of the chain `term_link`, and `name_count` accepted terms in all."""
    terms, count = index.terms, 0
    while term_link:
        link, term_link = terms.first_links[term_link - 1], terms.next_accepted[term_link - 1]
        while link:
            slot, accepted_count = index.entry_keys[link - 1], int(name_count == 1)
            entry = index.key_links[slot] - 1
            while name_count > 1 and index.entry_keys[entry] == slot:
                accepted_count += terms.query_numbers[index.entry_terms[entry]] == index.query_number
                entry += 1
            index.selection[count] = slot
            count, link = count + int(accepted_count == name_count), index.next_links[link - 1]
    return count


@subroutine
def select_keys(index: TagIndex, keys: IdTable, data: U8, start: int, end: int, budget: WorkBudget) -> int:
    """Lists the keys that match the valid, encoded `where` in `data[start:end]`, in `index.selection`.

    Returns their number, or STOPPED.
    """
    if not (index_new_keys(index, keys, budget) and spend_budget(budget, _FILTER_BYTE_NS * (end - start))):
        return STOPPED
    if index.entry_count == 0:
        return 0
    index.query_number += 1
    rarest_link, rarest_count = 0, index.entry_count + 1
    _, name_count, offset = read_header(data, start)
    for _ in range(name_count):
        _, length, name_start, offset = read_element(data, offset, len(data))
        link, key_count, offset = _accept_terms(index, data, name_start << LENGTH_BITS | length, offset)
        if key_count < rarest_count:
            rarest_link, rarest_count = link, key_count
    return (
        _match_keys(index, rarest_link, name_count)
        if spend_budget(budget, _MATCH_NS * rarest_count)
        else STOPPED
    )


@kernel
def _read_terms(index: TagIndex, name_slot: int, slots: I32, terms: I32) -> None:
    """Sets `terms[i]` to the term with that name of the key in `slots[i]`, or to -1."""
    for position in range(len(slots)):
        entry, terms[position] = _get_key_link(index, slots[position]) - 1, -1
        while entry >= 0 and index.entry_keys[entry] == slots[position]:
            if index.terms.name_slots[index.entry_terms[entry]] == name_slot:
                terms[position] = index.entry_terms[entry]
            entry += 1
