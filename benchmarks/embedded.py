"""The embedded classes beside the plain versions that people write, each with a lock."""

import threading
import time
from collections import OrderedDict, defaultdict, deque

from benchmarks.workload import BUCKET_SECONDS, BUCKETS, count_distinct
from footfall_server import BucketedCounter, FixedWindowCounter, SketchCounter, SlidingCounter

SPAN = BUCKETS * BUCKET_SECONDS


class PlainFixed:
    def __init__(self):
        self._lock, self._seen = threading.Lock(), OrderedDict()

    def record(self, user, ts):
        with self._lock:
            self._seen[user] = ts
            self._seen.move_to_end(user)

    def count(self, now):
        with self._lock:
            while self._seen and next(iter(self._seen.values())) <= now - SPAN:
                self._seen.popitem(last=False)
            return len(self._seen)


class PlainBuckets:
    def __init__(self):
        self._lock, self._buckets = threading.Lock(), defaultdict(set)

    def record(self, user, ts):
        with self._lock:
            self._buckets[ts - ts % BUCKET_SECONDS].add(user)

    def count(self, now):
        with self._lock:
            return len(set().union(*(users for start, users in self._buckets.items() if start > now - SPAN)))


class PlainSliding:
    def __init__(self):
        self._lock, self._times = threading.Lock(), deque()

    def add(self, timestamp):
        with self._lock:
            self._times.append(timestamp)

    def count(self, now):
        with self._lock:
            while self._times and self._times[0] < now - SPAN:
                self._times.popleft()
            return len(self._times)


CLASSES = {
    "FixedWindowCounter": (lambda: FixedWindowCounter(SPAN), PlainFixed),
    "BucketedCounter": (lambda: BucketedCounter(BUCKET_SECONDS, SPAN), PlainBuckets),
    "SketchCounter": (lambda: SketchCounter(BUCKET_SECONDS, SPAN), PlainBuckets),
    "SlidingCounter": (lambda: SlidingCounter(SPAN), PlainSliding),
}


def measure(name, work):
    """Events a second, by way of calling: `plain`, `single`, and batches as `lists` and as `arrays`."""
    ours, plain = CLASSES[name]
    sliding = name == "SlidingCounter"
    times = work.draw_offsets(ordered=name == "FixedWindowCounter")
    arrays = [times] if sliding else [work.numbers, times]
    lists = [array.tolist() for array in arrays]

    def measure_rate(counter, feed, *arguments):
        start_time = time.perf_counter()
        feed(counter, *arguments)
        seconds = time.perf_counter() - start_time
        expected = work.events if sliding else count_distinct(work.numbers)
        assert abs(counter.count(float(times.max())) - expected) <= 0.03 * expected * (
            name == "SketchCounter"
        )
        return work.events / seconds

    def send_single_events(counter):
        deque(map(counter.add if sliding else counter.record, *lists, strict=False), maxlen=0)

    def send_batches(counter, batches):
        call = counter.add_many if sliding else counter.record_many
        for batch in batches:
            call(*batch)

    measure_rate(ours(), send_single_events)  # loads the compiled code
    return {
        "plain": measure_rate(plain(), send_single_events),
        "single": measure_rate(ours(), send_single_events),
        "lists": measure_rate(
            ours(), send_batches, [[column[batch] for column in lists] for batch in work.list_batches()]
        ),
        "arrays": measure_rate(
            ours(), send_batches, [[column[batch] for column in arrays] for batch in work.list_batches()]
        ),
    }
