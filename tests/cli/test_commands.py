import json
import subprocess
import sys

import pytest

from footfall.cli.chart import render_chart
from footfall.cli.output import format_time
from footfall_protocol.commands import COMMANDS
from tests.cli.support import run_footfall
from tests.client.support import ScriptedServer, wait_until
from tests.support.processes import BIN, build_clean_environment
from tests.support.proxy import Proxy, find_unused_address


def split_table(table):
    return [line.split() for line in table.splitlines()]


def test_every_method_has_a_command(footfall):
    listed = {line[0] for line in split_table(footfall("--help").partition("Commands:")[2]) if line}
    methods = {name.replace("_", "-") for name in COMMANDS} - {"hello", "goodbye"}
    assert listed == methods | {"pull", "replay", "load"}


def test_record_then_query_buckets_counter(footfall, name):
    assert ["max_window", "2h"] in split_table(
        footfall("create", name, "--bucket", "1m", "--max-window", "2h")
    )
    assert footfall("record", name, "ann", "bob", "--key", "eu") == "2 accepted\n"
    assert footfall("record", name, stdin=b"\xef\xbb\xbfann\r\n\r\n 042 \r\n42") == "3 accepted\n"
    assert footfall("count", name, "--window", "5m") == "4\n"
    assert footfall("count", name, "--since", "-2h", "--until", "now") == "4\n"
    assert footfall("count", name, "--key", "eu", "--key", "us") == "2\n"
    assert sorted(footfall("users", name).split()) == ["042", "42", "ann", "bob"]
    assert split_table(footfall("top", name)) == [["KEY", "COUNT"], ["eu", "2"]]
    assert [name, "buckets", "5m", "2h", "1m", "wall"] in split_table(footfall("counters"))
    assert ["accepted", "5"] in split_table(footfall("info", name))
    assert ["storage", "memory"] in split_table(footfall("info"))
    answer = json.loads(footfall("--json", "count", name))
    assert (answer["count"], answer["exact"]) == (4, True)
    footfall("drop", name)
    assert name not in footfall("counters", "--json")


def test_add_prints_window_statistics(footfall, name):
    footfall("create", name, "--kind", "events")
    footfall("add", name, "card", "--value", "12.5", "--item", "Oslo", "--at", "-10m")
    rows = json.loads(
        footfall("add", name, "card", "--value", "80", "--item", "Lima", "--windows", "5m,1h", "--json")
    )
    assert [(row["window"], row["sum"], row["changes"]) for row in rows] == [(300, 80, 0), (3600, 92.5, 1)]
    assert split_table(footfall("stats", name, "nobody"))[1] == ["5m", "0", "0", "-", "-", "-", "0", "0"]


def test_leave_and_forget_remove_users(footfall, name):
    footfall("create", name, "--kind", "fixed", "--clock", "event")
    footfall("record", name, "ann", "bob", "cid", "--at", "2026-03-08T12:00:00+01:00")
    assert footfall("last-seen", name, "ann") == "2026-03-08T11:00:00Z\n"
    footfall("leave", name, "ann", "--at", "2026-03-08T11:00:01Z")
    footfall("forget", name, stdin="bob\n")
    assert json.loads(footfall("users", name, "--json")) == ["cid"]
    assert footfall("last_seen", name, "bob") == "not seen\n"


def test_info_prints_history_since_as_a_time(footfall, name):
    footfall("create", name, "--kind", "fixed", "--clock", "event")
    for minute in ("00", "01"):
        footfall("record", name, "ann", "--at", f"2026-03-08T12:{minute}:00Z")
    fields = dict(row for row in split_table(footfall("info", name)) if len(row) == 2)
    assert fields["history_since"].startswith("2026-03-08T12:00:")


def test_range_queries_use_local_days(footfall, client, name):
    footfall("create", name, "--bucket", "1h", "--max-window", "2d", "--clock", "event")
    client.record_many(
        name, ["ann", "ann", "bob", "cid"], at=[1772946000, 1772990000, 1772990000, 1773028800]
    )
    client.flush()
    day = ["--day", "2026-03-08", "--tz", "America/New_York"]
    assert footfall("count", name, *day) == "2\n"
    assert footfall("count", name, "--since", "2026-03-08", "--until", "2026-03-09", *day[2:]) == "2\n"
    assert split_table(footfall("peak", name, *day)) == [["count", "2"], ["at", "2026-03-08T14:00:00-04:00"]]
    assert len(json.loads(footfall("series", name, *day, "--json"))) == 23
    assert len(footfall("series", name, *day, "--table").splitlines()) == 24
    assert "█" in footfall("series", name, *day)
    assert ["window", "2h"] in split_table(footfall("alter", name, "--window", "2h"))


