"""Replays files with the command, in this process, and checks the counter."""

import gzip

import pytest

from footfall import Client
from footfall.replay import event_table
from tests.cli.support import run_footfall
from tests.replay.support import T

DAY = 86400
USER_OPTIONS = ("--user", "user", "--time", "time")
PAYMENT_OPTIONS = ("--key", "card", "--time", "time", "--value", "amount")
PAYMENTS = f"card,time,amount,id\nc,{T},5,\nc,{T},5,\nc,{T + 1},7,x\n"


@pytest.fixture
def run_replay(server, name):
    def run(*arguments, exit_code=0):
        result = run_footfall(server.address, "replay", name, *arguments)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def get_totals(client, name):
    def get():
        stats = client.stats(name, "c", windows=[DAY])[DAY]
        return stats.count, stats.sum

    return get


@pytest.mark.parametrize("options", [(), ("--event-id", "id")])
def test_repeated_file_counts_once(run_replay, write_file, get_totals, options):
    path, compressed = write_file(PAYMENTS), write_file(gzip.compress(PAYMENTS.encode()), "log.csv.gz")
    run_replay(path, path, *PAYMENT_OPTIONS, *options)
    run_replay(compressed, *PAYMENT_OPTIONS, *options)
    assert get_totals() == (3, 17)
    other_path = write_file(f"card,time,amount,id\nc,{T},5,\n", "other.csv")
    run_replay(other_path, path, *PAYMENT_OPTIONS, *options)
    assert get_totals() == (4, 22)


@pytest.mark.parametrize("options", [(), ("--event-id", "id")])
@pytest.mark.parametrize("final_newline", ["\n", ""])
def test_appended_file_adds_only_its_new_rows(run_replay, write_file, get_totals, options, final_newline):
    lines = ["card,time,amount,id", f"c,{T},1,x"]
    for row_count in (3, 5, 7):
        lines += [f"c,{T + row_count},5,"] * 2
        path = write_file("\n".join(lines) + final_newline, f"{row_count}.csv")
        run_replay(path, *PAYMENT_OPTIONS, *options)
        assert get_totals() == (row_count, 5 * row_count - 4)


def test_appended_file_is_recognized_after_its_first_rows_expire(run_replay, write_file, get_totals):
    text = f"card,time,amount\nc,{T},1\nc,{T + 5 * DAY},2\n"
    run_replay(write_file(text), *PAYMENT_OPTIONS, "--max-window", "1d")
    run_replay(write_file(f"{text}c,{T + 5 * DAY},4\n"), *PAYMENT_OPTIONS, exit_code=1)  # row 1 is too old
    assert get_totals() == (2, 6)


def test_files_that_only_begin_with_the_same_row_both_count(run_replay, write_file, get_totals):
    for amount in (2, 4):
        run_replay(write_file(f"card,time,amount\nc,{T},1\nc,{T},{amount}\n"), *PAYMENT_OPTIONS)
    assert get_totals() == (4, 8)


def test_interrupted_replay_can_be_repeated(run_replay, write_file, get_totals, monkeypatch):
    path, add_many = write_file(PAYMENTS), Client.add_many

    def add_then_interrupt(client, *arguments, **named):
        add_many(client, *arguments, **named)
        client.flush()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(event_table, "_BATCH_EVENT_COUNT", 1)
        patch.setattr(Client, "add_many", add_then_interrupt)
        run_replay(path, *PAYMENT_OPTIONS, exit_code=1)
    assert get_totals() == (1, 5)
    run_replay(path, *PAYMENT_OPTIONS)
    assert get_totals() == (3, 17)


@pytest.mark.parametrize("last_time", ["00:06", "23:00"])
def test_daily_files_keep_earlier_days(run_replay, write_file, client, name, last_time):
    days = ["2024-05-01", "2024-05-02", "2024-05-03"]
    for day in days:
        run_replay(write_file(f"user,time\nann,{day} 00:05\nbob,{day} {last_time}\n"), *USER_OPTIONS)
    assert [client.count(name, day=day, tz="UTC") for day in days] == [2, 2, 2]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [((), "a new counter with a --max-window"), (("--kind", "events"), "`footfall alter`")],
)
def test_replay_does_not_expire_stored_events_by_default(
    run_replay, write_file, client, name, options, remedy
):
    run_replay(write_file(f"user,time\nann,{T}\nann,{T + DAY}\n"), *USER_OPTIONS, *options)
    later = write_file(f"user,time\nbob,{T + 20 * DAY}\nbob,{T + 40 * DAY}\n")
    error = run_replay(later, *USER_OPTIONS, exit_code=1).stderr
    assert remedy in error
    assert "to let them expire, pass --max-window 31d" in error
    assert client.info(name)["accepted"] == 2
    run_replay(later, *USER_OPTIONS, "--max-window", "31d")
    assert client.info(name)["accepted"] == 4


def test_zero_timestamp_is_reported_and_does_not_affect_settings(run_replay, write_file, client, name):
    path = write_file(
        "user,time\nann,2024-05-01T09:00:00Z\nbob,2024-05-01T09:01:00Z\ncid,1970-01-01T00:00:00Z\n"
    )
    assert "line 4: '1970-01-01T00:00:00Z'" in run_replay(path, *USER_OPTIONS, exit_code=1).stderr
    assert client.count(name, day="2024-05-01", tz="UTC") == 2


def test_point_as_thousands_separator_requires_decimal_option(run_replay, write_file, get_totals):
    path = write_file(f"card,time,amount\nc,{T},25.000\nc,{T},150.000\nc,{T},500\n")
    error = run_replay(path, *PAYMENT_OPTIONS, exit_code=1).stderr
    assert "line 2: '25.000' is ambiguous" in error
    assert "--decimal" in error
    run_replay(path, *PAYMENT_OPTIONS, "--decimal", ",")
    assert get_totals() == (3, 175_500)


def test_repeated_time_option_joins_columns(run_replay, write_file):
    path = write_file("user,date,time\nann,2024-05-01,09:00:00\nbob,2024-05-01,17:30:00\n")
    output = run_replay(path, "--user", "user", "--time", "date", "--time", "time").stdout
    assert "from 2024-05-01T09:00:00Z to 2024-05-01T17:30:00Z" in output


def test_replay_and_count_agree_on_the_local_day(run_replay, write_file, server, name):
    zone = ("--tz", "America/Winnipeg")
    run_replay(write_file("user,time\nann,2026-12-15 00:30\nbob,2026-12-15 23:30\n"), *USER_OPTIONS, *zone)
    assert run_footfall(server.address, "count", name, "--day", "2026-12-15", *zone).stdout == "2\n"


def test_long_gap_in_a_file_moves_a_fixed_counter(run_replay, write_file, client, name):
    rows = [f"{period}-{user},{T + period * 40 * DAY + user}\n" for period in range(3) for user in range(5)]
    run_replay(write_file("user,time\n" + "".join(rows)), *USER_OPTIONS, "--kind", "fixed")
    assert (client.info(name)["accepted"], client.count(name)) == (15, 5)
