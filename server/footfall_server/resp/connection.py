"""The RESP state of a connection, and the commands with which Redis clients set it up, check it and end it.

Their errors have the codes of Redis (NOAUTH, WRONGPASS, NOPROTO, EXECABORT), which clients recognize.
"""

from collections.abc import Callable
from itertools import count
from typing import Protocol

import msgpack

from footfall_protocol import __version__
from footfall_protocol.errors import ErrorCode, FootfallError, RefusedError
from footfall_protocol.framing import encode_reply
from footfall_server.auth import Grant
from footfall_server.resp.command_reader import CommandReader
from footfall_server.resp.command_transcoder import NO_METHOD, RAW_FRAME_LEAD, REQUEST_ID
from footfall_server.resp.reply_transcoder import wrap_simple_string
from footfall_server.resp.usage_errors import make_usage_error

_OK, _PONG = wrap_simple_string("OK"), wrap_simple_string("PONG")
_REDIS_VERSION = "7.2.0"  # clients compare it to decide which handshake commands to send
_INFO = (
    f"# Server\r\nredis_version:{_REDIS_VERSION}\r\nredis_mode:standalone\r\nserver_name:footfall\r\n"
    f"footfall_version:{__version__}\r\n\r\n# Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n"
    "connected_slaves:0\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n"
)
_CONFIG = {b"save": "", b"appendonly": "", b"databases": "1", b"timeout": "0"}
_CLIENT_NAME_BYTES_MAX = 256
_NO_TRANSACTIONS = "Footfall has no transactions, so nothing after MULTI runs; use a plain pipeline"
_connection_ids = count(1)


class _HandshakeError(FootfallError):
    """Is left out of the metrics, because clients provoke and ignore some of these on every connection."""


class Identity(Protocol):
    grant: Grant | None

    def authenticate(self, token: str) -> bool: ...
    def suspend_direct_methods(self, is_suspended: bool) -> None: ...


class RespConnection:
    __slots__ = (
        "_client_name",
        "_id",
        "_identity",
        "_is_in_transaction",
        "close_reason",
        "has_quit",
        "reader",
        "version",
    )

    def __init__(self, identity: Identity) -> None:
        self._identity, self._id = identity, next(_connection_ids)
        self.reader, self.version = CommandReader(), 2
        self._client_name: bytes | None = None
        self._is_in_transaction = self.has_quit = False
        self.close_reason: FootfallError | None = None  # set if the connection has to close after the reply

    def handles_frame(self, frame: bytearray) -> bool:
        return frame[0] == RAW_FRAME_LEAD or self._is_in_transaction

    def answer(self, frame: bytearray, encode_result: Callable[[int, object], bytes]) -> bytes:
        """Returns the reply to a frame that `handles_frame` accepts."""
        try:
            return encode_result(REQUEST_ID, self._execute(frame))
        except _HandshakeError as error:
            return encode_reply(REQUEST_ID, str(error), None)
        except RefusedError as error:
            return encode_result(REQUEST_ID, error)

    def _execute(self, frame: bytearray) -> object:
        if frame[0] != RAW_FRAME_LEAD:
            raise RefusedError(ErrorCode.UNSUPPORTED, _NO_TRANSACTIONS)
        _, problem, offending_word, word_count, (first_word, *arguments) = msgpack.unpackb(frame)
        name = first_word[:64].lower().decode(errors="replace")
        if name == "quit":
            self.has_quit = True
            return _OK
        if self._is_in_transaction:
            return self._abort_transaction(name)
        if name == "hello" and word_count == 1 + len(arguments):
            return self._handle_hello(arguments)
        if name == "auth" and len(arguments) in (1, 2):
            self._authenticate(arguments[-1])
            return _OK
        self._check_authenticated()
        if problem == NO_METHOD and (result := self._execute_plain(name, arguments)) is not NotImplemented:
            return result
        raise make_usage_error(problem, name, offending_word)

    def _execute_plain(self, name: str, arguments: list[bytes]) -> object:
        """Returns NotImplemented for an unknown command."""
        match name, *(argument[:64].lower() for argument in arguments):
            case ["ping"]:
                return _PONG
            case ["ping" | "echo", _]:
                return arguments[0]
            case ["select", b"0"] | ["client", b"setinfo", _, _] | ["readonly" | "readwrite"]:
                return _OK
            case ["select", _]:
                raise RefusedError(ErrorCode.UNSUPPORTED, "Footfall has only database 0")
            case ["client", b"setname", _]:
                self._client_name = arguments[1][:_CLIENT_NAME_BYTES_MAX]
                return _OK
            case ["client", b"getname"]:
                return self._client_name
            case ["client", b"id"]:
                return self._id
            case ["info", *_]:
                return _INFO
            case ["config", b"get", *names]:
                return {name: value for name, value in _CONFIG.items() if name in names}
            case ["multi"]:
                # Refusing MULTI itself would let the commands that are pipelined behind it run.
                self._set_in_transaction(True)
                return _OK
            case ["client" | "cluster" | "command" | "sentinel", *_]:
                raise _HandshakeError("ERR", f"unknown subcommand of {name.upper()}; this is Footfall")
            case ["auth" | "echo" | "hello" | "ping" | "select", *_]:
                raise RefusedError(ErrorCode.BAD_REQUEST, f"wrong number of arguments for {name.upper()}")
        return NotImplemented

    def _set_in_transaction(self, is_in_transaction: bool) -> None:
        self._is_in_transaction = is_in_transaction
        self._identity.suspend_direct_methods(is_in_transaction)

    def _abort_transaction(self, name: str) -> object:
        self._set_in_transaction(name not in ("exec", "discard"))
        if name == "discard":
            return _OK
        if name == "exec":
            raise _HandshakeError("EXECABORT", _NO_TRANSACTIONS)
        raise RefusedError(ErrorCode.UNSUPPORTED, _NO_TRANSACTIONS)

    def _authenticate(self, token: bytes) -> None:
        if not self._identity.authenticate(token.decode(errors="replace")):
            self.close_reason = RefusedError(ErrorCode.UNAUTHORIZED, "the token is wrong")
            raise _HandshakeError("WRONGPASS", "the token is wrong")

    def _handle_hello(self, arguments: list[bytes]) -> dict[str, object]:
        version, *options = arguments or [b"%d" % self.version]
        if version not in (b"2", b"3"):
            raise _HandshakeError("NOPROTO", "unsupported protocol version; use 2 or 3")
        token, client_name = None, self._client_name
        while options:
            match options[0].lower(), *options[1:]:
                case [b"auth", _, _, *_]:
                    token, options = options[2], options[3:]
                case [b"setname", _, *_]:
                    client_name, options = options[1], options[2:]
                case _:
                    usage = "usage: HELLO [2|3 [AUTH username token] [SETNAME name]]"
                    raise RefusedError(ErrorCode.BAD_REQUEST, usage)
        if token is not None:
            self._authenticate(token)
        self._check_authenticated()
        self.version, self._client_name = int(version), client_name and client_name[:_CLIENT_NAME_BYTES_MAX]
        return {
            "server": "footfall",
            "version": _REDIS_VERSION,
            "proto": self.version,
            "id": self._id,
            "mode": "standalone",
            "role": "master",
            "modules": [],
        }

    def _check_authenticated(self) -> None:
        if self._identity.grant is None:
            raise _HandshakeError(
                "NOAUTH", "this server needs a token; give it to the client as its password"
            )
