"""The players of an imaginary game, and their sessions. They sign up, play in their evenings, and churn."""

import math

import numpy as np
from numpy.typing import NDArray

DAY_SECONDS = 86400
UTC_OFFSET_HOURS = {"europe": 1, "us-east": -5, "asia": 8, "us-west": -8, "south-america": -3, "oceania": 10}
TAG_VALUES = {
    "region": list(UTC_OFFSET_HOURS),
    "platform": ["pc", "playstation", "xbox", "switch", "android", "ios"],
    "mode": ["ranked", "casual", "co-op", "custom"],
}
SESSION = np.dtype(
    [("player", np.int64), *((name, np.int64) for name in TAG_VALUES), ("start", float), ("end", float)]
)

_DAILY_SIGNUPS = 1500
_WARM_UP_DAYS = 45  # of sign-ups before the first day
_MEAN_SESSION_SECONDS = 2700
_PLAYER = np.dtype(
    [("region", np.int64), ("platform", np.int64), ("signup_day", np.int64), ("loyalty", float)]
)


def draw_skewed(random: np.random.Generator, choice_count: int, size: int) -> NDArray[np.int64]:
    """Returns `size` integers below `choice_count`, the low ones most often."""
    return (choice_count * random.random(size) ** 1.7).astype(np.int64)


class Population:
    def __init__(self, random: np.random.Generator, first_day: int) -> None:
        self.next_day = first_day  # in days since 1970
        self._random = random
        self._players = np.concatenate(
            [self._create_players(first_day - age) for age in range(1, _WARM_UP_DAYS)]
        )

    def generate_sessions(self) -> NDArray[np.void]:
        """Returns the sessions that start on `next_day`, and increments it."""
        day, random = self.next_day, self._random
        self.next_day += 1
        players = self._players = np.concatenate([self._players, self._create_players(day)])
        age_days, is_weekend = day - players["signup_day"], (day + 3) % 7 >= 5
        probability = players["loyalty"] * np.maximum(age_days, 1) ** -0.35 * (1.25 if is_weekend else 1)
        ids = np.flatnonzero((age_days == 0) | (random.random(len(players)) < probability))
        sessions = np.empty(len(ids), SESSION)
        sessions["player"], sessions["mode"] = ids, draw_skewed(random, len(TAG_VALUES["mode"]), len(ids))
        sessions["region"], sessions["platform"] = players["region"][ids], players["platform"][ids]
        local_hours = random.normal(19, random.choice([2.5, 7], len(ids)))
        utc_hours = local_hours - np.take(list(UTC_OFFSET_HOURS.values()), sessions["region"])
        sessions["start"] = DAY_SECONDS * (day + utc_hours / 24 % 1)
        sessions["end"] = sessions["start"] + random.gamma(2, _MEAN_SESSION_SECONDS / 2, len(ids))
        return sessions

    def _create_players(self, day: int) -> NDArray[np.void]:
        players = np.empty(self._random.poisson(_DAILY_SIGNUPS * (1 + 0.3 * math.sin(day / 3))), _PLAYER)
        for name in ("region", "platform"):
            players[name] = draw_skewed(self._random, len(TAG_VALUES[name]), len(players))
        players["signup_day"], players["loyalty"] = day, self._random.beta(1.5, 2, len(players))
        return players


def list_heartbeats(
    sessions: NDArray[np.void], interval_seconds: float, until: float
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Returns the player and the time of each heartbeat before `until`, in time order."""
    durations = np.minimum(sessions["end"], until) - sessions["start"]
    counts = np.maximum(np.ceil(durations / interval_seconds), 0).astype(np.int64)
    sequence_numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    times = np.repeat(sessions["start"], counts) + interval_seconds * sequence_numbers
    order = np.argsort(times)
    return np.repeat(sessions["player"], counts)[order], times[order]
