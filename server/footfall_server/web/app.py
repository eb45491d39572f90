"""The routes, and the port that serves them from before recovery until the server has stopped."""

import ipaddress
import socket
import ssl
from functools import partial
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_server.auth import Authenticator
from footfall_server.engine.service import Service
from footfall_server.web.api import Api
from footfall_server.web.dashboard.views import create_dashboard_routes
from footfall_server.web.listener import Listener
from footfall_server.web.metrics.scraper import Scraper
from footfall_server.web.pipeline import Pipeline
from footfall_server.web.probes import answer_probe
from footfall_server.web.responses import error_response
from footfall_server.web.security_middleware import SecurityMiddleware

_STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_routes(service: Service, pipeline: Pipeline, scrape_pipeline: Pipeline) -> Starlette:
    """The requests of `scrape_pipeline` must not count in the metrics of `service`."""
    api = Api(service, pipeline)
    app = Starlette(
        routes=[
            Route("/api/{method}", api.call_method, methods=["GET", "POST"]),
            Route("/api", api.list_methods),
            Route("/api/", api.list_methods),
            Route("/healthz", partial(answer_probe, service)),
            Route("/readyz", partial(answer_probe, service)),
            Route("/metrics", Scraper(service, scrape_pipeline).answer_scrape),
            Route("/", _send_page),
            Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
            *create_dashboard_routes(service),
        ],
        exception_handlers={FootfallError: _send_error},
    )
    app.router.redirect_slashes = False  # a redirect would be built from the Host header
    return app


async def _send_page(request: Request) -> Response:
    return FileResponse(_STATIC_DIRECTORY / "index.html")


async def _send_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, FootfallError)
    return error_response(error)


class HttpPort:
    """Without routes, it answers `/healthz` and refuses all else."""

    def __init__(self) -> None:
        self._routes: ASGIApp | None = None
        self._phase, self._request_count = "starting", 0

    async def run(
        self, listener: socket.socket, authenticator: Authenticator, tls: ssl.SSLContext | None
    ) -> None:
        """Serves until it is cancelled, and leaves `listener` open."""
        on_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
        app = SecurityMiddleware(self._answer_request, authenticator, on_loopback=on_loopback)
        await Listener(app, tls).run(listener)

    def set_routes(self, routes: ASGIApp | None) -> None:
        self._routes = routes

    async def drain(self, timeout_seconds: float) -> None:
        """Takes no more requests, and waits for the answers to those that have begun."""
        self._routes, self._phase = None, "stopping"
        with trio.move_on_after(timeout_seconds):
            while self._request_count:
                await trio.sleep(0.01)

    async def _answer_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._request_count += 1
        try:
            await (self._routes or self._create_unavailable_response(scope["path"]))(scope, receive, send)
        finally:
            self._request_count -= 1

    def _create_unavailable_response(self, path: str) -> Response:
        if path in ("/healthz", "/readyz"):
            return PlainTextResponse(f"{self._phase}\n", 200 if path == "/healthz" else 503)
        return error_response(FootfallError(ErrorCode.UNAVAILABLE, f"the server is {self._phase}; try again"))
