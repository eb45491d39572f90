"""Finds the stored leaves whose tags are a subset of an event's, without a lookup for each of its 255 subsets.

A *shape* is the hash of a set of tag names. Only a subset whose shape some leave has had is looked up.
"""

import numpy as np

from footfall_protocol.compound_arguments import TAGS_MAX
from footfall_protocol.ids import ID_BYTES_MAX
from footfall_server.counters.tags.canonical_json import CLOSE_BRACE, COMMA, OPEN_BRACE, count_tags, read_term
from footfall_server.native.arrays import I64, U8
from footfall_server.native.intrinsics import clear_lowest_bit, count_trailing_zeros
from footfall_server.native.jit import inline, kernel, subroutine
from footfall_server.native.structs import Struct, struct
from footfall_server.structures.bitset import get_bit, set_bit
from footfall_server.structures.id_column import (
    LENGTH_BITS,
    LENGTH_MASK,
    STABLE_SEED,
    TEXT,
    IdColumn,
    append_text,
    hash_id,
)

_SHAPE_COUNT = 4096


@struct
class LeaveShapes(Struct):
    bits: I64
    is_used: bool
    # Scratch space, for the key that `split_key` has read.
    terms: I64
    name_hashes: I64
    subset_text: U8

    def __init__(self) -> None:
        self.bits = np.zeros(_SHAPE_COUNT // 64, np.int64)
        self.terms, self.name_hashes = np.zeros((2, TAGS_MAX), np.int64)
        self.subset_text = np.empty(ID_BYTES_MAX, np.uint8)


@subroutine
def split_key(shapes: LeaveShapes, keys: IdColumn, index: int) -> int:
    """Returns a mask with a bit for each tag of `keys[index]`."""
    tag_count = count_tags(keys.words[index], keys.forms[index], keys.text)
    offset = keys.words[index] >> LENGTH_BITS
    for tag in range(tag_count):
        name, shapes.terms[tag], offset = read_term(keys.text, offset)
        shapes.name_hashes[tag] = hash_id(name, TEXT, keys.text, STABLE_SEED)
    return (1 << tag_count) - 1


@inline
def _compute_shape(shapes: LeaveShapes, subset: int) -> int:
    shape = 0
    while subset:
        shape, subset = shape ^ shapes.name_hashes[count_trailing_zeros(subset)], clear_lowest_bit(subset)
    return shape & _SHAPE_COUNT - 1


@kernel
def add_shapes(shapes: LeaveShapes, keys: IdColumn, first: int, stop: int) -> None:
    for index in range(first, stop):
        tag_mask = split_key(shapes, keys, index)
        if tag_mask:
            set_bit(shapes.bits, _compute_shape(shapes, tag_mask))
            shapes.is_used = True


@subroutine
def write_subset(shapes: LeaveShapes, text: U8, subset: int) -> int:
    """Writes the key of some tags to `subset_text`. Returns its word, or 0 if no leave has had those names."""
    if not get_bit(shapes.bits, _compute_shape(shapes, subset)):
        return 0
    size = 0
    while subset:
        term, subset = shapes.terms[count_trailing_zeros(subset)], clear_lowest_bit(subset)
        shapes.subset_text[size] = COMMA if size else OPEN_BRACE
        size += 1 + (append_text(term, text, shapes.subset_text, size + 1) & LENGTH_MASK)
    shapes.subset_text[size] = CLOSE_BRACE
    return size + 1
