"""Each scenario starts a fresh server for one side, does some work, checks the answers and returns figures."""

import statistics
import tempfile
import time
from contextlib import contextmanager

import numpy as np

from benchmarks import driver
from benchmarks.workload import BUCKET_SECONDS, BUCKETS, count_distinct

SPAN = BUCKETS * BUCKET_SECONDS
_EVENT_KEYS = 100_000
_EXTRA_BUCKETS = 20
_SETTLE_SECONDS = 1.1  # for a server to hand back its buffers
_STEADY_EVENTS_A_SECOND = 100_000


class Scenarios:
    def __init__(self, work):
        self._work = work
        # The events lie far enough back for the extra buckets to be in the past too.
        self._since = (int(time.time()) // BUCKET_SECONDS - BUCKETS - _EXTRA_BUCKETS - 1) * BUCKET_SECONDS
        self._encoded = {}

    @contextmanager
    def _start_fresh_server(self, side, kind, *, durable=False):
        with (
            tempfile.TemporaryDirectory() as directory,
            driver.pin_to_cores(driver.CORES if durable else driver.SERVER_CORE),
            side.run_server(directory if durable else None),
            driver.pin_to_cores(driver.CORES if durable else driver.DRIVER_CORE),
        ):
            side.create(kind)
            yield

    def _encode_writes(self, side, kind, ids, times, batches):
        keys = None if kind == "events" else self._work.key_numbers
        return [
            side.write(kind, ids[batch], times[batch], None if keys is None else keys[batch], batch.start)
            for batch in batches
        ]

    def _measure_settled_resident(self, side):
        time.sleep(_SETTLE_SECONDS)
        return side.process.memory_info().rss

    def _measure_ingest(self, side, kind, shape="int"):
        work, weigh = self._work, kind in ("fixed", "buckets")
        ids = work.draw(_EVENT_KEYS) if kind == "events" else work.build_ids(shape)
        times = self._since + work.draw_offsets(ordered=kind == "fixed")
        if side.recipe not in self._encoded:
            self._encoded[side.recipe] = b"".join(
                self._encode_writes(side, kind, ids, times, work.list_batches())
            )
        resident = side.process.memory_info().rss
        seconds = driver.time_pipeline(side, self._encoded[side.recipe])
        grown = self._measure_settled_resident(side) - resident if weigh else 0

        until = self._since + SPAN
        if kind == "events":
            assert side.count(kind, self._since, until, int(ids[0])) == np.count_nonzero(ids == ids[0])
        for key in [] if kind == "events" else [None, 7] if work.keys else [None]:
            expected = count_distinct(work.numbers if key is None else work.numbers[work.key_numbers == key])
            error = abs(side.count(kind, self._since, until, key) - expected)
            assert error <= (0.03 * expected + 1 if kind == "sketch" else 0), (side.name, kind, error)
        return {
            "ingest": work.events / seconds,
            "bytes": grown,
            "bytes a user": grown / count_distinct(work.numbers),
        }

    def _measure_latency(self, side, kind):
        work, now = self._work, int(time.time())
        batches = [slice(start, start + 1000) for start in range(0, min(work.events, 100_000), 1000)]
        writes = self._encode_writes(side, kind, work.numbers, np.full(work.events, now), batches)
        query = side.encode_count(kind, self._since, now)
        return driver.measure_latency_under_ingest(side, query, writes, _STEADY_EVENTS_A_SECOND / 1000)

    def measure_fixed_int(self, side):
        with self._start_fresh_server(side, "fixed"):
            idle = {"idle bytes": side.process.memory_info().rss, "start": side.start_seconds}
            return (
                self._measure_ingest(side, "fixed") | idle | {"current": self._measure_latency(side, "fixed")}
            )

    def measure_buckets_int(self, side):
        work = self._work
        with self._start_fresh_server(side, "buckets"):
            measurements = self._measure_ingest(side, "buckets")
            # Some more buckets, so that there are many ranges of 60, none of which ends with the newest.
            offsets = work.draw_offsets()
            extra = [
                batch for batch in work.list_batches() if batch.start < work.events * _EXTRA_BUCKETS / BUCKETS
            ]
            later = np.sort(offsets) + SPAN
            writes = self._encode_writes(side, "buckets", work.numbers, self._since + later, extra)
            driver.time_pipeline(side, b"".join(writes))
            users = np.append(work.numbers, work.numbers[: extra[-1].stop])
            buckets = (self._since + np.append(offsets, later[: extra[-1].stop])) // BUCKET_SECONDS
            members = {int(bucket): users[buckets == bucket] for bucket in np.unique(buckets)}
            starts = [self._since + n * BUCKET_SECONDS for n in range(1, _EXTRA_BUCKETS - 1)]
            expected = count_distinct(users[(buckets * BUCKET_SECONDS - starts[-1]) // SPAN == 0])
            for way, results in side.count_ranges(starts, BUCKETS, members).items():
                assert results[-1][1] == expected, (side.name, way)
                measurements[way] = statistics.median(seconds for seconds, _ in results)
            return measurements | (
                {} if side.recipe == "redis" else {"current": self._measure_latency(side, "buckets")}
            )

    def measure_sketch_int(self, side):
        with self._start_fresh_server(side, "sketch"):
            measurements, now = self._measure_ingest(side, "sketch"), int(time.time())
            # The same events again, in the 60 buckets that end now.
            since = (now // BUCKET_SECONDS + 1) * BUCKET_SECONDS - SPAN
            times = since + self._work.draw_offsets()
            writes = self._encode_writes(side, "sketch", self._work.numbers, times, self._work.list_batches())
            driver.time_pipeline(side, b"".join(writes))
            query, count = side.encode_count("sketch", since, since + SPAN), 10_000
            writes = [side.write("sketch", np.array([n]), np.array([now]), None, n) for n in range(count)]
            return measurements | {
                "counts": count / driver.time_pipeline(side, query * count),
                "counts between writes": count / driver.time_pipeline(side, query.join(writes) + query),
            }

    def _measure_fresh_ingest(self, side, kind, shape="int", *, durable=False):
        with self._start_fresh_server(side, kind, durable=durable):
            return self._measure_ingest(side, kind, shape)

    def measure_fixed_uuid(self, side):
        return self._measure_fresh_ingest(side, "fixed", "uuid")

    def measure_buckets_uuid(self, side):
        return self._measure_fresh_ingest(side, "buckets", "uuid")

    def measure_buckets_wide(self, side):
        return self._measure_fresh_ingest(side, "buckets", "wide")

    def measure_sketch_uuid(self, side):
        return self._measure_fresh_ingest(side, "sketch", "uuid")

    def measure_events(self, side):
        return self._measure_fresh_ingest(side, "events")

    def measure_durable(self, side):
        return self._measure_fresh_ingest(side, "buckets", durable=True)

    def _measure_rate(self, side, count, send):
        """Events a second for `send`, which takes the users and returns the seconds that it took."""
        users = self._work.numbers[:count].tolist()
        with self._start_fresh_server(side, "fixed"):
            seconds = send(users)
            assert side.count("fixed", self._since, None) == len(set(users))
        return {"ingest": len(users) / seconds}

    def measure_one_event_frames(self, side, *, stamped=True):
        def send(users):
            frames = [
                side.write_one(user, self._since + n // 2000, stamped=stamped) for n, user in enumerate(users)
            ]
            return driver.time_pipeline(side, b"".join(frames))

        return self._measure_rate(side, 1_000_000, send)

    def measure_one_event_frames_with_at(self, side):
        return self.measure_one_event_frames(side, stamped=False)

    def measure_fifty_connections(self, side):
        def send(users):
            return driver.time_unpipelined_requests(
                side, [side.write_one(user, self._since) for user in users], 50
            )

        return self._measure_rate(side, 200_000, send)

    def _measure_client(self, side, record_each):
        def send(users):
            start_time = time.perf_counter()
            record_each(users)
            return time.perf_counter() - start_time

        # redis-py gets fewer, which keeps its sorted set small and fast.
        return self._measure_rate(side, 300_000 if side.recipe == "redis" else 3_000_000, send)

    def measure_client(self, side):
        return self._measure_client(side, side.record_each)

    def measure_async_client(self, side):
        return self._measure_client(side, side.record_each_async)
