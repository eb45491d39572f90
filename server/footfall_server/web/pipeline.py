"""What the HTTP port needs of the compiled request path."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from footfall_server.auth import Grant

# Takes methods with their params, a grant and a peer. Returns each request's result, or its FootfallError.
type Pipeline = Callable[[Sequence[tuple[str, list[Any]]], Grant, str], Awaitable[list[Any]]]
