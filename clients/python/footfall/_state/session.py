"""The protocol state of one connection. It is discarded whenever the position in the stream is in doubt."""

import os
from collections import deque

import msgpack

from footfall._encoding.conversion import ARGUMENTS
from footfall._encoding.event_ages import encode_ages
from footfall._encoding.reply_reader import ReplyReader
from footfall._encoding.request import Request
from footfall._state.declarations import Declaration
from footfall_protocol.framing import REQUEST, TEXT_ERRORS
from footfall_protocol.replies import HelloReply

NUMBERED_METHODS = frozenset(method for method, arguments in ARGUMENTS.items() if "seq" in arguments)

_AGED_METHODS = frozenset(method for method, arguments in ARGUMENTS.items() if "age" in arguments)
_RESEND_EXTRA_BYTES = 128  # for `resent_after`, `age` and longer integers
_AGE_BYTES = 9


class Session:
    def __init__(self, hello: HelloReply) -> None:
        self.features = frozenset(hello.get("features", ()))
        self.batch_events_max = hello["batch_events_max"]
        self.reader = ReplyReader()
        self.in_flight: deque[Request] = deque()
        self.setup_requests: deque[Request] = deque()  # sent before the queue; nobody waits for them
        self.storage_request: Request | None = None  # the queue is paused until its reply
        self.declarations: dict[Request, Declaration] = {}
        self.declarations_version = -1
        self._frame_bytes_max = hello["frame_bytes_max"]
        self.unsettled: deque[int] = deque()  # the `seq` of each numbered request in flight
        self._timestamped_methods = _AGED_METHODS if "sent_at" in self.features else frozenset()
        self._pack = msgpack.Packer(unicode_errors=TEXT_ERRORS).pack
        self._next_id = 1 + int.from_bytes(os.urandom(3))  # random, so that no two sessions' ids coincide

    def encode_request(self, request: Request, seq: int | None, now: float) -> bytes | None:
        """Returns the frame and puts `request` in flight, or returns None if it exceeds the server's limits."""
        named, frame_bytes_max, request_id = request.named, self._frame_bytes_max, self._next_id
        if seq is not None:
            named = named.copy()
            named["seq"], named["settled"] = seq, self.unsettled[0] if self.unsettled else seq
            if request.timestamps and (age := encode_ages(request.timestamps, now)):
                named["age"] = age
            if request.method in self._timestamped_methods:
                named["sent_at"] = now
            if request.first_sent_at is None:
                frame_bytes_max -= _RESEND_EXTRA_BYTES
                if len(request.timestamps) > 1:
                    frame_bytes_max -= _AGE_BYTES * request.event_count
            elif "resent_after" in self.features:
                named["resent_after"] = max(0.0, now - request.first_sent_at)
        frame: bytes = self._pack((REQUEST, request_id, request.method, [*request.required, named]))
        if len(frame) > frame_bytes_max or request.event_count > self.batch_events_max:
            return None
        if seq is not None:
            request.seq = seq
            self.unsettled.append(seq)
        if request.first_sent_at is None:
            request.first_sent_at = now
        request.id = request_id
        self._next_id = request_id % 0xFFFF_FFFF + 1
        self.in_flight.append(request)
        return frame
