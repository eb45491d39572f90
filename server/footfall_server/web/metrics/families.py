"""Turns what a scrape has read into Prometheus metric families."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)

from footfall_protocol.errors import ErrorCode
from footfall_protocol.replies import CounterInfo, CountReply, ServerInfo
from footfall_protocol.times import format_duration
from footfall_server.counters.event_status import REFUSALS
from footfall_server.engine.latency import BOUNDS_NS, SUM_INDEX

# Every code is reported from zero, or `increase` would miss its first refusal.
_ZERO_EVENT_REFUSALS = {code.value: 0 for code, _ in REFUSALS.values()}
_BOUND_LABELS = [*(str(bound / 1e9) for bound in BOUNDS_NS), "+Inf"]


@dataclass
class CounterReading:
    info: CounterInfo
    time: float  # on trio's clock
    ids_version: Hashable
    counts: dict[float, CountReply] = field(default_factory=dict)  # by window
    top_values: dict[str, list[tuple[str, int]]] = field(default_factory=dict)  # by tag


@dataclass
class Scrape:
    server: ServerInfo
    readings: list[CounterReading]
    # Absent for a token that covers only some counters.
    request_histograms: dict[str, list[int]] | None = None
    commit_histogram: list[int] | None = None

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_server()
        yield from self._collect_latencies()
        yield from self._collect_partitions()
        yield from self._collect_counters()

    def _collect_server(self) -> Iterator[Metric]:
        server = self.server
        yield InfoMetricFamily("footfall_server", "The server's version.", {"version": server["version"]})
        unread_count = max(server["counters"] - len(self.readings), 0)
        for name, help_text, value in (
            ("uptime_seconds", "Time since the server started.", server["uptime"]),
            ("connections", "Open TCP connections.", server["connections"]),
            ("counters", "Counters that exist.", server["counters"]),
            ("unread_counters", "Counters that gave this scrape no answer.", unread_count),
            ("memory_bytes", "Memory that the counters hold.", server["memory_bytes"]),
            ("memory_limit_bytes", "The cap on the counters' memory.", server["memory_bytes_max"]),
            ("resident_bytes", "Resident memory of the process.", server["resident_bytes"]),
            ("storage_failing", "1 while writes cannot be stored.", server["storage"] == "failing"),
        ):
            yield GaugeMetricFamily(f"footfall_server_{name}", help_text, value)
        yield CounterMetricFamily("footfall_server_accepted_events", "Events accepted.", server["accepted"])
        refused = CounterMetricFamily(
            "footfall_server_refusals", "Events and requests refused.", labels=["code"]
        )
        for code in ErrorCode:
            refused.add_metric([code.value], server["refused"].get(code, 0))
        yield refused

    def _collect_latencies(self) -> Iterator[Metric]:
        if self.request_histograms is None or self.commit_histogram is None:
            return
        requests = HistogramMetricFamily(
            "footfall_server_request_duration_seconds", "Time from decoding to reply.", labels=["method"]
        )
        for method, histogram in self.request_histograms.items():
            _add_histogram(requests, [method], histogram)
        commits = HistogramMetricFamily(
            "footfall_server_commit_duration_seconds", "Time to store a group of writes."
        )
        _add_histogram(commits, [], self.commit_histogram)
        yield from (requests, commits)

    def _collect_partitions(self) -> Iterator[Metric]:
        held = _create_gauge("partition_held", "1 if this node holds the partition.", "partition")
        lag = _create_gauge("partition_lag_entries", "Journal entries not yet applied here.", "partition")
        for partition in self.server.get("partitions", []):
            labels = [str(partition["partition"])]
            held.add_metric(labels, partition["held"])
            if partition["lag"] is not None:
                lag.add_metric(labels, partition["lag"])
        if held.samples:
            yield from (held, lag)

    def _collect_counters(self) -> Iterator[Metric]:
        kinds = InfoMetricFamily("footfall_settings", "A counter's kind and clock.", labels=["counter"])
        users = _create_gauge("active_users", "Distinct users in the window.", "counter", "window")
        tagged_users = _create_gauge(
            "tag_active_users", "Distinct users with a tag's value.", "counter", "window", "tag", "value"
        )
        error = _create_gauge("error_ratio", "Relative standard error; 0 when exact.", "counter")
        keys = _create_gauge("keys", "Keys that a counter holds.", "counter")
        memory = _create_gauge("memory_bytes", "Memory that a counter holds.", "counter")
        accepted = CounterMetricFamily(
            "footfall_accepted_events", "Events that a counter accepted.", labels=["counter"]
        )
        refused = CounterMetricFamily(
            "footfall_refused_events", "Events that a counter refused.", labels=["counter", "code"]
        )
        for reading in self.readings:
            info, name = reading.info, reading.info["name"]
            kinds.add_metric([name], {"kind": info["kind"], "clock": info["clock"]})
            for window, reply in reading.counts.items():
                users.add_metric([name, format_duration(window)], reply["count"])
            for tag, rows in reading.top_values.items():
                for value, user_count in rows:
                    tagged_users.add_metric([name, format_duration(info["window"]), tag, value], user_count)
            error.add_metric([name], max((reply["error"] for reply in reading.counts.values()), default=0))
            keys.add_metric([name], info["keys"])
            memory.add_metric([name], info["memory_bytes"])
            accepted.add_metric([name], info["accepted"])
            for code, event_count in (_ZERO_EVENT_REFUSALS | info["refused"]).items():
                refused.add_metric([name, code], event_count)
        yield from (kinds, users, tagged_users, error, keys, memory, accepted, refused)


def _create_gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"footfall_{name}", help_text, labels=labels)


def _add_histogram(family: HistogramMetricFamily, labels: list[str], histogram: list[int]) -> None:
    buckets = list(zip(_BOUND_LABELS, accumulate(histogram[:SUM_INDEX]), strict=True))
    family.add_metric(labels, buckets, histogram[SUM_INDEX] / 1e9)
