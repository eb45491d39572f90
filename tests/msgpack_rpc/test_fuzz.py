import msgpack
from hypothesis import given, settings
from hypothesis import strategies as st

from footfall_protocol.commands import COMMANDS, KINDS
from tests.support.fuzz import NOW, check, create_server, sign_chunk

LEAVES = st.one_of(
    st.sampled_from(
        [None, True, "ann", "event", "wall", *KINDS, 0, 1, -1, 10, 1e-6, NOW, NOW + 10, 2e12, -2e12]
    ),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(max_size=5),
    st.binary(max_size=600),
    st.builds(msgpack.ExtType, st.integers(0, 2), st.binary(max_size=20)),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


@st.composite
def requests(draw):
    command, kind = draw(st.sampled_from(list(COMMANDS.values()))), draw(st.sampled_from([*KINDS, "new"]))
    required = [kind if argument.name == "counter" else draw(VALUES) for argument in command.required]
    if command.name == "merge":
        required[1] = sign_chunk([1, "sketch", "bucket 10s, precision 14", *(draw(VALUES) for _ in range(4))])
    names = draw(st.sets(st.sampled_from([argument.name for argument in command.named] or ["x"]), max_size=2))
    return msgpack.packb([0, 1, command.name, [*required, {name: draw(VALUES) for name in names}]])


@given(st.lists(requests(), max_size=6))
@settings(max_examples=400)
def test_no_request_makes_the_server_fail(frames):
    check(create_server(), b"".join(frames))


@given(requests(), st.data())
@settings(max_examples=300)
def test_no_damaged_frame_makes_the_server_fail(frame, data):
    start = data.draw(st.integers(0, len(frame)))
    check(
        create_server(),
        frame[:start]
        + data.draw(st.binary(max_size=4))
        + frame[start + data.draw(st.integers(0, 2)) :]
        + frame,
    )
