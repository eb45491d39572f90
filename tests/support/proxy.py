"""A TCP proxy on loopback that can close connections and discard the bytes that it forwards."""

import random
import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def find_unused_address():
    """An address that refuses connections, bound so that no other process can use it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


class Listener:
    """Runs `serve` in a thread for each connection."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0

    def serve(self, connection):
        raise NotImplementedError

    @property
    def open_connection_count(self):
        return len(self._sockets)

    def cut(self):
        """Ends every connection that is open now."""
        _shut_down_socket(*self._sockets.copy())

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                self._sockets.add(connection)
                threading.Thread(target=self._serve_and_close, args=[connection], daemon=True).start()

    def _serve_and_close(self, connection):
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.serve(connection)
        self._sockets.discard(connection)

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        _shut_down_socket(self._listener)
        self._acceptor.join(5)
        self._listener.close()
        self.cut()


class Proxy(Listener):
    """Set `refusing` to close new connections, or `losing` to discard "requests" or "replies".

    The first `cuts_max` connections are cut after a seeded number of bytes, in either direction.
    """

    def __init__(self, port, *, cuts_max=0, seed=0):
        super().__init__()
        self._port, self._cuts_max, self._random = port, cuts_max, random.Random(seed)
        self.cuts = 0
        self.refusing = False
        self.losing = set()

    def serve(self, connection):
        if self.refusing:
            return
        budgets = {}
        if self.cuts < self._cuts_max:
            direction, bytes_max = self._random.choice([("requests", 60_000), ("replies", 400)])
            budgets[direction] = self._random.randrange(bytes_max)
        with socket.create_connection(("127.0.0.1", self._port)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            reply_thread = threading.Thread(
                target=self._forward_bytes, args=[upstream, connection, "replies", budgets], daemon=True
            )
            reply_thread.start()
            self._forward_bytes(connection, upstream, "requests", budgets)
            reply_thread.join()

    def _forward_bytes(self, source, sink, direction, budgets):
        remaining_bytes = budgets.get(direction, float("inf"))
        with suppress(OSError):
            while data := source.recv(65536):
                if len(data) > remaining_bytes:
                    self.cuts += 1
                    sink.sendall(data[:remaining_bytes])
                    break
                remaining_bytes -= len(data)
                if direction not in self.losing:
                    sink.sendall(data)
        _shut_down_socket(source, sink)


def _shut_down_socket(*sockets):
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