def test_a_narrow_chart_keeps_its_peak():
    lines = render_chart([(n, 1000 if n == 777 else 1) for n in range(5000)], 60, format_time).splitlines()
    assert max(map(len, lines)) <= 60
    assert (lines[0].count("█"), lines[9].count("▁")) == (1, 52)
    assert lines[-1] == "peak 1,000 at 1970-01-01T00:12:57Z"
    assert "█" not in render_chart([(0, 0)], 60, format_time)


def test_ids_stay_text_in_a_terminal(footfall, client, name):
    client.create(name)
    client.record(name, "a\x1b[2J\nb", key="\x9b\u202e")
    client.record(name, b"\xff")
    client.flush()
    assert sorted(footfall("users", name).splitlines()) == [r"\xff", r"a\x1b[2J\nb"]
    assert split_table(footfall("top", name))[1] == [r"\x9b\u202e", "1"]
    assert "a\x1b[2J\nb" in json.loads(footfall("users", name, "--json"))


def test_record_counts_refused_ids(server, client, name):
    client.create(name)
    result = run_footfall(server.address, "record", name, "--json", stdin=f"ann\n{'x' * 2000}\nbob\n")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"accepted": 2, "refused": {"bad_id": 1}})
    assert result.stderr.startswith("Error: bad_id")
    assert "not UTF-8" in run_footfall(server.address, "record", name, stdin="ann".encode("utf-16")).stderr


def test_record_does_not_count_failed_events_as_accepted():
    def answer(method, _):
        return ("internal: failed", None) if method == "record" else (None, {})

    with ScriptedServer(answer) as failing:
        result = run_footfall(failing.address, "record", "c", "ann", "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"accepted": 0, "refused": {"internal": 1}})


def test_record_works_without_access_to_info():
    def answer(method, _):
        return ("unauthorized: send only", None) if method == "info" else (None, {"refused": []})

    with ScriptedServer(answer) as send_only:
        assert run_footfall(send_only.address, "record", "c", "ann").stdout == "1 accepted\n"


def test_record_flushes_on_sigterm(server, client, name):
    client.create(name)
    with Proxy(server.port) as proxy:
        command = [BIN / "footfall", "--server", proxy.address, "record", name]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, bufsize=0, env=build_clean_environment()
        ) as process:
            process.stdin.write(b"ann\n")
            wait_until(lambda: client.count(name) == 1)
            proxy.refusing = True
            proxy.cut()
            connection_count = proxy.connections
            process.stdin.write(b"bob\n")
            wait_until(lambda: proxy.connections > connection_count + 1)  # it retries, so "bob" is buffered
            process.terminate()
            proxy.refusing = False
            process.wait(30)
    assert client.count(name) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["count", "missing"], "no_such_counter"),
        (["record", "missing", "ann"], "no_such_counter"),
        (["count", "c", "--window", "soon"], "not a duration"),
        (["count", "c", "--now", "01/02/2020"], "not a time"),
        (["count", "c", "--now", "2020-01-02T03:00"], "no time zone"),
        (["count", "c", "--now", "2026-11-01T01:30", "--tz", "America/New_York"], "clocks change"),
        (["count", "c", "--day", "today"], "time zone"),
        (["count", "c", "--day", "today", "--tz", "Mars"], "no time zone"),
        (["add", "c", "a", "b", "--windows", "5m"], "exactly one key"),
        (["ping", "--server", "a:b"], "not an address"),
    ],
)
def test_invalid_argument_error_names_cause(server, arguments, cause):
    result = run_footfall(server.address, *arguments)
    assert result.exit_code != 0
    assert cause in result.stderr


def test_unreachable_server_prints_one_line():
    with find_unused_address() as dead:
        command = [BIN / "footfall", "--server", dead, "count", "c"]
        result = subprocess.run(command, capture_output=True, text=True, env=build_clean_environment())
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert dead in line


def test_count_imports_no_large_library(server, client, name):
    client.create(name)
    command = [sys.executable, "-Ximporttime", BIN / "footfall", "--server", server.address, "count", name]
    imports = subprocess.run(
        command, capture_output=True, text=True, check=True, env=build_clean_environment()
    ).stderr
    modules = {line[-1] for line in split_table(imports)}
    assert "click" in modules
    assert not modules & {"numpy", "numba", "duckdb", "anyio", "ssl"}


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (["record", "c", "ann", "--key", "eu", "--key=us"], "--key"),
        (["count", "c", "--window", "5m", "--window", "5m"], "--window"),
        (["replay", "c", __file__, "--time", "time", "--key", "region", "--key", "platform"], "--key"),
        (["--timeout", "1", "--timeout", "2", "ping"], "--timeout"),
        (["--timeout", "1", "ping", "--timeout", "2"], "--timeout"),
        (["--server", "127.0.0.1:1", "ping", "--server", "127.0.0.1:2"], "--server"),
    ],
)
def test_repeated_single_valued_option_is_an_error(server, arguments, flag):
    result = run_footfall(server.address, *arguments)
    assert result.exit_code == 2
    assert f"{flag} takes one value and was given more than once" in result.stderr
