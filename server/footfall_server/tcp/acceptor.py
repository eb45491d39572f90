"""Accepts connections."""

import logging
import socket
from collections.abc import Callable

import trio

log = logging.getLogger(__name__)

_ACCEPTS_PER_STEP = 16


async def accept_connections(listener: socket.socket, admit: Callable[[socket.socket, str], None]) -> None:
    """Calls `admit` with each socket and its peer's address, until it is cancelled."""
    listener.setblocking(False)
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            for _ in range(_ACCEPTS_PER_STEP):
                accepted, address = listener.accept()
                admit(accepted, f"{address[0]}:{address[1]}")
        except BlockingIOError, ConnectionError:
            pass
        except OSError as error:
            log.error("cannot accept a connection: %s", error)
            await trio.sleep(0.1)
