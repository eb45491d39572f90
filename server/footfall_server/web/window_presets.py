"""The few windows of a counter that the dashboard offers and the metrics report."""

from footfall_protocol.replies import SettingsReply
from footfall_protocol.times import parse_duration, to_microseconds

_COMMON_WINDOWS = [parse_duration(text) for text in ("1m", "5m", "15m", "1h", "1d", "7d")]


def get_window_presets(settings: SettingsReply) -> list[float]:
    """Returns `window`, `max_window` and the common windows that `settings` allow, in ascending order."""
    if "max_window" not in settings:
        return [settings["window"]]
    longest, bucket_us = settings["max_window"], to_microseconds(settings.get("bucket", 1))
    common = [
        window for window in _COMMON_WINDOWS if window < longest and to_microseconds(window) % bucket_us == 0
    ]
    return sorted({settings["window"], longest, *common})
