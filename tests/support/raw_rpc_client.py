"""A bare MessagePack-RPC peer, for tests that must see exactly what is on the wire."""

import socket

import msgpack

from footfall_protocol.errors import RefusedError


class RawRpcClient:
    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._unpacker = msgpack.Unpacker()

    def send(self, *frames):
        self.socket.sendall(
            b"".join(frame if isinstance(frame, bytes) else msgpack.packb(frame) for frame in frames)
        )

    def receive(self):
        """Returns the next frame, or None once the server has closed the connection."""
        while (frame := next(self._unpacker, None)) is None:
            if not (data := self.socket.recv(1 << 20)):
                return None
            self._unpacker.feed(data)
        return frame

    def call(self, method, *required, **named):
        self.send([0, 1, method, [*required, named]])
        if (reply := self.receive()) is None:
            raise ConnectionResetError("the server has closed the connection")
        _, _, error, result = reply
        if error:
            raise RefusedError.from_wire(error)
        return result

    def read_closing_reason(self):
        """Reads to the end, and returns the reason in the `closing` notification."""
        *_, (kind, method, (reason,)) = iter(self.receive, None)
        assert (kind, method) == (2, "closing")
        return reason

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
