"""The traffic of an imaginary online game: its players' heartbeats, its web site and its shop."""

import math
import time
from itertools import product

import numpy as np
from numpy.typing import NDArray

from clients.examples.demo.players import (
    DAY_SECONDS,
    SESSION,
    TAG_VALUES,
    Population,
    draw_skewed,
    list_heartbeats,
)
from footfall import Client

PAGES = np.array(["/", "/play", "/news", "/shop", "/rankings", "/guides", "/account", "/support"])
CITIES = np.array(["London", "Berlin", "Chicago", "Tokyo", "Oslo", "Lima", "Sydney", "Lagos"])

HEARTBEAT_SECONDS = 5
ONLINE_WINDOW_SECONDS = 300
BUCKET_SECONDS = 900  # divides every time zone's offset
PAGE_VIEWS_PER_SECOND = 160
PAYMENTS_PER_SECOND = 5
WEB_HISTORY_SECONDS = 3900  # an hour, and a window before it
WEB_HISTORY_STEP_SECONDS = 60


class Game:
    def __init__(self, client: Client, history_days: int) -> None:
        """Creates the counters and loads their history."""
        self._client, self._random, self._time = client, np.random.default_rng(7), time.time()
        self._population = Population(self._random, int(self._time // DAY_SECONDS) - history_days)
        self._sessions = np.empty(0, SESSION)
        self._generate_sessions(self._time)
        client.create("active-players", bucket=BUCKET_SECONDS, window="1h", max_window="32d", grace="60d")
        client.create("online", kind="fixed", window=ONLINE_WINDOW_SECONDS, clock="event")
        client.create("payments", kind="events", window="15m")
        client.create("site-visitors", kind="sketch", max_window="1h", grace="1h")
        for age in range(WEB_HISTORY_SECONDS, 0, -WEB_HISTORY_STEP_SECONDS):
            self._send_web_traffic(self._time - age, self._time - age + WEB_HISTORY_STEP_SECONDS)
        self._load_active_players()
        self._load_online_history()

    def advance_to(self, end: float) -> None:
        """Sends the events from the previous `end` to this one."""
        start, self._time = self._time, max(end, self._time)
        self._generate_sessions(end)
        has_ended = self._sessions["end"] <= end
        if has_ended.any():
            self._client.leave("online", self._sessions["player"][has_ended].tolist())
        self._sessions = self._sessions[~has_ended]
        online = self._sessions[self._sessions["start"] <= end]
        heartbeats = online[self._random.random(len(online)) < (end - start) / HEARTBEAT_SECONDS]
        tags = {name: np.take(values, heartbeats[name]) for name, values in TAG_VALUES.items()}
        for counter in ("online", "active-players"):
            self._client.record_many(counter, heartbeats["player"], tags=tags)
        self._send_web_traffic(start, self._time)

    def _generate_sessions(self, until: float) -> None:
        while self._population.next_day * DAY_SECONDS <= until:
            self._sessions = np.concatenate([self._sessions, self._population.generate_sessions()])

    def _load_active_players(self) -> None:
        shape = [len(values) for values in TAG_VALUES.values()]
        combinations = np.ravel_multi_index(tuple(self._sessions[name] for name in TAG_VALUES), shape)
        for index, values in enumerate(product(*TAG_VALUES.values())):
            players, times = list_heartbeats(
                self._sessions[combinations == index], BUCKET_SECONDS, self._time
            )
            tags = dict(zip(TAG_VALUES, values, strict=True))
            self._client.record_many("active-players", players, at=times, tags=tags)

    def _load_online_history(self) -> None:
        """A `fixed` counter stores its count as its clock advances, so the past is replayed on the event clock."""
        sessions = self._sessions.copy()
        sessions["end"] -= ONLINE_WINDOW_SECONDS / 2  # in place of a `leave`
        players, times = list_heartbeats(sessions, ONLINE_WINDOW_SECONDS - 1, self._time)
        self._client.record_many("online", players, at=times)
        self._client.alter("online", clock="wall")
        # `advance_to` sends `leave` for those that remain and have ended.
        self._sessions = self._sessions[self._sessions["end"] > self._time - ONLINE_WINDOW_SECONDS]

    def _draw_times(self, mean_rate: float, start: float, end: float) -> NDArray[np.float64]:
        """The rate has a slow wave, a fast wave and an hourly spike."""
        minutes = start / 60
        spike = math.exp(-(((minutes % 60 - 38) / 3.5) ** 2))
        rate = mean_rate * (1 - 0.3 * math.cos(minutes / 17) + 0.14 * math.sin(minutes / 1.9) + 1.1 * spike)
        return np.sort(self._random.uniform(start, end, self._random.poisson(rate * (end - start))))

    def _send_web_traffic(self, start: float, end: float) -> None:
        random = self._random
        times = self._draw_times(PAGE_VIEWS_PER_SECOND, start, end)
        visitors = draw_skewed(random, 400_000, len(times))
        pages = draw_skewed(random, len(PAGES), len(times))
        self._client.record_many("site-visitors", visitors, at=times, key=PAGES[pages])

        times = self._draw_times(PAYMENTS_PER_SECOND, start, end)
        cards = draw_skewed(random, 6000, len(times))
        # The three busiest cards are stolen, and are used in every city.
        cities = np.where(cards < 3, random.integers(len(CITIES), size=len(cards)), cards % len(CITIES))
        self._client.add_many(
            "payments",
            [f"card-{1000 + card * 7919 % 9000}" for card in cards],
            at=times,
            value=np.round(np.ceil(random.lognormal(2, 0.8, len(cards))) - 0.01, 2),
            item=CITIES[cities],
        )
