"""Set operations on the users of one counter: a query's own selection, with `also_in` and `not_in`."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import CountReply
from footfall_protocol.times import to_seconds
from footfall_server.counters.request import UNSET
from footfall_server.counters.time_policy import TimePolicy, TimeRange, format_optional_time, get_data_since
from footfall_server.native.arrays import I32, I64
from footfall_server.native.work_budget import check_budget
from footfall_server.structures.bitset import count_bits

type SelectionArguments = Sequence[dict[str, Any]]


class UserSource(Protocol):
    """A counter that stores user ids."""

    policy: TimePolicy

    def _find_key_slots(self, keys: Any, where: Any) -> I32 | None: ...

    def _mark_users(self, time_range: TimeRange, key_slots: I32 | None) -> I64:
        """Returns a new bitset of user slots, whose length depends only on the counter."""


class Selection(NamedTuple):
    time_range: TimeRange
    key_slots: I32 | None  # None for everyone
    is_excluded: bool = False

    @property
    def cache_key(self) -> Hashable:
        return self.time_range, None if self.key_slots is None else self.key_slots.tobytes(), self.is_excluded


def resolve_selections(
    source: UserSource,
    server_time: int,
    time_range: TimeRange,
    key: object = None,
    where: object = None,
    also_in: SelectionArguments = (),
    not_in: SelectionArguments = (),
    tz: str | None = None,
    clock_time: int = UNSET,
    **_own_range: object,
) -> list[Selection]:
    """Returns the query's own selection, which covers `time_range`, then the others. They inherit its `tz`."""

    def resolve(is_excluded: bool, key: object = None, where: object = None, **when: Any) -> Selection:
        check_budget(50_000)
        if source.policy.is_ordered and not when:
            return Selection(time_range, source._find_key_slots(key, where), is_excluded)
        own_range = source.policy.resolve(server_time, **{"tz": tz, "clock_time": clock_time} | when)
        return Selection(own_range, source._find_key_slots(key, where), is_excluded)

    return [
        Selection(time_range, source._find_key_slots(key, where)),
        *(resolve(False, **arguments) for arguments in also_in),
        *(resolve(True, **arguments) for arguments in not_in),
    ]


def mark_audience(source: UserSource, selections: Sequence[Selection]) -> I64:
    """Returns the bitset of the users in the audience. It holds two bitsets at a time."""
    bits = source._mark_users(selections[0].time_range, selections[0].key_slots)
    for time_range, key_slots, is_excluded in selections[1:]:
        check_budget(3 * len(bits))
        other = source._mark_users(time_range, key_slots)
        if is_excluded:
            other ^= -1
        bits &= other
    return bits


def count_audience(counter: Any, server_time: int, **arguments: Any) -> CountReply:
    """Answers a `count` that has `also_in` or `not_in`."""
    policy: TimePolicy = counter.policy
    if "user" not in policy.settings.spec.roles:
        raise RefusedError(
            ErrorCode.UNSUPPORTED,
            f"a counter of kind {policy.settings.kind} stores no user ids, so it has no `also_in` or `not_in`; "
            "use kind buckets",
        )
    time_range = policy.resolve(server_time, **get_range_arguments(arguments))
    selections = resolve_selections(counter, server_time, time_range, **arguments)
    return {
        "count": count_bits(mark_audience(counter, selections)),
        "exact": True,
        "error": 0.0,
        # The window of `fixed` excludes its start and includes its end.
        "start": to_seconds(time_range.start - policy.is_ordered),
        "end": to_seconds(time_range.end - policy.is_ordered),
        "data_since": format_optional_time(get_data_since(policy, server_time)),
    }


def get_range_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in arguments.items() if name not in ("key", "where", "also_in", "not_in")
    }
