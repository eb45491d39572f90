"""Error codes, and the exceptions that carry them."""

from enum import StrEnum


class ErrorCode(StrEnum):
    BAD_REQUEST = "bad_request"
    BAD_FRAME = "bad_frame"
    BAD_ID = "bad_id"
    BAD_WINDOW = "bad_window"
    OUT_OF_ORDER = "out_of_order"
    TOO_OLD = "too_old"
    IN_FUTURE = "in_future"
    NO_SUCH_COUNTER = "no_such_counter"
    CONFLICT = "conflict"
    CURSOR_EXPIRED = "cursor_expired"
    UNSUPPORTED = "unsupported"
    TOO_LARGE = "too_large"
    TOO_SLOW = "too_slow"
    OUT_OF_MEMORY = "out_of_memory"
    UNAUTHORIZED = "unauthorized"
    STORAGE = "storage"
    UNAVAILABLE = "unavailable"
    POSSIBLY_APPLIED = "possibly_applied"
    INTERNAL = "internal"


class FootfallError(Exception):
    """The root of Footfall's errors. Its text is its wire form, `code: message`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = str(code)
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class RefusedError(FootfallError, ValueError):
    """The request was rejected and changed nothing."""

    @classmethod
    def from_wire(cls, error: str) -> RefusedError:
        code, _, message = error.partition(": ")
        return cls(code, message)


class FramingError(FootfallError):
    """The byte stream cannot be split into frames, so its connection has to close."""
