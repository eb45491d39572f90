"""Caches the distinct users of groups of keys: of a `where`, of several `key`s, or of each value of a `by`.

An entry is identified by its keys and its buckets, whichever arguments selected them. Each kind defines what the bits
of an entry mean, and updates them from the change log, so a repeated query reads only the writes since the last one.
Anything that renumbers slots, or that removes users without logging it, clears the cache.
"""

import numpy as np

from footfall_protocol.times import NEVER
from footfall_server.native.allocation import allocate, round_up_capacity
from footfall_server.native.arrays import I32, I64
from footfall_server.native.intrinsics import fold_product
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, define_cast, struct
from footfall_server.native.work_budget import STOPPED, check_budget
from footfall_server.structures.bitset import set_bit
from footfall_server.structures.change_log import NO_POSITION, ChangeLog
from footfall_server.structures.id_column import STABLE_SEED
from footfall_server.structures.id_hash_index import count_ids
from footfall_server.structures.id_table import IdTable

NO_ENTRY = 0  # in place of an entry's address; STOPPED is lower
ENTRY_NS = 100_000  # the cost of a new entry; a query gets one once it has cost that much without

_ENTRIES_MAX, _CANDIDATES_MAX = 64, 128
_CANDIDATE_NS_MIN = 1500
_LOG_LENGTH_MIN = 1024
_BLANK, _OUTGROWN = 0, -1  # in place of `last_use`


@struct
class GroupEntry(Struct):
    groups: I32  # by key number, which is one more than the key's slot; -1 for a key in no group
    counts: I64  # by group
    bits: I64  # one row, or a row for each group
    row_words: int
    selected_count: int  # of the keys in a group
    first_bucket: int
    stop_bucket: int
    # The key table's `size` and `free_count` at the last use. Keys that were inserted later may join a group.
    key_count: int
    free_count: int
    # How far it is up to date: in the change log, and by the counter's `change_time`.
    log_position: int
    change_time: int
    last_use: int

    def __init__(self, key_count: int, group_count: int, row_count: int, row_words: int) -> None:
        self.groups, self.counts = np.full(key_count + 1, -1, np.int32), np.zeros(group_count, np.int64)
        self.bits, self.row_words = allocate(row_count * row_words, np.int64), row_words
        self.log_position, self.change_time = NO_POSITION, NEVER

    @property
    def memory_bytes(self) -> int:
        return self.groups.nbytes + self.counts.nbytes + self.bits.nbytes


as_group_entry = define_cast(GroupEntry)


