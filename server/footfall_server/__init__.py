"""Footfall's server, and its counters for use inside a process."""

from footfall_server.embedded.counters import (
    BucketedCounter,
    FixedWindowCounter,
    SketchCounter,
    SlidingCounter,
)

__all__ = ["BucketedCounter", "FixedWindowCounter", "SketchCounter", "SlidingCounter"]
