from datetime import date, datetime, time

import pytest
import xlsxwriter

from footfall.replay.errors import ReplayError
from tests.replay.support import USER_AND_TIME, T, parse_files

LOCAL_TIME = datetime(2023, 11, 14, 22, 13, 20)
HEADER = ["User", "Time"]


@pytest.fixture
def write_workbook(tmp_path):
    def write(first_row=0, first_column=0, **sheets):
        with xlsxwriter.Workbook(
            tmp_path / "log.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}
        ) as workbook:
            for sheet_name, rows in sheets.items():
                sheet = workbook.add_worksheet(sheet_name)
                for index, row in enumerate(rows, first_row):
                    sheet.write_row(index, first_column, row)
        return tmp_path / "log.xlsx"

    return write


def test_cells_keep_their_types(write_workbook):
    rows = [
        ["Report"],
        [],
        [*HEADER, "Amount"],
        [42, LOCAL_TIME, 1.234],
        [],
        [" 042 ", T + 1, "1,5"],
        [7, "soon"],
    ]
    path = write_workbook(first_row=2, first_column=1, Empty=[], Events=rows, Notes=[["text"]])
    result = parse_files(path, columns=USER_AND_TIME | {"value": "amount"})
    assert result.columns == {"user": ["42", "042"], "time": [T, T + 1], "value": [1.234, 1.5]}
    assert result.rejected_count == 1
    assert "sheet 'Events' row 9: 'soon'" in result.report


def test_date_and_time_cells_are_local_times(write_workbook):
    path = write_workbook(Events=[["user", "date", "time"], ["ann", date(2023, 11, 14), time(23, 13, 20)]])
    result = parse_files(path, columns={"user": "user", "time": ("date", "time")}, zone="Europe/Oslo")
    assert result["time"] == [T]


def test_rounded_numeric_ids_are_rejected(write_workbook):
    ids = [4111111111111111, 1234567890123456789, "4111111111111111", 411111111111111]
    result = parse_files(write_workbook(Events=[HEADER, *([user, T] for user in ids)]))
    assert (result["user"], result.rejected_count) == (["4111111111111111", "411111111111111"], 2)


def test_formula_error_is_not_an_empty_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [*HEADER, "Amount"])
        sheet.write_row(1, 0, ["ann", T])
        sheet.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    report = parse_files(tmp_path / "log.xlsx", columns=USER_AND_TIME | {"value": "amount"}).report
    assert "the value is not a number" in report
    assert "#DIV/0!" in report


def test_headerless_sheet_is_read_by_column_number(write_workbook):
    path = write_workbook(first_column=1, Events=[["ann", T], ["bob", T]])
    assert parse_files(path, columns={"user": "2", "time": "3"})["user"] == ["ann", "bob"]


def test_several_matching_sheets_require_the_option(write_workbook):
    path = write_workbook(May=[HEADER, ["ann", T]], June=[HEADER, ["bob", T]])
    with pytest.raises(ReplayError, match="sheets 'May', 'June'; choose one with --sheet"):
        parse_files(path)
    assert parse_files(path, sheet="June")["user"] == ["bob"]
    with pytest.raises(ReplayError, match="no sheet 'July'; its sheets are: 'May', 'June'"):
        parse_files(path, sheet="July")


def test_unknown_column_error_lists_the_header(write_workbook):
    with pytest.raises(ReplayError, match="no column 'user' for --user; its columns are: 'who', 'time'"):
        parse_files(write_workbook(Notes=[["text"]], Events=[["who", "time"]]))


def test_corrupt_workbook_is_an_error(write_file):
    with pytest.raises(ReplayError, match="as a workbook"):
        parse_files(write_file(b"\xd0\xcf\x11\xe0" + bytes(600)))