@struct
class GroupCache(Struct):
    addresses: I64  # of the entries. Only the last can be blank
    log: ChangeLog
    has_group_rows: bool  # whether an entry has a row for each group
    use_count: int
    candidates: I64  # a hash table of pairs: an uncached query's fingerprint, and what it has cost so far
    scratch: I32
    needed_group_count: int  # 0 unless a kernel has stopped for a blank entry
    needed_row_words: int
    needed_scratch_length: int

    def __init__(self, *, has_group_rows: bool) -> None:
        self.log, self.has_group_rows = ChangeLog(), has_group_rows
        self.clear()

    def clear(self) -> None:
        self._entries: list[GroupEntry] = []
        self.addresses = self.candidates = self.log.values = np.zeros(0, np.int64)
        self.release_scratch()

    def release_scratch(self) -> None:
        self.scratch, self.needed_scratch_length = np.zeros(0, np.int32), 0

    def grow(self, key_count: int, counter_bytes: int) -> None:
        if self.needed_scratch_length > len(self.scratch):
            check_budget(self.needed_scratch_length)
            self.scratch = allocate(self.needed_scratch_length, np.int32, self.needed_scratch_length)
        if self.needed_group_count:
            self._add_blank_entry(key_count, counter_bytes)
            self.needed_group_count = 0

    def _add_blank_entry(self, key_count: int, counter_bytes: int) -> None:
        check_budget(ENTRY_NS + key_count)
        group_count, row_words = self.needed_group_count * 9 // 8, self.needed_row_words * 9 // 8 + 16
        if len(self.log.values) < (log_length := round_up_capacity(max(2 * row_words, _LOG_LENGTH_MIN))):
            self.log.values, self.candidates = (
                allocate(log_length, np.int64),
                np.zeros(2 * _CANDIDATES_MAX, np.int64),
            )
            self._entries = []
        row_count = group_count if self.has_group_rows else 1
        blank = GroupEntry(key_count * 9 // 8 + 64, group_count, row_count, row_words)
        entries, size, bytes_max = [blank], blank.memory_bytes, _get_bytes_max(counter_bytes)
        for entry in sorted(self._entries, key=lambda entry: -entry.last_use)[: _ENTRIES_MAX - 1]:
            size += entry.memory_bytes
            if entry.last_use > _BLANK and size <= bytes_max:
                entries.append(entry)
        self._entries = entries[::-1]
        self.addresses = np.array([entry.address for entry in self._entries])


@kernel
def _get_bytes_max(counter_bytes: int) -> int:
    """A large counter's share is small, because its snapshot needs memory too."""
    return min(counter_bytes // 2 + 256 * 1024, counter_bytes // 8 + 32 * 1024 * 1024)


@inline
def get_key_group(key_groups: I32, index: int) -> int:
    """`key_groups` has the group of each of a query's keys, and is empty if they are all one group."""
    return key_groups[index] if len(key_groups) else 0


@subroutine
def _is_inserted_later(entry: GroupEntry, keys: IdTable, slot: int) -> bool:
    low, high = keys.free_count, entry.free_count  # the free slots that have been taken since, descending
    while low < high and slot < entry.key_count:
        middle = (low + high) >> 1
        if keys.free_slots[middle] == slot:
            return True
        low, high = (middle + 1, high) if keys.free_slots[middle] > slot else (low, middle)
    return slot >= entry.key_count


@inline
def _has_same_groups(entry: GroupEntry, keys: IdTable, key_slots: I32, key_groups: I32) -> bool:
    joining_count = len(key_slots) - entry.selected_count
    if not 0 <= joining_count <= count_ids(keys) - (entry.key_count - entry.free_count):
        return False
    for index in range(len(key_slots)):
        slot = key_slots[index]
        if slot >= entry.key_count or entry.groups[slot + 1] != get_key_group(key_groups, index):
            if not _is_inserted_later(entry, keys, slot):
                return False
            joining_count -= 1
    return joining_count == 0


@inline
def _has_capacity(entry: GroupEntry, keys: IdTable, group_count: int, row_words: int) -> bool:
    return keys.size < len(entry.groups) and group_count <= len(entry.counts) and row_words <= entry.row_words


@subroutine
def _use_entry(cache: GroupCache, entry: GroupEntry, keys: IdTable, key_slots: I32, key_groups: I32) -> None:
    for index in range(len(key_slots) if len(key_slots) > entry.selected_count else 0):
        entry.groups[key_slots[index] + 1] = get_key_group(key_groups, index)
    entry.selected_count, entry.key_count, entry.free_count = len(key_slots), keys.size, keys.free_count
    cache.use_count += 1
    entry.last_use = cache.use_count


@subroutine
def find_entry(
    cache: GroupCache,
    keys: IdTable,
    key_slots: I32,
    key_groups: I32,
    group_count: int,
    buckets: tuple[int, int],
    row_words: int,
) -> int:
    """Returns the address of the entry for the distinct `key_slots` in the range `buckets`, or NO_ENTRY."""
    for index in range(len(cache.addresses)):
        entry = as_group_entry(cache.addresses[index])
        is_candidate = (
            entry.last_use > _BLANK and entry.first_bucket == buckets[0] and entry.stop_bucket == buckets[1]
        )
        if is_candidate and _has_same_groups(entry, keys, key_slots, key_groups):
            if _has_capacity(entry, keys, group_count, row_words):
                _use_entry(cache, entry, keys, key_slots, key_groups)
                return int(cache.addresses[index])
            entry.last_use = _OUTGROWN
    return NO_ENTRY


@inline
def _find_candidate(cache: GroupCache, key_slots: I32, first_bucket: int) -> I64:
    """Returns an array whose one element is what the query has cost so far."""
    fingerprint = first_bucket
    for index in range(len(key_slots)):
        fingerprint += fold_product(key_slots[index] ^ STABLE_SEED, STABLE_SEED)
    pair = cache.candidates[2 * (fingerprint & _CANDIDATES_MAX - 1) :]
    if pair[0] != fingerprint:
        pair[0], pair[1] = fingerprint, 0
    return pair[1:2]


@subroutine
def create_entry(
    cache: GroupCache,
    keys: IdTable,
    key_slots: I32,
    key_groups: I32,
    group_count: int,
    buckets: tuple[int, int],
    row_words: int,
    cost_ns: int,
) -> int:
    """Returns the address of an empty entry, or STOPPED; or NO_ENTRY while queries of `cost_ns` do not justify one."""
    if cost_ns < _CANDIDATE_NS_MIN:
        return NO_ENTRY
    if len(cache.addresses):
        spent, address = (
            _find_candidate(cache, key_slots, buckets[0]),
            cache.addresses[len(cache.addresses) - 1],
        )
        spent[0] += cost_ns
        if spent[0] < ENTRY_NS:
            return NO_ENTRY
        entry = as_group_entry(address)
        if entry.last_use == _BLANK and _has_capacity(entry, keys, group_count, row_words):
            entry.first_bucket, entry.stop_bucket, spent[0] = buckets[0], buckets[1], 0
            _use_entry(cache, entry, keys, key_slots, key_groups)
            return int(address)
    cache.needed_group_count, cache.needed_row_words = group_count, row_words
    return STOPPED


@inline
def are_rows_affordable(group_count: int, row_words: int, counter_bytes: int) -> bool:
    return group_count == 1 or 10 * group_count * row_words <= _get_bytes_max(counter_bytes)


@inline
def reserve_scratch(cache: GroupCache, length: int) -> bool:
    """Returns False if the caller has to stop until `cache.scratch` has grown."""
    cache.needed_scratch_length = length
    return length <= len(cache.scratch)


@subroutine
def remove_repeated_keys(key_slots: I32, seen: I64) -> int:
    """Moves the distinct slots that are not negative to the front, and returns their number. `seen` is all zero."""
    count = 0
    for index in range(len(key_slots)):
        key_slots[count] = key_slots[index]
        count += set_bit(seen, key_slots[index]) if key_slots[index] >= 0 else 0
    for index in range(count):
        seen[key_slots[index] >> 6] = 0
    return count
