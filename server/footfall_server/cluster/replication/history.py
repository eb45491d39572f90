"""Verifies that each message of a stream continues the history that this replica has read.

- Each message has its publisher's checkpoint, which must match this replica's checksum at that position.
- Each commit group names its node's last acknowledged write, which this history must contain.
"""

import zlib
from collections.abc import Mapping, Sequence

from footfall_protocol.times import SECOND_US
from footfall_server.cluster.errors import ChecksumMismatchError, DivergenceError
from footfall_server.cluster.messages import Checkpoint, Fragment

NODE_IDLE_US_MAX = 24 * 3600 * SECOND_US  # after which a journal deletes its records of a node
_CHECKSUM_COUNT_MAX = 4096  # a checkpoint precedes its message by the messages in flight

WriteVector = Mapping[str, Sequence[int]]  # by node id: the number and the time of its last write group


def contains_writes(vector: WriteVector, time: int, expected: WriteVector) -> bool:
    """Whether a journal with `vector` at `time` has every write in `expected` that has not expired from it."""
    return all(
        vector.get(node_id, (0,))[0] >= number
        for node_id, (number, write_time) in expected.items()
        if write_time >= time - NODE_IDLE_US_MAX
    )


class History:
    def __init__(self, checkpoint: Checkpoint, last_message_crc: int | None = None) -> None:
        self.checkpoint, self.last_message_crc = checkpoint, last_message_crc
        self._checksums = {checkpoint.position: checkpoint.checksum}  # by position

    def verify_fragment(self, fragment: Fragment) -> bool:
        """Returns False for a fragment that was published before the last recovery, which is ignored."""
        published, own = Checkpoint(*fragment.checkpoint or (0,)), self.checkpoint
        if published.epoch < own.epoch:
            return False
        if published.epoch > own.epoch:
            raise DivergenceError(
                f"the snapshot of the recovery at position {own.position + 1} is not available"
            )
        if not fragment.fragment_count:
            raise DivergenceError(fragment.data.decode(), is_replica_incomplete=True)
        if published.position > own.position:
            raise DivergenceError(
                f"it went back from position {published.position} to {own.position}",
                is_replica_incomplete=True,
            )
        if self._checksums.get(published.position, published.checksum) != published.checksum:
            raise ChecksumMismatchError(
                f"holders have read different messages up to position {published.position}"
            )
        return True

    def append_message(self, message: bytes, *, is_chained: bool) -> None:
        """Format 1 messages are not chained, because format 1 snapshots have no checksum."""
        epoch, position, checksum = self.checkpoint
        self.last_message_crc = zlib.crc32(message)
        if is_chained:
            checksum = zlib.crc32(self.last_message_crc.to_bytes(4) + position.to_bytes(8), checksum)
        self.checkpoint = Checkpoint(epoch, position + 1, checksum)
        self._checksums[position + 1] = checksum
        self._checksums.pop(position + 1 - _CHECKSUM_COUNT_MAX, None)
