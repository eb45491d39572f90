"""Pipelines `add` with `windows` for many events, without a Python object for each.

DuckDB encodes the frames, and numpy decodes all replies together, one field at a time.
"""

import selectors
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from socket import socket
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from footfall._encoding.msgpack_format import FLOAT_64, INT_64, NIL, STR_16, UINT_64
from footfall._encoding.reply_reader import is_reply
from footfall._state.failover import parse_addresses
from footfall._transport.sockets import create_tls_context, get_would_block_errors, open_connection
from footfall.errors import MAYBE_APPLIED, MaybeAppliedError, UnavailableError
from footfall.options import Options
from footfall.results import Stats
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import REPLY, REQUEST, encode, encode_reply, encode_request
from footfall_protocol.times import SECOND_US

type StatsArray = NDArray[np.float64]  # by window, field and event; NaN is nil

STATS_FIELDS = [field.name for field in fields(Stats)]

_ADD_ID, _PING_ID = 1, 2**32 - 1  # replies come in order, so all `add` requests share one id
_PING, _PONG = encode_request(_PING_ID, "ping", []), encode_reply(_PING_ID, None, "pong")
_RECEIVE_BYTES = 2**20
_ENCODED_NIL = bytes([NIL])
_PAYLOAD_SIZES = np.full(256, -1)  # by msgpack type byte, of the types that a statistic can have
_PAYLOAD_SIZES[[*range(128), NIL]] = 0
_PAYLOAD_SIZES[[0xCC, 0xCD, 0xCE, UINT_64, FLOAT_64]] = 1, 2, 4, 8, 8


def build_frame_sql(counter: str, windows: Sequence[float], column_types: Mapping[str, str]) -> str:
    """Returns SQL for the frame of one row of `events`, as a BLOB."""
    named = {"at": _build_value_sql(f"(time / {SECOND_US})", "DOUBLE")} | {
        role: _build_value_sql(role, column_types[role])
        for role in ("value", "item", "event_id")
        if role in column_types
    }
    packer = msgpack.Packer()
    envelope = encode((REQUEST, _ADD_ID, "add", [counter, None, None])).removesuffix(2 * _ENCODED_NIL)
    parts = [
        _quote_blob(envelope),
        _build_value_sql("key", column_types["key"]),
        _quote_blob(packer.pack_map_header(len(named) + 1) + encode("windows") + encode(list(windows))),
        *(f"{_quote_blob(encode(name))} || {sql}" for name, sql in named.items()),
    ]
    return " || ".join(parts)


def _quote_blob(data: bytes) -> str:
    return f"unhex('{data.hex()}')"


def _build_value_sql(column: str, column_type: str) -> str:
    """A cast through BIT gives a number's big-endian bytes."""
    if column_type == "VARCHAR":
        type_byte, payload = STR_16, f"strlen({column})::USMALLINT::BIT::BLOB || encode({column})"
    else:
        type_byte, payload = FLOAT_64 if column_type == "DOUBLE" else INT_64, f"{column}::BIT::BLOB"
    return f"coalesce({_quote_blob(bytes([type_byte]))} || {payload}, {_quote_blob(_ENCODED_NIL)})"


@contextmanager
def open_stats_connection(options: Options) -> Iterator[partial[bytes]]:
    """Yields a function that sends frames and returns their replies. It does not reconnect."""
    tls = create_tls_context(options.tls)
    for address in parse_addresses(options.address):
        try:
            connection, _ = open_connection(address, options.timeout, tls, options.token)
        except OSError:
            continue
        with connection:
            yield partial(_exchange_frames, connection, get_would_block_errors(tls), options.timeout)
        return
    raise UnavailableError(ErrorCode.UNAVAILABLE, f"cannot reach {options.address}; check --server")


def _exchange_frames(
    connection: socket, would_block: tuple[type[OSError], ...], timeout: float, frames: bytes
) -> bytes:
    """The replies end with `_PONG`. Reads while it writes, since the server pauses a client that does not."""
    unsent, received = memoryview(frames + _PING), bytearray()
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            while not received.endswith(_PONG):
                selector.modify(connection, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
                if not (ready := selector.select(timeout)):
                    raise TimeoutError(f"no answer in {timeout:g} s")
                try:
                    if ready[0][1] & selectors.EVENT_READ:
                        if not (data := connection.recv(_RECEIVE_BYTES)):
                            raise ConnectionError("the server closed the connection")
                        received += data
                    if unsent:
                        unsent = unsent[connection.send(unsent) :]
                except would_block:
                    continue
    except OSError as error:
        raise MaybeAppliedError(MAYBE_APPLIED, error.strerror or str(error)) from None
    return bytes(received)


def decode_replies(
    data: bytes, event_count: int, window_count: int
) -> tuple[StatsArray, dict[int, RefusedError]]:
    """Returns the statistics, and the refusals by event index."""
    if (stats := _decode_accepted_replies(data, event_count, window_count)) is not None:
        return stats, {}
    stats = np.full((window_count, len(STATS_FIELDS), event_count), np.nan)
    refusals: dict[int, RefusedError] = {}
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    frames: Iterator[Any] = filter(is_reply, unpacker)
    for index, (_, _, error, result) in zip(range(event_count), frames, strict=False):
        if error:
            refusals[index] = RefusedError.from_wire(error)
        elif result["refused"]:
            refusals[index] = RefusedError(result["refused"][0]["code"], result["refused"][0]["message"])
        else:
            stats[:, :, index] = [[window[name] for name in STATS_FIELDS] for window in result["stats"]]
    return stats, refusals


def _decode_accepted_replies(data: bytes, event_count: int, window_count: int) -> StatsArray | None:
    """Returns None unless every reply is an acceptance with its fields in the order of `Stats`."""
    packer = msgpack.Packer()
    prefix = encode((REPLY, _ADD_ID, None, {"accepted": 1, "refused": [], "stats": None})).removesuffix(
        _ENCODED_NIL
    )
    prefix += packer.pack_array_header(window_count)
    octets = np.frombuffer(data + bytes(len(prefix)), np.uint8)
    words = np.ndarray(len(octets) - 7, ">u8", octets, strides=1)  # the 8 bytes at each offset

    def match_constant(offsets: NDArray[np.intp], constant: bytes) -> NDArray[np.bool]:
        matches = np.ones(len(offsets), bool)
        for start in range(0, len(constant), 8):
            part = constant[start : start + 8]
            matches &= words[offsets + start] >> (64 - 8 * len(part)) == int.from_bytes(part)
        return matches

    starts = np.flatnonzero(octets == prefix[0])
    starts = starts[match_constant(starts, prefix)]
    if len(starts) != event_count:
        return None
    stats, offsets = np.empty((window_count, len(STATS_FIELDS), event_count)), starts + len(prefix)
    for window_stats in stats:
        for index, name in enumerate(STATS_FIELDS):
            label = (b"" if index else packer.pack_map_header(len(STATS_FIELDS))) + encode(name)
            if not match_constant(offsets, label).all():
                return None
            offsets += len(label) + 1
            types, payloads = octets[offsets - 1], words[offsets].astype(np.uint64)
            if ((sizes := _PAYLOAD_SIZES[types]) < 0).any():
                return None
            integers = np.where(sizes, payloads >> (64 - 8 * sizes).astype(np.uint64), types)
            window_stats[index] = np.where(types == FLOAT_64, payloads.view(np.float64), integers)
            window_stats[index, types == NIL] = np.nan
            offsets += sizes
    return stats
