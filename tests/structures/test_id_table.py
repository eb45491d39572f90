"""The id table against a dict, across its forms: direct and hashed, half words and whole ones."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from footfall_server.counters.column_decoder import convert_ids
from footfall_server.native.structs import struct
from footfall_server.structures.id_table import IdTable
from tests.support.model import get_identity


@struct
class NarrowTable(IdTable):
    MAY_BE_NARROW = True


RUN = st.builds(
    lambda start, count, step: list(range(start, start + count * step, step)),
    st.sampled_from([0, 100, 255, 1000, -50, 2**31 - 20, -(2**31) - 20, 2**63 - 20]),
    st.integers(0, 600),
    st.integers(1, 5),
)
BATCH = st.one_of(RUN, RUN, RUN.map(lambda run: list(map(str, run))), st.just(["ann", 7, b"300"]))
STEP = st.one_of(BATCH, BATCH, st.integers(1, 4), st.none())  # insert, keep some, or dump and load


@given(st.lists(STEP, max_size=12), st.sampled_from([IdTable, NarrowTable]))
@settings(max_examples=200)
def test_the_table_matches_a_dict(steps, table_class):
    table, known, removed = table_class(), {}, []
    for step in steps:
        if step is None:
            state, table = table.dump(), table_class()
            table.load(state)
        elif isinstance(step, int):
            dropped = [known.pop(name) for n, name in enumerate(list(known)) if n % 4 < step]
            live = table.ids.forms != 0
            live[table.find(convert_ids(dropped))] = False
            table.retain(live, thorough=True)
            removed += dropped
        else:
            slots = table.insert(convert_ids(step))
            assert table.take(slots).to_list() == [
                known.setdefault(get_identity(value), value) for value in step
            ]
        slots = table.find(convert_ids(list(known.values())))
        assert (table.id_count, table.take(slots).to_list()) == (len(known), list(known.values()))
        absent = [value for value in removed if get_identity(value) not in known]
        assert (table.find(convert_ids(absent)) == -1).all()


def test_sequential_ids_take_less_memory():
    def measure_bytes(ids):
        table = NarrowTable()
        for batch in np.split(np.random.default_rng(0).permutation(ids), 100):
            table.insert(convert_ids(batch.tolist()))
        return table.size * table.slot_bytes + table.index_bytes

    assert measure_bytes(np.arange(1_000_000)) < 0.6 * measure_bytes(np.arange(1_000_000) << 20)
