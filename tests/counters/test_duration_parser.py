from hypothesis import example, given, settings
from hypothesis import strategies as st

from footfall_protocol.arguments import DURATION
from footfall_server.counters.column_decoder import AGE_VALUES, convert_column
from footfall_server.structures.id_column import SIGNED

PARTS = st.sampled_from(
    [
        "0",
        "1",
        "7",
        "30",
        "999",
        ".",
        ".5",
        ".001",
        " ",
        "\t",
        "ms",
        "Ms",
        "s",
        "m",
        "H",
        "d",
        "w",
        "-",
        "e",
        "S",
    ]
)


@settings(max_examples=10 * settings().max_examples)
@given(st.lists(PARTS, max_size=6).map("".join))
@example("1h 30m")
@example("9" * 40 + "w")
@example("2000000000000s1s")
def test_the_server_reads_a_duration_as_the_clients_do(text):
    try:
        expected = DURATION.read(text)
    except TypeError:
        expected = None
    column = convert_column(text, 1, AGE_VALUES)
    assert (column.words[0] if column.forms[0] == SIGNED else None) == expected
