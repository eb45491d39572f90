"""The connection to NATS. nats-py needs asyncio, so it runs in a thread of its own and trio calls into it.

A connection that stops answering is abandoned and a new one is made. nats-py's own reconnection first waits
to flush to a frozen server, and stops permanently after some errors.
"""

import asyncio
import itertools
import logging
import random
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import nats.errors
import trio
from nats.aio.client import Client, RawCredentials, ServerVersion
from nats.aio.msg import Msg

from footfall_server.cluster.errors import UnavailableError
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.cluster.transport.thread_bridge import ThreadBridge

log = logging.getLogger(__name__)

CHUNK_BYTES = 400 * 1024  # the payload limit of one NATS message
REQUEST_TIMEOUT_SECONDS = 1.5  # after which a peer is considered dead
RETRY_INTERVAL_SECONDS = 0.1
_PING_INTERVAL_SECONDS = 0.3
_NATS_ERRORS = (nats.errors.Error, OSError)
_QUORUM_ADVICE = "check that a quorum of NATS servers is running with JetStream"
_SYNCING_VERSION_MIN = (2, 10, 23)  # the first whose Raft log follows `sync_interval`

Handler = Callable[[bytes, str], None]  # takes the payload and the reply subject


class NatsConnection:
    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._handlers: dict[str, Handler] = {}
        self._client: Client | None = None
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._reported_versions: set[tuple[int, int, int]] = set()
        self._last_error = "not connected yet"
        self.rejection: str | None = None  # the last authentication or TLS error

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        runner, stopping = asyncio.Runner(loop_factory=asyncio.new_event_loop), asyncio.Event()
        loop = runner.get_loop()
        self._bridge = ThreadBridge(loop)

        def run_event_loop() -> None:
            with runner:
                runner.run(self._run_until_stopped(stopping))

        async with trio.open_nursery() as nursery:
            await nursery.start(_run_thread, run_event_loop)
            try:
                task_status.started()
                await self._bridge.run()
            finally:
                loop.call_soon_threadsafe(stopping.set)

    def subscribe(self, subject: str, handler: Handler) -> None:
        """Calls `handler` on trio's loop for each message on `subject`, except this node's own."""

        def add_handler() -> None:
            self._handlers[subject] = handler
            self._spawn_if_connected(partial(self._add_subscription, subject=subject))

        self._bridge.call_on_asyncio(add_handler)

    def publish(self, subject: str, data: bytes) -> None:
        """Sends `data` on `subject` without an acknowledgement, so it may be lost."""
        self._bridge.call_on_asyncio(
            partial(self._spawn_if_connected, lambda client: client.publish(subject, data))
        )

    async def request(self, subject: str, data: bytes) -> bytes:
        return (await self.call(lambda client: client.request(subject, data, REQUEST_TIMEOUT_SECONDS))).data

    async def request_all(self, subject: str) -> list[bytes]:
        """Returns the replies of all subscribers that answer within REQUEST_TIMEOUT_SECONDS."""
        replies: list[bytes] = []

        async def record_reply(message: Msg) -> None:
            if message.data:  # NATS sends an empty status if there is no subscriber
                replies.append(message.data)

        async def collect_replies(client: Client) -> None:
            subscription = await client.subscribe(inbox := client.new_inbox(), cb=record_reply)
            await client.publish(subject, b"", reply=inbox)
            await asyncio.sleep(REQUEST_TIMEOUT_SECONDS)
            await subscription.unsubscribe()

        await self.call(collect_replies, 2 * REQUEST_TIMEOUT_SECONDS)
        return replies

    async def has_subscriber(self, subject: str) -> bool:
        async def send_probe(client: Client) -> bool:
            try:
                with suppress(TimeoutError):  # the subscriber is frozen
                    await client.request(subject, b"", REQUEST_TIMEOUT_SECONDS / 2)
            except nats.errors.NoRespondersError:
                return False
            return True

        return await self.call(send_probe)

    async def call[T](
        self, operation: Callable[[Client], Awaitable[T]], timeout: float = REQUEST_TIMEOUT_SECONDS
    ) -> T:
        """Runs `operation` on asyncio. After an UnavailableError it may still take effect."""
        if (client := self._client) is None:
            raise UnavailableError(f"NATS cannot be reached ({self._last_error})")

        async def run_operation() -> T:
            return await operation(client)

        tasks: list[asyncio.Task[T]] = []
        finished = trio.Event()

        def report_end(task: asyncio.Task[T]) -> None:
            _ = task.cancelled() or task.exception()  # or asyncio logs the error of an abandoned task
            self._bridge.call_on_trio(finished.set)

        def start_task() -> None:
            tasks.append(asyncio.create_task(run_operation()))
            tasks[0].add_done_callback(report_end)

        await trio.lowlevel.checkpoint_if_cancelled()
        self._bridge.call_on_asyncio(start_task)
        try:
            with trio.move_on_after(timeout):
                await finished.wait()
        finally:
            if not finished.is_set():
                self._bridge.call_on_asyncio(lambda: tasks[0].cancel())
        if not finished.is_set() or tasks[0].cancelled():
            raise UnavailableError(f"no reply through NATS within {timeout:g} s; {_QUORUM_ADVICE}")
        try:
            return tasks[0].result()
        except _NATS_ERRORS as error:
            raise UnavailableError(f"{_describe_error(error)}; {_QUORUM_ADVICE}") from error

    # The rest runs on asyncio.

    async def _run_until_stopped(self, stopping: asyncio.Event) -> None:
        connecting = asyncio.create_task(self._maintain_connection())
        await stopping.wait()
        connecting.cancel()
        await asyncio.wait([connecting])
        if self._background_tasks:
            await asyncio.wait(self._background_tasks, timeout=REQUEST_TIMEOUT_SECONDS)

    async def _maintain_connection(self) -> None:
        urls = self._settings.urls
        for url in itertools.cycle(random.sample(urls, len(urls))):
            client = Client()
            try:
                await self._connect(client, url)
                while True:
                    await asyncio.sleep(_PING_INTERVAL_SECONDS)
                    await asyncio.wait_for(client.flush(), REQUEST_TIMEOUT_SECONDS)
            except Exception as error:
                self._last_error = f"{url.rpartition('@')[2]}: {_describe_error(error)}"
                log.log(
                    logging.WARNING if self._client else logging.DEBUG, "lost NATS at %s", self._last_error
                )
                is_transient = isinstance(error, _NATS_ERRORS) and not isinstance(error, ssl.SSLError)
                if not is_transient or "authorization" in str(error).lower():
                    self.rejection = self._last_error
            finally:
                self._client = None
                self._spawn_background_task(Client.close, client)
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)

    async def _connect(self, client: Client, url: str) -> None:
        credentials = self._settings.credentials
        async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
            await client.connect(
                url,
                name=f"footfall {self._settings.name}",
                error_cb=_log_client_error,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                no_echo=True,
                tls=self._settings.tls,
                user_credentials=RawCredentials(credentials) if credentials else None,
            )
        self._client, self.rejection = client, None
        self._check_server_version(client.connected_server_version)
        for subject in list(self._handlers):
            await self._add_subscription(client, subject)

    def _check_server_version(self, version: ServerVersion) -> None:
        numbers = version.major, version.minor, version.patch
        if numbers < _SYNCING_VERSION_MIN and numbers not in self._reported_versions:
            self._reported_versions.add(numbers)
            log.warning(
                "nats-server %d.%d.%d does not sync before it acknowledges, so a power cut can lose acknowledged "
                "writes; run %d.%d.%d or later with `sync_interval: always`",
                *numbers,
                *_SYNCING_VERSION_MIN,
            )

    async def _add_subscription(self, client: Client, subject: str) -> None:
        async def deliver_message(message: Msg) -> None:
            self._bridge.call_on_trio(partial(self._handlers[subject], message.data, message.reply))

        await client.subscribe(subject, cb=deliver_message)

    def _spawn_if_connected(self, operation: Callable[[Client], Awaitable[object]]) -> None:
        if self._client:
            self._spawn_background_task(operation, self._client)

    def _spawn_background_task(
        self, operation: Callable[[Client], Awaitable[object]], client: Client
    ) -> None:
        async def run_operation() -> None:
            with suppress(*_NATS_ERRORS):
                async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                    await operation(client)

        task = asyncio.create_task(run_operation())
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)


async def _run_thread(run_event_loop: Callable[[], None], *, task_status: trio.TaskStatus[None]) -> None:
    with trio.CancelScope(shield=True):
        task_status.started()
        await trio.to_thread.run_sync(run_event_loop, thread_name="nats", limiter=trio.CapacityLimiter(1))


async def _log_client_error(error: Exception) -> None:
    log.debug("NATS: %s", _describe_error(error))


def _describe_error(error: Exception) -> str:
    return str(error) or type(error).__name__
