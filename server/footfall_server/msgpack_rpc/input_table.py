"""A request table with the bytes that it is decoded from, and the bytes that its replies are encoded to."""

from typing import Annotated, Any

import numpy as np

from footfall_protocol.arguments import NAME_BYTES_MAX, WINDOWS_MAX
from footfall_protocol.times import NEVER, SECOND_US
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.request import Request
from footfall_server.engine.request_table import RequestTable
from footfall_server.native.allocation import resize_array, round_up_capacity
from footfall_server.native.arrays import I64, U8, Array
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Record, Struct, define_cast, record, struct
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, IdColumn
from footfall_server.structures.name_patterns import matches_any_pattern

INPUT_START = 8  # the tokenizer needs that many bytes, and no word of text is 0
# In `segment_inputs`: the address of the session's state, then the end of its input above its mode.
SEGMENT_WORDS, MODE_BITS = 2, 2
MODE_MASK = (1 << MODE_BITS) - 1
# A segment's mode. Its bytes were read by `read_segments`, or by Python; or they are a copy of the session's buffer,
# or of one frame there that Python has validated.
DIRECT, RECEIVED, BUFFERED, VALIDATED = range(4)

_INITIAL_LENGTH = 8
_FIXED_BYTES, _EVENT_BYTES = 16 * 1024, 45
_DELAY_US_MIN = 50_000  # a shorter delay is noise
_DELAY_CONFIRMATION_US = 10 * SECOND_US
_DRIFT_SHARE = 1000  # two clocks drift apart by less than one part in this many


@struct
class SessionState(Struct):
    """What the decoder needs to know of a connection."""

    descriptor: int  # of its socket, if that has no TLS
    resp_version: int  # 2 or 3; 0 for MessagePack-RPC
    method_mask: int  # the methods that may enter a table without Python's validation
    counter_patterns: U8  # empty if every counter is allowed
    is_restricted: bool  # it may not look up a person
    frame_bytes_max: int
    sender: U8
    last_waiting_table: int  # the number of the last table in which its requests waited for a commit
    clock_offset: int  # the least that the server's time has been ahead of `sent_at`
    last_stamp: int  # of a frame with `sent_at`, or NEVER
    delayed_since: int

    def __init__(self) -> None:
        self.sender = self.counter_patterns = np.zeros(0, np.uint8)
        self.last_stamp = NEVER


as_session_state = define_cast(SessionState)


@inline
def is_request_allowed(session: SessionState, request: Request, data: U8, is_validated: bool) -> bool:
    """Python has authorized a validated request, and refuses or validates one for which this is False."""
    if is_validated:
        return True
    if not session.method_mask >> request.method & 1:
        return False
    start, length = request.counter_name >> LENGTH_BITS, request.counter_name & LENGTH_MASK
    return len(session.counter_patterns) == 0 or matches_any_pattern(
        session.counter_patterns, data[start : start + length]
    )


@kernel
def measure_delay(session: SessionState, stamp: int, sent_at: int) -> int:
    """Returns how much longer than the connection's quickest frame this one has been under way."""
    offset = stamp - sent_at
    if session.last_stamp != NEVER:
        expected = session.clock_offset + (stamp - session.last_stamp) // _DRIFT_SHARE
        if offset - expected >= _DELAY_US_MIN:
            session.delayed_since = min(session.delayed_since, stamp)
            # A backlog does not last that long. The sender's clock has stood still, as in a suspended machine.
            if stamp - session.delayed_since <= _DELAY_CONFIRMATION_US:
                return offset - expected
        else:
            offset = min(offset, expected)
    session.clock_offset, session.last_stamp, session.delayed_since = offset, stamp, -NEVER
    return 0


@record
class Segment(Record):
    """The requests of one connection."""

    input_start: int
    input_offset: int  # of its first frame that is not decoded
    sender: int  # its word in the input, once a request has needed it
    first_request: int
    stop_request: int
    first_window: int
    is_full: bool
    is_replied: bool


type Segments = Annotated[Array, Segment]


