"""Who is in which key of a `fixed` counter.

Each (key, user) pair holds a tick of its own, and is chained to the other pairs of its user and of its key.
A user who has never had a key has no pair at all. Once they have one, their presence without a key is a pair
too, under key number 0, so a user's time is always the newest of their pairs'. The key in slot `s` has
number `s + 1`, and a link is one more than the slot of the pair that it leads to.
"""

from typing import ClassVar

import numpy as np

from footfall_protocol.times import NEVER
from footfall_server.native.allocation import resize_array, round_up_capacity
from footfall_server.native.arrays import I32, I64, Array
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import struct
from footfall_server.native.work_budget import STOPPED, WorkBudget, check_budget, spend_budget
from footfall_server.structures.bitset import set_bit
from footfall_server.structures.change_log import ChangeLog, append_change, discard_changes
from footfall_server.structures.expiry_queue import (
    ExpiryQueue,
    begin_recount,
    can_advance,
    pop_expired,
    track_item,
)
from footfall_server.structures.id_column import SIGNED
from footfall_server.structures.id_hash_index import get_table_bytes, insert_id
from footfall_server.structures.id_table import Column, IdTable, State, pack_pairs

NO_KEY = 0  # as a key number

_LOW_HALF = 0xFFFFFFFF
LINK_NS = 30


