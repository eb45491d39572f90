"""A counter's settings: their defaults, their bounds and their form on the wire."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from footfall_protocol.commands import CLOCKS, KINDS
from footfall_protocol.errors import ErrorCode, RefusedError
from footfall_protocol.replies import SettingsReply
from footfall_protocol.times import AHEAD_SECONDS_MAX, BUCKETS_MAX, SECOND_US, format_duration, to_seconds
from footfall_server.counters.kind_spec import KIND_SPECS, KindSpec

HELD_BUCKETS_MAX = 150_000  # with the grace, and the time by which events may be early
PRECISIONS = range(8, 19)
CAP_MAX = 200_000_000  # for max_keys and max_events: a list's size in words has to fit 31 bits
HISTORY_SETTINGS = ("max_window", "grace", "history")  # lowering one of these erases data
HISTORY_DEFAULT_US, HISTORY_US_MAX = 32 * 86400 * SECOND_US, 3660 * 86400 * SECOND_US

_DURATIONS = ("window", "max_window", "bucket", "grace", "history")
_STORED_KEYS = (*_DURATIONS, "kind", "clock", "precision", "max_keys", "max_events", "metric_tags")


def format_duration_us(duration_us: int) -> str:
    return format_duration(to_seconds(duration_us))


@dataclass(frozen=True)
class Settings:
    """Durations are in microseconds. A kind without buckets has `bucket` 1; `fixed` has `max_window = window`."""

    kind: str
    window: int
    max_window: int
    bucket: int = 1
    grace: int = 120 * SECOND_US
    clock: str = "wall"
    precision: int = 14
    max_keys: int = 10_000_000
    max_events: int = 10_000_000
    # None if it was left out, so that `create` without it accepts a counter that has any value.
    history: int | None = None
    metric_tags: list[str] | None = None

    @classmethod
    def resolve(cls, kind: str = "buckets", **given: Any) -> Settings:
        """Fills in what was left out, fitted to what was given."""
        check_choice("kind", kind, KINDS)
        _check_names(kind, given)
        spec = KIND_SPECS[kind]
        bucket = given.setdefault("bucket", 10 * SECOND_US if spec.has_buckets else 1)
        if bucket <= 0:
            raise RefusedError(ErrorCode.BAD_WINDOW, "bucket must be more than 0 seconds")
        window = given.get("window", _round_to_buckets(300 * SECOND_US, bucket))
        longest = _round_to_buckets(spec.default_max_window_seconds * SECOND_US, bucket)
        if bucket > 1:
            longest = min(longest, BUCKETS_MAX * bucket)
        longest = max(longest, _round_to_buckets(given.get("window", 0), bucket))
        given.setdefault("max_window", window if spec.is_ordered else longest)
        given.setdefault("window", min(window, given["max_window"]))
        return cls(kind, **given).validate()

    def alter(self, **given: Any) -> Settings:
        """Returns a copy with the `given` settings."""
        _check_names(self.kind, given)
        if self.spec.is_ordered:
            given["max_window"] = given.get("window", self.window)
        given.setdefault("window", min(self.window, given.get("max_window", self.max_window)))
        return replace(self, **given).validate()

    def validate(self) -> Settings:
        check_choice("clock", self.clock, CLOCKS)
        self.check_window(self.max_window, "window" if self.spec.is_ordered else "max_window")
        self.check_window(self.window)
        if self.spec.has_buckets and (
            self.max_window > BUCKETS_MAX * self.bucket or self.held_buckets > HELD_BUCKETS_MAX
        ):
            raise RefusedError(
                ErrorCode.BAD_WINDOW,
                f"max_window may span {BUCKETS_MAX:,} buckets, and {HELD_BUCKETS_MAX:,} together with the "
                f"grace and {AHEAD_SECONDS_MAX} s for early events; choose a longer bucket",
            )
        if self.precision not in PRECISIONS:
            raise RefusedError(
                ErrorCode.BAD_REQUEST, f"precision must be {PRECISIONS[0]} to {PRECISIONS[-1]}"
            )
        if not (0 < self.max_keys <= CAP_MAX and 0 < self.max_events <= CAP_MAX):
            raise RefusedError(ErrorCode.BAD_REQUEST, f"max_keys and max_events must be 1 to {CAP_MAX:,}")
        if (self.history or 0) > HISTORY_US_MAX:
            lengths = format_duration_us(self.history_us), format_duration_us(HISTORY_US_MAX)
            raise RefusedError(
                ErrorCode.BAD_WINDOW, "history {} is longer than the limit of {}".format(*lengths)
            )
        if len(set(names := self.metric_tags or [])) < len(names):
            raise RefusedError(ErrorCode.BAD_REQUEST, f"metric_tags {names} repeats a name; give each once")
        return self

    @property
    def history_us(self) -> int:
        return HISTORY_DEFAULT_US if self.history is None else self.history

    @property
    def spec(self) -> KindSpec:
        return KIND_SPECS[self.kind]

    @property
    def min_window(self) -> int:
        return max(self.max_window * self.spec.is_ordered, int(not self.spec.includes_window_start))

    @property
    def held_buckets(self) -> int:
        """No more buckets than this lie between the horizon and the earliest event that is accepted."""
        return (self.max_window + self.grace + AHEAD_SECONDS_MAX * SECOND_US) // self.bucket + 3

    def check_window(self, window: int, name: str = "window") -> int:
        if window % self.bucket or not self.min_window <= window <= self.max_window:
            raise self.make_window_error(window, name)
        return window

    def make_window_error(self, window: int, name: str) -> RefusedError:
        if window <= 0:
            problem = "is empty; it must be more than 0 seconds"
        elif window % self.bucket:
            problem = f"is not a whole number of {format_duration_us(self.bucket)} buckets"
        elif self.spec.is_ordered:
            problem = (
                f"is not this fixed counter's one window, {format_duration_us(self.window)}; use kind buckets"
            )
        else:
            problem = (
                f"is longer than max_window, {format_duration_us(self.max_window)}; raise that with alter"
            )
        return RefusedError(ErrorCode.BAD_WINDOW, f"{name} {format_duration_us(window)} {problem}")

    def find_conflicts(self, requested: Settings) -> list[str]:
        """Returns the names of the settings for which `create` with `requested` cannot accept this counter."""
        own, other = cast(dict[str, Any], self._reply), cast(dict[str, Any], requested._reply)
        return [
            name
            for name, value in own.items()
            if getattr(requested, name) is not None
            and value != other.get(name)
            and not (name in HISTORY_SETTINGS and value > other.get(name, value))
        ]

    def dump(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _STORED_KEYS}

    def to_reply(self) -> SettingsReply:
        return self._reply.copy()

    @cached_property
    def _reply(self) -> SettingsReply:
        defaults: dict[str, Any] = {"history": self.history_us, "metric_tags": list(self.metric_tags or ())}
        values = {name: defaults.get(name, getattr(self, name)) for name in self.spec.setting_names}
        seconds = {name: to_seconds(values[name]) for name in _DURATIONS if name in values}
        return cast(SettingsReply, values | seconds)


def _round_to_buckets(duration: int, bucket: int) -> int:
    return max(duration // bucket, 1) * bucket


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"{name} must be one of {', '.join(choices)}, not {value!r}"
        )


def _check_names(kind: str, given: dict[str, Any]) -> None:
    known = KIND_SPECS[kind].setting_names
    if unknown := [name for name in given if name not in known]:
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"kind {kind} has no setting {unknown[0]}; it has {', '.join(known[1:])}"
        )
