"""Ranks the groups of `top` with `by`."""

import sys

import numpy as np

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_server.counters.pagination import PAGE_BYTES_MAX
from footfall_server.counters.tags.index import Grouping, TagIndex
from footfall_server.native.arrays import I64
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.top_k import rank_keys

_VALUE_NS = 3000
_SLICE_GROUPS = 50_000  # ranked at a time, which bounds the Python objects however many groups are tied


def check_reply_size(row_count: int, text_bytes: int, limit: int) -> None:
    """With the `limit` sys.maxsize, the rows are one partition's, and the cluster checks the merged reply."""
    if text_bytes > PAGE_BYTES_MAX and limit != sys.maxsize:
        raise RefusedError(
            ErrorCode.TOO_LARGE,
            f"the top {row_count:,} keys take {text_bytes:,} bytes, and a reply holds {PAGE_BYTES_MAX:,}; "
            "lower `limit`, or give a `prefix`",
        )


def rank_groups(
    index: TagIndex, grouping: Grouping, counts: I64, limit: int, prefix: str
) -> list[tuple[tuple[str, ...], int]]:
    """Returns the values and the count of the largest groups whose first value starts with `prefix`."""
    count_min = 1
    if 0 < limit < len(counts) and not prefix:
        count_min = max(1, int(np.partition(counts, -limit)[-limit]))
    candidates = np.flatnonzero(counts >= count_min)
    check_budget(_VALUE_NS * len(candidates) * grouping.terms.shape[1])
    rows: list[tuple[tuple[str, ...], int]] = []
    for start in range(0, len(candidates), step := max(_SLICE_GROUPS, limit)):
        groups = candidates[start : start + step]
        pairs = zip(index.get_values(grouping.terms[groups]), counts[groups].tolist(), strict=True)
        rows = rank_keys([*rows, *(row for row in pairs if row[0][0].startswith(prefix))], limit)
    check_reply_size(len(rows), sum(len(value.encode()) for values, _ in rows for value in values), limit)
    return rows
