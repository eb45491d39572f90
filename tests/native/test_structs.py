import numpy as np
import pytest

from footfall_server.structures.id_column import IdColumn


@pytest.mark.parametrize(
    "words", [np.arange(9), np.arange(9)[3:], np.frombuffer(bytes(16), np.int64), np.zeros(0, int)]
)
def test_an_array_field_holds_the_address_and_the_length(words):
    column = IdColumn.from_integers(words)
    assert (column.words_address, column.words_length) == (words.ctypes.data, len(words))


@pytest.mark.parametrize("words", [np.arange(9)[::2], np.zeros(3, np.int32), [1, 2]])
def test_an_array_field_refuses_another_layout(words):
    with pytest.raises(TypeError, match="words must be a contiguous"):
        IdColumn.from_integers(words)
