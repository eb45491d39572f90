"""Does what the executor stops for, and runs tables that have one counter: for a job, or for a caller in Python."""

from collections.abc import Sequence
from typing import Any, cast

import msgpack
import numpy as np

from footfall_protocol.arguments import ID_COLUMN, Argument, ArgumentType, read_list
from footfall_protocol.commands import COMMANDS, ROLES
from footfall_protocol.errors import FootfallError, RefusedError
from footfall_protocol.replies import CountReply, RejectedEvents, StatsReply, WriteReply
from footfall_protocol.times import to_seconds
from footfall_server.counters import event_status
from footfall_server.counters import request as reasons
from footfall_server.counters.audiences import SelectionArguments, count_audience
from footfall_server.counters.base import Where
from footfall_server.counters.bucketed.ultraloglog import get_standard_error
from footfall_server.counters.column_decoder import convert_ids
from footfall_server.counters.event_batch import EventBatch
from footfall_server.counters.export_chunk import Chunk
from footfall_server.counters.request import FORGET, METHODS, NO_KEYS, ONLINE_USERS_MAX, SELECTED_KEYS, UNSET
from footfall_server.counters.request_errors import make_missing_counter_error, make_request_error
from footfall_server.counters.time_policy import format_optional_time
from footfall_server.engine.counter_registry import CounterRegistry
from footfall_server.engine.executor import Execution, execute_requests
from footfall_server.engine.managed_counter import ManagedCounter
from footfall_server.engine.request_table import RequestTable
from footfall_server.native.arrays import U8, Array
from footfall_server.native.work_budget import check_budget, get_budget, raise_if_exceeded

_NO_REGISTRY = CounterRegistry.__new__(CounterRegistry)  # an execution for one counter never reads it
_ONLINE_USERS = Argument(
    "users", ArgumentType(ID_COLUMN.expected, lambda users: read_list(users, ONLINE_USERS_MAX)), ""
)


def run_table(managed: ManagedCounter, table: RequestTable, now: int, owner: int = 0) -> None:
    """Executes the requests of `owner` on `managed`. After WorkBudgetExceeded it can be called again."""
    execution, budget, index = Execution(_NO_REGISTRY, managed.address, owner), get_budget(), 0
    execution.now = now
    while (index := execute_requests(execution, table, index, budget)) >= 0:
        resume_request(managed, table, index, now)


def resume_request(managed: ManagedCounter | None, table: RequestTable, index: int, now: int = 0) -> None:
    """Does what the executor has stopped for at request `index`, at the server time `now`.

    May raise WorkBudgetExceeded."""
    request = table.requests[index]
    if managed is None or request["error"]:
        table.fail_request(index, _make_error(managed, table, index))
        return
    raise_if_exceeded(get_budget())
    try:
        if request["method"] == FORGET and request["executed_count"] < request["event_count"]:
            _forget_ids(managed, table, index)
        elif request["period"]:
            request["since"], request["until"] = managed.counter.resolve_period(
                table.get_text(request["period"]), now
            )
            request["period"] = 0
        else:
            managed.grow()
    except RefusedError as error:
        table.fail_request(index, error)


def _make_error(managed: ManagedCounter | None, table: RequestTable, index: int) -> FootfallError:
    request = table.requests[index]
    if request["error"] == reasons.NO_SUCH_COUNTER:
        try:
            return make_missing_counter_error(
                COMMANDS["drop"].bind([table.get_counter_name(index)])["counter"]
            )
        except RefusedError as error:  # the name is not UTF-8
            return error
    if managed and request["error"] == reasons.UNSUPPORTED_METHOD:
        return COMMANDS[METHODS[request["method"]]].make_unsupported_error(managed.counter.settings.kind)
    reason, value = int(request["error"]), int(request["error_value"])
    return make_request_error(reason, value, managed.counter.settings if managed else None)


def _forget_ids(managed: ManagedCounter, table: RequestTable, index: int) -> None:
    request, settings, events = table.requests[index], managed.counter.settings, table.get_events(index)
    role = ROLES[request["role"] - 1] if request["role"] else settings.spec.default_role
    if role not in settings.spec.roles:
        raise make_request_error(reasons.UNSUPPORTED_ROLE, 0, settings)
    statuses = table.batch.statuses[events]
    valid = np.flatnonzero(statuses <= event_status.AGED)
    was_live = managed.counter.forget(table.batch.ids.take(valid + events.start), role)
    statuses[valid[~was_live]] = event_status.SKIPPED
    managed.has_forgotten = managed.has_unreported_erasure = True
    summarize_statuses(table, index)
    request["executed_count"] = request["event_count"]


def summarize_statuses(table: RequestTable, index: int) -> None:
    """Sets the counts of request `index` from the statuses of its events."""
    counts = np.bincount(table.batch.statuses[table.get_events(index)], minlength=event_status.STATUS_COUNT)
    request, refused = table.requests[index], [status for status in event_status.REFUSALS if counts[status]]
    request["skipped_count"], request["refused_count"] = counts[event_status.SKIPPED], counts[refused].sum()
    request["status_mask"] = sum(1 << status for status in refused)