@struct
class KeyMembership(IdTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (
        Column("ticks", np.int32, "tick"),
        Column("next_of_user", np.int32, None),
        Column("next_of_key", np.int32, None),
    )
    ticks: I32
    next_of_user: I32
    next_of_key: I32
    first_of_user: I32  # by user slot
    first_of_key: I32  # by key number, as are the next two
    chain_lengths: I32
    live_counts: I32  # of pairs from the queue's threshold on
    queue: ExpiryQueue
    change_log: ChangeLog  # of the pairs that have entered or left `live_counts`
    needed_user_count: int
    needed_key_count: int

    def __init__(self, change_log: ChangeLog) -> None:
        super().__init__()
        self.queue, self.sweep_count = ExpiryQueue(), 0
        self.change_log = change_log
        self._link_all()

    def split_pairs(self, pairs: Array | slice) -> tuple[I32, I32]:
        """Returns the user's slot and the key's slot of each pair."""
        words = self.words[: self.size][pairs]
        return words.astype(np.int32), ((words >> 32) - 1).astype(np.int32)

    def has_pairs(self, user_slots: Array) -> Array:
        return np.take(self.first_of_user, user_slots, mode="clip") > 0

    def grow(self) -> None:
        super().grow()
        self.queue.grow()
        lengths = dict.fromkeys(("first_of_key", "chain_lengths", "live_counts"), self.needed_key_count)
        lengths["first_of_user"] = self.needed_user_count
        lengths = {name: length for name, length in lengths.items() if length >= len(getattr(self, name))}
        check_budget(2 * sum(lengths.values()))  # once, because kernels rely on equal lengths
        for name, length in lengths.items():  # the last element stays 0
            setattr(self, name, resize_array(getattr(self, name), round_up_capacity(length + 1)))

    def sweep(self, new_user_slots: I32 | None, new_key_slots: I32 | None) -> None:
        """Drops the pairs that hold no tick, which renumbers the others."""
        is_live = self.ticks[: self.size] > 0
        if is_live.all() and new_user_slots is None and new_key_slots is None:
            return
        self.sweep_count += 1
        users, keys = self.split_pairs(is_live)
        users = users if new_user_slots is None else new_user_slots[users]
        keys = keys if new_key_slots is None else np.append(new_key_slots, -1)[keys]
        pairs, ticks = pack_pairs(keys + 1, users), self.ticks[: self.size][is_live]
        self.load({"words": pairs.words, "forms": pairs.forms, "text": pairs.text, "tick": ticks})

    def load(self, state: State) -> None:
        super().load(state)
        self._link_all()

    def _link_all(self) -> None:
        users, keys = self.split_pairs(slice(None))
        self.needed_user_count, self.needed_key_count = (
            int(users.max(initial=0)) + 1,
            int(keys.max(initial=0)) + 2,
        )
        self.first_of_user = self.first_of_key = self.chain_lengths = self.live_counts = np.zeros(0, np.int32)
        self.queue.reset()
        self.grow()
        _link_pairs(self, 0)


@inline
def get_membership_bytes(pairs: KeyMembership) -> int:
    link_bytes = 4 * len(pairs.first_of_user) + 12 * len(pairs.first_of_key)
    return get_table_bytes(pairs) + link_bytes


@inline
def pack_pair(key_number: int, user: int) -> int:
    return key_number << 32 | user


@inline
def get_first_link(pairs: KeyMembership, user: int) -> int:
    return int(pairs.first_of_user[min(user, len(pairs.first_of_user) - 1)])


@inline
def get_key_number(pairs: KeyMembership, key_slot: int) -> int:
    """For a key that has never had a pair, returns a number whose elements are 0."""
    return min(key_slot + 1, len(pairs.first_of_key) - 1)


@subroutine
def count_chained_pairs(pairs: KeyMembership, key_slots: I32) -> int:
    """Returns the number of the keys' pairs, live or not."""
    count = 0
    for index in range(len(key_slots)):
        count += pairs.chain_lengths[get_key_number(pairs, key_slots[index])]
    return count


@kernel
def _link_pairs(pairs: KeyMembership, first: int) -> None:
    for pair in range(first, pairs.size):
        key_number, user = pairs.words[pair] >> 32, pairs.words[pair] & _LOW_HALF
        pairs.next_of_user[pair], pairs.first_of_user[user] = pairs.first_of_user[user], pair + 1
        pairs.next_of_key[pair], pairs.first_of_key[key_number] = pairs.first_of_key[key_number], pair + 1
        pairs.chain_lengths[key_number] += 1


@subroutine
def open_pair(pairs: KeyMembership, key_number: int, user: int) -> int:
    """Returns the pair's slot, which is new if need be, or STOPPED."""
    if user + 1 >= len(pairs.first_of_user) or key_number + 1 >= len(pairs.first_of_key):
        pairs.needed_user_count, pairs.needed_key_count = user + 1, key_number + 1
        return STOPPED
    size = pairs.size
    pair = insert_id(pairs, pack_pair(key_number, user), SIGNED, pairs.text)
    _link_pairs(pairs, size)
    return pair


@inline
def _change_live_count(pairs: KeyMembership, pair: int, change: int) -> None:
    if change:
        pairs.live_counts[pairs.words[pair] >> 32] += change
        append_change(pairs.change_log, pair)


@inline
def set_pair_tick(pairs: KeyMembership, pair: int, tick: int, times: I64) -> None:
    if pairs.queue.stop != NEVER:
        change = track_item(pairs.queue, pair, times[pairs.ticks[pair]], times[tick])
        _change_live_count(pairs, pair, change)
    pairs.ticks[pair] = tick


@subroutine
def spend_on_chain(pairs: KeyMembership, user: int, link_ns: int, budget: WorkBudget) -> bool:
    """Charges `link_ns` for each of the user's pairs. Returns False if the caller has to stop."""
    link, length = get_first_link(pairs, user), 0
    while link and link_ns * length <= budget.remaining_ns:
        link, length = pairs.next_of_user[link - 1], length + 1
    return spend_budget(budget, link_ns * length)


@subroutine
def end_all_pairs(pairs: KeyMembership, user: int, through: int, times: I64, budget: WorkBudget) -> int:
    """Ends the user's pairs that are not newer than `through`. Returns their newest remaining tick, or STOPPED."""
    if not spend_on_chain(pairs, user, LINK_NS, budget):
        return STOPPED
    link, newest_tick = get_first_link(pairs, user), 0
    while link:
        pair = link - 1
        if times[pairs.ticks[pair]] <= through:
            set_pair_tick(pairs, pair, 0, times)
        if times[pairs.ticks[pair]] > times[newest_tick]:
            newest_tick = pairs.ticks[pair]
        link = pairs.next_of_user[pair]
    return newest_tick


@subroutine
def end_pair(pairs: KeyMembership, pair: int, user_tick: int, times: I64, budget: WorkBudget) -> int:
    """Returns the newest remaining tick of the pair's user, whose tick was `user_tick`, or STOPPED."""
    newest_tick = user_tick if times[pairs.ticks[pair]] < times[user_tick] else 0
    link = get_first_link(pairs, pairs.words[pair] & _LOW_HALF)
    while link and times[newest_tick] < times[user_tick]:
        if not spend_budget(budget, LINK_NS):
            return STOPPED
        if link - 1 != pair and times[pairs.ticks[link - 1]] > times[newest_tick]:
            newest_tick = pairs.ticks[link - 1]
        link = pairs.next_of_user[link - 1]
    set_pair_tick(pairs, pair, 0, times)
    return newest_tick


@subroutine
def update_live_counts(pairs: KeyMembership, times: I64, start: int, window: int, budget: WorkBudget) -> bool:
    """Makes `live_counts` right from the time `start` on. Returns False if the caller has to stop."""
    queue = pairs.queue
    if not can_advance(queue, start):
        if not begin_recount(queue, start, window, pairs.size + len(pairs.live_counts), budget):
            return False
        discard_changes(pairs.change_log)
        for key_number in range(len(pairs.live_counts)):
            pairs.live_counts[key_number] = 0
        for pair in range(pairs.size):
            pairs.live_counts[pairs.words[pair] >> 32] += track_item(
                queue, pair, NEVER, times[pairs.ticks[pair]]
            )
    while True:
        pair, time = pop_expired(queue, start, budget)
        if pair < 0:
            return can_advance(queue, start)
        _change_live_count(pairs, pair, -int(times[pairs.ticks[pair]] == time))


@subroutine
def mark_members(
    pairs: KeyMembership, key_slots: I32, times: I64, start: int, bits: I64, budget: WorkBudget
) -> int:
    """Sets the bit of each user in `key_slots` from the time `start` on. Returns their number, or STOPPED."""
    if not spend_budget(budget, LINK_NS * count_chained_pairs(pairs, key_slots) + len(bits)):
        return STOPPED
    user_count = 0
    for index in range(len(key_slots)):
        link = pairs.first_of_key[get_key_number(pairs, key_slots[index])]
        while link:
            if times[pairs.ticks[link - 1]] >= start:
                user_count += set_bit(bits, pairs.words[link - 1] & _LOW_HALF)
            link = pairs.next_of_key[link - 1]
    return user_count
