"""Times and durations: their bounds, and their text form."""

import re

SECOND_US = 1_000_000
SECONDS_MAX = 2e12  # any sum of two times or durations stays inside 63 bits of microseconds
BUCKETS_MAX = 10_000  # in a counter's longest window
AHEAD_SECONDS_MAX = 120
# The longest step by which an event may move an event clock, if that expires everything.
CLOCK_JUMP_DAYS_MAX = 30
FOREVER = int(SECONDS_MAX) * SECOND_US
NEVER = -4 * FOREVER  # behind every horizon

UNIT_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*(ms|[wdhms])\s*"


def to_microseconds(seconds: float) -> int:
    return round(seconds * SECOND_US)


def to_seconds(microseconds: int) -> int | float:
    """Whole seconds come out as an int."""
    return microseconds / SECOND_US if microseconds % SECOND_US else microseconds // SECOND_US


def parse_duration(text: str) -> int | float:
    """Seconds from `300`, `5m` or `1h30m`."""
    normalized = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", normalized):
        normalized += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART})+", normalized):
        raise ValueError(f"{text!r} is not a duration; write seconds, or a number with ms, s, m, h, d or w")
    parts = re.findall(_DURATION_PART, normalized)
    return to_seconds(sum(to_microseconds(float(number) * UNIT_SECONDS[unit]) for number, unit in parts))


def format_duration(seconds: float) -> str:
    """Returns the shortest whole form, such as `5m`."""
    for unit in "dhm":
        if seconds and seconds % UNIT_SECONDS[unit] == 0:
            return f"{int(seconds // UNIT_SECONDS[unit])}{unit}"
    return f"{to_seconds(to_microseconds(seconds))}s"
