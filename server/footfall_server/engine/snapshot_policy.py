"""When a snapshot is due, on one machine and in a cluster alike."""

from typing import NamedTuple

from footfall_server.engine.state_machine import StateMachine
from footfall_server.limits import MIB

SNAPSHOT_BYTES_MIN = 32 * MIB
ERASE_SECONDS = 30  # from a `forget` or a `drop` to the snapshot that leaves its data out
_IDLE_SECONDS = 600  # so that expired data leaves the storage too


class LastSnapshot(NamedTuple):
    position: int
    state_bytes: int
    seconds_ago: float
    is_outdated: bool  # whether anything has been written since
    replay_bytes: int  # of the journal since


def is_snapshot_due(last: LastSnapshot, state: StateMachine, bytes_min: int) -> bool:
    if last.seconds_ago >= ERASE_SECONDS and state.erased_position > last.position:
        return True
    if last.seconds_ago >= _IDLE_SECONDS and (last.is_outdated or last.state_bytes > 2 * state.memory_bytes):
        return True
    return last.replay_bytes > get_journal_threshold(state, bytes_min)


def get_journal_threshold(state: StateMachine, bytes_min: int) -> int:
    """Returns the size of the journal from which a snapshot is taken."""
    return max(bytes_min, state.memory_bytes // 2)
