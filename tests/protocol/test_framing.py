import tracemalloc

import msgpack
import pytest

from footfall_protocol.commands import COMMANDS
from footfall_protocol.errors import FramingError, RefusedError
from footfall_protocol.framing import FrameReader, unwrap_packed, wrap_packed
from footfall_protocol.times import format_duration, parse_duration
from tests.protocol.support import read_frames


def test_the_arrays_of_a_large_frame_stay_encoded():
    ids = list(range(1000))
    (frame,) = read_frames(msgpack.packb([0, 1, "record", ["c", ids, {"at": ids, "key": "eu"}]]))
    column = wrap_packed(msgpack.packb(ids))
    assert frame == [0, 1, "record", ["c", column, {"at": column, "key": "eu"}]]
    assert unwrap_packed(column, 1000) == ids


@pytest.mark.parametrize("piece_bytes", [100, 10_000])
def test_a_frame_over_the_limit_is_refused_however_it_arrives(piece_bytes):
    raw = msgpack.packb([0, 1, "record", ["c", [7] * 5000]])
    with pytest.raises(FramingError, match="too_large"):
        read_frames(
            *(raw[i : i + piece_bytes] for i in range(0, len(raw), piece_bytes)), frame_bytes_max=4000
        )


@pytest.mark.parametrize("garbage", [b"\xc1", b"\x91" * 5000, b"\x94\x00\x01\xc1"])
def test_frames_before_invalid_bytes_are_returned(garbage):
    reader = FrameReader(1 << 20)
    reader.buffer += b"\x91\x01" + garbage
    assert reader.read() == [1]
    with pytest.raises(FramingError, match="bad_frame"):
        reader.read()


@pytest.mark.parametrize(
    "raw",
    [
        b"\xdd\x00\x01\x86\xa0" * 500,  # headers of arrays that never come
        b"\xdc\x01\xf0" * 170,
        b"\x94\x00\x01\xa1m\x92\xa1c\xdd\x00\x08\x00\x00" + b"\x90" * (1 << 19),
        msgpack.packb([0, 1, "count", ["c", {f"where{index}": {"a": [[]] * 200_000} for index in range(4)}]]),
    ],
    ids=["nested headers", "small nested headers", "empty arrays", "maps of empty arrays"],
)
def test_memory_follows_the_bytes_that_came(raw):
    tracemalloc.start()
    read_frames(raw)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(raw) + (1 << 20)


@pytest.mark.parametrize(
    ("text", "seconds"), [("300", 300), ("5m", 300), ("1h 30M", 5400), ("250ms", 0.25), ("2w", 1209600)]
)
def test_duration_text_round_trips(text, seconds):
    assert parse_duration(text) == seconds == parse_duration(format_duration(seconds))


@pytest.mark.parametrize("text", ["", "m", "-5m", "1,5h", "5 minutes"])
def test_invalid_duration_is_rejected(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


def bind_count(**named):
    (frame,) = read_frames(msgpack.packb([0, 1, "count", ["c", named]]))
    return COMMANDS["count"].bind(frame[3])


def test_the_maps_of_a_large_frame_are_read_up_to_a_limit():
    where = {"room": [f"room-{number}" for number in range(10_000)]}
    assert bind_count(where=where, also_in=[{"where": where}]) == {
        "counter": "c",
        "where": where,
        "also_in": [{"where": where}],
    }
    with pytest.raises(
        RefusedError, match="too_large: `not_in` cannot be read: the request's maps take over"
    ):
        bind_count(not_in=[{"where": where}] * 3)
