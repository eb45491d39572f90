"""Velocity limits, tags, calendar periods and cohorts on the command line."""

import json
import shlex

import pytest

from tests.cli.support import run_footfall

TOKYO = "--tz Asia/Tokyo"


@pytest.fixture
def run_line(footfall):
    """Runs a command line that must succeed, and returns its output as rows of words."""
    return lambda line: [row.split() for row in footfall(*shlex.split(line)).splitlines()]


def test_check_declines_until_the_event_is_retracted(server, run_line):
    def check(event_id, *options):
        limit = ("--limit", "1m,count=1,key=a,b")
        event = ("--at", 1_700_000_000, "--value", 5, "--event-id", event_id)
        return run_footfall(server.address, "check", "velocity", "a,b", "ip", *limit, *event, *options)

    run_line("create velocity --kind events --clock event")
    allowed = check("p1", "--item", "shop", "--item", 1234567)
    assert (allowed.exit_code, allowed.stdout) == (0, "allowed\n")
    declined = check("p2", "--windows", "1m")
    assert declined.exit_code == 3
    assert declined.stdout.splitlines()[1] == "a,b would exceed: window 1m, count 1"
    assert json.loads(check("p2", "--json").stdout)["exceeded"] == [[0, 0]]
    assert run_line(f"events velocity ip {TOKYO}")[1:] == [
        ["2023-11-15T07:13:20+09:00", "5", "1234567", "p1"]
    ]
    assert run_line("retract velocity a,b ip p1") == [["removed", "2"]]
    assert check("p2").exit_code == 0


def test_calendar_queries_use_local_days(run_line):
    run_line("create cohorts --bucket 1h --max-window 90d --clock event")
    for day, users in (("01", "ann bob cid dan"), ("02", "ann eve"), ("03", "ann bob eve"), ("04", "ann")):
        run_line(f"record cohorts {users} --at 2026-12-{day}T00:30+09:00")
    days = f"--step day --since 2026-12-01 --until 2026-12-04 {TOKYO}"
    assert run_line(f"series cohorts {days} --table")[1:] == [
        ["2026-12-01", "4"],
        ["2026-12-02", "2"],
        ["2026-12-03", "3"],
    ]
    assert run_line(f"series cohorts {days}")[-1] == ["peak", "4", "at", "2026-12-01"]
    assert run_line(f"retention cohorts {days}") == [
        ["COHORT", "SIZE", "+1", "+2"],
        ["2026-12-01", "4", "25.0%", "50.0%"],
        ["2026-12-02", "1", "100.0%"],
        ["2026-12-03", "0"],
    ]
    selections = "--also-in '--day 2026-12-01' --not-in '--day 2026-12-02'"
    assert run_line(f"users cohorts --day 2026-12-03 {selections} {TOKYO}") == [["bob"]]
    assert run_line(f"count cohorts --week 2026-W49 {TOKYO}") == [["5"]]


def test_tags_select_users_and_survive_a_merge(server, footfall, run_line, tmp_path):
    run_line("create presence --kind fixed --history 1d --metric-tags region,platform")
    run_line("record presence ann bob --tag region=eu --tag platform=pc")
    run_line("record presence cid --tag region=us --tag platform=pc")
    assert run_line("count presence --where region=eu --where region=us --where platform=pc") == [["3"]]
    assert run_line("top presence --by region") == [["REGION", "COUNT"], ["eu", "2"], ["us", "1"]]
    assert run_line("top presence --by region --by platform")[1] == ["eu", "pc", "2"]
    run_line("leave presence bob --tag region=eu")
    assert run_line("online presence ann bob")[1:] == [["ann", "yes"], ["bob", "no"]]
    assert ["metric_tags", "none"] in run_line("alter presence --metric-tags ''")
    (tmp_path / "export").write_bytes(run_footfall(server.address, "export", "presence").stdout_bytes)
    run_line("create presence-copy --kind fixed")
    footfall("merge", "presence-copy", tmp_path / "export")
    assert run_line("users presence-copy --where region=us") == [["cid"]]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("check velocity a --limit 1m", "is not a limit"),
        ("check velocity a --limit 1m,count=1,count=2", "is not a limit"),
        ("check velocity a --value 1 --value 2", "--value takes one value"),
        ("check velocity a --item 1 --item 2", "once for each key"),
        ("check tx", "KEYS"),
        ("record c ann --tag region", "is not NAME=VALUE"),
        ("record c ann --tag a=1 --tag a=2", "more than once"),
        ("count c --also-in 7d", "Write options of count"),
        ("count c --also-in '--window 1d --window 2d'", "--window takes one value"),
    ],
)
def test_usage_error_exits_with_2_and_names_cause(server, line, expected_message):
    result = run_footfall(server.address, *shlex.split(line))
    assert (result.exit_code, expected_message in result.stderr) == (2, True), result.output
