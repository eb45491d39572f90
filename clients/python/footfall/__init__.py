"""Python clients for Footfall, a server that counts active users and recent events."""

from footfall.arguments import Limit, Selection
from footfall.async_client import AsyncClient, AsyncPipeline
from footfall.client import Client, Pipeline
from footfall.errors import (
    BufferFullError,
    MaybeAppliedError,
    RefusedWriteError,
    UnavailableError,
    WriteError,
)
from footfall.results import Cohort, Count, Decision, Event, Peak, PipelineResult, Retention, Stats
from footfall_protocol import __version__
from footfall_protocol.errors import FootfallError, RefusedError

__all__ = [
    "AsyncClient",
    "AsyncPipeline",
    "BufferFullError",
    "Client",
    "Cohort",
    "Count",
    "Decision",
    "Event",
    "FootfallError",
    "Limit",
    "MaybeAppliedError",
    "Peak",
    "Pipeline",
    "PipelineResult",
    "RefusedError",
    "RefusedWriteError",
    "Retention",
    "Selection",
    "Stats",
    "UnavailableError",
    "WriteError",
    "__version__",
]
