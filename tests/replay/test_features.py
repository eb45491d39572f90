"""`footfall replay --features` and `--tag`."""

import csv
import json
import random
from dataclasses import asdict
from datetime import UTC, datetime

import duckdb
import pytest

from footfall.replay import features, stats_requests
from tests.cli.support import run_footfall
from tests.replay.support import T

WINDOWS = ["1m", "1d"]
COLUMNS = ("--key", "card", "--time", "time", "--value", "amount", "--item", "shop")


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def assert_equal_to_live(client, counter, rows, events):
    """`events` has the arguments of `add` for each of `rows`."""
    client.create(counter, kind="events", clock="event", max_window="365d")
    with client.pipeline() as pipeline:
        results = {
            index: pipeline.add(counter, **events[index], windows=WINDOWS)
            for index in sorted(range(len(events)), key=lambda index: events[index]["at"])
        }
    assert len(rows) == len(events)
    for index, row in enumerate(rows):
        expected = {
            f"{name}_{window}": value
            for window, stats in results[index].result().items()
            for name, value in asdict(stats).items()
            if name != "window"
        }
        assert {name: None if row[name] in ("", None) else float(row[name]) for name in expected} == expected


@pytest.mark.parametrize(("suffix", "card_prefix"), [("csv", "kort-æ"), ("parquet", "")])
def test_features_equal_live_add(server, client, write_file, tmp_path, monkeypatch, suffix, card_prefix):
    monkeypatch.setattr(features, "_BATCH_STATS_COUNT", 1000)
    monkeypatch.setattr(stats_requests, "is_reply", None)  # only the decoder for refusals calls it
    rng = random.Random(1)
    events = [
        {
            "key": f"{card_prefix}{rng.randrange(3)}",
            "at": T + rng.randrange(300) / 2 + rng.choice([0, 0, 40 * 86400]),
            "value": rng.choice([None, -3, 0.1, 19.99, 1e6]),
            "item": rng.choice([None, "a", "b", "c" * 300]),
        }
        for _ in range(2000)
    ]
    lines = [
        ",".join(str("" if value is None else value) for value in (index, *event.values()))
        for index, event in enumerate(events)
    ]
    header = "label,card,time,amount,shop"
    paths = [
        write_file("\n".join([header, *part]), f"{len(part)}.csv") for part in (lines[:700], lines[700:])
    ]
    output = tmp_path / f"out.{suffix}"
    options = ("--features", output, "--windows", ",".join(WINDOWS))
    result = run_footfall(server.address, "replay", f"features-{suffix}", *paths, *COLUMNS, *options)
    assert result.exit_code == 0, result.output
    if suffix == "csv":
        rows = read_rows(output)
    else:
        table = duckdb.read_parquet(str(output))
        rows = [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    assert [row["label"] for row in rows] == list(map(str, range(2000)))
    assert_equal_to_live(client, f"live-{suffix}", rows, events)
    repeated = run_footfall(server.address, "replay", f"features-{suffix}", *paths, *COLUMNS, *options)
    assert (repeated.exit_code, "name a new counter" in repeated.stderr) == (1, True)


def test_features_of_festival_payments_equal_live_add(server, client, real_logs, tmp_path):
    path, output = real_logs / "festival_payments.csv", tmp_path / "out.csv"
    columns = ("--key", "user", "--time", "timestamp", "--value", "amount", "--item", "booth")
    options = ("--features", output, "--windows", ",".join(WINDOWS))
    result = run_footfall(server.address, "replay", "festival", path, *columns, *options)
    assert result.exit_code == 0, result.output
    events = [
        {
            "key": row["user"],
            "at": datetime.strptime(row["timestamp"], "%m/%d/%Y %H:%M:%S").replace(tzinfo=UTC),
            "value": float(row["amount"]),
            "item": row["booth"],
        }
        for row in read_rows(path)
    ]
    assert len(events) == 2900
    assert_equal_to_live(client, "festival-live", read_rows(output), events)


def test_refused_rows_have_no_statistics_and_formulas_stay_text(server, write_file, tmp_path):
    path = write_file(
        f"card,time,amount,shop,=note,count_1m,\n1,{T},-5,=1+1,@x,a,\n,,,,,,\n1,soon,2,-A1,,b,\n"
        f"1,{T + 1},3,x,,c,\n1,{T + 2},3,x,,d,\n"
    )
    output = tmp_path / "out.csv"
    options = ("--features", output, "--windows", "1m", "--max-events", 2)
    result = run_footfall(server.address, "replay", "refusals", path, *COLUMNS, *options)
    assert result.exit_code == 1
    assert "line 4" in result.stderr
    assert "line 6" in result.stderr
    assert [
        (row["amount"], row["shop"], row["'=note"], row["count_1m_6"], row["count_1m"])
        for row in read_rows(output)
    ] == [
        ("-5", "'=1+1", "'@x", "a", "1"),
        ("2", "'-A1", "", "b", ""),
        ("3", "x", "", "c", "2"),
        ("3", "x", "", "d", ""),
    ]


def test_features_of_json_have_the_named_columns(server, write_file, tmp_path):
    path = write_file(json.dumps({"card": 1, "at": [{"time": T}] * 2}))
    output = tmp_path / "out.csv"
    options = ("--key", "card", "--time", "at.time", "--features", output, "--windows", "400d")
    assert run_footfall(server.address, "replay", "nested-features", path, *options).exit_code == 0
    assert [(row["card"], row["count_400d"]) for row in read_rows(output)] == [("1", "1"), ("1", "2")]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--windows 1h", "go together"),
        ("--features out.txt --windows 1h", "must end in .csv or .parquet"),
        ("--features missing/out.csv --windows 1h", "is missing"),
        ("--features log.csv --windows 1h", "names an input file"),
        ("--features out.csv --windows 1h --kind buckets", "needs an events counter"),
        ("--tag shop", "not both"),
    ],
)
def test_invalid_options_are_usage_errors(server, write_file, monkeypatch, options, expected_message):
    monkeypatch.chdir(write_file(f"card,time,amount,shop\n1,{T},2,a\n").parent)
    result = run_footfall(server.address, "replay", "unused", "log.csv", *COLUMNS, *options.split())
    assert (result.exit_code, expected_message in result.stderr) == (2, True), result.output


def test_tag_columns_become_tags(server, client, write_file):
    path = write_file(f"user,time,region,room\nann,{T},eu,1\nbob,{T},eu,\ncid,{T},us,1\ndan,{T},,\n")
    options = ("--user", "user", "--time", "time", "--tag", "region", "--tag", "room")
    assert run_footfall(server.address, "replay", "tagged", path, *options).exit_code == 0
    assert client.count("tagged") == 4
    assert client.top("tagged", by="region") == [("eu", 2), ("us", 1)]
    assert set(client.users("tagged", where={"room": 1})) == {"ann", "cid"}
