"""JetStream streams, accessed by position.

Messages are fetched from the stream's leader. A consumer can stall long after a failover, and silently skips
deleted messages.

Messages are deleted individually and never purged. After a restart, nats-server 2.9.10 replays a partial purge
as a purge of the whole stream, which loses acknowledged writes.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import batched

from nats.aio.client import Client
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from footfall_protocol.times import to_microseconds
from footfall_server.cluster.errors import DataLossError, StoreFullError, UnavailableError
from footfall_server.cluster.settings import ClusterSettings
from footfall_server.cluster.transport.nats_connection import REQUEST_TIMEOUT_SECONDS, NatsConnection
from footfall_server.errors import ConfigError

FETCH_BATCH_SIZE = 16
_DELETE_BATCH_SIZE = 64
_OVERWRITE_BATCH_SIZE = 4  # each costs a disk sync, for which publishes wait
_INFO_TIMEOUT_SECONDS = 0.5  # a stream without a leader does not reply, so retry early
SLOW_TIMEOUT_SECONDS = 5  # for background requests, which may wait for the disk

# JetStream's error codes.
_NOT_CLUSTERED = 10074
_STORAGE_EXHAUSTED = (10002, 10023, 10047)


class Stream:
    def __init__(self, connection: NatsConnection, name: str) -> None:
        self._connection, self.name = connection, name

    async def call[T](
        self, operation: Callable[[JetStreamContext], Awaitable[T]], timeout: float = REQUEST_TIMEOUT_SECONDS
    ) -> T:
        async def translate_errors(client: Client) -> T:
            try:
                return await operation(client.jetstream(timeout=timeout))
            except APIError as error:
                if error.err_code == _NOT_CLUSTERED:
                    raise ConfigError(
                        "this NATS server is not clustered; run three as a cluster, or give --nats-replicas 1"
                    ) from error
                if error.err_code in _STORAGE_EXHAUSTED:
                    raise StoreFullError(self.name, str(error.description)) from error
                raise

        return await self._connection.call(translate_errors, timeout)

    async def get_info(self, subject_filter: str | None = None) -> api.StreamInfo | None:
        """Returns None if the stream does not exist."""
        return await self.call(
            lambda js: _ignore_not_found(js.stream_info(self.name, subject_filter)), _INFO_TIMEOUT_SECONDS
        )

    async def get_bounds(self) -> tuple[int, int]:
        """Returns the last trimmed position and the last written position."""
        if (info := await self.get_info()) is None:
            raise DataLossError(f"stream {self.name} does not exist")
        return max(info.state.first_seq - 1, 0), info.state.last_seq

    async def fetch_messages(self, positions: Sequence[int]) -> dict[int, api.RawStreamMsg]:
        """Returns the messages at `positions`, without those that the stream does not have."""
        messages = await self.call(
            lambda js: asyncio.gather(*(_ignore_not_found(js.get_msg(self.name, seq)) for seq in positions))
        )
        return {seq: message for seq, message in zip(positions, messages, strict=True) if message}

    async def find_message(self, subject: str, start: int | None = None) -> api.RawStreamMsg | None:
        """Returns the first message on `subject` at or after `start`; without `start`, the last."""
        return await self.call(
            lambda js: _ignore_not_found(js.get_msg(self.name, start, subject, next=start is not None))
        )

    async def delete_messages(self, positions: Sequence[int], *, overwrite: bool) -> None:
        """Ignores errors in replies, since another holder may have deleted a message first."""
        subject = f"{api.DEFAULT_PREFIX}.STREAM.MSG.DELETE.{self.name}"

        async def delete_batch(batch: Sequence[int], client: Client) -> None:
            requests = [
                json.dumps({"seq": position, "no_erase": not overwrite}).encode() for position in batch
            ]
            await asyncio.gather(
                *(client.request(subject, request, SLOW_TIMEOUT_SECONDS) for request in requests)
            )

        for batch in batched(
            positions, _OVERWRITE_BATCH_SIZE if overwrite else _DELETE_BATCH_SIZE, strict=False
        ):
            await self._connection.call(partial(delete_batch, batch), SLOW_TIMEOUT_SECONDS)

    async def trim(self, last_position: int, *, overwrite: bool) -> None:
        """Deletes the messages up to and including `last_position`."""
        await self.delete_messages(
            range((await self.get_bounds())[0] + 1, last_position + 1), overwrite=overwrite
        )
        if (await self.get_bounds())[0] < last_position:
            raise UnavailableError(f"stream {self.name} could not be trimmed to position {last_position}")


class JournalStream(Stream):
    def __init__(self, connection: NatsConnection, settings: ClusterSettings, partition: int) -> None:
        super().__init__(connection, f"footfall_{settings.name}_{partition}")
        self.partition, self.subject = partition, settings.get_subject("journal", partition)

    async def publish(self, message: bytes, subject: str | None = None) -> int:
        """Returns the position of `message` once a quorum has it. After an error it may still be stored."""
        return (await self.call(lambda js: js.publish(subject or self.subject, message))).seq

    async def get_last_position(self) -> int:
        """A stream gets a message when the cluster is created, so an empty one has lost its data."""
        if not (last_position := (await self.get_bounds())[1]):
            raise DataLossError(f"stream {self.name} has lost all its messages")
        return last_position

    async def replace_leader(self) -> None:
        """Ignores an error in the reply: a lone server has no other leader, and an election may be running."""
        subject = f"{api.DEFAULT_PREFIX}.STREAM.LEADER.STEPDOWN.{self.name}"
        await self._connection.request(subject, b"")

    async def get_leader_time(self) -> int:
        await self.get_last_position()  # a probe in an empty stream would hide the loss
        position = await self.publish(b"")
        if not (message := (await self.fetch_messages([position])).get(position)) or not message.time:
            raise UnavailableError(f"stream {self.name} has no timestamp at position {position}")
        return to_microseconds(message.time.timestamp())


async def _ignore_not_found[T](request: Awaitable[T]) -> T | None:
    try:
        return await request
    except NotFoundError:
        return None
