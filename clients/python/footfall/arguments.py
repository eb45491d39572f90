"""The structured arguments of queries and of `check`."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import SupportsFloat, SupportsIndex, TypedDict
from uuid import UUID

type IdLike = str | bytes | SupportsIndex | UUID
type Ids = IdLike | Iterable[IdLike]
type Time = float | datetime
type Duration = float | timedelta | str
type Amount = SupportsFloat
type IdColumn = IdLike | Iterable[IdLike | None] | None
type TimeColumn = Time | Iterable[Time | None] | None
type AmountColumn = Amount | Iterable[Amount | None] | None
type Tags = Mapping[str, IdLike | None]
type TagColumns = Mapping[str, IdColumn]
type TagFilter = Mapping[str, Ids]


class Bounds(TypedDict, total=False):
    """A range by its ends. With `tz`, they may be dates."""

    since: Time | date | str | None
    until: Time | date | str | None
    tz: str | tzinfo | None


class Range(Bounds, total=False):
    """A range by its ends, as a window, or as a calendar period in `tz`."""

    window: Duration | None
    day: date | str | None
    week: date | str | None
    month: date | str | None


class Selection(Range, total=False):
    """The users of a range, as `count` selects them. `also_in` and `not_in` take a list of these."""

    now: Time | None
    key: Ids | None
    where: TagFilter | None


@dataclass(frozen=True, slots=True)
class Limit:
    """The highest statistics that `check` allows within `window`, for `key` or else for each key."""

    window: Duration
    _: KW_ONLY
    key: IdLike | None = None
    count: int | None = None
    sum: Amount | None = None
    distinct: int | None = None
    changes: int | None = None
