"""Tokens, and what each one grants: an access level on the counters that match some patterns."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from footfall_protocol.commands import ACCESS_LEVELS, Command
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.native.arrays import U8
from footfall_server.structures.name_patterns import encode_patterns, matches_any_pattern

log = logging.getLogger(__name__)

AUDITED_METHODS = frozenset({"create", "alter", "drop", "forget"})


@dataclass(frozen=True)
class Grant:
    name: str
    access: str  # a key of ACCESS_LEVELS
    counter_patterns: tuple[str, ...] = ("*",)
    # Of the token that was presented for it.
    token_digest: bytes | None = field(default=None, repr=False, compare=False)

    @cached_property
    def is_scoped(self) -> bool:
        return "*" not in self.counter_patterns

    @cached_property
    def encoded_patterns(self) -> U8:
        """For `matches_any_pattern`."""
        return encode_patterns(self.counter_patterns)

    def has_permission(self, permission: str | None) -> bool:
        return permission is None or permission in ACCESS_LEVELS[self.access]

    def includes_counter(self, counter: str) -> bool:
        return not self.is_scoped or matches_any_pattern(
            self.encoded_patterns, np.frombuffer(counter.encode(errors="replace"), np.uint8)
        )

    def check_method(self, command: Command) -> None:
        if not self.has_permission(command.permission):
            levels = " or ".join(name for name, held in ACCESS_LEVELS.items() if command.permission in held)
            raise RefusedError(
                ErrorCode.UNAUTHORIZED,
                f"token {self.name!r} has {self.access} access; {command.name} needs {levels} access",
            )

    def check_counter(self, counter: str) -> None:
        """The refusal is the same whether or not `counter` exists."""
        if not self.includes_counter(counter):
            patterns = ", ".join(map(repr, self.counter_patterns))
            raise RefusedError(
                ErrorCode.UNAUTHORIZED,
                f"token {self.name!r} covers only the counters {patterns}, not {counter!r}",
            )


FULL_ACCESS = Grant("anonymous", "admin")  # of every connection to a server without tokens
ADMIN_GRANT, READ_GRANT = Grant("default", "admin"), Grant("read-only", "read")


class Authenticator:
    """Finds tokens by their digests, so that the time of a look-up reveals nothing about them."""

    def __init__(self, token: str | None = None, read_token: str | None = None) -> None:
        tokens = {token: ADMIN_GRANT, read_token: READ_GRANT}
        self.set_tokens({token: grant for token, grant in tokens.items() if token})

    @classmethod
    def from_tokens(cls, grants_by_token: Mapping[str, Grant]) -> Self:
        authenticator = cls()
        authenticator.set_tokens(grants_by_token)
        return authenticator

    def set_tokens(self, grants_by_token: Mapping[str, Grant]) -> None:
        grants = (replace(grant, token_digest=_hash_token(token)) for token, grant in grants_by_token.items())
        self._grants_by_digest = {grant.token_digest: grant for grant in grants}

    @property
    def is_open(self) -> bool:
        return not self._grants_by_digest

    def authenticate(self, token: str | None) -> Grant | None:
        return self._find_grant(None if token is None else _hash_token(token))

    def refresh_grant(self, grant: Grant) -> Grant | None:
        """Returns what the token of `grant` grants since the last `set_tokens`."""
        return self._find_grant(grant.token_digest)

    def _find_grant(self, digest: bytes | None) -> Grant | None:
        return FULL_ACCESS if self.is_open else self._grants_by_digest.get(digest)


def authorize_request(grant: Grant | None, command: Command, params: object, peer: str) -> dict[str, Any]:
    """Returns the result of `command.bind`, or raises a refusal. Logs a request of AUDITED_METHODS."""
    if grant is None:
        raise RefusedError(ErrorCode.UNAUTHORIZED, "this server needs a token; send it with `hello` first")
    grant.check_method(command)
    arguments = command.bind(params)
    if "counter" in arguments:
        grant.check_counter(arguments["counter"])
    if command.name in AUDITED_METHODS:
        log.info(
            "audit: %s counter=%r token=%r peer=%s", command.name, arguments["counter"], grant.name, peer
        )
    return arguments


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
