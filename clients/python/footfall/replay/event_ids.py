"""Generates an event id for each row, so that the server counts it once however often its file is loaded.

The id is the file's base plus the row's index. The base comes from the digest of the file, or from the digest of
an earlier version that the counter holds and that the file only extends.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from footfall.client import Client
from footfall.replay.sources import Source
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.ids import Id
from footfall_protocol.times import to_microseconds

# Bases are far above sequential ids, and adding an index cannot overflow a BIGINT.
_BASES = range(2**62, 2**62 + 2**61)
_HORIZON_MARGIN_SECONDS = 10  # a wall clock's horizon advances between two requests


@dataclass(frozen=True)
class StoredEvents:
    """An `events` counter that may hold rows of the files."""

    client: Client
    counter: str

    def fetch_retained_since_us(self) -> int:
        """Returns the earliest time that `fetch_ids` can still query."""
        info = self.client.info(self.counter)
        margin_seconds = _HORIZON_MARGIN_SECONDS if info["clock"] == "wall" else 0
        return to_microseconds((info["horizon"] or 0) + margin_seconds)

    def fetch_ids(self, key: Id, at: float) -> list[Id]:
        """Returns the ids of the events that `key` has at the time `at`."""
        try:
            events = list(self.client.events(self.counter, key, window=0, now=at))
        except RefusedError as error:
            if error.code in (ErrorCode.TOO_OLD, ErrorCode.IN_FUTURE):
                return []
            raise
        return [event.event_id for event in events if event.event_id is not None]


def select_id_base(source: Source, stored_ids: Iterable[Id], row_index: int) -> int:
    """`stored_ids` are those that the counter holds for the key and time of the row at `row_index`."""
    base = _compute_base(source.compute_digest())
    candidates = {int(text) - row_index for text in map(str, stored_ids) if text.isdecimal()}
    candidates = {candidate for candidate in candidates if candidate in _BASES}
    if not candidates or base in candidates:
        return base
    return next(filter(candidates.__contains__, map(_compute_base, source.iterate_prefix_digests())), base)


def _compute_base(digest: bytes) -> int:
    return _BASES.start + (int.from_bytes(digest[:8]) >> 3)
