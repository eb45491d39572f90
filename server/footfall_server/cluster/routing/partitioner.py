"""Maps ids to partitions.

Users (keys, for `events`) are spread by their hash. A sketch does not grow with its users, so all of it lives in
the partition that its name hashes to, and its answers need no merging.
"""

import numpy as np

from footfall_server.counters.column_decoder import convert_ids
from footfall_server.counters.kind_spec import KIND_SPECS
from footfall_server.native.arrays import U8
from footfall_server.native.intrinsics import shift_right
from footfall_server.native.jit import inline, kernel
from footfall_server.structures.id_column import SIGNED, STABLE_SEED, IdColumn, hash_id


def is_unpartitioned(kind: str) -> bool:
    """`kind` is empty for a counter that does not exist."""
    return bool(kind) and KIND_SPECS[kind].partitioned_by == "counter"


@inline
def compute_partition(word: int, form: int, text: U8, partition_count: int) -> int:
    """The unsigned hash modulo `partition_count`. An invalid id maps to partition 0, which refuses it."""
    if form < SIGNED:
        return 0
    digest = hash_id(word, form, text, STABLE_SEED)
    remainder = 2 * (shift_right(digest, 1) % partition_count) + (digest & 1)
    return remainder - partition_count * (remainder >= partition_count)


@kernel
def _fill_partitions(ids: IdColumn, partition_count: int, partitions: U8) -> None:
    for index in range(len(partitions)):
        partitions[index] = compute_partition(ids.words[index], ids.forms[index], ids.text, partition_count)


def compute_partitions(ids: IdColumn, partition_count: int) -> U8:
    partitions = np.empty(len(ids.words), np.uint8)
    _fill_partitions(ids, partition_count, partitions)
    return partitions


def get_partition(value: object, partition_count: int) -> int:
    return int(compute_partitions(convert_ids([value]), partition_count)[0])
