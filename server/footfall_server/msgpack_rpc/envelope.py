"""Reads the outer parts of a frame in Python."""

from typing import Any

import msgpack

from footfall_protocol.errors import ErrorCode, FramingError

type _Request = tuple[int | None, object, object]  # its id (None for a notification), method and params


def open_envelope(frame: Any) -> _Request:
    match frame if type(frame) is list else None:
        case [0, request_id, method, params] if type(request_id) is int:
            return request_id, method, params
        case [0, request_id, *rest] if type(request_id) is int:
            return request_id, rest[0] if rest else None, None
        case [2, method, params]:
            return None, method, params
    raise FramingError(
        ErrorCode.BAD_FRAME,
        "this port speaks MessagePack-RPC ([0, id, method, params] or [2, method, params]) and RESP arrays",
    )


def peek_counter(prefix: bytearray) -> str:
    """Returns the counter that the start of a frame names, or "" if there is none."""
    unpacker = msgpack.Unpacker(raw=True)
    unpacker.feed(prefix)
    try:
        for _ in range(min(unpacker.read_array_header() - 1, 3)):
            unpacker.skip()
        unpacker.read_array_header()
        name = unpacker.unpack()
    except ValueError, TypeError, msgpack.UnpackException:
        return ""
    return name.decode(errors="replace") if isinstance(name, bytes) else ""
