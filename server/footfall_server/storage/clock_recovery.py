"""Chooses the server's time after a restart.

A long gap since the last stored time is either downtime or a step of the system clock, and the two cannot be
distinguished. So the gap is accepted, but the stored data is kept until it is confirmed. If the clock steps back
before then, the server recovers again and corrects the stamps of the entries that it has journalled since.
"""

from typing import NamedTuple

from footfall_protocol.times import SECOND_US
from footfall_server.engine.clock import SMALL_STEP_US
from footfall_server.storage.sqlite_store import StoreMetadata

UNCONFIRMED_GAP_US_MIN = 60 * SECOND_US


class RecoveredClock(NamedTuple):
    time: int
    unconfirmed_gap: tuple[int, int] | None
    correction: int = 0  # subtracted from the stamps after the gap's position


def recover_clock(metadata: StoreMetadata, system_time: int) -> RecoveredClock:
    if not metadata.time:
        return RecoveredClock(system_time, None)
    if metadata.unconfirmed_gap and metadata.time - system_time > SMALL_STEP_US:
        correction = min(metadata.time - system_time, metadata.unconfirmed_gap[1])
        return RecoveredClock(metadata.time - correction, metadata.unconfirmed_gap, correction)
    # If the two clocks disagreed when the server stopped, the system's may or may not have been corrected since.
    by_elapsed = metadata.time + system_time - metadata.system_time
    if abs(by_elapsed - system_time) <= SMALL_STEP_US:
        by_elapsed = system_time
    time = min((time for time in (system_time, by_elapsed) if time >= metadata.time), default=metadata.time)
    gap = time - metadata.time
    if gap <= UNCONFIRMED_GAP_US_MIN:
        return RecoveredClock(time, metadata.unconfirmed_gap)
    position, earlier_gap = metadata.unconfirmed_gap or (metadata.position, 0)
    return RecoveredClock(time, (position, max(gap, earlier_gap)))
