"""A counter's keys, with the check of `max_keys`."""

from footfall_protocol.times import NEVER
from footfall_server.counters import event_status
from footfall_server.counters.event_batch import MEMORY_AVAILABLE
from footfall_server.counters.tags.index import TagIndex
from footfall_server.native.arrays import I32
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.structs import struct
from footfall_server.native.work_budget import STOPPED, WorkBudget
from footfall_server.structures.expiring_id_table import ExpiringIdTable, get_newest, touch_id
from footfall_server.structures.expiry_queue import (
    ExpiryQueue,
    begin_recount,
    can_advance,
    pop_expired,
    track_item,
)
from footfall_server.structures.id_column import IdColumn
from footfall_server.structures.id_hash_index import count_ids


@struct
class KeyTable(ExpiringIdTable):
    queue: ExpiryQueue  # in use only while the table has `live_count_max` keys, live or not
    live_count: int
    live_count_max: int
    tag_index: TagIndex

    def __init__(self, live_count_max: int) -> None:
        super().__init__()
        self.queue, self.live_count_max = ExpiryQueue(), live_count_max

    def _adopt(self, ids: IdColumn) -> None:
        super()._adopt(ids)
        self.tag_index = TagIndex(self.free_count)

    def grow(self) -> None:
        super().grow()
        self.queue.grow()
        self.tag_index.grow()

    def sweep(self, horizon: int, *, thorough: bool) -> I32 | None:
        self.queue.reset()
        return super().sweep(horizon, thorough=thorough)


@subroutine
def _count_live_keys(keys: KeyTable, horizon: int, retention: int, budget: WorkBudget) -> int:
    queue = keys.queue
    if not can_advance(queue, horizon):
        if not begin_recount(queue, horizon, retention, keys.size, budget):
            return STOPPED
        keys.live_count = 0
        for slot in range(keys.size):
            keys.live_count += track_item(queue, slot, NEVER, keys.newest[slot])
    while True:
        slot, time = pop_expired(queue, horizon, budget)
        if slot < 0:
            return keys.live_count if can_advance(queue, horizon) else STOPPED
        keys.live_count -= keys.newest[slot] == time


@subroutine
def admit_new_keys(
    keys: KeyTable, count: int, horizon: int, retention: int, memory_level: int, budget: WorkBudget
) -> int:
    """As `admit_key`, for `count` keys that are not live."""
    if memory_level != MEMORY_AVAILABLE:
        return event_status.NO_MEMORY
    if count_ids(keys) + count <= keys.live_count_max:
        return 0
    live_count = _count_live_keys(keys, horizon, retention, budget)
    if live_count == STOPPED:
        return STOPPED
    return event_status.TOO_MANY_KEYS if live_count + count > keys.live_count_max else 0


@inline
def admit_key(
    keys: KeyTable, slot: int, horizon: int, retention: int, memory_level: int, budget: WorkBudget
) -> int:
    """Returns 0, the status that refuses an event with the key in `slot`, or STOPPED."""
    if memory_level == MEMORY_AVAILABLE and count_ids(keys) < keys.live_count_max:
        return 0
    if get_newest(keys, slot) >= horizon:
        return 0
    return admit_new_keys(keys, 1, horizon, retention, memory_level, budget)


@inline
def set_key_time(keys: KeyTable, slot: int, time: int) -> None:
    if keys.queue.stop != NEVER and time != keys.newest[slot]:
        keys.live_count += track_item(keys.queue, slot, keys.newest[slot], time)
    keys.newest[slot] = time


@inline
def touch_key(keys: KeyTable, ids: IdColumn, index: int, slot: int, time: int, horizon: int) -> int:
    """As `touch_id`."""
    old_time = get_newest(keys, slot)
    slot = touch_id(keys, ids, index, slot, time, horizon)
    if keys.queue.stop != NEVER and slot != STOPPED and time > old_time:
        keys.live_count += track_item(keys.queue, slot, old_time, time)
    return slot
