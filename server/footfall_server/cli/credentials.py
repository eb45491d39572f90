"""Reads tokens and certificates from their files, at start-up and at each reload."""

import logging
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import trio

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_server.auth import ADMIN_GRANT, READ_GRANT, Grant
from footfall_server.cli.config_file import TokenTable, read_token_tables
from footfall_server.errors import ConfigError
from footfall_server.server import Server

log = logging.getLogger(__name__)

# So that a heading, or the tail of a wrapped line, cannot become a token that is easy to guess.
NAMED_TOKEN_BYTES_MIN = 16


@dataclass(frozen=True)
class TokenSources:
    token_file: Path | None = None
    read_token_file: Path | None = None
    config_file: Path | None = None

    def read_tokens(self) -> dict[str, Grant]:
        admin_token = _read_single_token(self.token_file, "FOOTFALL_TOKEN")
        read_token = _read_single_token(self.read_token_file, "FOOTFALL_READ_TOKEN")
        tables = read_token_tables(self.config_file) if self.config_file else []
        if read_token and (read_token == admin_token or not (admin_token or tables)):
            raise ConfigError(
                "a read-only token needs a different token for full access; give --token-file too"
            )
        grants = {
            token: grant for token, grant in ((admin_token, ADMIN_GRANT), (read_token, READ_GRANT)) if token
        }
        for table in tables:
            for token in _read_token_lines(table):
                if (grant := grants.setdefault(token, table.grant)) != table.grant:
                    raise ConfigError(
                        f"{table.file} of [tokens.{table.grant.name}] has the same token as {grant.name!r}; "
                        "give each its own"
                    )
        return grants


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read the token file {file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"the token file {file} is not UTF-8 text; save it as UTF-8") from None


def _read_single_token(file: Path | None, variable: str) -> str | None:
    token = _read_text(file) if file else os.environ.get(variable)
    if token is not None and not 0 < len(token.strip().encode(errors="replace")) <= NAME_BYTES_MAX:
        raise ConfigError(f"the token in {file or variable} must have 1 to {NAME_BYTES_MAX} bytes")
    return token and token.strip()


def _read_token_lines(table: TokenTable) -> list[str]:
    tokens = []
    for number, line in enumerate(map(str.strip, _read_text(table.file).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (NAMED_TOKEN_BYTES_MIN <= len(line) <= NAME_BYTES_MAX and _is_plain_token(line)):
            raise ConfigError(
                f"line {number} of {table.file} is not a token of {NAMED_TOKEN_BYTES_MIN} to {NAME_BYTES_MAX} "
                "ASCII characters without spaces, commas, semicolons or quotes; "
                "write one token a line, and `#` before a comment"
            )
        tokens.append(line)
    if not tokens:
        raise ConfigError(f"{table.file} has no token; add one, or remove [tokens.{table.grant.name}]")
    return tokens


def _is_plain_token(line: str) -> bool:
    return line.isascii() and line.isprintable() and not set(line) & set(" ,;\"'")


class Certificate:
    """`context` switches each handshake to the certificate that was loaded last."""

    def __init__(self, chain_file: Path, key_file: Path | None) -> None:
        self._chain_file, self._key_file = chain_file, key_file
        self.context = self._current_context = self._create_context()
        self.context.sni_callback = self._select_context  # also called for a client that sends no name

    def reload(self) -> None:
        self._current_context = self._create_context()

    def _select_context(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current_context

    def _create_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self._chain_file, self._key_file)
        except OSError as error:
            raise ConfigError(
                f"{self._chain_file} and its key are not a matching PEM pair: {error}"
            ) from error
        return context


async def reload_credentials(server: Server, sources: TokenSources, certificate: Certificate | None) -> None:
    """Reloads `sources` and `certificate` independently. The one that fails keeps its old value."""
    try:
        grants = await trio.to_thread.run_sync(sources.read_tokens, abandon_on_cancel=True)
        if not (grants or server.authenticator.is_open):
            raise ConfigError(
                "no token is left, which would give everyone full access; restart to allow that"
            )
        server.set_tokens(grants)
        log.info("SIGHUP: reloaded %d tokens", len(grants))
    except ConfigError as error:
        log.error("SIGHUP: keeping the old tokens: %s", error)
    if certificate:
        try:
            await trio.to_thread.run_sync(certificate.reload, abandon_on_cancel=True)
            log.info("SIGHUP: reloaded the certificate")
        except ConfigError as error:
            log.error("SIGHUP: keeping the old certificate: %s", error)
