"""A ring of the latest changes, from which cached answers are brought up to date. Without capacity it costs nothing."""

import numpy as np

from footfall_server.native.arrays import I64
from footfall_server.native.jit import inline
from footfall_server.native.structs import Struct, struct

NO_POSITION = -(1 << 62)


@struct
class ChangeLog(Struct):
    values: I64  # its length is 0 or a power of two
    position: int  # of the next change

    def __init__(self) -> None:
        self.values = np.zeros(0, np.int64)


@inline
def append_change(log: ChangeLog, value: int) -> None:
    if len(log.values):
        log.values[log.position & len(log.values) - 1] = value
        log.position += 1


@inline
def discard_changes(log: ChangeLog) -> None:
    """For changes that are not logged: no earlier position can be read from."""
    log.position += len(log.values) + 1


@inline
def has_changes_from(log: ChangeLog, position: int) -> bool:
    return log.position - position <= len(log.values)


@inline
def get_change(log: ChangeLog, position: int) -> int:
    return int(log.values[position & len(log.values) - 1])
