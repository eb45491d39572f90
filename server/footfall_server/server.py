"""The server's lifecycle: recover, declare counters, listen, drain and stop."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio
from starlette.types import ASGIApp

from footfall_server.auth import Authenticator, Grant
from footfall_server.declared_counters import DeclaredCounters, declare_counter
from footfall_server.engine.backend import Backend
from footfall_server.engine.clock import Clock
from footfall_server.engine.journal import MemoryJournal
from footfall_server.engine.local_backend import LocalBackend
from footfall_server.engine.service import Service
from footfall_server.engine.snapshot_policy import SNAPSHOT_BYTES_MIN
from footfall_server.limits import Limits
from footfall_server.msgpack_rpc.dispatcher import Dispatcher
from footfall_server.msgpack_rpc.local_client import LocalClient
from footfall_server.msgpack_rpc.session import Session
from footfall_server.native.allocation import keep_freed_heap, release_freed_heap
from footfall_server.storage.disk_journal import ClockRollbackDetected, DiskJournal
from footfall_server.storage.sqlite_store import Store
from footfall_server.tcp.event_loop import DRAIN_SECONDS, EventLoop
lazy from footfall_server.web.app import HttpPort, create_routes

log = logging.getLogger(__name__)

type OpenBackend = Callable[[Clock, Limits], AbstractContextManager[Backend]]


@contextmanager
def open_in_memory(clock: Clock, limits: Limits) -> Iterator[Backend]:
    yield LocalBackend(MemoryJournal(), clock, limits)


@contextmanager
def open_on_disk(
    data_directory: Path, clock: Clock, limits: Limits, snapshot_bytes: int = SNAPSHOT_BYTES_MIN
) -> Iterator[Backend]:
    with (
        closing(Store(data_directory)) as store,
        closing(DiskJournal(store, clock, snapshot_bytes)) as journal,
    ):
        yield LocalBackend(journal, clock, limits)


@dataclass
class Server:
    listener: socket.socket
    open_backend: OpenBackend = open_in_memory
    http_listener: socket.socket | None = None
    limits: Limits = field(default_factory=Limits)
    authenticator: Authenticator = field(default_factory=Authenticator)
    tls: ssl.SSLContext | None = None
    counters: DeclaredCounters = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    stopping: trio.Event = field(default_factory=trio.Event)
    # Runs before recovery, while the HTTP port already answers `/healthz`.
    prepare: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    _event_loop: EventLoop | None = field(default=None, init=False)
    _http_port: HttpPort | None = field(default=None, init=False)

    async def run(self, *, task_status: trio.TaskStatus[Service] = trio.TASK_STATUS_IGNORED) -> None:
        """Serves until `stopping` is set."""
        async with trio.open_nursery() as nursery:
            if self.http_listener:
                self._http_port = HttpPort()
                nursery.start_soon(self._http_port.run, self.http_listener, self.authenticator, self.tls)
            await self.prepare()
            await trio.lowlevel.checkpoint()  # a start that was cancelled meanwhile opens no storage
            task_status.started(await nursery.start(self._serve_until_stopped, nursery.cancel_scope))

    def set_tokens(self, grants_by_token: Mapping[str, Grant]) -> None:
        """Replaces all tokens with `grants_by_token`, also for open connections."""
        self.authenticator.set_tokens(grants_by_token)
        if self._event_loop:
            self._event_loop.refresh_grants()

    async def _serve_until_stopped(
        self, server_scope: trio.CancelScope, *, task_status: trio.TaskStatus[Service]
    ) -> None:
        def report_start(service: Service) -> None:
            nonlocal task_status
            task_status.started(service)
            task_status = trio.TASK_STATUS_IGNORED

        while True:
            try:
                await self._serve(report_start)
            except* ClockRollbackDetected:
                log.warning("the system clock has stepped back soon after start-up; recovering again")
                if self._http_port:
                    self._http_port.set_routes(None)
            if self.stopping.is_set():
                server_scope.cancel()
                return

    async def _serve(self, report_start: Callable[[Service], None]) -> None:
        with self.open_backend(self.clock, self.limits) as backend:
            async with trio.open_nursery() as nursery:
                await nursery.start(backend.run)
                service = Service(backend, self.clock, self.limits)
                for name, named in self.counters.items():
                    await declare_counter(service, name, named)
                dispatcher = Dispatcher(service)
                event_loop = EventLoop(
                    service, dispatcher, partial(Session, service, dispatcher, self.authenticator), self.tls
                )
                await nursery.start(event_loop.run, self.listener)
                self._event_loop = event_loop
                if self._http_port:
                    self._http_port.set_routes(_create_http_routes(service, dispatcher))
                nursery.start_soon(_trim_heap_periodically)
                report_start(service)
                await self.stopping.wait()
                async with trio.open_nursery() as drain_nursery:
                    drain_nursery.start_soon(event_loop.drain)
                    if self._http_port:
                        drain_nursery.start_soon(self._http_port.drain, DRAIN_SECONDS)
                nursery.cancel_scope.cancel()


def _create_http_routes(service: Service, dispatcher: Dispatcher) -> ASGIApp:
    # A service of its own keeps the queries of a scrape out of the metrics.
    scrape_service = Service(service.backend, service.clock, service.limits)
    scrape_client = LocalClient(scrape_service, Dispatcher(scrape_service))
    return create_routes(service, LocalClient(service, dispatcher).run_pipeline, scrape_client.run_pipeline)


async def _trim_heap_periodically() -> None:
    """Keeps freed memory for reuse by later batches, and returns it to the system once a second."""
    keep_freed_heap()
    while True:
        await trio.sleep(1)
        await trio.to_thread.run_sync(release_freed_heap)
