"""The wire form of the results that are maps. Times and durations are seconds."""

from typing import NotRequired, TypedDict

from footfall_protocol.ids import Id


class HelloReply(TypedDict):
    server: str
    version: str
    protocol: int
    access: str  # "write" or "read"
    role: NotRequired[str]  # the token's access level; absent before release 0.2
    frame_bytes_max: int
    batch_events_max: int
    features: NotRequired[list[str]]  # absent before release 0.2


class SettingsReply(TypedDict):
    kind: str
    window: float
    grace: float
    clock: str
    max_keys: int
    max_window: NotRequired[float]
    bucket: NotRequired[float]
    precision: NotRequired[int]
    max_events: NotRequired[int]
    history: NotRequired[float]
    metric_tags: NotRequired[list[str]]


class CounterReply(SettingsReply):
    name: str


class RejectedEvents(TypedDict):
    code: str
    message: str
    positions: list[int]


class StatsReply(TypedDict):
    window: float
    count: int
    sum: float
    min: float | None
    max: float | None
    mean: float | None
    distinct: int
    changes: int


class WriteReply(TypedDict):
    accepted: int
    refused: list[RejectedEvents]
    stats: NotRequired[list[StatsReply]]
    found: NotRequired[int]


class CheckReply(TypedDict):
    allowed: bool
    exceeded: list[tuple[int, int]]  # the index of a limit, and of a key
    retry_after: float | None  # None if the event would never pass
    previous: list[float | None]  # by key
    stats: list[list[StatsReply]]  # by key, then by window


class RetractReply(TypedDict):
    removed: int  # the number of keys that held the event


class EventReply(TypedDict):
    at: float
    value: float | None
    item: Id | None
    event_id: Id | None


class EventsReply(TypedDict):
    events: list[EventReply]
    cursor: str | None


class CohortReply(TypedDict):
    start: float
    size: int
    returned: list[int]


class RetentionReply(TypedDict):
    data_since: float | None
    cohorts: list[CohortReply]


class CountReply(TypedDict):
    count: int
    exact: bool
    error: float
    start: float
    end: float
    data_since: float | None


class UsersReply(TypedDict):
    users: list[Id]
    cursor: str | None


class PeakReply(TypedDict):
    count: int
    at: float


class ExportReply(TypedDict):
    chunk: bytes
    cursor: str | None
    as_of: float


class CounterInfo(CounterReply):
    now: float | None  # None while an event clock has seen no event
    horizon: float | None
    data_since: float | None
    history_since: NotRequired[float | None]  # of `fixed`: its first sample
    keys: int
    memory_bytes: int
    accepted: int
    refused: dict[str, int]  # events, by code


class PartitionInfo(TypedDict):
    partition: int
    held: bool
    lag: int | None  # journal entries not yet applied here; None if unknown or not held
    data_loss: NotRequired[str]  # why it is refused


class ServerInfo(TypedDict):
    version: str
    now: float
    uptime: float
    connections: int
    counters: int
    memory_bytes: int
    memory_bytes_max: int
    resident_bytes: int
    accepted: int
    refused: dict[str, int]  # events and requests, by code
    storage: str  # "memory", "disk", "failing" or "cluster"
    partitions: NotRequired[list[PartitionInfo]]
