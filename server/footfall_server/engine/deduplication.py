"""Remembers each sender's unsettled writes to one counter, so that a resend counts once and gets the same reply.

It changes only as requests are applied, so it comes back from the journal along with the counts. Each sender has a
list of *records* in one pool, oldest first. A record is its `seq`, then its size and its number of windows in one
word, then the statistics of those windows, then one word for each run of events with a status other than accepted.
"""

from typing import Annotated, Any, ClassVar

import numpy as np

from footfall_protocol.times import NEVER, SECOND_US
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.kinds import refuse_request, set_event_status
from footfall_server.counters.request import CHECK, UNSET, Request, WindowStats
from footfall_server.engine.request_table import RequestTable, get_request_windows, is_keyed_event
from footfall_server.native.arrays import I64, U8, Array, Mask, view_as_i64
from footfall_server.native.intrinsics import copy_elements, round_up_to_power_of_two
from footfall_server.native.jit import inline, subroutine
from footfall_server.native.structs import Int32, Record, record, struct
from footfall_server.native.work_budget import STOPPED, check_budget
from footfall_server.structures.id_column import LENGTH_BITS, TEXT, IdColumn
from footfall_server.structures.id_hash_index import count_ids, find_id, get_table_bytes, insert_id
from footfall_server.structures.id_table import Column, IdTable, State
from footfall_server.structures.list_pool import (
    ListHead,
    ListHeads,
    ListPool,
    get_block,
    release_lists,
    resize_list,
)

SENDERS_MAX = 100_000
UNSETTLED_MAX = 1024
IDLE_US_MAX = 24 * 3600 * SECOND_US

_SENDERS_MAX_WHEN_FULL = 1024  # while the senders of all counters have used up their share of the memory cap
_RECORD_WORDS_MAX = 16 * 1024 * 1024  # of all senders; one may have a sixteenth
_TRANSIT_US_MAX = 5 * SECOND_US  # the most that a resend is assumed to be under way
_HEADER_WORDS, _STATS_WORDS = 2, WindowStats.DTYPE.itemsize // 8
_RUN_BITS = 27  # for each of the start and the length of a run
_RUN_MASK, _LOW_HALF = (1 << _RUN_BITS) - 1, 0xFFFFFFFF


@record
class Sender(Record):
    """Snapshots hold these bytes."""

    expiry_time: int  # 0 for a slot that is not in use
    settled: int
    highest_seq: int
    aged_time: int  # of the newest event that it sent with an age
    first_word: Int32  # of its oldest record
    record_count: Int32


type Senders = Annotated[Array, Sender]


