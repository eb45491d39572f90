"""Query results that all viewers share, refreshed within a fixed fraction of the server's time."""

import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import trio

ENTRIES_MAX = 1024
_IDLE_SECONDS = 30  # an entry that expired this long ago has no viewer


@dataclass
class _CacheEntry:
    lock: trio.Lock = field(default_factory=trio.Lock)
    value: Any = None
    expires_at: float = -math.inf
    refreshed_at: float = -math.inf
    version: Hashable = None
    duration: float = 0  # of the last refresh
    weight: float = 0  # the square root of its estimated cost


class QueryCache:
    """All refreshes together take `time_fraction` of the time, as far as `ttl_seconds_max` allows.

    An entry's TTL is proportional to the square root of its cost, which minimizes the mean TTL for that fraction.
    """

    def __init__(self, ttl_seconds_min: float, ttl_seconds_max: float, time_fraction: float) -> None:
        self._ttl_seconds_min, self._ttl_seconds_max = ttl_seconds_min, ttl_seconds_max
        self._time_fraction = time_fraction
        self._entries: dict[Hashable, _CacheEntry] = {}  # the least recently used first

    async def get[Value](
        self, key: Hashable, compute: Callable[[], Awaitable[Value]], version: Hashable = None
    ) -> Value:
        """An entry that was computed at another `version` lives for only `ttl_seconds_min`."""
        entry = self._entries[key] = self._entries.pop(key, _CacheEntry())
        if len(self._entries) > ENTRIES_MAX:
            del self._entries[next(iter(self._entries))]
        async with entry.lock:
            if version != entry.version:
                entry.expires_at = min(entry.expires_at, entry.refreshed_at + self._ttl_seconds_min)
            if (start_time := trio.current_time()) >= entry.expires_at:
                entry.value, entry.version, entry.refreshed_at = await compute(), version, start_time
                self._set_expiry(entry, trio.current_time() - start_time)
            value: Value = entry.value
            return value

    def _set_expiry(self, entry: _CacheEntry, duration: float) -> None:
        # The shorter of two refreshes, so that one stall or a cold start does not freeze a view.
        entry.weight, entry.duration = math.sqrt(min(entry.duration, duration)), duration
        entry.expires_at = now = trio.current_time()
        total_weight = sum(
            other.weight for other in self._entries.values() if other.expires_at > now - _IDLE_SECONDS
        )
        ttl = entry.weight * total_weight / self._time_fraction
        entry.expires_at += min(max(ttl, self._ttl_seconds_min), self._ttl_seconds_max)