@struct
class InputTable(RequestTable):
    segment_inputs: I64
    segments: Segments
    segment_count: int
    number: int
    applied_number: int  # of the last table whose writes are applied
    batch_events_max: int
    # Progress of the decoder.
    decoded_count: int  # of segments
    is_segment_open: bool
    needed_event_count: int
    needed_window_count: int
    field_offsets: I64  # scratch space
    durations: IdColumn  # scratch space
    unfinished: I64  # the segments that have input left, or that came from a buffer
    unfinished_count: int
    # Progress of the encoder.
    output: U8
    output_size: int
    needed_output_bytes: int
    encoded_segment: int
    encoded_request: int  # -1 between segments
    replied_segments: I64  # those that it has just encoded
    reply_ends: I64  # the end of the output of each
    reply_count: int
    replied_count: int

    def __init__(self, batch_events_max: int, field_count: int) -> None:
        super().__init__(EventBatch(_INITIAL_LENGTH), _INITIAL_LENGTH, _INITIAL_LENGTH)
        self.batch_events_max, self.field_offsets = batch_events_max, np.empty(field_count, np.int64)
        self.durations = IdColumn.create_absent(WINDOWS_MAX)
        self.owners: list[Any] = []  # the session of each segment
        self.tickets: list[int] = []
        self.peak_bytes = self.start_ns = 0
        self.segment_inputs = np.zeros(0, np.int64)
        self.reserve_segments(1, 0, INPUT_START)
        self._set_output(np.empty(0, np.uint8))

    def reserve_segments(self, count: int, start: int, size: int) -> None:
        """Provides for `count` more segments, and `size` bytes of input from `start` on."""
        self.input_size = start
        self._reserve_input(size)
        if len(self.owners) + count > len(self.segment_inputs) // SEGMENT_WORDS:
            self._grow_segments(round_up_capacity(len(self.owners) + count))

    def _reserve_input(self, size: int) -> None:
        if self.input_size + size > len(self.input):
            self.input = resize_array(
                self.input[: self.input_size], round_up_capacity(self.input_size + size)
            )
            self.input_view = self.input.data
            self.batch.set_text(self.input)

    def _grow_segments(self, capacity: int) -> None:
        self.segment_inputs = resize_array(self.segment_inputs, SEGMENT_WORDS * capacity)
        self.segments, self.unfinished = np.zeros(capacity, Segment.DTYPE), np.zeros(capacity, np.int64)
        self.replied_segments, self.reply_ends = np.zeros((2, capacity), np.int64)
        self.segment_view, self.reply_end_view = self.segment_inputs.data, self.reply_ends.data

    def grow_requests(self) -> None:
        """Provides what the decoder has stopped for."""
        if self.request_count == len(self.requests):
            self.requests = resize_array(self.requests, 4 * self.request_count)
        if (count := max(self.window_count + WINDOWS_MAX, self.needed_window_count)) > len(self.windows):
            self.windows = resize_array(self.windows, 4 * count)
        if self.needed_event_count > self.batch.length:
            self.batch.resize(self.event_count, round_up_capacity(2 * self.needed_event_count))
        self._reserve_input(NAME_BYTES_MAX)

    def reserve_output(self, size: int) -> None:
        if self.output_size + size > len(self.output):
            self._set_output(
                resize_array(
                    self.output[: self.output_size], round_up_capacity(2 * (self.output_size + size))
                )
            )

    def _set_output(self, output: U8) -> None:
        self.output, self.output_view = output, output.data

    def measure_memory(self) -> int:
        """Returns the most memory that it has used, which it still holds."""
        size = self.input_size + _EVENT_BYTES * self.event_count + self.requests.itemsize * self.request_count
        self.peak_bytes = max(
            self.peak_bytes, _FIXED_BYTES + size + self.windows.itemsize * self.window_count
        )
        return self.peak_bytes


@kernel
def clear_if_replied(table: InputTable) -> bool:
    if table.replied_count < table.segment_count:
        return False
    table.request_count = table.event_count = table.window_count = table.write_count = table.waiting_count = 0
    table.segment_count = table.decoded_count = table.unfinished_count = table.replied_count = (
        table.position
    ) = 0
    table.input_size, table.is_applied = 0, False
    return True
