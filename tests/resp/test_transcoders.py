"""The compiled transcoders, held to Python's own JSON and float conversions and to the hiredis parser."""

import json
import math

import hiredis
import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from footfall_protocol.commands import COMMANDS
from footfall_protocol.framing import encode_reply
from footfall_server.resp.command_reader import CommandReader
from footfall_server.resp.command_schema import CONVERSIONS
from footfall_server.resp.command_transcoder import RAW_FRAME_TYPE, REQUEST_ID, allocate_output
from footfall_server.resp.reply_transcoder import EXPANSION_MAX, convert_replies
from tests.support.in_process_server import encode_command

TEXT = st.text(max_size=40)
FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e15, 1e15) | st.floats(0, 1)


def build_values(leaves):
    return st.recursive(
        st.none() | st.booleans() | FLOATS | TEXT | leaves,
        lambda inner: st.lists(inner, max_size=20) | st.dictionaries(TEXT, inner, max_size=20),
        max_leaves=40,
    )


def transcode(command):
    reader, data = CommandReader(), encode_command(command)
    reader.buffer += data
    frames = reader.read_frames(1 << 20)
    assert not reader.buffer
    assert len(frames) <= len(allocate_output(len(data)))
    return msgpack.unpackb(frames, unicode_errors="surrogateescape")


def transcode_json(text):
    """Raises ValueError if the transcoder refuses `text`."""
    frame = transcode(["FF.COUNT", "c", "WHERE", text])
    if frame[0] == RAW_FRAME_TYPE:
        raise ValueError(text)
    return frame[3][1]["where"]


def parse_reply(result, version):
    reply, reader = encode_reply(REQUEST_ID, None, result), hiredis.Reader(encoding="utf-8")
    converted = bytes(convert_replies(reply + reply, version))
    assert len(converted) <= 2 * EXPANSION_MAX * len(reply)
    assert converted[: len(converted) // 2] * 2 == converted
    reader.feed(converted)
    return reader.gets()


def test_every_argument_type_has_a_conversion():
    arguments = [
        argument for command in COMMANDS.values() for argument in (*command.required, *command.named)
    ]
    assert [argument.name for argument in arguments if argument.type not in CONVERSIONS] == []


@pytest.mark.parametrize(
    ("command", "method", "params"),
    [
        ("ff.Record c 007", "record", ["c", "007"]),
        (
            "FF.RECORD c a KEY x users b key y AGE 1.5",
            "record",
            ["c", ["a", "b"], {"key": ["x", "y"], "age": 1.5}],
        ),
        ("FF.RECORD c KEY KEY KEY", "record", ["c", "KEY", {"key": "KEY"}]),
        (
            "FF.COUNT c WINDOW 5m SINCE 2027-01-08 NOW 12",
            "count",
            ["c", {"window": "5m", "since": "2027-01-08", "now": 12}],
        ),
        ("FF.USERS c AS_STRINGS True LIMIT 1e3", "users", ["c", {"as_strings": True, "limit": 1000}]),
        ("FF.USERS c AS_STRINGS 0 CURSOR 12", "users", ["c", {"as_strings": False, "cursor": "12"}]),
        (
            "FF.ADD c k VALUE nan WINDOWS 60 WINDOWS 1h",
            "add",
            ["c", "k", {"value": "nan", "windows": [60, "1h"]}],
        ),
        ("FF.RETRACT c k e KEYS j", "retract", ["c", ["k", "j"], "e"]),
        (
            'FF.CHECK c k LIMITS {"count":3} LIMITS {"sum":9.5}',
            "check",
            ["c", "k", {"limits": [{"count": 3}, {"sum": 9.5}]}],
        ),
        (
            'FF.RECORD c a TAGS {"n":18446744073709551615}',
            "record",
            ["c", "a", {"tags": {"n": str(2**64 - 1)}}],
        ),
        ("FF.INFO c", "info", [{"counter": "c"}]),
        ("FF.INFO", "info", []),
        (["FF.ALTER", "c", "METRIC_TAGS", ""], "alter", ["c", {"metric_tags": []}]),
        (["FF.MERGE", "c", b"\r\n\xff"], "merge", ["c", b"\r\n\xff"]),
    ],
)
def test_command_becomes_request(command, method, params):
    assert transcode(command) == [0, REQUEST_ID, method, params]


@given(build_values(st.integers(1 - 10**18, 10**18 - 1)), st.booleans(), st.sampled_from([None, "\t"]))
@settings(max_examples=200)
def test_json_equals_the_standard_library(value, is_ascii, indent):
    text = json.dumps(value, ensure_ascii=is_ascii, indent=indent)
    assert repr(transcode_json(text)) == repr(json.loads(text))


JSON_FRAGMENTS = [
    *'[]{},:"\\ \n-.e0',
    "1",
    '"a"',
    '"a":',
    "null",
    "tru",
    "\\u00e9",
    "\\ud83d",
    "\\ude00",
    "\\u12",
]


@given(st.lists(st.sampled_from(JSON_FRAGMENTS), max_size=8).map("".join))
@example('{"a"}')
@example('{"a":1,}')
@example("[1,]")
@example("[1}")
@example("{1:2}")
@example('["a":1]')
@example("01")
@example('"\\ud83d"')
@settings(max_examples=600)
def test_json_is_refused_when_the_standard_library_refuses_it(text):
    try:
        expected = json.loads(text)
        json.dumps(expected, ensure_ascii=False).encode()  # fails for a lone surrogate
    except ValueError:
        with pytest.raises(ValueError):  # noqa: PT011
            transcode_json(text)
    else:
        assert transcode_json(text) == expected


@given(st.from_regex(r"-?[0-9]{1,25}\.[0-9]{1,25}([eE][-+]?[0-9]{1,3})?", fullmatch=True) | FLOATS.map(repr))
@example("19.99")
@example("1700000000.1234567")
@example("9007199254740993.0")
@settings(max_examples=400)
def test_decimal_text_is_rounded_correctly(text):
    assert transcode(["FF.ADD", "c", "k", "VALUE", text])[3][2]["value"] == float(text)


@given(
    st.lists(
        FLOATS | st.builds(lambda total, count: total / count, st.integers(0, 10**9), st.integers(1, 999))
    )
)
@example([math.nextafter(10.0**power, limit) for power in range(-7, 18) for limit in (0, math.inf)])
@settings(max_examples=200)
def test_float_survives_both_versions(values):
    assert parse_reply(values, 3) == list(map(float, parse_reply(values, 2))) == values


def test_decimal_is_written_without_noise():
    assert parse_reply([19.99, 0.1, -0.25, 3.0, 1700000000.123456, 0.0001], 2) == [
        *("19.99", "0.1", "-0.25", "3", "1700000000.123456", "0.0001")
    ]


@given(build_values(st.integers(-(2**63), 2**63 - 1)))
@example([-(2**63), -1, -9, -10, -11, -100, 2**63 - 1])
@settings(max_examples=200)
def test_resp3_reply_equals_the_result(result):
    assert parse_reply(result, 3) == result


def test_resp2_has_flat_maps_and_no_booleans():
    result = {"exact": True, "stats": [{"min": None, "allowed": False}], "ids": [2**63, 2**64 - 1]}
    assert parse_reply(result, 2) == [
        *("exact", 1, "stats", [["min", None, "allowed", 0]], "ids", [str(2**63), str(2**64 - 1)])
    ]


def test_error_is_one_line():
    reply = encode_reply(REQUEST_ID, "bad_id: id: a\r\n+OK", None)
    assert bytes(convert_replies(reply, 2)) == b"-bad_id id: a  +OK\r\n"
