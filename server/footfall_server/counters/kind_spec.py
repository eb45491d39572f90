"""What sets each kind of counter apart, as data."""

from dataclasses import dataclass

from footfall_protocol.commands import KINDS

FIXED, BUCKETS, SKETCH, EVENTS = range(len(KINDS))

_COMMON_SETTINGS = ("kind", "window", "grace", "clock", "max_keys")
_DISTINCT_SETTINGS = (*_COMMON_SETTINGS, "metric_tags")


@dataclass(frozen=True)
class KindSpec:
    setting_names: tuple[str, ...]
    roles: tuple[str, ...]  # the ids that `forget` can erase
    default_role: str = "user"
    default_max_window_seconds: int = 3600
    is_ordered: bool = False  # it has one window, which cannot end before its newest event
    includes_window_start: bool = False  # an event exactly one window old counts, and a window may be 0
    partitioned_by: str = "user"  # what a cluster hashes: "user", "key" or "counter"

    @property
    def has_tags(self) -> bool:
        return "metric_tags" in self.setting_names

    @property
    def has_buckets(self) -> bool:
        return "bucket" in self.setting_names


KIND_SPECS = {
    KINDS[FIXED]: KindSpec((*_DISTINCT_SETTINGS, "history"), ("user", "key"), is_ordered=True),
    KINDS[BUCKETS]: KindSpec((*_DISTINCT_SETTINGS, "max_window", "bucket"), ("user", "key")),
    KINDS[SKETCH]: KindSpec(
        (*_DISTINCT_SETTINGS, "max_window", "bucket", "precision"), ("key",), partitioned_by="counter"
    ),
    KINDS[EVENTS]: KindSpec(
        (*_COMMON_SETTINGS, "max_window", "max_events"),
        ("key", "item"),
        default_role="key",
        default_max_window_seconds=86400,
        includes_window_start=True,
        partitioned_by="key",
    ),
}
