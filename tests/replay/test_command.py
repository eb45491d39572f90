import json
import os
import pty
import signal
import subprocess

import pytest

from tests.replay.support import T
from tests.support.processes import BIN, ServerProcess, build_clean_environment

DAY = 86400
COLUMNS = ("--user", "user", "--time", "time")


def build_command(address, *arguments):
    return [BIN / "footfall", "--server", address, "replay", *map(str, arguments)]


@pytest.fixture
def run_replay(server, name):
    def run(*arguments, status=0, address=server.address):
        process_result = subprocess.run(
            build_command(address, name, *arguments),
            capture_output=True,
            text=True,
            env=build_clean_environment(),
        )
        assert process_result.returncode == status, process_result.stderr
        assert "Traceback" not in process_result.stderr
        return process_result

    return run


def test_new_counter_covers_all_files(run_replay, write_file, client, name):
    late = write_file(f"user,time,room\n042,{T + 2 * DAY},a\n42,{T + 2 * DAY},\n", "late.csv")
    early = write_file(json.dumps({"user": 42, "time": T, "room": "b"}), "early.jsonl")
    process_result = run_replay(late, early, *COLUMNS, "--key", "room")
    assert f"Created {name!r}: kind buckets, clock event, bucket 5m, max_window 31d." in process_result.stderr
    assert process_result.stdout.startswith(f"Loaded 3 events into {name!r}")
    assert set(client.users(name, window=7 * DAY)) == {"042", "42"}
    assert [client.count(name, window=7 * DAY, key=room) for room in "ab"] == [1, 1]


def test_many_batches_reach_a_fixed_counter_in_order(run_replay, write_file, client, name):
    rows = 150_000
    path = write_file("user,time\n" + "".join(f"{user},{T + rows - user}\n" for user in range(rows)))
    process_result = run_replay(path, *COLUMNS, "--kind", "fixed", "--window", "1d", "--json")
    summary = {"accepted": rows, "refused": [], "first": T + 1, "last": T + rows, "created": True}
    assert json.loads(process_result.stdout) == summary
    assert client.count(name) == DAY


def test_values_make_an_events_counter_and_event_ids_make_it_repeatable(run_replay, write_file, client, name):
    path = write_file(
        f"id;user;time;sum;city\n1;c;{T};1,5;Oslo\n2;c;{T};;Lima\n3;c;{T};2;Oslo\n4;c;{T - 1};1;\n"
    )
    for _ in range(2):
        run_replay(path, *COLUMNS, "--value", "sum", "--item", "city", "--event-id", "id")
    stats = client.stats(name, "c", windows=[60])[60]
    assert (stats.count, stats.sum, stats.distinct, stats.changes) == (4, 4.5, 2, 2)


def test_report_includes_local_and_server_rejections(run_replay, write_file, client, name):
    path = write_file(f"user,time\nann,{T}\n\x1b[2J,2200-01-01\nbob,never\n\x1b[2J,2200-01-01\n")
    process_result = run_replay(path, *COLUMNS, status=1)
    assert f"{path} line 4: 'never'" in process_result.stderr
    assert "2 refused: in_future" in process_result.stderr
    assert f"{path} line 3: '\\x1b[2J'\n  {path} line 5" in process_result.stderr
    assert (client.count(name), client.info(name)["max_window"]) == (1, 6 * DAY)


def test_old_rows_for_wall_clock_counter_suggest_new_counter(run_replay, write_file, client, name):
    client.create(name)
    process_result = run_replay(write_file(f"user,time\nann,{T}\n"), *COLUMNS, status=1)
    assert "1 refused: too_old" in process_result.stderr
    assert "name a new counter" in process_result.stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--bucket", "1h"), 1, "other settings (bucket 10s)"),
        (("--value", "time"), 2, "need an events counter"),
    ],
)
def test_options_must_match_existing_counter(run_replay, write_file, client, name, options, status, message):
    client.create(name, clock="event")
    path = write_file(f"user,time\nann,{T}\n")
    assert message in run_replay(path, *COLUMNS, *options, status=status).stderr
    assert client.info(name)["accepted"] == 0


