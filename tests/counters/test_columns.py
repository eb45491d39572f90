import math
import re
from unittest import mock

import msgpack
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from footfall_protocol.framing import wrap_packed
from footfall_server.counters.column_decoder import TIME_VALUES, convert_column, convert_ids
from footfall_server.structures.id_column import SIGNED, STABLE_SEED
from footfall_server.structures.id_table import IdTable
from footfall_server.structures.top_k import match_prefix, rank_keys, select_top_keys
from tests.support.in_process_server import InProcessServer
from tests.support.model import get_identity

EDGES = [
    sign * (2**bits + step)
    for bits in (7, 8, 15, 16, 31, 32, 63, 64)
    for step in range(-11, 12)
    for sign in (1, -1)
]
INTEGERS = st.integers(-(2**63), 2**64 - 1) | st.sampled_from([n for n in EDGES if -(2**63) <= n < 2**64])
NEAR_NUMBERS = st.from_regex(re.compile(r"[-+ ]?[0-9]{1,22}[ .e]?", re.ASCII), fullmatch=True)
TEXT = st.text(min_size=1, max_size=50) | NEAR_NUMBERS | INTEGERS.map(str)
IDS = INTEGERS | TEXT | TEXT.map(str.encode) | st.binary(min_size=1)


@given(st.lists(IDS))
@example([*(n for n in EDGES if -(2**63) <= n < 2**64), *map(str, EDGES), "-0", "0", "-", "x" * 1024])
@settings(max_examples=300)
def test_ids_come_back_as_sent_and_are_equal_when_their_text_is(values):
    column = convert_ids(values)
    assert list(map(repr, column.to_list())) == list(map(repr, values))
    numbers = {}
    expected = [numbers.setdefault(get_identity(value), len(numbers)) for value in values]
    assert IdTable().insert(column).tolist() == expected
    assert len(set(zip(expected, column.compute_hashes(STABLE_SEED).tolist(), strict=True))) == len(numbers)


@given(
    st.dictionaries(INTEGERS.map(str) | st.text("a-1é\0", min_size=1), st.integers(0, 2)),
    st.integers(0, 5),
    st.text("a-1é", max_size=9),
)
@settings(max_examples=200)
def test_ranking_in_compiled_code_equals_sorting(counts, limit, prefix):
    keys, rows = convert_ids(list(counts)), list(counts.items())
    with mock.patch("footfall_server.structures.top_k._SLICE_KEYS", 3):
        chosen = [rows[slot] for slot in select_top_keys(keys, np.array([*counts.values()], np.int64), limit)]
    assert rank_keys(chosen, limit) == rank_keys([row for row in rows if row[1]], limit)
    assert match_prefix(keys, prefix.encode()).tolist() == [key.startswith(prefix) for key in counts]


def test_invalid_ids_are_rejected():
    others = [
        None,
        "",
        b"",
        {},
        {"a": [1]},
        [],
        [[1], 2],
        True,
        1.5,
        2.0**53,
        math.nan,
        "x" * 1025,
        msgpack.Timestamp(1),
    ]
    assert (convert_ids(others).forms < SIGNED).all()
    assert convert_ids([*others, 3.0, -0.0]).take(slice(-2, None)).to_list() == [3, 0]


def test_the_stable_hash_never_changes():
    hashes = convert_ids(
        [0, 42, -1, 2**63 + 5, "ann", "exactly8", "123e4567-e89b-12d3-a456-426614174000"]
    ).compute_hashes(STABLE_SEED)
    assert hashes.tolist() == [
        7489704687542907355,
        -140868771607514956,
        7018573175703143329,
        3699825760153585577,
        348096399103732750,
        4607635814735264425,
        -4738115071902794899,
    ]


@given(st.integers(-(2**32), 2**32), st.integers(0, 999_999))
def test_timestamps_of_each_width(seconds, microseconds):
    (time,) = convert_column([msgpack.Timestamp(seconds, microseconds * 1000)], 1, TIME_VALUES).words
    assert time == seconds * 10**6 + microseconds


@given(st.binary(max_size=40), st.integers(0, 5))
@settings(max_examples=500)
def test_packed_column_is_never_read_out_of_bounds(data, length):
    hostile = wrap_packed(bytes([0x90 + length]) + data)
    server = InProcessServer()
    server.call("create", "c")
    _, reply = server.exchange(
        [0, 1, "record", ["c", hostile, {"at": hostile, "key": hostile}]],
        [0, 2, "record", ["c", ["ann", 7], {"age": 5, "key": "a neighbour"}]],
    )
    assert reply == [1, 2, None, {"accepted": 2, "refused": []}]
    assert set(server.call("users", "c", key="a neighbour")["users"]) == {"ann", 7}
