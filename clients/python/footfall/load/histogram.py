"""Latency percentiles in memory that does not grow with the run."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

_STEPS = 100  # for each factor of e, so a percentile is at most 1% too high
_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1}


class LatencyHistogram:
    def __init__(self) -> None:
        self._by_step: Counter[int] = Counter()

    def __len__(self) -> int:
        return self._by_step.total()

    def add(self, seconds: float) -> None:
        self._by_step[math.ceil(math.log(max(seconds, 1e-9)) * _STEPS)] += 1

    def compute_percentiles_ms(self) -> dict[str, float]:
        """Returns an empty dict if nothing was measured."""
        steps = sorted(self._by_step)
        ranks = list(accumulate(self._by_step[step] for step in steps))
        return {
            name: round(1000 * math.exp(steps[bisect_left(ranks, quantile * ranks[-1])] / _STEPS), 3)
            for name, quantile in _QUANTILES.items()
            if steps
        }
