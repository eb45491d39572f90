"""Creates a cluster's streams, upgrades them from format 1, or verifies that they match this node.

Every stream is created and gets one message before any stream gets the current description. So once one has that
description, a missing or empty stream has lost its data, and only recovery may create it again.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from nats.js import api

from footfall_protocol.errors import FootfallError
from footfall_server.cluster.settings import FORMAT_VERSION, ClusterSettings
from footfall_server.cluster.transport.jetstream import JournalStream
from footfall_server.cluster.transport.nats_connection import RETRY_INTERVAL_SECONDS, NatsConnection
from footfall_server.cluster.transport.snapshot_store import SnapshotStore
from footfall_server.errors import ConfigError

log = logging.getLogger(__name__)

JOIN_TIMEOUT_SECONDS = 60


class Provisioner:
    def __init__(self, connection: NatsConnection, settings: ClusterSettings) -> None:
        self._connection, self._settings = connection, settings
        self.streams = [
            JournalStream(connection, settings, index) for index in range(settings.partition_count)
        ]
        self.stores = [SnapshotStore(connection, stream.name) for stream in self.streams]
        self._description = f"{settings.partition_count} partitions in format {FORMAT_VERSION}"
        self._initial_description = f"{self._description} (initializing)"
        self._format_1_description = f"{settings.partition_count} partitions in format 1.1"
        self._existing_descriptions: set[str | None] = set()
        self._replica_count: int | None = settings.replica_count

    async def open_cluster(self, *, may_create: bool) -> None:
        """Raises ConfigError if the cluster does not match this node."""
        await self._run_for_each_stream(self._get_verified_info)
        if self._description in self._existing_descriptions:
            pass
        elif self._format_1_description in self._existing_descriptions:
            await self._run_for_each_stream(self._check_no_format_1_holder)
            log.info("upgrading cluster %s to format %d", self._settings.name, FORMAT_VERSION)
            await self._run_for_each_stream(self._publish_first_message)
        # Running nodes show that the cluster exists, even if NATS has lost every stream.
        elif not await self.retry(
            partial(self._connection.has_subscriber, self._settings.get_subject("nodes"))
        ):
            if not may_create:
                raise ConfigError(f"NATS has no cluster {self._settings.name}; check --nats and --cluster")
            await self.retry(partial(self.create_streams, self.streams[0]))  # fixes the partition count
            await self._run_for_each_stream(self.create_streams)
            await self._run_for_each_stream(self._publish_first_message)
        await self._run_for_each_stream(self.set_current_format)

    async def retry[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Retries `operation`. Raises ConfigError if NATS rejects this node, or after JOIN_TIMEOUT_SECONDS."""
        start_time, is_logged = trio.current_time(), False
        while True:
            try:
                return await operation()
            except FootfallError as error:
                elapsed_seconds = trio.current_time() - start_time
                if rejection := self._connection.rejection:
                    raise ConfigError(
                        f"cannot connect to NATS at {rejection}; check the --nats options"
                    ) from error
                if elapsed_seconds > JOIN_TIMEOUT_SECONDS:
                    raise ConfigError(
                        f"cannot join cluster {self._settings.name}: {error.message}"
                    ) from error
                if not is_logged and elapsed_seconds > 1:
                    log.info("waiting to join cluster %s: %s", self._settings.name, error.message)
                    is_logged = True
                await trio.sleep(RETRY_INTERVAL_SECONDS)

    async def _run_for_each_stream(self, operation: Callable[[JournalStream], Awaitable[object]]) -> None:
        async with trio.open_nursery() as nursery:
            for stream in self.streams:
                nursery.start_soon(self.retry, partial(operation, stream))

    async def _get_verified_info(self, stream: JournalStream) -> api.StreamInfo | None:
        if info := await stream.get_info():
            description = info.config.description
            if description not in (self._description, self._initial_description, self._format_1_description):
                raise ConfigError(
                    f"cluster {self._settings.name} has {description}, and this node has {self._description}; "
                    "give all nodes the same --partitions and version, or choose another --cluster"
                )
            self._existing_descriptions.add(description)
            self._replica_count = info.config.num_replicas
        return info

    async def _check_no_format_1_holder(self, stream: JournalStream) -> None:
        name = self._settings.name
        if await self._connection.has_subscriber(f"footfall.{name}.holders.{stream.partition}"):
            raise ConfigError(
                f"cluster {name} has running nodes of format 1, and this node has format {FORMAT_VERSION}; "
                "stop all of them, then start the new version"
            )

    async def create_streams(self, stream: JournalStream) -> None:
        """Creates the journal stream and the snapshot store of one partition, unless they exist."""
        if await self._get_verified_info(stream) is None:
            config = api.StreamConfig(
                name=stream.name,
                subjects=[stream.subject],
                description=self._initial_description,
                num_replicas=self._replica_count,
            )
            await stream.call(lambda js: js.add_stream(config))
        await self.stores[stream.partition].create_if_missing(self._replica_count)

    async def _publish_first_message(self, stream: JournalStream) -> None:
        info = await self._get_verified_info(stream)
        if info and info.config.subjects and not info.state.last_seq:
            await stream.publish(b"", info.config.subjects[0])

    async def set_current_format(self, stream: JournalStream) -> None:
        """Also changes the subject, so a format 1 node that still runs cannot commit writes or read barriers."""
        if (info := await self._get_verified_info(stream)) and info.config.description != self._description:
            config = info.config.evolve(description=self._description, subjects=[stream.subject])
            await stream.call(lambda js: js.update_stream(config))
