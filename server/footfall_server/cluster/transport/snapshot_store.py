"""A partition's snapshots, in the layout of a NATS object store: chunk messages, then one of metadata.

nats-py's object store is not used, because it purges and reads through a consumer; see `jetstream`.
"""

import base64
import hashlib
import json
import secrets
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import trio
from nats.js import api
from nats.js.object_store import (
    OBJ_ALL_META_PRE_TEMPLATE,
    OBJ_CHUNKS_PRE_TEMPLATE,
    OBJ_DIGEST_TEMPLATE,
    OBJ_META_PRE_TEMPLATE,
    OBJ_STREAM_TEMPLATE,
)

from footfall_server.cluster.errors import StoreFullError, UnavailableError
from footfall_server.cluster.transport.jetstream import FETCH_BATCH_SIZE, SLOW_TIMEOUT_SECONDS, Stream
from footfall_server.cluster.transport.nats_connection import CHUNK_BYTES, NatsConnection
from footfall_server.engine import serialization
from footfall_server.limits import MIB
from footfall_server.native.allocation import allocate

# NATS reports an account's usage seconds late, so an upload leaves space for concurrent ones.
_RESERVED_UPLOAD_COUNT = 4
_RESERVED_BYTES_MAX = 1024 * MIB


class SnapshotId(NamedTuple):
    """Its object name is these fields with dots between. A format 1 name has only the position."""

    epoch: int = 0
    position: int = 0
    superseded_position: int = 0  # all that the store holds up to here is older than this snapshot


class Snapshot(NamedTuple):
    id: SnapshotId
    chunk_subject: str
    chunk_count: int
    size: int
    digest: str
    metadata_position: int


class StoreContents(NamedTuple):
    snapshots: list[Snapshot]  # complete ones, newest first
    incomplete_uploads: dict[str, int]  # chunk count by subject


class SnapshotStore(Stream):
    def __init__(self, connection: NatsConnection, bucket: str) -> None:
        super().__init__(connection, OBJ_STREAM_TEMPLATE.format(bucket=bucket))
        self._bucket = bucket
        self._metadata_cache: dict[str, Snapshot] = {}  # by subject

    async def create_if_missing(self, replica_count: int | None) -> None:
        if await self.get_info() is None:
            await self.call(lambda js: js.create_object_store(self._bucket, replicas=replica_count))

    async def list_contents(self) -> StoreContents:
        info = await self.get_info(">")
        message_counts = dict(info.state.subjects or {}) if info else {}
        prefix = OBJ_ALL_META_PRE_TEMPLATE.format(bucket=self._bucket).removesuffix(">")
        metadata, snapshots = {}, []
        for subject in [subject for subject in message_counts if subject.startswith(prefix)]:
            del message_counts[subject]
            if snapshot := self._metadata_cache.get(subject) or await self._fetch_metadata(subject):
                metadata[subject] = snapshot
                if message_counts.get(snapshot.chunk_subject) == snapshot.chunk_count:
                    del message_counts[snapshot.chunk_subject]
                    snapshots.append(snapshot)
        self._metadata_cache = metadata
        return StoreContents(sorted(snapshots, reverse=True), message_counts)

    async def _fetch_metadata(self, subject: str) -> Snapshot | None:
        if not (message := await self.find_message(subject)) or not message.data or not message.seq:
            return None
        fields = json.loads(message.data)
        numbers = [int(number) for number in fields["name"].split(".")]
        return Snapshot(
            SnapshotId(*numbers) if len(numbers) > 1 else SnapshotId(position=numbers[0]),
            OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=self._bucket, obj=fields["nuid"]),
            fields["chunks"],
            fields["size"],
            fields["digest"],
            message.seq,
        )

    async def upload(self, snapshot_id: SnapshotId, state: object) -> None:
        """Stores `state` as `snapshot_id`. A failed upload is deleted, since it may have filled the store."""
        name, upload_id = ".".join(map(str, snapshot_id)), secrets.token_hex(11)
        chunk_subject = OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=self._bucket, obj=upload_id)
        buffers, digest, chunk_count = serialization.encode(state), hashlib.sha256(), 0
        size, info = serialization.count_bytes(buffers), await self.get_info()
        replica_count = (info and info.config.num_replicas) or 1
        reserved_bytes = min(_RESERVED_UPLOAD_COUNT * replica_count * size, _RESERVED_BYTES_MAX)
        try:
            for chunk in serialization.split_blobs(buffers, CHUNK_BYTES):
                await self._check_account_space(
                    reserved_bytes + replica_count * (size - chunk_count * CHUNK_BYTES)
                )
                await trio.to_thread.run_sync(digest.update, chunk)
                await self._publish(chunk_subject, chunk)
                chunk_count += 1
            metadata = api.ObjectInfo(
                name=name,
                bucket=self._bucket,
                nuid=upload_id,
                size=size,
                chunks=chunk_count,
                digest=_format_digest(digest.digest()),
            )
            subject = OBJ_META_PRE_TEMPLATE.format(bucket=self._bucket, obj=_encode_base64(name.encode()))
            await self._publish(subject, json.dumps(metadata.as_dict()).encode())
        except UnavailableError:
            with suppress(UnavailableError):  # holders also delete abandoned uploads
                await self.delete_upload(chunk_subject)
            raise

    async def _check_account_space(self, required_bytes: int) -> None:
        """Repeated for each chunk, because other partitions' uploads and the journals use space meanwhile."""
        account = await self.call(lambda js: js.account_info())
        limit_bytes = account.limits.max_storage
        if 0 < limit_bytes < account.storage + required_bytes:
            raise StoreFullError(
                self.name,
                f"a snapshot needs {required_bytes:,} free bytes, and {account.storage:,} of {limit_bytes:,} are used",
            )

    async def _publish(self, subject: str, data: bytes) -> None:
        await self.call(lambda js: js.publish(subject, data), SLOW_TIMEOUT_SECONDS)

    async def delete_upload(self, chunk_subject: str) -> None:
        position = 0
        while (message := await self.find_message(chunk_subject, position + 1)) and message.seq:
            position = message.seq
            await self.delete_messages([position], overwrite=True)

    async def download(self, snapshot: Snapshot) -> Any | None:
        """Returns the state, or None if the snapshot is damaged or was deleted meanwhile."""
        if not (first_chunk := await self.find_message(snapshot.chunk_subject, 1)) or not first_chunk.seq:
            return None
        data, offset = allocate(snapshot.size, np.uint8), 0
        positions = range(first_chunk.seq, snapshot.metadata_position)
        for start in range(0, len(positions), FETCH_BATCH_SIZE):
            for message in (await self.fetch_messages(positions[start : start + FETCH_BATCH_SIZE])).values():
                if message.subject == snapshot.chunk_subject and message.data:
                    chunk = np.frombuffer(message.data, np.uint8)[: snapshot.size - offset]
                    data[offset : offset + len(chunk)] = chunk
                    offset += len(chunk)
        digest = await trio.to_thread.run_sync(lambda: hashlib.sha256(data.data).digest())
        return serialization.decode(data) if _format_digest(digest) == snapshot.digest else None


def _format_digest(digest: bytes) -> str:
    return OBJ_DIGEST_TEMPLATE.format(digest=_encode_base64(digest))


def _encode_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()
