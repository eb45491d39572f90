import bz2
import gzip
import io
import json
import lzma
import tempfile
import zipfile
from compression import zstd

import duckdb
import pytest

from footfall.replay import database
from footfall.replay.errors import ReplayError
from tests.replay.support import USER_AND_TIME, T, parse_files

CLEAN = f"user,time\n042,{T + 1}\nZoë,{T}\n42,{T + 2}\n"
RECORDS = [{"user": "042", "time": T + 1}, {"user": "Zoë", "time": T}, {"user": 42, "time": T + 2}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def create_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for member_name, content in members.items():
            archive.writestr(member_name, content)
    return buffer.getvalue()


FILE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "title": "Logins, by user, in November\n\n" + CLEAN,
    "quoted title": '"Logins\nin November",\n' + CLEAN,
    "title with a stray quote": 'The 5" screen\n' + CLEAN,
    "title that starts with a quoted word": '"Acme" report\n' + CLEAN,
    "title with an unclosed quote": '"Acme report\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "header case": CLEAN.replace("user,time", "User ,TIME"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace("042", '"042"').replace("user", '"user"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "zip": create_zip(log=CLEAN),
    "indented json objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "json lines": LINES,
    "json lines, untidy": "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace("user", "USER"),
    "json lines, gzip": gzip.compress(LINES.encode()),
    "json array": json.dumps(RECORDS, indent=2),
}


def write_parquet(path, query):
    duckdb.connect().sql(query).write_parquet(str(path))
    return path


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_a_file_reads_the_same_however_it_was_saved(write_file, variant):
    result = parse_files(write_file(FILE_VARIANTS[variant], "log"))
    assert (result["user"], result["time"], result.report) == (["Zoë", "042", "42"], [T, T + 1, T + 2], "")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(write_file, encoding):
    path = write_file(CLEAN.encode(encoding))
    with pytest.raises(ReplayError, match="--encoding"):
        parse_files(path)
    assert parse_files(path, encoding=encoding)["user"] == ["Zoë", "042", "42"]


def test_file_name_extension_is_ignored(write_file):
    assert len(parse_files(write_file(CLEAN, "log.csv.gz"))["user"]) == 3


def test_zip_input_is_not_modified_and_needs_one_member(write_file):
    path = write_file(FILE_VARIANTS["zip"])
    assert len(parse_files(path)["user"]) == 3
    assert path.read_bytes() == FILE_VARIANTS["zip"]
    with pytest.raises(ReplayError, match="ZIP archive of 2 files; extract it"):
        parse_files(write_file(create_zip(first=CLEAN, second=CLEAN)))


@pytest.mark.parametrize("variant", ["gzip", "bzip2", "xz", "zstd", "zip"])
def test_corrupt_compressed_file_is_an_error(write_file, variant):
    content = FILE_VARIANTS[variant]
    for corrupt in (content[:-12], content[:10] + b"\xff" * 30 + content[40:]):
        with pytest.raises(ReplayError, match=r"cannot read .*log\.csv"):
            parse_files(write_file(corrupt))


def test_a_damaged_parquet_file_is_an_error(write_file):
    with pytest.raises(ReplayError, match=r"cannot read .*log\.parquet"):
        parse_files(write_file(b"PAR1" + bytes(40), "log.parquet"))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet_keeps_its_types(tmp_path, write_file, compress):
    path = write_parquet(
        tmp_path / "plain",
        """SELECT 42.0::DOUBLE AS "User", TIMESTAMPTZ '2023-11-14 23:13:20.25+01' AS time,
        1.234 AS amount, 'eu'::BLOB AS region""",
    )
    columns = USER_AND_TIME | {"value": "amount", "key": "region"}
    result = parse_files(
        write_file(compress(path.read_bytes())), columns=columns, zone="Asia/Seoul", decimal=","
    )
    assert result.columns == {"user": [42], "time": [T + 0.25], "value": [1.234], "key": ["eu"]}


def test_file_and_column_names_are_not_interpreted(write_file):
    write_file(f"user,time\nother,{T}\n", "it's 1.csv")
    column = """a'b"c/~$.*); DROP TABLE rows; --"""
    quoted = column.replace('"', '""')
    for text in (f'"{quoted}",time\nann,{T}\n', json.dumps({column: "ann", "time": T})):
        path = write_file(text, "it's [1]*.csv")
        assert parse_files(path, columns={"user": column, "time": "time"})["user"] == ["ann"]


def test_unknown_column_error_lists_the_header(write_file):
    with pytest.raises(ReplayError, match="no column 'user' for --user; its columns are: 'who', 'time'"):
        parse_files(write_file(f"Report\nwho;time\nann;{T}\n"))


def test_duplicate_column_name_is_an_error(write_file):
    with pytest.raises(ReplayError, match="more than one column 'user'"):
        parse_files(write_file(f"User,USER,time\na,b,{T}\n"))
    assert parse_files(write_file(f"User,user,time\na,b,{T}\n"))["user"] == ["b"]


