"""Who a connection is: its grant and its sender, kept in step with the state that the decoder reads."""

from typing import Any

import numpy as np

from footfall_protocol import PROTOCOL_VERSION, __version__
from footfall_protocol.commands import ROLES
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import HelloReply
from footfall_server.auth import Authenticator, Grant
from footfall_server.counters.request import METHODS
from footfall_server.counters.settings import check_choice
from footfall_server.engine.service import Service
from footfall_server.msgpack_rpc.input_table import SessionState

UNAUTHENTICATED_FRAME_BYTES_MAX = 1024
FEATURES = ["sent_at", "resent_after", "goodbye", "forget_role"]

_NO_PATTERNS = np.zeros(0, np.uint8)


class Identity:
    __slots__ = (
        "_authenticator",
        "_is_suspended",
        "_service",
        "direct_methods",
        "grant",
        "peer",
        "sender",
        "state",
    )

    def __init__(self, service: Service, authenticator: Authenticator, peer: str) -> None:
        self._service, self._authenticator, self.peer = service, authenticator, peer
        self.state = SessionState()
        self.sender: str | None = None
        self._is_suspended = False
        self.authenticate(None)

    def authenticate(self, token: str | None) -> bool:
        self.set_grant(self._authenticator.authenticate(token))
        return self.grant is not None

    def refresh_grant(self) -> bool:
        """Applies reloaded tokens. Returns False if this connection's token has been revoked."""
        if self.grant is None:
            return True
        self.set_grant(self._authenticator.refresh_grant(self.grant))
        return self.grant is not None

    def set_grant(self, grant: Grant | None) -> None:
        state, self.grant = self.state, grant
        # To the decoder, no patterns mean every counter.
        is_direct = grant is not None and len(grant.counter_patterns) > 0 and not self._is_suspended
        self.direct_methods = self._service.get_direct_methods(grant if is_direct else None)
        state.method_mask = sum(1 << METHODS.index(name) for name in self.direct_methods)
        state.is_restricted = not (grant and grant.has_permission("read"))
        state.counter_patterns = grant.encoded_patterns if grant and grant.is_scoped else _NO_PATTERNS
        state.frame_bytes_max = (
            self._service.limits.frame_bytes_max if grant else UNAUTHENTICATED_FRAME_BYTES_MAX
        )

    def suspend_direct_methods(self, is_suspended: bool) -> None:
        """While they are suspended, the decoder leaves every request to Python."""
        self._is_suspended = is_suspended
        self.set_grant(self.grant)

    def set_sender(self, sender: str | None) -> None:
        self.sender, self.state.sender = sender, np.frombuffer((sender or "").encode(), np.uint8)

    def require_sender(self, purpose: str) -> str:
        if self.sender is None:
            raise RefusedError(
                ErrorCode.BAD_REQUEST, f"`{purpose}` needs a sender; name one with `hello` first"
            )
        return self.sender

    def check_write(self, arguments: dict[str, Any]) -> None:
        """Raises the reasons for rejecting a write that the decoder knows and `Command.bind` does not."""
        if "seq" in arguments:
            self.require_sender("seq")
        check_choice("role", arguments.get("role", ROLES[0]), ROLES)

    def build_hello_reply(self, grant: Grant) -> HelloReply:
        return {
            "server": "footfall",
            "version": __version__,
            "protocol": PROTOCOL_VERSION,
            "access": "write" if grant.has_permission("send") else "read",
            "role": grant.access,
            "frame_bytes_max": self._service.limits.frame_bytes_max,
            "batch_events_max": self._service.limits.batch_events_max,
            "features": FEATURES,
        }
