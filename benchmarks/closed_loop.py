"""A closed-loop load driver, compiled so that it is not the bottleneck. It treats all protocols alike."""

import select
import time

import numba
import numpy as np
from numba import types

_BUFFER_BYTES = 1 << 18
_READY_MAX = 256
_TIMEOUT_MS = 60_000
_STATUS_OFFSET = len("HTTP/1.1 ")
_EPOLL_EVENT = np.dtype([("events", "u4"), ("descriptor", "i4"), ("rest", "u4")])  # packed, as on x86-64

_read = types.ExternalFunction("read", types.intp(types.intc, types.uintp, types.uintp))
_write = types.ExternalFunction("write", types.intp(types.intc, types.uintp, types.uintp))
_epoll_wait = types.ExternalFunction(
    "epoll_wait", types.intc(types.intc, types.uintp, types.intc, types.intc)
)


def _tabulate_msgpack():
    """By lead byte: the bytes and values that follow, the width of its length, and the values per unit of that."""
    table = np.zeros((256, 4), np.int64)
    for lead in range(0x80, 0xC0):
        table[lead] = (
            (lead & 31, 0, 0, 0) if lead >= 0xA0 else (0, (lead & 15) * (1 if lead >= 0x90 else 2), 0, 0)
        )
    table[0xCA:0xD4, 0] = 4, 8, 1, 2, 4, 8, 1, 2, 4, 8
    table[0xC4:0xC7, 2] = table[0xD9:0xDC, 2] = 1, 2, 4
    table[0xDC:0xE0, 2:] = (2, 1), (4, 1), (2, 2), (4, 2)
    return table


_MSGPACK = _tabulate_msgpack()


@numba.njit(cache=True, _nrt=False)
def _skip_msgpack(data, offset, end):
    """Returns the end of one reply, or -1 if it is incomplete."""
    pending_count = 1
    while pending_count and offset < end:
        lead = data[offset]
        offset, pending_count, length = offset + 1, pending_count - 1 + _MSGPACK[lead, 1], 0
        for _ in range(_MSGPACK[lead, 2]):
            length, offset = length << 8 | data[offset], offset + 1
        if offset > end:
            return -1
        pending_count += length * _MSGPACK[lead, 3]
        offset += _MSGPACK[lead, 0] + (0 if _MSGPACK[lead, 3] else length)
    return offset if pending_count == 0 and offset <= end else -1


@numba.njit(cache=True, _nrt=False)
def _skip_resp(data, offset, end):
    pending_count = 1
    while pending_count and offset < end:
        lead, length, is_null = data[offset], 0, data[offset + 1] == ord("-")
        offset += 1
        while offset < end and data[offset] != ord("\r"):
            length, offset = length * 10 + data[offset] - ord("0"), offset + 1
        offset, pending_count = offset + 2, pending_count - 1
        if offset <= end and not is_null:
            pending_count += length if lead == ord("*") else 0
            offset += length + 2 if lead == ord("$") else 0
    return offset if pending_count == 0 and offset <= end else -1


@numba.njit(cache=True, _nrt=False)
def _skip_http(data, offset, end):
    body_length = 0
    for position in range(offset + 8, end - 3):
        if data[position] == ord("\r") and data[position + 2] == ord("\r"):
            return position + 4 + body_length if position + 4 + body_length <= end else -1
        if data[position] == ord(":") and data[position - 1] == ord("h") and data[position - 2] == ord("t"):
            for digit in data[position + 2 : end]:  # of `content-length`
                if digit == ord("\r"):
                    break
                body_length = body_length * 10 + digit - ord("0")
    return -1


@numba.njit(cache=True, _nrt=False)
def _read_reply(data, offset, end, request_lead):
    """Returns the end of one reply, or -1, and whether it is an error. A request's first byte tells the protocol."""
    if request_lead == ord("*"):
        return _skip_resp(data, offset, end), data[offset] == ord("-")
    if request_lead == ord("P"):
        return _skip_http(data, offset, end), data[offset + _STATUS_OFFSET] != ord("2")
    return _skip_msgpack(data, offset, end), data[offset + 3] != 0xC0  # every request has the id 1


@numba.njit(cache=True)
def _drive_connections(poller, descriptors, depth, payload, offsets):
    """Returns the number of replies, and the number of errors among them."""
    buffers = np.zeros((descriptors.max() + 1, _BUFFER_BYTES + 16), np.uint8)
    sizes, pending_counts = np.zeros(len(buffers), np.int64), np.zeros(len(buffers), np.int64)
    events, request_count = np.zeros(_READY_MAX, _EPOLL_EVENT), (len(offsets) - 1) // depth * depth
    sent_count = reply_count = error_count = 0
    for index in range(len(descriptors)):
        events[index].descriptor = descriptors[index]
    ready_count, is_starting = len(descriptors), True
    while ready_count > 0:
        for index in range(ready_count):
            descriptor = events[index].descriptor
            if not is_starting:
                data, offset = buffers[descriptor], 0
                size = _read(
                    descriptor,
                    data.ctypes.data + np.uintp(sizes[descriptor]),
                    _BUFFER_BYTES - sizes[descriptor],
                )
                if size <= 0:
                    return reply_count, error_count
                end = sizes[descriptor] + size
                while True:
                    stop, is_error = _read_reply(data, offset, end, payload[0])
                    if stop < 0:
                        break
                    offset, reply_count, error_count = stop, reply_count + 1, error_count + is_error
                    pending_counts[descriptor] -= 1
                for position in range(end - offset):
                    data[position] = data[offset + position]
                sizes[descriptor] = end - offset
            if pending_counts[descriptor] == 0 and sent_count < request_count:
                start, stop = offsets[sent_count], offsets[sent_count + depth]
                _write(descriptor, payload.ctypes.data + np.uintp(start), stop - start)
                sent_count, pending_counts[descriptor] = sent_count + depth, depth
        if reply_count == request_count:
            break
        ready_count, is_starting = _epoll_wait(poller, events.ctypes.data, _READY_MAX, _TIMEOUT_MS), False
    return reply_count, error_count


def measure_rate(connections, depth, requests):
    """Returns requests a second. Each connection sends `depth` of `requests` whenever it has all its replies."""
    payload, offsets = np.frombuffer(b"".join(requests), np.uint8), np.cumsum([0, *map(len, requests)])
    descriptors = np.array([connection.fileno() for connection in connections])
    with select.epoll() as poller:
        for connection in connections:
            poller.register(connection, select.EPOLLIN)
        _drive_connections(
            poller.fileno(), descriptors, depth, payload, offsets[:1]
        )  # loads the machine code
        start = time.perf_counter()
        reply_count, error_count = _drive_connections(poller.fileno(), descriptors, depth, payload, offsets)
        seconds = time.perf_counter() - start
    assert (reply_count, error_count) == (len(requests) // depth * depth, 0), (reply_count, error_count)
    return reply_count / seconds
