"""MessagePack-RPC frames: encoding, and a decoder whose memory follows the bytes that have really arrived.

msgpack allocates an array when it sees the header, and its `max_buffer_size` does not bound one message.
So `FrameReader` first finds the end of each frame with `skip()`, which allocates nothing, and decodes only
whole frames. The arrays of a large frame are never turned into Python objects: they come out as wrap_packed
columns, which the server reads in compiled code.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgpack

from footfall_protocol.errors import ErrorCode, FramingError

REQUEST, REPLY, NOTIFICATION = 0, 1, 2
CLOSING = "closing"  # the notification that gives the reason before the server hangs up
PACKED = 1  # the ext type whose data is one encoded msgpack array
NOT_YET = sentinel("NOT_YET")  # in place of a frame that has not arrived in full

_SMALL_FRAME_BYTES = 512  # up to here, Python objects are cheaper than packed columns
_FEED_BYTES_MIN, _FEED_BYTES_MAX = 2048, 64 * 1024
_TRIAL_BYTES = 64 * 1024  # the most that is decoded before it is known to hold few objects
_ENVELOPE_ITEMS_MAX = 64  # in a frame, its params or a map
_ARGUMENT_DEPTH, _MAP_DEPTH_MAX = 3, 4  # of a named argument or its elements, and of a selection's `where`
_ARRAY_LEADS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_LEADS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_UNREADABLE = msgpack.ExtType(0, b"")  # stands in for a malformed value; no argument accepts it
MAP_BYTES_MAX = 256 * 1024  # of the maps that one envelope or one array has
OVERSIZED_MAP = msgpack.ExtType(0, b"map")  # stands in for one beyond that

# A str that is not UTF-8 survives decoding and encoding, so that it can be treated as the bytes it is.
TEXT_ERRORS = "surrogateescape"
_new_ext = partial(tuple.__new__, msgpack.ExtType)  # without the slow checks of its constructor
_decode = partial(
    msgpack.unpackb, unicode_errors=TEXT_ERRORS, ext_hook=lambda code, data: _new_ext((code, data))
)


def encode(value: object) -> bytes:
    encoded: bytes = msgpack.packb(value, unicode_errors=TEXT_ERRORS)
    return encoded


def encode_request(request_id: int, method: str, params: Sequence[object]) -> bytes:
    return encode((REQUEST, request_id, method, params))


def encode_notification(method: str, params: Sequence[object]) -> bytes:
    return encode((NOTIFICATION, method, params))


def wrap_packed(encoded_array: bytes) -> object:
    """A column that the server passes to compiled code without looking at each value."""
    return _new_ext((PACKED, encoded_array))


def unwrap_packed(value: object, length_max: int) -> object:
    """A packed column as a list; any other value as it is. Raises ValueError if it is malformed."""
    if not isinstance(value, msgpack.ExtType) or value.code != PACKED:
        return value
    reader = _EnvelopeDecoder(value.data)
    try:
        length = reader.unpacker.read_array_header()
        if length > length_max:
            raise ValueError(f"it has {length:,} values and the limit is {length_max:,}")
        return [reader.read_value(_ARGUMENT_DEPTH) for _ in range(length)]
    except (msgpack.UnpackException, IndexError) as error:
        raise ValueError("it is not a whole msgpack array") from error


def encode_reply(request_id: int, error: str | None, result: object) -> bytes:
    encoded: bytes = msgpack.packb((REPLY, request_id, error, result), unicode_errors="backslashreplace")
    return encoded


class FrameReader:
    """Cuts a byte stream into decoded frames. An idle reader holds no memory."""

    __slots__ = ("_fed_bytes", "_frame_bytes", "_scanner", "_start", "buffer", "frame_bytes_max")

    def __init__(self, frame_bytes_max: int) -> None:
        self.frame_bytes_max = frame_bytes_max
        self.buffer = bytearray()  # from the start of the next frame; add to it what arrives
        self._scanner: Any = None
        self._fed_bytes = 0  # how much of the buffer the scanner has
        self._frame_bytes = 0  # of the next frame, once the scanner has passed it
        self._start = 0  # of the buffer, as the scanner counts

    def discard(self, size: int) -> None:
        """Drops the first `size` bytes, which were read straight from the buffer."""
        del self.buffer[:size]
        self._scanner = None

    def measure_frame(self) -> int:
        """Returns the size of the next frame, or 0 if it is incomplete. Raises FramingError if there can be none."""
        if not self.buffer:
            return 0
        if not (self._scanner and self._frame_bytes):
            self._frame_bytes = self._scan_frame()
        if (self._frame_bytes or len(self.buffer)) > self.frame_bytes_max:
            raise FramingError(
                ErrorCode.TOO_LARGE, f"a frame is over {self.frame_bytes_max:,} bytes; send smaller batches"
            )
        return self._frame_bytes

    def read(self) -> Any:
        """Removes and decodes the next frame, or returns NOT_YET. Raises FramingError if there can be none."""
        if not (size := self.measure_frame()):
            return NOT_YET
        data = self.buffer[:size]
        self.skip_frame()
        return decode_frame(data)

    def skip_frame(self) -> None:
        """Removes the frame that `measure_frame` has found."""
        del self.buffer[: self._frame_bytes]
        self._fed_bytes, self._frame_bytes = self._fed_bytes - self._frame_bytes, 0
        if not self.buffer:
            self._scanner = None

    def _scan_frame(self) -> int:
        """The scanner resumes where it stopped, so a fragmented frame costs linear time."""
        if not self._scanner:
            self._scanner = msgpack.Unpacker(read_size=_FEED_BYTES_MIN, max_buffer_size=0)
            self._fed_bytes = self._start = 0
        scanner = self._scanner
        while True:
            try:
                scanner.skip()
            except msgpack.OutOfData:
                fed = self._fed_bytes
                if not (more := self.buffer[fed : fed + min(max(fed, _FEED_BYTES_MIN), _FEED_BYTES_MAX)]):
                    return 0
                scanner.feed(more)
                self._fed_bytes += len(more)
            except ValueError:
                raise FramingError(
                    ErrorCode.BAD_FRAME, "the bytes are not msgpack, or nest over 1,024 deep"
                ) from None
            else:
                size: int = scanner.tell() - self._start
                self._start += size
                return size


def decode_frame(data: bytearray) -> object:
    """Decodes one complete frame."""
    return _decode_small(data) if len(data) <= _SMALL_FRAME_BYTES else _decode_large(data)


def _decode_small(data: bytearray) -> object:
    try:
        return _decode(data)
    except ValueError, TypeError:
        return _EnvelopeDecoder(data).read_value(0)


def _decode_large(data: bytearray) -> object:
    """A frame that is small but for its packed columns is decoded in one call."""
    plain_bytes = len(data)

    def read_column(code: int, payload: bytes) -> object:
        nonlocal plain_bytes
        plain_bytes -= len(payload)
        return _new_ext((code, payload)) if code == PACKED else _UNREADABLE

    if plain_bytes <= _TRIAL_BYTES:
        try:
            frame = msgpack.unpackb(data, ext_hook=read_column, max_array_len=4, max_map_len=8)
            if plain_bytes <= _SMALL_FRAME_BYTES:
                return frame
        except ValueError, TypeError:
            pass
    return _EnvelopeDecoder(data).read_value(0)


class _EnvelopeDecoder:
    """Decodes the envelope of a whole frame and leaves the arrays below it encoded."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.data = memoryview(data)
        self.unpacker = msgpack.Unpacker(read_size=len(data) + 1, max_buffer_size=0)
        self.unpacker.feed(data)
        self._map_bytes = 0

    def read_value(self, depth: int) -> object:
        """The frame has depth 0, its params 1, and the named arguments 2."""
        start = self.unpacker.tell()
        if depth < 2 and self.data[start] in _ARRAY_LEADS:
            return self._read_items(self.unpacker.read_array_header(), depth)
        if 2 <= depth <= _MAP_DEPTH_MAX and self.data[start] in _MAP_LEADS:
            return self._read_map(depth) if depth != _ARGUMENT_DEPTH else self._read_argument_map()
        return self._read_leaf()

    def _read_map(self, depth: int) -> object:
        items = self._read_items(2 * self.unpacker.read_map_header(), depth)
        names = (_UNREADABLE if type(name) is dict else name for name in items[::2])
        return dict(zip(names, items[1::2], strict=True))

    def _read_argument_map(self) -> object:
        start = self.unpacker.tell()
        self.unpacker.skip()
        encoded = self.data[start : self.unpacker.tell()]
        self._map_bytes += len(encoded)
        if self._map_bytes > MAP_BYTES_MAX:
            return OVERSIZED_MAP
        try:
            return _EnvelopeDecoder(encoded)._read_map(_ARGUMENT_DEPTH)
        except FramingError:
            return OVERSIZED_MAP

    def _read_items(self, count: int, depth: int) -> list[object]:
        # The surplus of an envelope is dropped: what is kept is already too much for any method.
        items = [self.read_value(depth + 1) for _ in range(min(count, _ENVELOPE_ITEMS_MAX))]
        if count > 512 * _ENVELOPE_ITEMS_MAX:
            raise FramingError(
                ErrorCode.BAD_FRAME, "a frame has thousands of arguments; put ids in one array"
            )
        for _ in range(count - len(items)):
            self.unpacker.skip()
        return items

    def _read_leaf(self) -> object:
        start = self.unpacker.tell()
        self.unpacker.skip()
        encoded = self.data[start : self.unpacker.tell()]
        if encoded[0] in _ARRAY_LEADS:
            return wrap_packed(bytes(encoded))
        try:
            return _UNREADABLE if encoded[0] in _MAP_LEADS else _decode(encoded)
        except ValueError:
            return _UNREADABLE
