"""Decodes the replies of one connection."""

from typing import Any

import msgpack

from footfall_protocol import PROTOCOL_VERSION
from footfall_protocol.errors import ErrorCode, FootfallError, FramingError, RefusedError
from footfall_protocol.framing import CLOSING, NOTIFICATION, REPLY, TEXT_ERRORS
from footfall_protocol.replies import HelloReply

RECEIVE_BYTES = 65536
HELLO_ID = 0

_NOT_FOOTFALL = "the reply is not a Footfall frame; check the port, and whether the server uses TLS"


class ReplyReader:
    def __init__(self) -> None:
        self._unpacker = msgpack.Unpacker(
            read_size=1024,
            max_buffer_size=2**28,  # a full page of the longest ids is about 100 MB
            max_array_len=2**24,
            unicode_errors=TEXT_ERRORS,
        )

    def read_frames(self, data: bytes) -> list[Any]:
        """Returns the frames that `data` completes. Raises FootfallError if the connection has ended."""
        if not data:
            raise FootfallError(ErrorCode.UNAVAILABLE, "the server closed the connection")
        try:
            self._unpacker.feed(data)
            return list(self._unpacker)
        except ValueError, msgpack.UnpackException:
            raise FramingError(ErrorCode.BAD_FRAME, _NOT_FOOTFALL) from None

    def read_hello(self, data: bytes) -> HelloReply | None:
        """Returns the reply to `hello` once it is complete."""
        for frame in filter(is_reply, self.read_frames(data)):
            _, request_id, error, result = frame
            if request_id != HELLO_ID:
                raise make_unexpected_id_error(request_id)
            if error:
                raise RefusedError.from_wire(str(error))
            if not isinstance(result, dict) or result.get("protocol") != PROTOCOL_VERSION:
                problem = f"the server does not use protocol version {PROTOCOL_VERSION}"
                raise RefusedError(ErrorCode.UNSUPPORTED, f"{problem}; use the client of its release")
            hello: HelloReply = result  # type: ignore[assignment]
            return hello
        return None


def is_reply(frame: object) -> bool:
    """Returns False for a notification to ignore. Raises FootfallError if `frame` ends the connection."""
    if type(frame) is list and len(frame) == 4 and frame[0] == REPLY:
        return True
    match frame:
        case [kind, method, [str(reason)]] if (kind, method) == (NOTIFICATION, CLOSING):
            raise RefusedError.from_wire(reason)
        case [kind, _, _] if kind == NOTIFICATION:
            return False
    raise FramingError(ErrorCode.BAD_FRAME, _NOT_FOOTFALL)


def make_unexpected_id_error(request_id: object) -> FramingError:
    return FramingError(
        ErrorCode.BAD_FRAME, f"a reply has the id {request_id!r}, which is not the next request's"
    )
