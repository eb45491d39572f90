"""Runs before every route: checks the Host header and the token, and adds the security headers."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.auth import Authenticator
from footfall_server.web.responses import error_response

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
_PAGE_HEADERS, _DATA_HEADERS = (
    [(name.encode(), value.encode()) for name, value in (_HEADERS | {"cache-control": caching}).items()]
    for caching in ("no-cache", "no-store")
)
_PROBE_PATHS = ("/healthz", "/readyz")
_HOST = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[\w.-]+?)\.?)(?::\d*)?")
_PRIVATE_SUFFIXES = (".internal", ".local", ".home.arpa", ".svc")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, authenticator: Authenticator, *, on_loopback: bool) -> None:
        self._app, self._authenticator, self._on_loopback = app, authenticator, on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        is_page = path == "/" or path.startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *(_PAGE_HEADERS if is_page else _DATA_HEADERS)]
            await send(message)

        app, grant = self._app, self._authenticator.authenticate(_get_bearer_token(headers))
        scope["auth"] = grant
        # A page that has rebound its own name to this address has no token, so with one any name is safe.
        if self._authenticator.is_open and not is_own_host(
            headers.get("host", ""), on_loopback=self._on_loopback
        ):
            remedy = "use its IP address or localhost, or give the server a token"
            message = f"a server without a token does not answer to this Host; {remedy}"
            app = error_response(RefusedError(ErrorCode.UNAUTHORIZED, message), 421)
        elif not (is_page or path in _PROBE_PATHS or grant):
            message = "send a token of this server as `Authorization: Bearer TOKEN`"
            app = error_response(RefusedError(ErrorCode.UNAUTHORIZED, message), 401)
            app.headers["www-authenticate"] = "Bearer"
        await app(scope, receive, send_with_headers)


def is_own_host(host: str, *, on_loopback: bool) -> bool:
    """Whether a Host header holds something that nobody can register in the public DNS."""
    if not (parts := _HOST.fullmatch(host.lower())):
        return not host  # a browser always sends one; some health checks do not
    name = parts["address"] or parts["name"]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        is_private = "." not in name or name.endswith(_PRIVATE_SUFFIXES)
        return name.rpartition(".")[2] == "localhost" or (is_private and not on_loopback)
    return True


def _get_bearer_token(headers: Headers) -> str | None:
    scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
    return token.strip().decode(errors="replace") if scheme.lower() == b"bearer" else None
