"""The parameters of a load test."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoadConfig:
    """The fields are the options of `footfall load`."""

    connections: int
    users: int
    rate: float | None
    batch: int
    duration: float
    kind: str
    ids: str
    skew: float
    queries: float
    seed: int
