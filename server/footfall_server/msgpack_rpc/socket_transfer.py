"""Moves a table's input and output between plain sockets and its buffers, in one call for all connections.

Without pipelining, Python's cost for each `recv` and `send` is a sixth of a request's. These kernels stop at
anything but complete success, and Python repeats that call to find out why. They also transcode for RESP
connections, so that a table holds only MessagePack-RPC.
"""

import numpy as np

from footfall_server.msgpack_rpc.input_table import (
    DIRECT,
    MODE_BITS,
    MODE_MASK,
    SEGMENT_WORDS,
    InputTable,
    SessionState,
    as_session_state,
)
from footfall_server.native.arrays import I32, I64, U8
from footfall_server.native.intrinsics import copy_elements
from footfall_server.native.jit import inline, kernel
from footfall_server.native.libc import receive_bytes, send_bytes
from footfall_server.native.structs import Struct, struct
from footfall_server.resp.command_transcoder import allocate_scratch, transcode_commands
from footfall_server.resp.reply_transcoder import EXPANSION_MAX, OVERHEAD_BYTES, transcode_replies


@struct
class RespBuffers(Struct):
    """Holds the RESP of one connection at a time."""

    data: U8
    scratch: I32

    def __init__(self, size: int) -> None:
        self.data, self.scratch = np.empty(size, np.uint8), allocate_scratch(size)
        self.view = self.data.data


@inline
def _receive_commands(session: SessionState, buffers: RespBuffers, target: U8) -> tuple[int, int]:
    """Returns the size of the frames in `target`, and of the rest of the input, which it moves to the front."""
    size = max(receive_bytes(session.descriptor, buffers.data[: len(target) // 2]), 0)
    consumed_bytes, frame_bytes, _ = transcode_commands(
        buffers.data[:size], target, buffers.scratch, session.frame_bytes_max
    )
    copy_elements(buffers.data, consumed_bytes, buffers.data, 0, size - consumed_bytes)
    return frame_bytes, size - consumed_bytes


@kernel
def read_segments(
    table: InputTable, buffers: RespBuffers, session_addresses: I64, first: int, end: int, size_max: int
) -> tuple[int, int, int]:
    """Adds segments from index `first` on, until the input reaches `size_max`.

    Returns their number, the input's end, and how much RESP of the last one is left in `buffers`.
    """
    for count in range(len(session_addresses)):
        if end >= size_max:
            return count, end, 0
        session, target = as_session_state(session_addresses[count]), table.input[end : end + size_max]
        if session.resp_version:
            size, rest_bytes = _receive_commands(session, buffers, target)
        else:
            size, rest_bytes = receive_bytes(session.descriptor, target), 0
        if size + rest_bytes <= 0:
            return count, end, 0
        end, offset = end + size, SEGMENT_WORDS * (first + count)
        table.segment_inputs[offset], table.segment_inputs[offset + 1] = (
            session_addresses[count],
            end << MODE_BITS | DIRECT,
        )
        if rest_bytes:
            return count + 1, end, rest_bytes
    return len(session_addresses), end, 0


@kernel
def write_segments(table: InputTable, buffers: RespBuffers, first: int) -> tuple[int, int, int, bool]:
    """Sends the replies of the segments from `first` on. Returns the segment at which it has stopped, or -1.

    Then come the start and end of that segment's unsent bytes, and whether those are RESP in `buffers`.
    """
    start = table.reply_ends[first - 1] if first else 0
    for index in range(first, table.segment_count):
        inputs, end = table.segment_inputs[SEGMENT_WORDS * index :], table.reply_ends[index]
        if start < end and inputs[1] & MODE_MASK == DIRECT:
            session = as_session_state(inputs[0])
            if not session.resp_version:
                start += max(send_bytes(session.descriptor, table.output[start:end]), 0)
            elif EXPANSION_MAX * (end - start) + OVERHEAD_BYTES <= len(buffers.data):
                size = transcode_replies(table.output[start:end], buffers.data, session.resp_version)
                sent_bytes, start = max(send_bytes(session.descriptor, buffers.data[:size]), 0), end
                if sent_bytes < size:
                    return index, sent_bytes, size, True
        if start < end:
            return index, start, end, False
    return -1, 0, 0, False
