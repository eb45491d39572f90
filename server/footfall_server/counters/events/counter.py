"""`events`: for each key, the count and statistics of its events over any window."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from footfall_protocol.replies import EventsReply
from footfall_server.counters.base import Growable, Serializable
from footfall_server.counters.events import event_log
from footfall_server.counters.events.aggregates import BlockAggregateCache
from footfall_server.counters.events.event_log import EventLog
from footfall_server.counters.events.listing import list_key_events
from footfall_server.counters.events.state import AMBIGUOUS, EventsState
from footfall_server.counters.settings import Settings
from footfall_server.counters.time_policy import TimeRange
from footfall_server.native.arrays import I64, Mask
from footfall_server.native.work_budget import STOPPED, check_budget, get_budget
from footfall_server.structures.expiring_id_table import ExpiringIdTable, ExpiringPairTable
from footfall_server.structures.id_column import IdColumn
from footfall_server.structures.id_table import State

_UNCHANGED = np.zeros(0, np.int32)  # in place of new slots
_LINKED_KEY = "links_event_ids"  # absent in format 1, whose rows do not name their event ids


class EventsCounter(EventsState):
    def __init__(self, settings: Settings, server_time: int) -> None:
        self.log, self.max_events = EventLog(settings.max_keys), settings.max_events
        super().__init__(settings, server_time, self.log)
        self.items, self.event_ids, self.aggregates = (
            ExpiringIdTable(),
            ExpiringPairTable(),
            BlockAggregateCache(),
        )

    def _get_stored_parts(self) -> dict[str, Serializable]:
        return {"log": self.log, "items": self.items, "event_ids": self.event_ids}

    def _get_growable_parts(self) -> Sequence[Growable]:
        return self.log, self.items, self.event_ids, self.aggregates

    def _forget_keys(self, ids: IdColumn) -> Mask:
        slots = self.log.find(ids)
        check_budget(5 * int(self.log.heads["used"][slots[slots >= 0]].sum()) + 20 * len(slots))
        event_log.clear_keys(self.log, slots[slots >= 0], self.event_ids.newest)
        return self._expire_keys(ids)[1]

    def _forget_items(self, ids: IdColumn) -> Mask:
        check_budget(self.memory_bytes // 2 + 20 * len(ids.words))
        slots, was_live = self.items.expire_ids(ids, self.policy.horizon)
        if len(slots):
            new_slots = np.arange(self.items.size, dtype=np.int32)
            new_slots[slots] = -1
            event_log.renumber_links(self.log, new_slots, _UNCHANGED)
            self.aggregates.reset()
        return was_live

    def list_events(self, server_time: int, **arguments: Any) -> EventsReply:
        return list_key_events(self, server_time, **arguments)

    def _count_each_key(self, time_range: TimeRange, key_mask: Mask) -> I64:
        check_budget(self.memory_bytes // 4)
        counts = np.zeros(len(key_mask), np.int64)
        event_log.count_each_key(self.log, *time_range, key_mask, counts)
        return counts

    def _sweep(self, horizon: int, thorough: bool) -> None:
        event_log.remove_expired(self.log, horizon)
        new_slots = [table.sweep(horizon, thorough=thorough) for table in (self.items, self.event_ids)]
        if any(slots is not None for slots in new_slots):
            event_log.renumber_links(
                self.log, *(_UNCHANGED if slots is None else slots for slots in new_slots)
            )
        self.log.pool.compact(self.log.heads[: self.log.size], thorough=thorough)
        self.log.sweep(horizon, thorough=thorough)
        self.log.release_sort_buffer()
        self.aggregates.reset()

    def dump(self) -> State:
        return super().dump() | {_LINKED_KEY: True}

    def load(self, state: State) -> None:
        super().load(state)
        if _LINKED_KEY not in state:
            self._link_event_ids()

    def _link_event_ids(self) -> None:
        # In format 1 the high half of a row's links is that of its item: 0 or -1.
        event_log.renumber_links(self.log, _UNCHANGED, np.array([-1], np.int32))
        key_slots = self.log.find(self.event_ids.split_pairs(slice(None))[0])
        times, is_tied = self.event_ids.newest, np.zeros(len(key_slots), np.bool_)
        while event_log.link_event_ids(self.log, key_slots, times, is_tied, get_budget()) == STOPPED:
            self.log.grow()
        self.event_ids.forms[: len(is_tied)][is_tied] = AMBIGUOUS
        self.log.release_sort_buffer()
