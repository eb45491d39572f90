"""Caches the unions of repeated queries. Writes update them in place.

Each key number has a chain of entries, one for each window length. An entry starts as a count that the next write
makes stale. If the same range is asked for again after that, the entry gets a *body*: the union's members in a
hash set, or in the dense form of its kind. A write spends some of an entry's credit and a query refills it, so
keeping a union up to date never costs more than computing it again would.
"""

from typing import Annotated

import numpy as np

from footfall_server.counters.bucketed.cell_table import DENSE
from footfall_server.native.allocation import resize_array, round_up_capacity
from footfall_server.native.arrays import I32, I64, Array
from footfall_server.native.intrinsics import clear_array, fold_product, round_up_to_power_of_two
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.structs import Int32, Record, Struct, record, struct
from footfall_server.native.work_budget import STOPPED
from footfall_server.structures.id_table import PROCESS_SEED
from footfall_server.structures.list_pool import (
    ListHead,
    ListHeads,
    ListPool,
    get_block,
    replace_block,
    resize_list,
)

STALE = -1  # in place of a count

_CHAIN_LENGTH_MAX = 8
_UPDATE_NS = 4
_CREDIT_MIN = 64
_MEBIBYTE = 1024 * 1024


@record
class CachedUnion(Record):
    first_bucket: int
    stop_bucket: int
    count: int
    credit: int
    rebuild_ns: int
    next_link: Int32  # one more than the index of the next entry
    needs_body: bool


type CachedUnions = Annotated[Array, CachedUnion]


@struct
class UnionCache(Struct):
    entries: CachedUnions
    bodies: ListHeads  # by entry; `used` is DENSE, or the size of the hash set
    pool: ListPool
    first_links: I32  # by key number
    size: int
    free_link: int
    seed: int
    needed_key_count: int

    def __init__(self) -> None:
        self.pool, self.seed = ListPool(), PROCESS_SEED
        self.reset()

    def reset(self) -> None:
        self.entries, self.bodies = np.zeros(0, CachedUnion.DTYPE), np.zeros(0, ListHead.DTYPE)
        self.first_links, self.size, self.free_link, self.needed_key_count = np.zeros(0, np.int32), 0, 0, 0
        self.pool.reset()

    def grow(self, counter_bytes: int) -> None:
        if not (self.needed_key_count or self.pool.needed_capacity):
            return
        bytes_max = min(counter_bytes + 4 * _MEBIBYTE, counter_bytes // 8 + 32 * _MEBIBYTE)
        if 8 * self.pool.size + self.entries.nbytes > bytes_max:
            self.reset()
        self.pool.grow()
        if self.needed_key_count > len(self.first_links):
            self.first_links = resize_array(self.first_links, round_up_capacity(self.needed_key_count))
        if self.size == len(self.entries):
            capacity = round_up_capacity(self.size + 1)
            self.entries, self.bodies = (
                resize_array(self.entries, capacity),
                resize_array(self.bodies, capacity),
            )
        self.needed_key_count = 0


@inline
def get_first_link(cache: UnionCache, key_number: int) -> int:
    return cache.first_links[key_number] if key_number < len(cache.first_links) else 0


@inline
def drop_body(cache: UnionCache, index: int) -> None:
    replace_block(cache.pool, cache.bodies[index], 0, 0, 0)
    cache.entries[index].count = STALE


@subroutine
def open_entry(cache: UnionCache, key_number: int, first_bucket: int, stop_bucket: int) -> int:
    """Returns the index of the entry for a range, whose count may be STALE, or STOPPED."""
    link, index, length = get_first_link(cache, key_number), -1, 0
    while link:
        entry, length = cache.entries[link - 1], length + 1
        if entry.first_bucket == first_bucket and entry.stop_bucket == stop_bucket:
            entry.needs_body |= entry.count == STALE
            return link - 1
        is_same_length = entry.stop_bucket - entry.first_bucket == stop_bucket - first_bucket
        if (is_same_length and entry.stop_bucket < stop_bucket) or (
            index < 0 and length == _CHAIN_LENGTH_MAX
        ):
            index = link - 1
        link = entry.next_link
    if index < 0:
        if key_number >= len(cache.first_links) or (cache.size == len(cache.entries) and not cache.free_link):
            cache.needed_key_count = key_number + 1
            return STOPPED
        if cache.free_link:
            index, cache.free_link = cache.free_link - 1, cache.entries[cache.free_link - 1].next_link
        else:
            index, cache.size = cache.size, cache.size + 1
        cache.entries[index].next_link, cache.first_links[key_number] = (
            cache.first_links[key_number],
            index + 1,
        )
    entry = cache.entries[index]
    entry.needs_body = cache.bodies[index].capacity > 0  # a polled window has moved on
    entry.first_bucket, entry.stop_bucket, entry.credit = first_bucket, stop_bucket, 0
    drop_body(cache, index)
    return index


@inline
def refill_credit(entry: CachedUnion) -> None:
    entry.credit = _CREDIT_MIN + entry.rebuild_ns // _UPDATE_NS


@subroutine
def remove_entry(cache: UnionCache, key_number: int, index: int) -> None:
    entry, link = cache.entries[index], cache.first_links[key_number]
    if link == index + 1:
        cache.first_links[key_number] = entry.next_link
    else:
        while cache.entries[link - 1].next_link != index + 1:
            link = cache.entries[link - 1].next_link
        cache.entries[link - 1].next_link = entry.next_link
    drop_body(cache, index)
    entry.next_link, cache.free_link = cache.free_link, index + 1


@inline
def get_hash_set_capacity(member_count: int) -> int:
    return round_up_to_power_of_two(2 * member_count + 8)


@subroutine
def create_body(cache: UnionCache, index: int, capacity: int, is_dense: bool) -> bool:
    """Gives an entry a body of zeros. Returns False if the caller has to stop."""
    body = cache.bodies[index]
    if not resize_list(cache.pool, body, capacity, 0):
        return False
    clear_array(get_block(cache.pool, body))
    body.used = DENSE if is_dense else 0
    return True


@inline
def get_body(cache: UnionCache, index: int) -> I64:
    return get_block(cache.pool, cache.bodies[index])


@subroutine
def add_to_hash_set(cache: UnionCache, index: int, member: int) -> bool:
    """Returns False if the set is too full for a new `member`."""
    body, words, stored = cache.bodies[index], get_body(cache, index), member ^ cache.seed
    position = fold_product(stored, cache.seed) & (len(words) - 1)
    while words[position] and words[position] != stored:
        position = (position + 1) & (len(words) - 1)
    if not words[position]:
        if 4 * body.used >= 3 * len(words):
            return False
        words[position] = stored
        body.used += 1
    return True