def test_a_json_field_may_first_appear_late(write_file):
    lines = [{"user": "ann", "time": T}] * 1500 + [{"user": "bob", "time": T, "room": "r"}]
    result = parse_files(
        write_file("\n".join(map(json.dumps, lines))), columns=USER_AND_TIME | {"key": "room"}
    )
    assert result["key"] == [None] * 1500 + ["r"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["42", "-7", "0"], [42, -7, 0]),
        *(
            (["1", text_id], ["1", text_id])
            for text_id in ["042", "+1", "1.5", "1e3", "0x10", "-0", "9007199254740993"]
        ),
    ],
)
def test_ids_are_integers_only_if_all_are_canonical(write_file, ids, expected):
    path = write_file("user,time\n" + "".join(f"{user},{T}\n" for user in ids))
    assert parse_files(path)["user"] == expected


def test_rejected_rows_are_reported_with_line_numbers(write_file):
    path = write_file(
        f"Title\nuser,time\n\nann,{T}\n,{T}\nbob,soon\nb,o,b\n"
        f"1.23E+15,{T}\ncut\n{'x' * 1025},{T}\ncid,\n,{T}\n"
    )
    result = parse_files(path)
    assert (result["user"], result.rejected_count) == (["ann"], 8)
    assert result.report.replace(f"{path} ", "").splitlines() == [
        "2 refused: the row does not have the table's columns, or has a stray quote mark",
        "  line 7: 'b,o,b'",
        "  line 9: 'cut'",
        "1 refused: the time is missing",
        "  line 11",
        "2 refused: the user is missing",
        "  line 5",
        "  line 12",
        "1 refused: the time cannot be parsed; pass its format with --time-format",
        "  line 6: 'soon'",
        "1 refused: a spreadsheet has rounded the user; export the column as text",
        "  line 8: '1.23E+15'",
        "1 refused: the user is over 1,024 bytes",
        f"  line 10: '{'x' * 80}'",
    ]


def test_rejected_rows_do_not_affect_id_type(write_file):
    result = parse_files(write_file(f"user,time\n1,{T}\n2,soon\n"))
    assert (result["user"], result.rejected_count) == ([1], 1)


def test_malformed_row_is_rejected_despite_valid_requested_cells(write_file):
    result = parse_files(write_file(f"user,time,a,b\nann,{T},1,2\nbob,{T},1,2,3\ncid,{T},1\n"))
    assert (result["user"], result.rejected_count) == (["ann"], 2)


def test_unclosed_quote_is_an_error(write_file):
    with pytest.raises(ReplayError, match=r"line 3: .*opens a quote"):
        parse_files(write_file(f'user,time\nann,{T}\n"bob,{T}\ncid,{T}\n'))


def test_a_file_that_is_not_a_table_stops_the_load(write_file):
    with pytest.raises(ReplayError, match="line 2: 'a,b,c' and at least 9,999 more"):
        parse_files(write_file("user,time\n" + "a,b,c\n" * 20_000))


def test_json_lines_that_make_no_event_are_refused(write_file):
    users = ["true", "1.5", "[1]", '{"a": 1}', "1e30", "null", '""', "7.0", '"true"']
    result = parse_files(
        write_file("".join(f'{{"user": {user}, "time": {T}}}\n' for user in users) + '\n[1]\n{"user": "cu')
    )
    assert (result["user"], result.rejected_count) == (["7", "true"], 9)
    assert "5 refused: the user is neither text nor an exact integer" in result.report
    assert "2 refused: the line is not a JSON object" in result.report
    assert "log.csv line 12" in result.report


def test_a_json_field_that_changes_its_letter_case_is_not_taken_for_absent(write_file):
    columns = {"user": "user", "time": "time", "key": "room"}
    fields = ['"room": "a"', '"Room": "b"', '"room": null', '"other": 1']
    result = parse_files(
        write_file("".join(f'{{"user": "u", "time": {T}, {field}}}\n' for field in fields)), columns=columns
    )
    assert (result["key"], result.rejected_count) == (["a", None, None], 1)
    assert "another letter case" in result.report


def test_json_lines_may_begin_with_something_else(write_file):
    result = parse_files(write_file("# logins\n" + LINES))
    assert (len(result["user"]), result.rejected_count) == (3, 1)


def test_equal_times_keep_the_order_of_files_and_rows_when_the_sort_spills(write_file, monkeypatch):
    monkeypatch.setattr(database, "MEMORY_LIMIT", "80MB")
    rows = [(f"{number:0150}", T + number * 7919 % 50) for number in range(300_000)]
    halves = {"b": rows[:250_000], "a": rows[250_000:]}
    paths = [
        write_file("user,time\n" + "".join(f"{user},{time}\n" for user, time in half), name)
        for name, half in halves.items()
    ]
    result = parse_files(*paths)
    assert list(zip(result["user"], result["time"], strict=True)) == sorted(rows, key=lambda row: row[1])


def test_temporary_directory_is_removed_after_error(write_file, tmp_path, monkeypatch):
    directory = tmp_path / "scratch [1]"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    with pytest.raises(ReplayError, match="no column"):
        parse_files(write_file(CLEAN), write_file("a,b\n", "other.csv"))
    assert list(directory.iterdir()) == []
