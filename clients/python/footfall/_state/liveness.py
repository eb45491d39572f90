"""Distinguishes a dead server from a slow one.

Replies come in order, so a ping on the same connection cannot. A probe sends `hello` on a second connection.
"""

PROBE_INTERVAL_SECONDS = 1.0

_STALL_SECONDS_MAX = 10.0


class LivenessMonitor:
    def __init__(self, timeout: float) -> None:
        self.active_at = 0.0  # the latest reply, or the latest send with nothing in flight
        self.probed_at = 0.0
        self._stall_seconds = min(timeout, _STALL_SECONDS_MAX)

    def is_probe_due(self, now: float) -> bool:
        return now - max(self.active_at, self.probed_at) >= PROBE_INTERVAL_SECONDS

    def is_stalled(self, now: float, failed_rounds: int) -> bool:
        """Whether the connection has been silent for long enough to replace it although probes succeed."""
        return now - self.active_at >= self._stall_seconds * (1 + failed_rounds)
