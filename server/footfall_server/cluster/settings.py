"""What a node needs to know to join a cluster."""

import re
import ssl
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from footfall_server.errors import ConfigError

FORMAT_VERSION = 2  # of messages, entries, snapshots and RPC
TZDATA_VERSION = version("tzdata")


@dataclass(frozen=True)
class ClusterSettings:
    urls: tuple[str, ...] = field(repr=False)  # they may hold passwords
    name: str
    partition_count: int
    held: tuple[int, ...]
    replica_count: int
    snapshot_bytes: int
    tls: ssl.SSLContext | None = None
    credentials: str | None = field(default=None, repr=False)
    waits_for_all: bool = False  # whether start-up waits until every partition has a holder

    def get_subject(self, *tokens: object) -> str:
        """Each format has its own subjects, so that nodes of different formats cannot exchange messages."""
        return ".".join(["footfall", self.name, f"v{FORMAT_VERSION}", *map(str, tokens)])


def read_settings(options: dict[str, Any], *, waits_for_all: bool) -> ClusterSettings:
    """`options` are those of `footfall-server`, by name."""
    name, partition_count = options["cluster"], options["partitions"]
    if name is None or partition_count is None:
        raise ConfigError("--nats needs --cluster and --partitions, the same on every node")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigError(f"--cluster must be 1 to 64 letters, digits, - or _, not {name!r}")
    return ClusterSettings(
        urls=tuple(_parse_url(url.strip()) for url in options["nats"].split(",")),
        name=name,
        partition_count=partition_count,
        held=parse_partitions("--hold", options["hold"], partition_count),
        replica_count=options["nats_replicas"],
        snapshot_bytes=options["snapshot_bytes"],
        tls=_create_tls_context(options["nats_tls_ca"], options["nats_tls_cert"], options["nats_tls_key"]),
        credentials=options["nats_creds"] and _read_credentials(options["nats_creds"]),
        waits_for_all=waits_for_all,
    )


def _parse_url(text: str) -> str:
    url = text if "://" in text else f"nats://{text}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    # Without the text, which may hold a password.
    raise ConfigError("--nats takes nats://HOST:PORT or tls://HOST:PORT, with commas between several")


def parse_partitions(flag: str, text: str | None, partition_count: int) -> tuple[int, ...]:
    if text is None:
        return tuple(range(partition_count))
    numbers = [number.strip() for number in text.split(",")]
    if not set(numbers) <= set(map(str, range(partition_count))):
        raise ConfigError(
            f"{flag} takes numbers from 0 to {partition_count - 1} with commas between, not {text!r}"
        )
    return tuple(sorted(set(map(int, numbers))))


def _read_credentials(file: Path) -> str:
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    # nats-py would search such a file forever.
    if "BEGIN NATS USER JWT" not in text or "BEGIN USER NKEY SEED" not in text:
        raise ConfigError(f"{file} is not a NATS credentials file; it must hold a user JWT and an NKEY seed")
    return text


def _create_tls_context(
    authorities: Path | None, certificate: Path | None, key: Path | None
) -> ssl.SSLContext | None:
    if key and not certificate:
        raise ConfigError("--nats-tls-key needs --nats-tls-cert")
    if not (authorities or certificate):
        return None
    try:
        context = ssl.create_default_context(cafile=authorities)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise ConfigError(f"the --nats-tls files must be PEM, with a key that matches: {error}") from error
    return context