@struct
class DeduplicationTable(IdTable):
    COLUMNS: ClassVar[tuple[Column, ...]] = (
        Column("senders", Sender.DTYPE, "sender"),
        Column("heads", ListHead.DTYPE, "head"),
    )
    senders: Senders
    heads: ListHeads  # `used` counts words, from the start of the block
    pool: ListPool
    record_words: int
    sender_count_max: int
    evicted_stamp: int  # of the latest write of any evicted sender
    # Set when `remember_request` stops for an eviction.
    eviction_count_max: int
    eviction_stamp: int

    def __init__(self) -> None:
        super().__init__()
        self.pool, self.evicted_stamp, self.sender_count_max = ListPool(), NEVER, SENDERS_MAX
        self._next_sweep_time = 0

    def grow(self) -> None:
        super().grow()
        self.pool.grow()
        if self.eviction_count_max:
            self._evict()

    def remove(self, name: bytes) -> None:
        (slot,) = self.find(convert_names([name])).tolist()
        if slot >= 0:
            self._release(np.array([slot], np.int32))
            self._next_sweep_time = 0

    def is_sweep_due(self, now: int) -> bool:
        return self.size > 0 and now >= self._next_sweep_time

    def sweep(self, now: int) -> None:
        check_budget(50 * self.size)
        self._retain_senders(self.senders["expiry_time"][: self.size] > now, thorough=False)
        self._next_sweep_time = now + IDLE_US_MAX // 24

    def _evict(self) -> None:
        """What it evicts depends only on the requests so far, not on when sweeps have run."""
        check_budget(100 * self.size + self.record_words)
        self._retain_senders(self.senders["expiry_time"][: self.size] > self.eviction_stamp, thorough=True)
        if self.id_count >= self.eviction_count_max or self.record_words > _RECORD_WORDS_MAX:
            expiry_times = self.senders["expiry_time"][: self.size]
            median = int(np.sort(expiry_times[expiry_times != 0])[(self.id_count - 1) // 2])
            self.evicted_stamp = max(self.evicted_stamp, median - IDLE_US_MAX)
            self._retain_senders(expiry_times > median, thorough=True)
        self.eviction_count_max = 0

    def _retain_senders(self, is_live: Mask, *, thorough: bool) -> None:
        self._release(np.flatnonzero(~is_live).astype(np.int32))
        self.retain(is_live, thorough=thorough)
        self.pool.compact(self.heads[: self.size], thorough=False)

    def _release(self, slots: Array) -> None:
        self.record_words -= int((self.heads["used"][slots] - self.senders["first_word"][slots]).sum())
        release_lists(self.pool, self.heads, slots)
        self.senders[slots] = 0

    def dump(self) -> State:
        return super().dump() | {"pool": self.pool.dump(), "evicted": self.evicted_stamp}

    def load(self, state: State | list[Any]) -> None:
        state = _convert_format_1(state) if isinstance(state, list) else state
        super().load(state)
        self.pool.load(state["pool"])
        self.evicted_stamp = state["evicted"]
        self.record_words = int(self.heads["used"].sum() - self.senders["first_word"].sum())


def convert_names(names: list[bytes]) -> IdColumn:
    """Returns names as ids of the text family, also those that are decimal integers."""
    lengths = np.array([len(name) for name in names], np.int64)
    words = (np.cumsum(lengths) - lengths) << LENGTH_BITS | lengths
    return IdColumn(words, np.full(len(names), TEXT, np.uint8), np.frombuffer(b"".join(names), np.uint8))


def _convert_format_1(rows: list[Any]) -> State:
    senders, heads = np.zeros(len(rows), Sender.DTYPE), np.zeros(len(rows), ListHead.DTYPE)
    words: list[int] = []
    for slot, (_, stamp, settled, aged_time, outcomes) in enumerate(rows):
        records = [
            word
            for seq, outcome in outcomes.items()
            for word in _convert_outcome(seq, *outcome or ([], None))
        ]
        senders[slot] = stamp + IDLE_US_MAX, settled, max(outcomes, default=-1), aged_time, 0, len(outcomes)
        capacity = 1 << len(records).bit_length()
        heads[slot] = len(words), capacity, len(records)
        words += records + [0] * (capacity - len(records))
    names = convert_names([row[0].encode() for row in rows])
    pool = {
        "words": np.array(words, np.int64),
        "free": np.zeros(32, np.int64),
        "marks": np.full(3, len(words)),
    }
    columns = {
        "words": names.words,
        "forms": names.forms,
        "text": names.text,
        "sender": senders,
        "head": heads,
    }
    return columns | {"pool": pool, "evicted": NEVER}


def _convert_outcome(seq: int, refusals: list[Any], replies: list[Any] | None) -> list[int]:
    stats = np.zeros(len(replies or ()), WindowStats.DTYPE)
    for index, reply in enumerate(replies or ()):
        value_count = round(reply["sum"] / reply["mean"]) if reply["mean"] else int(reply["mean"] is not None)
        values = (reply["sum"], reply["min"] or 0, reply["max"] or 0, reply["distinct"], reply["changes"])
        stats[index] = round(reply["window"] * SECOND_US), reply["count"], value_count, *values
    runs = [
        (position << _RUN_BITS | 1) << 8 | status
        for status, positions in refusals
        for position in positions.tolist()
    ]
    payload: list[int] = [*stats.view(np.int64).tolist(), *runs]
    return [seq, len(stats) << 32 | _HEADER_WORDS + len(payload), *payload]


@inline
def get_sender_bytes(table: DeduplicationTable) -> int:
    return get_table_bytes(table) + 8 * table.pool.size


@subroutine
def _restore_reply(table: RequestTable, request: Request, words: I64) -> None:
    """`words` is a record. A resend with other events or windows gets as much of it as fits."""
    window_count, stats = words[1] >> 32, view_as_i64(get_request_windows(table, request))
    is_other_shape = window_count != request.window_count
    request.window_count = min(request.window_count, window_count)
    copy_elements(words, _HEADER_WORDS, stats, 0, _STATS_WORDS * max(request.window_count, 0))
    for index in range(_HEADER_WORDS + _STATS_WORDS * window_count, len(words)):
        first, length = words[index] >> (8 + _RUN_BITS) & _RUN_MASK, words[index] >> 8 & _RUN_MASK
        for position in range(first, min(first + length, request.event_count)):
            set_event_status(request, table.batch, request.first_event + position, words[index] & 255)
    if request.method == CHECK and is_other_shape and not request.refused_count:
        refuse_request(request, reasons.REPLY_FORGOTTEN, 0)


@subroutine
def begin_numbered_request(senders: DeduplicationTable, table: RequestTable, request: Request) -> None:
    """Answers `request` if it is a resend. Otherwise gives it the lower bound for the times of its aged events."""
    slot, stamp = find_id(senders, request.sender, TEXT, table.input), table.batch.stamp
    if slot < 0 or senders.senders[slot].expiry_time <= stamp:
        forgotten_stamp = max(senders.evicted_stamp, stamp - IDLE_US_MAX)
        if (
            request.resent_after != UNSET
            and stamp - request.resent_after - _TRANSIT_US_MAX <= forgotten_stamp
        ):
            refuse_request(request, reasons.POSSIBLY_APPLIED, forgotten_stamp)
        return
    sender, words = senders.senders[slot], get_block(senders.pool, senders.heads[slot])
    if request.keeps_sender_order:
        request.aged_time_min = min(sender.aged_time, stamp)
    start = sender.first_word if request.seq <= sender.highest_seq else senders.heads[slot].used
    while start < senders.heads[slot].used and words[start] != request.seq:
        start += words[start + 1] & _LOW_HALF
    is_recorded = start < senders.heads[slot].used
    request.is_resend = is_recorded or request.seq < sender.settled
    if request.is_resend:
        for index in range(request.first_event, request.first_event + request.event_count):
            table.batch.times.forms[index] = event_status.AT
        if is_recorded:
            _restore_reply(table, request, words[start : start + (words[start + 1] & _LOW_HALF)])
        elif is_keyed_event(request):
            refuse_request(request, reasons.REPLY_FORGOTTEN, 0)
        else:
            request.window_count = -1


@subroutine
def _write_runs(statuses: U8, output: I64) -> int:
    """Returns the number of runs of events that were not accepted, and writes them unless `output` is empty."""
    run_count = end = 0
    while end < len(statuses):
        first, end = end, end + 1
        if statuses[first] > event_status.AGED:
            while end < len(statuses) and statuses[end] == statuses[first]:
                end += 1
            if len(output):
                output[run_count] = (first << _RUN_BITS | end - first) << 8 | statuses[first]
            run_count += 1
    return run_count


@inline
def _open_sender(senders: DeduplicationTable, table: RequestTable, request: Request) -> int:
    slot, stamp = find_id(senders, request.sender, TEXT, table.input), table.batch.stamp
    count_max = min(
        senders.sender_count_max, _SENDERS_MAX_WHEN_FULL if table.is_sender_memory_full else SENDERS_MAX
    )
    is_new = slot < 0 or senders.senders[slot].expiry_time <= stamp
    if (is_new and count_ids(senders) >= count_max) or senders.record_words > _RECORD_WORDS_MAX:
        senders.eviction_count_max, senders.eviction_stamp = count_max if is_new else SENDERS_MAX + 1, stamp
        return STOPPED
    if slot < 0:
        slot = insert_id(senders, request.sender, TEXT, table.input)
    if slot != STOPPED:
        sender = senders.senders[slot]
        if is_new:
            senders.record_words -= senders.heads[slot].used - sender.first_word
            sender.settled = sender.first_word = sender.record_count = senders.heads[slot].used = 0
            sender.highest_seq, sender.aged_time = -1, NEVER
        sender.expiry_time = stamp + IDLE_US_MAX
    return slot


@inline
def _drop_settled_records(senders: DeduplicationTable, sender: Sender, head: ListHead) -> None:
    words = get_block(senders.pool, head)
    while sender.record_count:
        seq, size = words[sender.first_word], words[sender.first_word + 1] & _LOW_HALF
        is_over_limit = (
            sender.record_count >= UNSETTLED_MAX or head.used - sender.first_word > _RECORD_WORDS_MAX // 16
        )
        if seq >= sender.settled and not is_over_limit:
            return
        sender.settled = max(sender.settled, seq + 1)
        sender.first_word, sender.record_count = sender.first_word + size, sender.record_count - 1
        senders.record_words -= size


@subroutine
def remember_request(senders: DeduplicationTable, table: RequestTable, request: Request) -> bool:
    """Comes after `request` is applied. Returns False if the caller has to stop."""
    slot = _open_sender(senders, table, request)
    if slot == STOPPED:
        return False
    sender, head, pool = senders.senders[slot], senders.heads[slot], senders.pool
    sender.settled = max(sender.settled, min(request.settled, request.seq))
    _drop_settled_records(senders, sender, head)
    stats = view_as_i64(get_request_windows(table, request))
    statuses = table.batch.times.forms[request.first_event : request.first_event + request.event_count]
    has_runs = request.refused_count + request.skipped_count > 0
    size = _HEADER_WORDS + len(stats) + (_write_runs(statuses, stats[:0]) if has_runs else 0)
    if head.used + size > head.capacity:
        head.used -= sender.first_word
        copy_elements(pool.words, head.start + sender.first_word, pool.words, head.start, head.used)
        sender.first_word, capacity = 0, round_up_to_power_of_two(2 * head.used + size)
        if capacity > head.capacity and not resize_list(pool, head, capacity, head.used):
            return False
    words = get_block(pool, head)[head.used :]
    words[0], words[1] = request.seq, len(stats) // _STATS_WORDS << 32 | size
    copy_elements(stats, 0, words, _HEADER_WORDS, len(stats))
    if has_runs:
        _write_runs(statuses, words[_HEADER_WORDS + len(stats) :])
    head.used += size
    senders.record_words += size
    sender.record_count += 1
    sender.highest_seq = max(sender.highest_seq, request.seq)
    sender.aged_time = max(sender.aged_time, request.aged_time_min)
    return True
