"""The events of some requests, as columns. A query's ids are rows of the same columns."""

import numpy as np
from numpy.typing import DTypeLike

from footfall_server.native.allocation import allocate, resize_array
from footfall_server.native.arrays import I32, I64, U8, Array
from footfall_server.native.structs import Struct, struct
from footfall_server.structures.id_column import NO_TEXT, SIGNED, IdColumn, count_text_bytes
from footfall_server.structures.id_table import State

# What the server's memory allows, decided before the journal.
MEMORY_AVAILABLE = 0
MEMORY_RESERVED = 1  # what is left is for users and keys that a counter already has
MEMORY_EXHAUSTED = 2

_COLUMN_NAMES = ("ids", "times", "labels", "event_ids", "values")
_ENCODED_LENGTH_MIN = 256


@struct
class EventBatch(Struct):
    ids: IdColumn  # users, or the keys of an `events` counter
    times: IdColumn  # the forms are statuses. A word is an age where the status is AGED
    labels: IdColumn  # keys, or the items of an `events` counter
    event_ids: IdColumn
    values: IdColumn  # the bits of floats

    stamp: int
    memory_level: int
    allows_clock_jumps: bool
    selected_slots: I32  # the keys that the `where` of its one query selects; else unset

    # Scratch space.
    id_slots: I32
    label_slots: I32
    pairs: IdColumn
    pair_slots: I32
    probes: I64

    def __init__(self, length: int, **columns: IdColumn) -> None:
        """A column that is not given is absent for all events."""
        for name in _COLUMN_NAMES:
            setattr(self, name, columns.get(name) or IdColumn.create_absent(length))
        self._allocate_scratch(length)

    @property
    def length(self) -> int:
        return len(self.ids.words)

    @property
    def statuses(self) -> U8:
        return self.times.forms

    def set_text(self, text: U8) -> None:
        self.ids.text = self.labels.text = self.event_ids.text = text

    def resize(self, kept_count: int, length: int) -> None:
        for column in (getattr(self, name) for name in _COLUMN_NAMES):
            column.words = resize_array(column.words[:kept_count], length)
            column.forms = resize_array(column.forms[:kept_count], length)
        self._allocate_scratch(length)

    def take(self, indexes: Array | slice) -> EventBatch:
        columns = {name: getattr(self, name).take(indexes) for name in _COLUMN_NAMES}
        return EventBatch(len(columns["ids"].words), **columns)

    def dump(self) -> State:
        """For the rows of a chunk, which have no values and no event ids."""
        return {
            "ids": _dump_ids(self.ids),
            "key": _dump_ids(self.labels),
            "times": _run_length_encode(self.times.words),
            "status": _run_length_encode(self.statuses),
        }

    @classmethod
    def load(cls, state: State) -> EventBatch:
        names = {"ids": "ids", "key": "labels", "item": "labels", "event_id": "event_ids"}
        columns = {name: _load_ids(state[key]) for key, name in names.items() if key in state}
        times = IdColumn(
            _run_length_decode(state["times"], np.int64), _run_length_decode(state["status"], np.uint8)
        )
        if (values := state.get("values")) is not None:
            columns["values"] = IdColumn(
                values.view(np.int64), np.where(np.isnan(values), 0, SIGNED).astype(np.uint8)
            )
        return cls(len(times.words), times=times, **columns)

    def _allocate_scratch(self, length: int) -> None:
        self.id_slots, self.label_slots, self.pair_slots = (allocate(length, np.int32) for _ in range(3))
        self.pairs, self.probes = IdColumn.create_absent(length), allocate(length, np.int64)


def _run_length_encode(array: Array) -> list[Array]:
    """Returns the values and lengths of the runs of equal elements if they are few; else the array, narrowed."""
    if len(array) < _ENCODED_LENGTH_MIN:
        return [array]
    is_first = np.ones(len(array), np.bool_)
    np.not_equal(array[1:], array[:-1], out=is_first[1:])
    if 4 * np.count_nonzero(is_first) < len(array):
        starts = is_first.nonzero()[0]
        return [array[starts], np.diff(starts, append=len(array))]
    narrow = array.astype(np.int32) if array.itemsize > 4 else array
    return [narrow if (narrow == array).all() else array]


def _run_length_decode(encoded: list[Array], dtype: DTypeLike) -> Array:
    return (np.repeat(*encoded) if len(encoded) > 1 else encoded[0]).astype(dtype, copy=False)


def _dump_ids(ids: IdColumn) -> State:
    # A column's text is the input of many requests. Only its own part is worth storing.
    text_bytes = count_text_bytes(ids)
    if text_bytes and 4 * text_bytes < 3 * len(ids.text):
        ids = ids.compact()
    words, forms = _run_length_encode(ids.words), _run_length_encode(ids.forms)
    return {"words": words, "forms": forms, "text": ids.text if text_bytes else NO_TEXT}


def _load_ids(state: State) -> IdColumn:
    words, forms = _run_length_decode(state["words"], np.int64), _run_length_decode(state["forms"], np.uint8)
    return IdColumn(words, forms, state["text"])
