"""A load through every node that checks each answer against what has been acknowledged."""

import itertools
import threading
import time
from contextlib import contextmanager

from footfall_protocol.errors import RefusedError
from tests.cluster.nodes import get_count, wait_for_count, wait_until
from tests.support.raw_rpc_client import RawRpcClient

BATCH_SIZE = 40


class CheckedLoad:
    """Each thread records batches of new users through one node, and resends a batch until it is acknowledged."""

    def __init__(self, ports, counter):
        self._ports, self._counter = ports, counter
        self._batch_numbers = itertools.count()
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self.sent_count = self.acknowledged_count = 0
        self.answer_counts, self.refusal_counts = dict.fromkeys(ports, 0), dict.fromkeys(ports, 0)
        self.failures = []

    def _run(self, port):
        try:
            with RawRpcClient(port) as wire:
                while not self._stopping.is_set():
                    self._record_batch(wire, port)
        except Exception as error:
            self.failures.append(error)

    def _record_batch(self, wire, port):
        with self._lock:
            first_user = next(self._batch_numbers) * BATCH_SIZE
            self.sent_count += BATCH_SIZE
        is_acknowledged = False
        while not is_acknowledged and not self._stopping.is_set():
            try:
                wire.call("record", self._counter, list(range(first_user, first_user + BATCH_SIZE)))
            except RefusedError as error:
                if error.code != "unavailable":
                    raise
            else:
                is_acknowledged = True
                with self._lock:
                    self.acknowledged_count += BATCH_SIZE
            self._check_count(wire, port)
            time.sleep(0.02)

    def _check_count(self, wire, port):
        minimum = self.acknowledged_count
        if (count := get_count(wire, self._counter)) is None:
            self.refusal_counts[port] += 1
        else:
            assert minimum <= count <= self.sent_count
            self.answer_counts[port] += 1

    def _wait_for_increase(self, counts, increase):
        targets = {port: count + increase for port, count in counts.items()}
        wait_until(lambda: self.failures or all(counts[port] >= targets[port] for port in counts), seconds=60)
        assert self.failures == []

    def wait_for_answers(self):
        self._wait_for_increase(self.answer_counts, 5)

    def wait_for_refusals(self):
        self._wait_for_increase(self.refusal_counts, 1)

    @contextmanager
    def run_in_background(self):
        threads = [threading.Thread(target=self._run, args=[port]) for port in self._ports]
        for thread in threads:
            thread.start()
        try:
            self.wait_for_answers()
            yield self
            self.wait_for_answers()
        finally:
            self._stopping.set()
            for thread in threads:
                thread.join()
        assert self.failures == []
        for port in self._ports:
            with RawRpcClient(port) as wire:
                assert self.acknowledged_count <= wait_for_count(wire, self._counter) <= self.sent_count
