from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from footfall.replay.errors import ReplayError
from tests.replay.support import USER_AND_TIME, parse_files


def to_timestamp(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


EVENING = to_timestamp(2019, 7, 13, 21, 44)


@pytest.fixture
def parse_times(write_file):
    def read_times(*texts, **options):
        return parse_files(write_file("user;time\n" + "".join(f"ann;{text}\n" for text in texts)), **options)

    return read_times


@pytest.fixture
def parse_values(write_file):
    def read_values(*texts, separator=";", **options):
        rows = [("user", "time", "value"), *(("ann", "1700000000", f'"{text}"') for text in texts)]
        path = write_file("\n".join(separator.join(row) for row in rows))
        return parse_files(path, columns=USER_AND_TIME | {"value": "value"}, **options)

    return read_values


@pytest.mark.parametrize(
    "text",
    [
        "2019-07-13T21:44:00Z",
        "2019-07-13T21:44Z",
        "2019-07-13T23:44:00+02:00",
        "2019-07-13 14:44:00.000-0700",
        "2019-07-13 23:44:00 +0200",
        "2019-07-13 21:44:00 UTC",
        "20190713T214400Z",
        "13/Jul/2019:14:44:00 -0700",
        "Sat, 13 Jul 2019 21:44:00 GMT",
        "1563054240",
        "1563054240.0",
        "1.56305424e9",
        "1563054240000",
        "1563054240000000",
        "1563054240000000000",
    ],
)
def test_a_time_that_has_a_zone_keeps_it(parse_times, text):
    assert parse_times(text, zone="Asia/Seoul")["time"] == [EVENING]


@pytest.mark.parametrize(
    "text",
    [
        "2019-07-13 21:44",
        "2019-07-13 9:44:00 PM",
        "2019-07-13 21:44:00,000",
        "2019/7/13 21:44:00",
        "7/13/2019 21:44:00",
        "7/13/19 9:44 pm",
        "7/13/2019, 9:44:00 PM",
        "13.07.2019 21:44",
        "13-Jul-19 21:44",
        "July 13, 2019 9:44 PM",
    ],
)
def test_a_time_without_a_zone_is_utc_or_in_the_named_zone(parse_times, text):
    assert parse_times(text)["time"] == [EVENING]
    assert parse_times(text, zone="Asia/Seoul")["time"] == [EVENING - 9 * 3600]


def test_fractions_keep_their_microseconds(parse_times):
    result = parse_times(
        "1563054240.000001", "1563054240002", "2019-07-13T21:44:00.25Z", "7/13/2019 21:44:00.5"
    )
    assert result["time"] == [EVENING + fraction for fraction in (0.000001, 0.002, 0.25, 0.5)]


@pytest.mark.parametrize(
    "text",
    [
        *("2019-02-30", "2019-07-13 21:44:00 BST", "Jul 13 21:44:00"),
        *("infinity", "nan", "1e400", "1969-01-01"),
        *("epoch", "1_563_054_240", "2019-07-13T21:44:00+99:99", "2019-07-13 21:44:00 +02:60"),
        *("13/Jul/2019:14:44:00 -9900", "20190713T214400+1500"),
        *("0", "-5", "20190713", "201907132144", "20190713214400", "43659.9", "1.56305E+12"),
    ],
)
def test_invalid_time_among_valid_ones_is_rejected(parse_times, text):
    result = parse_times("1563054240", text)
    assert (result["time"], result.rejected_count) == ([EVENING], 1)
    assert f"line 3: {text!r}" in result.report


def test_ambiguous_date_error_names_value_and_formats(parse_times):
    with pytest.raises(ReplayError) as error:
        parse_times("01/01/2020 09:00", "01/02/2020 10:00")
    assert "line 3: '01/02/2020 10:00'" in str(error.value)
    assert "--time-format '%m/%d/%Y %H:%M' (month first) or" in str(error.value)
    assert parse_times("01/02/2020 10:00", time_format="%d/%m/%Y %H:%M")["time"] == [
        to_timestamp(2020, 2, 1, 10)
    ]


def test_two_digit_year_is_ambiguous(parse_times):
    with pytest.raises(ReplayError, match=r"\(day first\) or .* \(year first\)"):
        parse_times("19/07/13")


@pytest.mark.parametrize(("late", "first"), [("01/13/2021", (2020, 1, 2)), ("13/01/2021", (2020, 2, 1))])
def test_one_late_row_determines_date_order(parse_times, late, first):
    expected = [to_timestamp(*first)] * 3000 + [to_timestamp(2021, 1, 13)]
    assert parse_times(*["01/02/2020"] * 3000, late)["time"] == expected


def test_mixed_orders_are_an_error(parse_times):
    with pytest.raises(ReplayError, match="mixes formats such as '01/13/2020' and '13/01/2020'"):
        parse_times("01/13/2020", "01/02/2020", "13/01/2020")


def test_date_order_is_inferred_per_file(write_file):
    with pytest.raises(ReplayError, match=r"b\.csv line 2"):
        parse_files(
            write_file("user,time\nann,01/13/2020", "a.csv"), write_file("user,time\nann,01/02/2020", "b.csv")
        )


def test_times_from_about_zero_are_seconds(parse_times):
    assert parse_times("0", "60.5", "90000")["time"] == [0, 60.5, 90000]


@pytest.mark.parametrize("text", ["43659.9", "20190713", "86400000"])
def test_other_small_numbers_need_a_unit(parse_times, text):
    with pytest.raises(ReplayError, match=f"'{text}'.*--time-format seconds"):
        parse_times(text)
    assert parse_times(text, time_format="milliseconds")["time"] == [pytest.approx(float(text) / 1000)]


@pytest.mark.parametrize("field", ["%Q", "%Z"])
def test_a_bad_pattern_is_an_error(parse_times, field):
    with pytest.raises(ReplayError, match=field):
        parse_times("2019", time_format=f"'{field}")


@pytest.mark.parametrize(
    ("zone", "ambiguous", "unambiguous"),
    [
        (
            "America/New_York",
            ["2024-03-10 02:00", "2024-03-10 02:59", "2024-11-03 01:00", "2024-11-03 01:59"],
            {
                "2024-03-10 01:59": (2024, 3, 10, 6, 59),
                "2024-03-10 03:00": (2024, 3, 10, 7),
                "2024-11-03 00:59": (2024, 11, 3, 4, 59),
                "2024-11-03 01:30-04:00": (2024, 11, 3, 5, 30),
                "2024-11-03 02:00": (2024, 11, 3, 7),
            },
        ),
        ("Australia/Lord_Howe", ["2024-04-07 01:45"], {"2024-04-07 02:00": (2024, 4, 6, 15, 30)}),
    ],
)
def test_local_times_that_clocks_skip_or_repeat_are_refused(parse_times, zone, ambiguous, unambiguous):
    result = parse_times(*ambiguous, *unambiguous, zone=zone)
    assert result["time"] == [to_timestamp(*parts) for parts in unambiguous.values()]
    assert f"{len(ambiguous)} refused: the clocks in {zone} skipped or repeated" in result.report


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["12", "-1.5", "1e3", "", "1.234"], [12, -1.5, 1000, None, 1.234]),
        (["-1,5", "1,234", "1.234"], [-1.5, 1.234, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1\u00a0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.50", "\u22127"], [1234.5, -7]),
        (["0.125", "1.234"], [0.125, 1.234]),
        (
            ["$40.00", "1,00,000.50", "(12.50)", "-$1", "$-2", "($3)", "$(4)", "5-"],
            [40, 100000.5, -12.5, -1, -2, -3, -4, -5],
        ),
        (["12,50\u00a0€", "-1.080,00 €", "€ 3"], [12.5, -1080, 3]),
        (["CHF 1'234.50", "7 CHF"], [1234.5, 7]),
        (["NULL", "\\N", "-", "1"], [None, None, None, 1]),
        (["7"] * 3000 + ["1,5"], [7] * 3000 + [1.5]),
    ],
)
def test_values_determine_decimal_mark(parse_values, texts, numbers):
    result = parse_values(*texts)
    assert (result["value"], result.report) == (numbers, "")


