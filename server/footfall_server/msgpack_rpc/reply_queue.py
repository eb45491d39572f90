"""Sends one connection's replies in the order of its requests. Each group of replies has a *ticket* for that."""

from collections.abc import Callable

from footfall_server.limits import Limits
from footfall_server.resp.reply_transcoder import convert_replies


class ReplyQueue:
    """The base class of `Session`, because the dispatcher calls it for every connection in every iteration."""

    __slots__ = (
        "_early_replies",
        "_issued_count",
        "_limits",
        "_pending_bytes",
        "_replied_count",
        "_resp_version",
        "_wake",
        "_write",
        "is_idle",
        "output",
    )

    def __init__(
        self, limits: Limits, write: Callable[[bytes | memoryview], int], wake: Callable[[], None]
    ) -> None:
        """`write` returns how much it has sent, or raises OSError. `wake` is called when there is more to do."""
        self._limits, self._write, self._wake = limits, write, wake
        self._issued_count = self._replied_count = self._pending_bytes = 0
        self._early_replies: dict[int, bytes] = {}  # by ticket
        self._resp_version = 0  # for MessagePack-RPC
        # Input may go straight to the dispatcher. The event loop sets this, and `wake` clears it.
        self.is_idle = False
        self.output = bytearray()  # what `write` has not taken

    @property
    def is_waiting(self) -> bool:
        """Whether a reply is still to come from the backend."""
        return self._replied_count < self._issued_count

    def issue_ticket(self, size: int) -> int:
        """`size` is the memory that the requests hold until they are answered."""
        self._pending_bytes += size
        self._issued_count = ticket = self._issued_count + 1
        if self._pending_bytes >= self._limits.input_bytes_max:
            self._wake()
        return ticket

    def deliver(self, ticket: int, replies: bytes | memoryview) -> None:
        if ticket != self._replied_count + 1:
            self._early_replies[ticket] = bytes(replies)
            return
        if replies:
            self.send(replies)
        while self._early_replies and ticket + 1 in self._early_replies:
            ticket += 1
            self.send(self._early_replies.pop(ticket))
        self._replied_count = ticket
        if ticket == self._issued_count:
            self._pending_bytes = 0
            if not self.is_idle:
                self._wake()

    def send(self, replies: bytes | memoryview, is_transcoded: bool = False) -> None:
        if self._resp_version and not is_transcoded:
            replies = convert_replies(replies, self._resp_version)
        try:
            size = 0 if self.output else self._write(replies)
        except OSError:  # the event loop writes `output`, and gets the error again
            size = 0
        if size < len(replies):
            self.output += replies[size:]
            self._wake()
