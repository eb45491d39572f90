"""What queries return. Times are Unix seconds."""

from dataclasses import dataclass
from typing import Self

from footfall.arguments import Duration, IdLike, Limit
from footfall_protocol.errors import FootfallError
from footfall_protocol.ids import Id
from footfall_protocol.replies import CountReply


class Count(int):
    """A count, with the span that it covers and its relative standard error."""

    exact: bool
    error: float
    start: float
    end: float
    data_since: float | None

    @classmethod
    def from_reply(cls, reply: CountReply) -> Self:
        count = cls(reply["count"])
        count.__dict__ = reply  # type: ignore[assignment]
        return count


@dataclass(frozen=True, slots=True)
class Stats:
    """One key's events in one window."""

    window: float
    count: int
    sum: float
    min: float | None
    max: float | None
    mean: float | None
    distinct: int
    changes: int


@dataclass(frozen=True, slots=True)
class Peak:
    count: int
    at: float


type StatsByWindow = dict[Duration, Stats]


@dataclass(frozen=True, slots=True)
class Decision:
    """The outcome of `check`, which is true if the event was allowed. Keys and windows are as they were passed."""

    allowed: bool
    exceeded: list[tuple[Limit, IdLike]]
    retry_after: float | None  # seconds until the same event would be allowed; None if it never would
    previous: dict[IdLike, float | None]  # the time of each key's event before this one
    stats: dict[IdLike, StatsByWindow]  # with this event in them, stored or not

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    value: float | None
    item: Id | None
    event_id: Id | None


@dataclass(frozen=True, slots=True)
class Cohort:
    """`returned[i]` is how many of the `size` users were active i + 1 periods after the one at `start`."""

    start: float
    size: int
    returned: list[int]


@dataclass(frozen=True, slots=True)
class Retention:
    data_since: float | None
    cohorts: list[Cohort]


class PipelineResult[T]:
    """The outcome of one call in a pipeline. `error` is None unless the call failed."""

    error: FootfallError | None = None
    _value: T

    def result(self) -> T:
        """Returns the call's result, or raises its error."""
        if self.error:
            raise self.error
        try:
            return self._value
        except AttributeError:
            advice = "read it after the pipeline's block has ended, or `execute()` has returned"
            raise FootfallError("not_executed", f"the call has no result yet; {advice}") from None