def _run_single_request(managed: ManagedCounter, table: RequestTable, now: int) -> None:
    run_table(managed, table, now)
    if table.errors:
        raise table.errors[0]


class MergeJob:
    """Merges a chunk and returns the status of each row. After WorkBudgetExceeded it can be called again."""

    def __init__(self, managed: ManagedCounter, chunk: Chunk) -> None:
        self._managed, self._chunk = managed, chunk
        self._table: RequestTable | None = None

    def __call__(self) -> U8:
        counter, batch = self._managed.counter, self._chunk.batch
        if self._table is None:
            if counter.settings.kind not in COMMANDS["merge"].kinds:
                raise COMMANDS["merge"].make_unsupported_error(counter.settings.kind)
            batch.allows_clock_jumps = True  # chunks come in any order
            self._table = RequestTable.from_batch(METHODS[counter.prepare_merge(self._chunk)], batch)
        _run_single_request(self._managed, self._table, batch.stamp)
        return batch.statuses


def build_write_reply(statuses: U8) -> WriteReply:
    refused: list[RejectedEvents] = []
    for status, (code, message) in event_status.REFUSALS.items():
        if positions := np.flatnonzero(statuses == status).tolist():
            refused.append({"code": code.value, "message": message, "positions": positions})
    return {"accepted": int(np.count_nonzero(statuses <= event_status.SKIPPED)), "refused": refused}


def _run_query(
    managed: ManagedCounter,
    method: str,
    server_time: int,
    subjects: Sequence[object],
    keys: Sequence[object] | None = None,
    where: Where = None,
    windows: Sequence[int] | None = None,
    is_restricted: bool = False,
    **when: Any,
) -> RequestTable:
    """`subjects` are the ids that the method looks up."""
    counter, fields = managed.counter, {"key_count": NO_KEYS if keys is None else len(keys)}
    selected_slots = None if where is None else counter._find_key_slots(keys, where)
    length = max(len(keys or ()), len(subjects))
    check_budget(30_000 + 100 * length)
    ids, labels = (
        convert_ids([*values, *[None] * (length - len(values))]) for values in (subjects, keys or ())
    )
    table = RequestTable.from_batch(method, EventBatch(length, ids=ids, labels=labels), windows=windows)
    if selected_slots is not None:
        table.batch.selected_slots, fields["key_count"] = selected_slots, SELECTED_KEYS
    fields |= counter.policy.convert_calendar(server_time, **when)
    fields |= {"result": len(subjects), "is_restricted": is_restricted}
    for name, value in fields.items():
        table.requests[name] = value
    _run_single_request(managed, table, server_time)
    return table


def query_count(
    managed: ManagedCounter,
    server_time: int,
    key: Sequence[object] | None = None,
    where: Where = None,
    also_in: SelectionArguments = (),
    not_in: SelectionArguments = (),
    is_restricted: bool = False,
    **when: Any,
) -> CountReply:
    counter = managed.counter
    if also_in or not_in:
        return count_audience(
            counter, server_time, key=key, where=where, also_in=also_in, not_in=not_in, **when
        )
    request = _run_query(managed, "count", server_time, [], key, where, None, is_restricted, **when).requests[
        0
    ]
    precision = int(request["precision"])
    return {
        "count": int(request["result"]),
        "exact": not precision,
        "error": get_standard_error(precision) if precision else 0.0,
        "start": to_seconds(int(request["start"])),
        "end": to_seconds(int(request["end"])),
        "data_since": format_optional_time(int(request["data_since"])),
    }


def query_last_seen(
    managed: ManagedCounter,
    server_time: int,
    user: object,
    key: Sequence[object] | None = None,
    where: Where = None,
) -> float | None:
    table = _run_query(managed, "last_seen", server_time, [user], key, where)
    return format_optional_time(int(table.requests["result"][0]))


def query_online(
    managed: ManagedCounter,
    server_time: int,
    users: object,
    key: Sequence[object] | None = None,
    where: Where = None,
    **when: Any,
) -> list[bool]:
    if isinstance(users, msgpack.ExtType):
        check_budget(200 * len(users.data))
    subjects = cast(list[object], _ONLINE_USERS.read(users))
    table = _run_query(managed, "online", server_time, subjects, key, where, **when)
    return cast(list[bool], table.batch.statuses[: len(subjects)].astype(np.bool_).tolist())


def query_stats(
    managed: ManagedCounter,
    server_time: int,
    key: object,
    windows: Sequence[int] = (UNSET,),
    now: int = UNSET,
) -> list[StatsReply]:
    return _build_stats(_run_query(managed, "stats", server_time, [key], windows=windows, now=now).windows)


def _build_stats(windows: Array) -> list[StatsReply]:
    return [
        {
            "window": to_seconds(window),
            "count": count,
            "sum": total,
            "min": lowest if value_count else None,
            "max": highest if value_count else None,
            "mean": total / value_count if value_count else None,
            "distinct": distinct,
            "changes": changes,
        }
        for window, count, value_count, total, lowest, highest, distinct, changes in windows.tolist()
    ]
