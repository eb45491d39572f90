"""Many growable lists in one array of words.

A list's head says where its block starts, how many words the block has (a power of two) and how much of it is
used, in a unit that its owner chooses. A freed block is chained, through its first word, to the others of its
size, so a steady flow of lists that come and go needs no new memory.
"""

from typing import Annotated

import numpy as np

from footfall_server.native.allocation import (
    allocate,
    compute_growth_capacity,
    copy_array,
    resize_array,
    round_up_capacity,
)
from footfall_server.native.arrays import I32, I64, Array
from footfall_server.native.intrinsics import copy_elements, count_trailing_zeros
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Int32, Record, Struct, record, struct
from footfall_server.native.work_budget import STOPPED, check_budget
from footfall_server.structures.id_table import State


@record
class ListHead(Record):
    """Snapshots hold these bytes."""

    start: int
    capacity: Int32
    used: Int32


type ListHeads = Annotated[Array, ListHead]


@struct
class ListPool(Struct):
    words: I64
    free_blocks: I64  # for each size, one more than the start of the first free block
    size: int
    live_size: int
    needed_capacity: int  # of the block that `allocate_block` has stopped for

    def __init__(self) -> None:
        self.reset()

    def reset(self, capacity: int = 0) -> None:
        self.words, self.free_blocks = allocate(capacity, np.int64), np.zeros(32, np.int64)
        self.size = self.live_size = self.needed_capacity = 0

    def grow(self) -> None:
        if self.needed_capacity:
            check_budget(4 * self.size)
            capacity = compute_growth_capacity(2 * (self.size + self.needed_capacity))
            self.words, self.needed_capacity = resize_array(self.words[: self.size], capacity), 0

    def compact(self, heads: ListHeads, *, thorough: bool) -> None:
        """Moves the lists together if most of the array is free. `thorough` leaves no stale word behind."""
        if thorough or 2 * self.live_size < self.size:
            old_words = self.words
            self.reset(round_up_capacity(2 * self.live_size))
            _move_lists(old_words, heads, self)

    def dump(self) -> State:
        marks = np.array([self.size, self.live_size, 0])
        return {"words": copy_array(self.words[: self.size]), "free": self.free_blocks.copy(), "marks": marks}

    def load(self, state: State) -> None:
        self.words, self.free_blocks = copy_array(state["words"]), state["free"].copy()
        self.size, self.live_size, _ = state["marks"].tolist()


@inline
def get_block(pool: ListPool, head: ListHead) -> I64:
    return pool.words[head.start : head.start + head.capacity]


@subroutine
def allocate_block(pool: ListPool, capacity: int) -> int:
    """Returns the start of a block with any contents, or STOPPED."""
    size_class = count_trailing_zeros(capacity)
    start = pool.free_blocks[size_class] - 1
    if start >= 0:
        pool.free_blocks[size_class] = pool.words[start]
    elif pool.size + capacity <= len(pool.words):
        start = pool.size
        pool.size += capacity
    else:
        pool.needed_capacity = capacity
        return STOPPED
    pool.live_size += capacity
    return int(start)


@subroutine
def replace_block(pool: ListPool, head: ListHead, start: int, capacity: int, used: int) -> None:
    """Frees the block of `head`, and gives it another."""
    if head.capacity:
        size_class = count_trailing_zeros(head.capacity)
        pool.words[head.start] = pool.free_blocks[size_class]
        pool.free_blocks[size_class] = head.start + 1
        pool.live_size -= head.capacity
    head.start, head.capacity, head.used = start, capacity, used


@subroutine
def resize_list(pool: ListPool, head: ListHead, capacity: int, kept_words: int) -> bool:
    """Gives a list a block of another size. Returns False if the pool has to grow first."""
    is_last = head.capacity > 0 and head.start + head.capacity == pool.size
    can_extend_block = is_last and head.capacity < capacity <= len(pool.words) - head.start
    if can_extend_block and not pool.free_blocks[count_trailing_zeros(capacity)]:
        pool.size += capacity - head.capacity
        pool.live_size += capacity - head.capacity
        head.capacity = capacity
        return True
    start = allocate_block(pool, capacity)
    if start != STOPPED:
        copy_elements(pool.words, head.start, pool.words, start, kept_words)
        replace_block(pool, head, start, capacity, head.used)
    return start != STOPPED


@kernel
def release_lists(pool: ListPool, heads: ListHeads, indexes: I32) -> None:
    for position in range(len(indexes)):
        replace_block(pool, heads[indexes[position]], 0, 0, 0)


@kernel
def _move_lists(words: I64, heads: ListHeads, target: ListPool) -> None:
    for index in range(len(heads)):
        head = heads[index]
        if head.capacity:
            start = allocate_block(target, head.capacity)
            copy_elements(words, head.start, target.words, start, head.capacity)
            head.start = start
