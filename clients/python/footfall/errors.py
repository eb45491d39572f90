"""The errors that a client raises itself, by the outcome of the request."""

from typing import Any

from footfall_protocol.errors import FootfallError, RefusedError

BUFFER_FULL = "buffer_full"
CLOSED = "closed"
MAYBE_APPLIED = "maybe_applied"
REENTRANT = "reentrant"
UNTRUSTED = "untrusted"
WRONG_LOOP = "wrong_loop"


class UnavailableError(FootfallError):
    """No server answered in time, and the request changed nothing."""


class MaybeAppliedError(FootfallError):
    """A write was sent and no answer came: it may or may not have been applied."""


class BufferFullError(FootfallError):
    """The buffer stayed full until the timeout. The call's first `taken` events were buffered."""

    taken = 0


class WriteError(FootfallError):
    """Events that the client will not resend. Each of `events` holds the arguments that would send it again."""

    def __init__(self, code: str, message: str, counter: str, events: list[dict[str, Any]]) -> None:
        super().__init__(code, message)
        self.args = (code, message, counter, events)
        self.counter = counter
        self.events = events
        self.count = len(events)

    def __str__(self) -> str:
        return f"{super().__str__()} ({format_event_count(self.count)} for {self.counter!r})"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class RefusedWriteError(WriteError, RefusedError):
    """Events that were rejected and changed nothing."""


def format_event_count(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"