@pytest.mark.parametrize(
    ("second", "options", "status", "message"),
    [
        ("user,time\nann,01/02/2020\n", (), 1, "--time-format"),
        ("who,time\n", (), 1, "no column 'user'"),
        ("", ("--bucket", "0"), 1, "bucket"),
        ("", ("--tz", "Mars"), 1, "no time zone 'Mars'"),
        ("", ("--encoding", "hex"), 2, "'hex' is unknown"),
        ("", ("--time-format", "%Y/%m"), 1, "no events to load"),
    ],
)
def test_an_error_in_any_file_changes_nothing(
    run_replay, write_file, client, name, second, options, status, message
):
    paths = write_file(f"user,time\nann,{T}\n", "good.csv"), write_file(second)
    assert message in run_replay(*paths, *COLUMNS, *options, status=status).stderr
    assert name not in [counter["name"] for counter in client.counters()]


def test_a_full_server_stops_the_replay(run_replay, write_file):
    path = write_file("user,time\n" + "".join(f"{user:0200},{T}\n" for user in range(200_000)))
    with ServerProcess("--memory-bytes-max", 8 * 2**20) as small:
        process_result = run_replay(path, *COLUMNS, status=1, address=small.address)
    assert "out_of_memory" in process_result.stderr
    assert "of 200,000 events unsent" in process_result.stderr


def test_temporary_directory_is_removed_on_sigterm(server, name, tmp_path):
    pipe, directory = tmp_path / "pipe", tmp_path / "scratch"
    os.mkfifo(pipe)
    directory.mkdir()
    environment = build_clean_environment(TMPDIR=str(directory))
    with subprocess.Popen(build_command(server.address, name, pipe, *COLUMNS), env=environment) as process:
        with pipe.open("w"):  # returns once the command has opened the other end
            assert list(directory.iterdir())
            process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 1
    assert list(directory.iterdir()) == []


def test_progress_is_shown_on_a_terminal(server, name, write_file):
    command = build_command(server.address, name, write_file(f"user,time\nann,{T}\n"), *COLUMNS)
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        subprocess.run(command, stderr=stderr, env=build_clean_environment(), check=True)
        output = b""
        while b"100%" not in output:
            output += screen.read(4096)
    assert all(stage in output for stage in (b"(1 of 1)", b"Sorting", b"Sending"))


def test_edit_log_fills_a_fixed_counter(run_replay, real_logs, client, name):
    run_replay(real_logs / "wikipedia_edits.csv", *COLUMNS, "--kind", "fixed", "--window", 300)
    assert client.count(name) == 72


def test_edit_log_counts_users_by_channel(run_replay, real_logs, client, name):
    settings = ("--bucket", 60, "--max-window", DAY)
    run_replay(real_logs / "wikipedia_edits.csv", *COLUMNS, "--key", "channel", *settings)

    def count_by_window(key):
        return [client.count(name, window=window, key=key) for window in (300, 3600, DAY)]

    assert count_by_window(None) == [72, 631, 10531]
    assert count_by_window("#en.wikipedia") == [35, 318, 4343]
    assert count_by_window(["#en.wikipedia", "#de.wikipedia"]) == [39, 355, 5213]
    assert client.count(name, window=3600, now=1442059199) == 799


def test_edit_log_gives_stats_by_channel(run_replay, real_logs, client, name):
    run_replay(
        real_logs / "wikipedia_edits.csv", *COLUMNS, "--key", "channel", "--value", "delta", "--item", "user"
    )
    stats = client.stats(name, "#en.wikipedia", windows=[3600])[3600]
    assert (stats.count, stats.sum, stats.min, stats.max, stats.distinct) == (528, 97607, -482, 8620, 318)


def test_ratings_log_counts_users(run_replay, real_logs, client, name):
    run_replay(real_logs / "movie_ratings.tsv", "--user", "user", "--time", "ts", "--bucket", "1d")
    assert [client.count(name, window=days * DAY) for days in (1, 7, 30, 365)] == [624, 2735, 6014, 16554]


def test_payments_log_sums_values(run_replay, real_logs, client, name):
    columns = ("--user", "user", "--time", "timestamp", "--value", "amount", "--item", "booth")
    run_replay(real_logs / "festival_payments.csv", *columns)
    stats = client.stats(name, "user#284", windows=[7 * DAY])[7 * DAY]
    assert (stats.count, stats.sum, stats.distinct) == (11, 4295020294, 5)
