"""Reads every counter for a scrape, within a deadline."""

from collections.abc import Iterator
from contextlib import suppress

import trio
from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import Response

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import ErrorCode, FootfallError
from footfall_protocol.ids import format_id
from footfall_server.auth import FULL_ACCESS, Grant
from footfall_server.engine.latency import COMMIT_HISTOGRAM
from footfall_server.engine.service import Service
from footfall_server.web.erasures import get_ids_version
from footfall_server.web.metrics.families import CounterReading, Scrape
from footfall_server.web.pipeline import Pipeline
from footfall_server.web.window_presets import get_window_presets

READ_SECONDS_MAX = 5  # Prometheus times out after 10, and the text of 10,000 counters takes seconds to format
READING_AGE_SECONDS_MAX = 300
TAG_VALUES_MAX = 100
_READER_COUNT = 16  # each call yields to the loop, so this many counters are read in one pass of it


class Scraper:
    """A counter that the deadline keeps a scrape from reaching has its last reading, and leads the next scrape."""

    def __init__(self, service: Service, pipeline: Pipeline) -> None:
        self._service, self._pipeline = service, pipeline
        self._readings: dict[str, CounterReading] = {}  # by counter
        self._attempt_times: dict[str, float] = {}  # by counter
        self._lock = trio.Lock()

    async def answer_scrape(self, request: Request) -> Response:
        request.auth.check_method(COMMANDS["info"])
        deadline = trio.current_time() + READ_SECONDS_MAX
        async with self._lock:
            text = await trio.to_thread.run_sync(generate_latest, await self._scrape(request.auth, deadline))
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _scrape(self, grant: Grant, deadline: float) -> Scrape:
        server_info, names = self._service.get_info(grant), []
        # A scrape that has waited for another one gets what that has read.
        with trio.move_on_at(max(deadline, trio.current_time() + 1)), suppress(FootfallError):
            all_names = {counter["name"] for counter in await self._service.call("counters", [])}
            for name in self._attempt_times.keys() - all_names:
                del self._attempt_times[name]
                self._readings.pop(name, None)
            names = sorted(filter(grant.includes_counter, all_names))
            unread_names = iter(sorted(names, key=lambda name: self._attempt_times.get(name, 0)))
            async with trio.open_nursery() as nursery:
                for _ in range(_READER_COUNT):
                    nursery.start_soon(self._read_counters, unread_names)
        scrape = Scrape(server_info, self._list_readings(names))
        if not grant.is_scoped:
            histograms = self._service.latencies.histograms_by_method
            scrape.request_histograms = {method: row.tolist() for method, row in histograms.items()}
            scrape.commit_histogram = COMMIT_HISTOGRAM.tolist()
        return scrape

    def _list_readings(self, names: list[str]) -> list[CounterReading]:
        """A reading from an earlier scrape loses its tag values if a `forget` may have erased some."""
        now, ids_version = trio.current_time(), get_ids_version(self._service.backend)
        readings = [reading for name in names if (reading := self._readings.get(name))]
        for reading in readings:
            if reading.ids_version != ids_version and now - reading.time > 2 * READ_SECONDS_MAX:
                reading.top_values.clear()
        return [reading for reading in readings if now - reading.time <= READING_AGE_SECONDS_MAX]

    async def _read_counters(self, names: Iterator[str]) -> None:
        for name in names:
            start_time = trio.current_time()
            try:
                self._readings[name] = await self._read_counter(name)
            except FootfallError:  # dropped or unavailable: no number is better than a wrong one
                self._readings.pop(name, None)
            except trio.Cancelled:
                if trio.current_time() - start_time > READ_SECONDS_MAX / 2:  # it must not starve the others
                    self._attempt_times[name] = start_time
                raise
            self._attempt_times[name] = start_time

    async def _read_counter(self, name: str) -> CounterReading:
        info = await self._service.call("info", [name])
        reading = CounterReading(info, trio.current_time(), get_ids_version(self._service.backend))
        if info["kind"] == "events":
            return reading
        windows = get_window_presets(info)
        requests = [("count", [name, {"window": window}]) for window in windows]
        for window, reply in zip(windows, await self._pipeline(requests, FULL_ACCESS, ""), strict=True):
            if not isinstance(reply, FootfallError):
                reading.counts[window] = reply
            elif reply.code != ErrorCode.BAD_WINDOW:  # behind the horizon, as after `max_window` was raised
                raise reply
        limit = min(TAG_VALUES_MAX, self._service.limits.page_users_max)
        for tag in info.get("metric_tags", []) if info["window"] in reading.counts else []:
            rows = await self._service.call("top", [name, {"by": tag, "limit": limit}])
            reading.top_values[tag] = [(format_id(value), user_count) for value, user_count in rows]
        return reading