@pytest.mark.parametrize(
    ("text", "separator"), [("1.234", ";"), ("1,234", ";"), ("1,234", ","), ("1.234", ",")]
)
def test_ambiguous_number_requires_decimal_option(parse_values, text, separator):
    with pytest.raises(ReplayError, match=f"line 3: '{text}'.*--decimal"):
        parse_values("7", text, separator=separator)
    values = {parse_values(text, separator=separator, decimal=mark)["value"][0] for mark in ".,"}
    assert values == {1.234, 1234}


def test_mixed_marks_are_an_error(parse_values):
    with pytest.raises(ReplayError, match="mixes formats"):
        parse_values("1.5", "2,5")


def test_invalid_or_infinite_value_is_refused(parse_values):
    result = parse_values(
        "1.5", "nan", "inf", "n/a", "5 kg", "1,23,4", "#DIV/0!", "1_5", "5 CR", "(-5)", "$", 2**53 + 1
    )
    assert (result["value"], result.rejected_count) == ([1.5], 11)


def test_mixed_currencies_are_an_error(parse_values):
    with pytest.raises(ReplayError, match=r"currencies '\$' \(.*line 2\) and '€' \(.*line 4\)"):
        parse_values("$1", "2", "3 €")


@pytest.mark.parametrize(
    ("time_format", "valid", "invalid"),
    [
        ("%Y-%m-%d %H:%M %z", "2019-07-13 23:44 +0200", "2019-07-13 23:44 +9999"),
        ("%b %d %H:%M %z %Y", "Jul 13 23:44 +0200 2019", "Jul 13 23:44 +9999 2019"),
        ("%Y-%m-%d %H:%M", "2019-07-13 21:44", "epoch"),
        ("seconds", "1563054240", "1_5"),
    ],
)
def test_explicit_format_rejects_invalid_time(parse_times, time_format, valid, invalid):
    result = parse_times(valid, invalid, time_format=time_format)
    assert (result["time"], result.rejected_count) == ([EVENING], 1)


@pytest.mark.parametrize(
    "zone", ["America/Winnipeg", "America/Vancouver", "Africa/Casablanca", "Pacific/Apia"]
)
def test_local_times_use_the_zone_data_of_queries(parse_times, zone):
    candidates = [datetime(2010, 1, 1, 0, 30) + timedelta(hours=61 * step) for step in range(2440)]
    local_times = [
        local
        for local in candidates
        if ZoneInfo(zone).utcoffset(local) == ZoneInfo(zone).utcoffset(local.replace(fold=1))
    ]
    result = parse_times(*candidates, zone=zone)
    assert result["time"] == [local.replace(tzinfo=ZoneInfo(zone)).timestamp() for local in local_times]


def test_date_and_time_columns_are_joined(write_file):
    path = write_file("user,date,time\nann,13.07.2019,21:44\nbob,13.07.2019,\ncid,,21:44\n")
    result = parse_files(path, columns={"user": "user", "time": ("date", "time")})
    assert (result["user"], result["time"]) == (["ann"], [EVENING])
    assert "2 refused: the time is missing" in result.report
