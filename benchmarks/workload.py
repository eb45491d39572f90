"""The events that every side of a benchmark gets."""

import uuid
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

BUCKETS, BUCKET_SECONDS = 60, 10


@cache
def generate_uuids(count):
    data = np.random.default_rng(count).bytes(16 * count)
    return np.array([str(uuid.UUID(bytes=data[n : n + 16])) for n in range(0, len(data), 16)], object)


@dataclass(frozen=True)
class Workload:
    users: int = 1_000_000
    events: int = 3_000_000
    batch: int = 1000
    skewed: bool = False
    keys: int = 0
    shuffled: bool = False  # each event has a time of its own, in any order where the kind allows that

    def draw(self, population, seed=0):
        uniform = np.random.default_rng(seed).random(self.events)
        # Skewed is Zipf's law: as many events for ranks 1 to 10 as for 10 to 100.
        return (population**uniform - 1 if self.skewed else population * uniform).astype(np.int64)

    @cached_property
    def numbers(self):
        """Each event's user."""
        return np.random.default_rng(1).permutation(self.users)[self.draw(self.users)]

    def build_ids(self, shape):
        if shape == "wide":  # as Snowflake ids are
            return 10**18 + self.numbers * 4_194_304_001
        return generate_uuids(self.users)[self.numbers] if shape == "uuid" else self.numbers

    @cached_property
    def key_numbers(self):
        return self.numbers % self.keys if self.keys else None

    def draw_offsets(self, *, ordered=False):
        """Each event's time, in seconds from the start of the 60 buckets."""
        position = np.arange(self.events)
        if not self.shuffled:
            position -= position % self.batch
        elif not ordered:
            position = np.random.default_rng(2).permutation(position)
        return np.floor(position / self.events * BUCKETS * BUCKET_SECONDS * 1e6) / 1e6

    def list_batches(self):
        return [slice(start, start + self.batch) for start in range(0, self.events, self.batch)]


def count_distinct(numbers):
    return int(np.count_nonzero(np.bincount(numbers)))
