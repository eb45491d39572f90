import threading
import uuid
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_server import BucketedCounter, FixedWindowCounter, SketchCounter, SlidingCounter
from footfall_server.embedded.write_buffer import SMALL_BATCH_EVENTS_MAX
from tests.support.cases import SLIDING


def test_fixed_counter_counts_its_window():
    counter = FixedWindowCounter(300)
    for user, ts in [("ann", 0), ("bob", 60), ("ann", 200), ("cid", 250)]:
        counter.record(user, ts)
    assert [counter.count(now) for now in (300, 360, 501)] == [3, 2, 1]


def test_fixed_refuses_what_is_out_of_order():
    counter = FixedWindowCounter(300)
    counter.record("ann", 100)
    with pytest.raises(ValueError, match="out_of_order"):
        counter.record("bob", 99)
    with pytest.raises(ValueError, match="out_of_order"):
        counter.count(99)
    assert counter.count(100) == 1


@pytest.mark.parametrize("kind", [BucketedCounter, SketchCounter])
def test_bucketed_counter_counts_whole_buckets(kind):
    counter = kind(bucket=60, max_window=180)
    for user, ts in [("ann", 10), ("bob", 70), ("ann", 130)]:
        counter.record(user, ts)
    assert [counter.count(179, window) for window in (60, 120, 180)] == [1, 2, 2]
    if kind is BucketedCounter:
        assert [counter.users(179, window) for window in (60, 120, 180)] == [
            {"ann"},
            {"ann", "bob"},
            {"ann", "bob"},
        ]
    for window in (90, 240):
        with pytest.raises(ValueError, match="bad_window"):
            counter.count(179, window)


@pytest.mark.parametrize(("window", "times", "answers"), [*SLIDING, (10, [100, 5], {5: 1})])
def test_sliding_counter_counts_events_in_window(window, times, answers):
    counter = SlidingCounter(window)
    for time in times:
        counter.add(time)
    assert {now: counter.count(now) for now in answers} == answers


def test_a_negative_window_is_refused():
    with pytest.raises(ValueError, match="bad_window"):
        SlidingCounter(-1)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 60))))
def test_sliding_is_right_or_refuses_in_any_order(steps):
    counter, added, latest_query = SlidingCounter(10), [], 0
    for is_query, time in steps:
        if not is_query:
            counter.add(time)
            added.append(time)
            continue
        try:
            assert counter.count(time) == sum(time - 10 <= other <= time for other in added)
        except ValueError:
            assert time < latest_query
        latest_query = max(latest_query, time)


def test_eviction_by_a_query_does_not_reject_later_events():
    counter = BucketedCounter(10, 60)
    counter.record_many(range(50_000), 100)
    memory_bytes = counter._counter.memory_bytes
    assert counter.count(10**9) == 0
    assert counter._counter.memory_bytes < memory_bytes / 50
    with pytest.raises(ValueError, match="horizon"):
        counter.count(100)
    with pytest.raises(ValueError, match="too_old"):
        counter.record("ann", 100)
    counter.record("ann", 110)
    assert counter.count(110, 10) == 1


@pytest.mark.parametrize("user", [None, "", {}, True, 1.5, 2**64, "é" * 513, object()])
def test_a_bad_id_is_refused_at_once(user):
    counter = FixedWindowCounter(10)
    with pytest.raises(ValueError, match="bad_id"):
        counter.record(user, 5)
    counter.record("ann", 1)
    assert counter.count(1) == 1


@pytest.mark.parametrize("time", [None, "5", True, float("nan"), float("inf"), 1e30, datetime(2026, 1, 1)])
def test_a_bad_time_is_refused_at_once(time):
    with pytest.raises(ValueError, match="at"):
        BucketedCounter(1, 10).record("ann", time)
    with pytest.raises(ValueError, match="at"):
        SlidingCounter(10).add(time)


