import json

import duckdb
import pytest

from footfall.replay.errors import ReplayError
from tests.replay.support import T, parse_files

SESSION_COLUMNS = {"user": "session", "time": "events.ts", "key": "events.type"}


@pytest.fixture
def write_records(write_file):
    return lambda *records: write_file("".join(json.dumps(record) + "\n" for record in records))


def test_dotted_path_selects_nested_field(write_records):
    path = write_records(
        {"properties": {"time": T, "$id": "ann"}}, {"properties": {"time": T}}, {"properties": 1}
    )
    result = parse_files(path, columns={"user": "properties.$id", "time": "Properties.Time"})
    assert (result["user"], result["time"], result.rejected_count) == (["ann"], [T], 1)


def test_key_with_a_dot_is_a_name(write_records):
    path = write_records({"user.id": "ann", "user": {"id": "bob"}, "time": T})
    assert parse_files(path, columns={"user": "user.id", "time": "time"})["user"] == ["ann"]


def test_list_yields_one_event_per_element(write_records):
    path = write_records(
        {"session": 1, "events": [{"ts": T, "type": "click"}, {"ts": T + 2}, {"ts": T + 2, "type": "cart"}]},
        {"session": 2, "events": []},
        {"session": 3, "events": {"ts": T + 1, "type": "click"}},
        {"session": 4, "events": [{"ts": "soon"}]},
        {"session": 5},
    )
    result = parse_files(path, columns=SESSION_COLUMNS)
    assert (result["user"], result["key"]) == ([1, 3, 1, 1], ["click", "click", None, "cart"])
    assert result.report.replace(f"{path} ", "").splitlines()[1::2] == ["  line 5", "  line 4: 'soon'"]


def test_empty_list_keeps_an_event_whose_time_is_outside_it(write_records):
    path = write_records(*({"user": "ann", "time": T, "items": items} for items in ([], [{"sku": "a"}])))
    result = parse_files(path, columns={"user": "user", "time": "time", "key": "items.sku"})
    assert result["key"] == [None, "a"]


def test_lists_nest_inside_a_wrapper_object(write_file):
    sessions = [{"id": "a", "hits": [{"ts": T}, {"ts": T + 2}]}, {"id": "b", "hits": [{"ts": T + 1}]}]
    path = write_file(json.dumps({"data": sessions}, indent=2))
    assert parse_files(path, columns={"user": "data.id", "time": "data.hits.ts"})["user"] == ["a", "b", "a"]


def test_separate_lists_are_an_error(write_records):
    path = write_records({"users": [{"id": 1}], "events": [{"ts": T}]})
    with pytest.raises(ReplayError, match="two separate lists, 'events' and 'users'"):
        parse_files(path, columns={"user": "users.id", "time": "events.ts"})


def test_unknown_column_error_lists_nested_paths(write_records):
    with pytest.raises(ReplayError, match=r"no column 'user'.*'properties\.id'"):
        parse_files(write_records({"properties": {"id": 1}}))


def test_parquet_structs_and_lists_use_the_same_paths(tmp_path):
    events = """[{'ts': TIMESTAMP '2023-11-14 22:13:20', 'type': 'a'},
        {'ts': TIMESTAMP '2023-11-14 22:13:21', 'type': NULL}]"""
    duckdb.connect().sql(f"SELECT 7 AS session, {events} AS events").write_parquet(str(tmp_path / "log"))
    result = parse_files(tmp_path / "log", columns=SESSION_COLUMNS)
    assert result.columns == {"user": [7, 7], "time": [T, T + 1], "key": ["a", None]}
