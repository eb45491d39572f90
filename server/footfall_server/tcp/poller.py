"""epoll where there is one. `selectors` costs more for each call than a small request does."""

import select
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Protocol

READABLE, WRITABLE = select.POLLIN, select.POLLOUT  # epoll uses the same numbers, and others for a failure


class Poller(Protocol):
    def register(self, descriptor: int, events: int, /) -> None: ...
    def unregister(self, descriptor: int, /) -> None: ...
    def poll(self, timeout_seconds: float, /) -> list[tuple[int, int]]: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class _SelectorPoller:
    def __init__(self) -> None:
        self._selector = DefaultSelector()
        self.fileno, self.close = self._selector.fileno, self._selector.close

    def register(self, descriptor: int, events: int) -> None:
        mask = EVENT_READ * bool(events & READABLE) | EVENT_WRITE * bool(events & WRITABLE)
        if mask:
            self._selector.register(descriptor, mask)

    def unregister(self, descriptor: int) -> None:
        if descriptor in self._selector.get_map():
            self._selector.unregister(descriptor)

    def poll(self, timeout_seconds: float) -> list[tuple[int, int]]:
        return [
            (key.fd, READABLE * bool(mask & EVENT_READ) | WRITABLE * bool(mask & EVENT_WRITE))
            for key, mask in self._selector.select(timeout_seconds)
        ]


def create_poller() -> Poller:
    return select.epoll() if hasattr(select, "epoll") else _SelectorPoller()