@pytest.mark.parametrize("invalid_value", [True, False, np.True_, None, 2**64, float("nan")])
@pytest.mark.parametrize("extra_count", [0, SMALL_BATCH_EVENTS_MAX // 2, SMALL_BATCH_EVENTS_MAX])
def test_invalid_value_in_a_list_of_numbers_is_refused(invalid_value, extra_count):
    counter, ones = BucketedCounter(10, 60), [1] * extra_count
    refused = f"1 of {3 + extra_count} events were refused, the first at position"
    with pytest.raises(ValueError, match=f"{refused} 1"):
        counter.record_many([1, invalid_value, 2, *ones], [1, 1, 1, *ones])
    with pytest.raises(ValueError, match=f"{refused} 2"):
        counter.record_many([0, 2**64 - 1, 4, *ones], [1, 0.0, invalid_value, *ones])
    assert counter.users(1) == {0, 1, 2, 2**64 - 1}


@pytest.mark.parametrize("length", [3, SMALL_BATCH_EVENTS_MAX, 50_000])
def test_masked_elements_are_refused(length):
    numbers, times = np.arange(length), np.full(length, 5)
    masked_numbers, masked_times = (np.ma.array(column, mask=numbers > 1) for column in (numbers, times))
    distinct, sliding = BucketedCounter(10, 60), SlidingCounter(60)
    refused = f"{length - 2:,} of {length:,} events were refused, the first at position 2"
    for columns in ((masked_numbers, times), (numbers, masked_times)):
        with pytest.raises(ValueError, match=refused):
            distinct.record_many(*columns)
    with pytest.raises(ValueError, match=refused):
        sliding.add_many(masked_times)
    assert (distinct.users(5), sliding.count(5)) == ({0, 1}, 2)


@pytest.mark.parametrize("dtype", ["timedelta64[ns]", "datetime64[ns]"])
@pytest.mark.parametrize("length", [3, 500])
def test_nanoseconds_are_not_read_as_seconds(dtype, length):
    counter, times = SlidingCounter(60), np.full(length, 5, dtype)
    with pytest.raises(ValueError, match=f"{length} of {length} events were refused"):
        counter.add_many(times)
    with pytest.raises(ValueError, match="must be a time"):
        counter.add(times[0])
    with pytest.raises(ValueError, match=r"bad_window.*64"):
        SlidingCounter(times[0])
    assert counter.count(5) == 0


def test_window_is_read_as_the_server_reads_it():
    counter = FixedWindowCounter("5m")
    counter.record("ann", 0)
    assert [counter.count(now) for now in (299, 300)] == [1, 0]
    with pytest.raises(ValueError, match="not 'soon'"):
        FixedWindowCounter("soon")


@pytest.mark.parametrize("small_batch_events_max", [0, SMALL_BATCH_EVENTS_MAX])
def test_uuids_datetimes_and_numpy_values_are_converted(monkeypatch, small_batch_events_max):
    monkeypatch.setattr(
        "footfall_server.embedded.write_buffer.SMALL_BATCH_EVENTS_MAX", small_batch_events_max
    )
    monkeypatch.setattr("footfall_server.embedded.counters.SMALL_BATCH_EVENTS_MAX", small_batch_events_max)
    now, user = datetime(2026, 3, 8, tzinfo=UTC), uuid.uuid4()
    counter = BucketedCounter(timedelta(minutes=1), timedelta(hours=1))
    counter.record(user, now)
    counter.record(np.int64(1), np.float64(now.timestamp()))
    counter.record_many(np.array([1, 2**63 + 5], np.uint64), now)
    counter.record_many(np.array(["2", "3"]), np.full(2, now.timestamp()))
    with pytest.raises(ValueError, match="1 of 3 events were refused, the first at position 1"):
        counter.record_many(iter([str(user), None, 4]), [now] * 3)
    assert counter.users(now, timedelta(minutes=1)) == {str(user), 1, 2**63 + 5, "2", "3", 4}


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 300)), min_size=1, max_size=3)),
    st.booleans(),
)
def test_buffering_changes_no_result(batches, is_fixed):
    def collect_outcomes(record):
        counter, refused = FixedWindowCounter(50) if is_fixed else BucketedCounter(10, 50), []
        for index, batch in enumerate(batches):
            try:
                record(counter, *zip(*batch, strict=True))
            except ValueError as refusal:
                refused.append((index, refusal.code))
        return refused, counter.count(300)

    def record_arrays(counter, users, times):
        counter.record_many(
            np.repeat(users, SMALL_BATCH_EVENTS_MAX + 1), np.repeat(times, SMALL_BATCH_EVENTS_MAX + 1)
        )

    def record_unbuffered(counter, users, times):
        counter.record_many(
            np.repeat(users, SMALL_BATCH_EVENTS_MAX + 1).astype(str),
            np.repeat(times, SMALL_BATCH_EVENTS_MAX + 1),
        )

    one_by_one = collect_outcomes(lambda counter, users, times: counter.record_many(users, times))
    assert collect_outcomes(record_arrays) == collect_outcomes(record_unbuffered) == one_by_one


@pytest.mark.parametrize("kind", [BucketedCounter, SketchCounter])
def test_merge_gives_the_union(kind):
    one, other = kind(60, 600), kind(60, 600)
    one.record_many(["a", "b"], 0)
    other.record("b", 0)
    other.record("c", 0)
    one.merge(other)
    one.merge(one)
    assert (one.count(0), other.count(0)) == (3, 2)
    with pytest.raises(ValueError, match="conflict"):
        one.merge(kind(30, 600))


def test_threads_lose_nothing():
    distinct, fixed, sliding = BucketedCounter(10, 60), FixedWindowCounter(60), SlidingCounter(60)

    def record_users(first):
        for user in range(first, first + 10_000):
            distinct.record(user, 5)
            fixed.record(str(user), 5)
            sliding.add(5)
            if user % 2500 == 0:
                distinct.count(5), fixed.count(5), sliding.count(5)

    threads = [threading.Thread(target=record_users, args=(n * 10_000,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (distinct.count(5), fixed.count(5), sliding.count(5)) == (40_000,) * 3


def test_a_lone_surrogate_does_not_break_the_counter():
    counter = FixedWindowCounter(60)
    with pytest.raises(ValueError, match="bad_id"):
        counter.record("\ud800", 0)
    counter.record("ann", 0)
    assert counter.count(0) == 1
