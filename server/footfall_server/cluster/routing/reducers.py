"""Combines the answers of several partitions. Partitions hold different users, so counts add."""

import collections
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import trio

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.framing import encode
from footfall_protocol.ids import format_id
from footfall_server.cluster.replication.replica import LIVE_KEYS
from footfall_server.cluster.routing.read_view import Arguments, CounterChanged, ReadView
from footfall_server.counters.base import TOP_DEFAULT
from footfall_server.counters.bucketed import base as bucketed
from footfall_server.counters.fixed import history_series
from footfall_server.counters.kind_spec import KIND_SPECS
from footfall_server.counters.pagination import PAGE_BYTES_MAX
from footfall_server.native.arrays import I64
from footfall_server.structures.top_k import rank_keys

_Row = tuple[Any, int]  # a key, a tag's value or a tuple of values, and its count

_TOP_REPLY_BYTES_MAX = 2 * PAGE_BYTES_MAX


async def query_owner(view: ReadView, method: str, arguments: Arguments) -> Any:
    """`view` must have one partition."""
    return (await view.query(view.clients[0], method, arguments))[1]


async def sum_counts(view: ReadView, method: str, arguments: Arguments) -> dict[str, Any]:
    answers = await view.query_all(method, view.pin_time(arguments))
    latest: dict[str, Any] = max(answers, key=lambda answer: answer["end"])
    return latest | {"count": _sum_field(answers, "count"), "data_since": _get_data_since(answers)}


async def merge_online(view: ReadView, method: str, arguments: Arguments) -> list[bool]:
    """Only a user's own partition can answer True."""
    answers = await view.query_all(method, view.pin_time(arguments))
    return [any(flags) for flags in zip(*answers, strict=True)]


async def sum_series(view: ReadView, method: str, arguments: Arguments) -> object:
    """`method` is `series` or `peak`."""
    is_peak = method == "peak"
    if view.kind == "fixed":  # a point is the highest of the summed samples
        parts = await view.query_all("samples", arguments | {"as_of": view.now, "is_peak": is_peak})
        _get_common_times([part["edges"] for part in parts])
        combine = history_series.find_peak if is_peak else history_series.build_series
        return await trio.to_thread.run_sync(combine, parts)
    answers = await view.query_all("series", view.pin_time(arguments) | {"is_peak": is_peak})
    return await trio.to_thread.run_sync(_sum_points, answers, is_peak)


def _sum_points(answers: list[list[tuple[float, int]]], is_peak: bool) -> object:
    times = _get_common_times([[time for time, _ in answer] for answer in answers])
    counts = map(sum, zip(*([count for _, count in answer] for answer in answers), strict=True))
    series = list(zip(times, counts, strict=True))
    return bucketed.find_peak(series) if is_peak else series


async def sum_retention(view: ReadView, method: str, arguments: Arguments) -> dict[str, Any]:
    answers = await view.query_all(method, view.pin_time(arguments))
    _get_common_times([[cohort["start"] for cohort in answer["cohorts"]] for answer in answers])
    cohorts = [
        {
            "start": parts[0]["start"],
            "size": _sum_field(parts, "size"),
            "returned": list(map(sum, zip(*(part["returned"] for part in parts), strict=True))),
        }
        for parts in zip(*(answer["cohorts"] for answer in answers), strict=True)
    ]
    return {"data_since": _get_data_since(answers), "cohorts": cohorts}


def _get_common_times(times_by_partition: list[list[float]]) -> list[float]:
    """A default range starts at the horizon, which can move on one partition during the query."""
    if any(times != times_by_partition[0] for times in times_by_partition):
        raise CounterChanged
    return times_by_partition[0]


async def merge_top_keys(view: ReadView, method: str, arguments: Arguments) -> list[_Row]:
    limit = arguments.get("limit", TOP_DEFAULT)
    # An `events` key is in one partition. Any other key has users in all, so each must list every key.
    overrides = {
        "limit": limit if KIND_SPECS[view.kind].partitioned_by == "key" else sys.maxsize,
        "as_strings": False,
    }
    answers = await view.query_all(method, view.pin_time(arguments) | overrides)
    rows = await trio.to_thread.run_sync(_rank_keys, answers, limit)
    if (size := len(encode(rows))) > _TOP_REPLY_BYTES_MAX:
        raise RefusedError(
            ErrorCode.TOO_LARGE,
            f"the top {len(rows):,} keys take {size:,} bytes, which exceeds a reply; lower `limit`, or give a `prefix`",
        )
    needs_format = arguments.get("as_strings") and "by" not in arguments  # a tag's value is text already
    return [(format_id(key), users) for key, users in rows] if needs_format else rows


def _rank_keys(answers: list[list[_Row]], limit: int) -> list[_Row]:
    rows: dict[object, _Row] = {}
    for answer in answers:
        for name, users in answer:
            key = tuple(name) if isinstance(name, list) else name
            identity = key if isinstance(key, bytes | tuple) else str(key).encode()
            first_key, previous_count = rows.get(identity, (key, 0))
            rows[identity] = first_key, previous_count + users
    return rank_keys(list(rows.values()), limit)


async def merge_info(view: ReadView, method: str, arguments: Arguments) -> dict[str, Any]:
    answers = await view.query_all(method, arguments)
    totals = {name: _sum_field(answers, name) for name in ("keys", "memory_bytes", "accepted")}
    if KIND_SPECS[view.kind].partitioned_by != "key" and totals["keys"]:
        totals["keys"] = await trio.to_thread.run_sync(
            _count_distinct, await view.query_all(LIVE_KEYS, arguments)
        )
    refused = sum((collections.Counter(answer["refused"]) for answer in answers), collections.Counter[str]())
    latest: dict[str, Any] = max(answers, key=lambda answer: answer["now"])
    return latest | totals | {"refused": dict(refused), "data_since": _get_data_since(answers)}


def _count_distinct(hashes: list[I64]) -> int:
    return len(np.unique(np.concatenate(hashes)))


def _sum_field(answers: Sequence[dict[str, Any]], name: str) -> int:
    return sum(answer[name] for answer in answers)


def _get_data_since(answers: list[dict[str, Any]]) -> float:
    times: list[float] = [answer["data_since"] for answer in answers]
    return min(times)
