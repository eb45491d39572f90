"""A column of ids, with no Python object for each.

An id is a word and a form. The form's *family* says what the word holds: a signed integer, an integer of
2^63 or more, or the offset and length of text. Text that is a decimal integer is stored as that integer, so
`42` and `"42"` are equal in family and word. The form's *type* only says how to return the id.
"""

import numpy as np

from footfall_protocol.ids import Id
from footfall_server.native.allocation import allocate
from footfall_server.native.arrays import I64, U8, Array
from footfall_server.native.intrinsics import copy_elements, fold_product, load_word
from footfall_server.native.jit import inline, kernel
from footfall_server.native.structs import Struct, struct

AS_INT, AS_STR, AS_BYTES = 0, 1, 2
SIGNED, UNSIGNED, TEXT = 4, 8, 12
FAMILY_MASK, TYPE_MASK = 12, 3
ABSENT, INVALID = 0, 1  # forms without a family
LENGTH_BITS = 12
LENGTH_MASK = (1 << LENGTH_BITS) - 1

# Stored sketches and the partition of each user depend on these and on `hash_id`: they never change.
STABLE_SEED = 0x5BD1_A7C3_94E6_2F8D
_MIX_IN = 0x2C6F_E96E_E78B_6955
_MIX_BY = 0x7A64_6E4D_93C1_D5B7

NO_TEXT = np.zeros(0, np.uint8)


@struct
class IdColumn(Struct):
    words: I64
    forms: U8
    text: U8

    def __init__(self, words: I64, forms: U8, text: U8 = NO_TEXT) -> None:
        self.words, self.forms, self.text = words, forms, text

    @classmethod
    def from_integers(cls, words: I64) -> IdColumn:
        return cls(words, np.full(len(words), SIGNED, np.uint8))

    @classmethod
    def create_absent(cls, length: int) -> IdColumn:
        return cls(allocate(length, np.int64), allocate(length, np.uint8))

    def take(self, indexes: Array | slice) -> IdColumn:
        """Returns the ids at `indexes`, sharing this column's text."""
        return IdColumn(self.words[indexes], self.forms[indexes], self.text)

    def get_text_lengths(self) -> I64:
        return np.where(self.forms >= TEXT, self.words & LENGTH_MASK, 0)

    def compact(self) -> IdColumn:
        """Returns a copy that holds only its own text. Adjacent ids that share their text still share it."""
        result = IdColumn(self.words.copy(), self.forms.copy(), allocate(count_text_bytes(self), np.uint8))
        _move_text(result, self.text)
        return result

    def compute_hashes(self, seed: int) -> I64:
        hashes = np.empty(len(self.words), np.int64)
        _hash_column(self, seed, hashes)
        return hashes

    def to_list(self) -> list[Id]:
        """Returns each id in the type that it was recorded in."""
        if (self.forms == SIGNED).all():
            integers: list[Id] = self.words.tolist()
            return integers
        column = self.compact()
        text = column.text.tobytes()
        return [
            _to_id(*pair, text) for pair in zip(column.words.tolist(), column.forms.tolist(), strict=True)
        ]


def _to_id(word: int, form: int, text: bytes) -> Id:
    if form >= TEXT:
        start = word >> LENGTH_BITS
        encoded = text[start : start + (word & LENGTH_MASK)]
    else:
        number = word + 2**64 if form >= UNSIGNED else word
        if form & TYPE_MASK == AS_INT:
            return number
        encoded = b"%d" % number
    try:
        return encoded.decode() if form & TYPE_MASK == AS_STR else encoded
    except UnicodeDecodeError:
        return encoded  # old msgpack libraries send bytes as str


@inline
def load_short_text(text: U8, start: int, length: int) -> int:
    """Returns up to seven bytes as a little-endian word."""
    if start + 8 <= len(text):
        return load_word(text, start) & ((1 << 8 * length) - 1)
    word = 0
    while length:
        length -= 1
        word = word << 8 | text[start + length]
    return word


@inline
def hash_id(word: int, form: int, text: U8, seed: int) -> int:
    state = seed ^ (form & FAMILY_MASK)
    if form >= TEXT:
        start, length = word >> LENGTH_BITS, word & LENGTH_MASK
        state = fold_product(state ^ (length << 32), _MIX_BY)
        if length < 8:
            word = load_short_text(text, start, length)
        else:
            last = start + length - 8
            while start < last:
                state = fold_product(state ^ load_word(text, start), seed)
                start += 8
            word = load_word(text, last)
    return fold_product(fold_product(state ^ word, seed) ^ _MIX_IN, _MIX_BY)


@inline
def is_same_text(word: int, text: U8, other_word: int, other_text: U8) -> bool:
    length = word & LENGTH_MASK
    if length != other_word & LENGTH_MASK:
        return False
    start, other_start = word >> LENGTH_BITS, other_word >> LENGTH_BITS
    if length < 8:
        return load_short_text(text, start, length) == load_short_text(other_text, other_start, length)
    difference = load_word(text, start + length - 8) ^ load_word(other_text, other_start + length - 8)
    offset = 0
    while offset < length - 8 and difference == 0:
        difference = load_word(text, start + offset) ^ load_word(other_text, other_start + offset)
        offset += 8
    return difference == 0


@inline
def is_same_id(word: int, form: int, text: U8, other_word: int, other_form: int, other_text: U8) -> bool:
    if form < SIGNED or (form ^ other_form) & FAMILY_MASK:
        return False
    return is_same_text(word, text, other_word, other_text) if form >= TEXT else word == other_word


@inline
def append_text(word: int, source: U8, target: U8, offset: int) -> int:
    """Copies an id's text to `target[offset:]` and returns its word there."""
    copy_elements(source, word >> LENGTH_BITS, target, offset, word & LENGTH_MASK)
    return offset << LENGTH_BITS | (word & LENGTH_MASK)


@inline
def fill_column(column: IdColumn, first: int, stop: int, word: int, form: int) -> None:
    if first + 1 == stop:  # a vectorized loop costs more than one store
        column.words[first], column.forms[first] = word, form
        return
    for index in range(first, stop):
        column.words[index] = word
    for index in range(first, stop):
        column.forms[index] = form


@kernel
def _hash_column(ids: IdColumn, seed: int, hashes: I64) -> None:
    for index in range(len(hashes)):
        hashes[index] = hash_id(ids.words[index], ids.forms[index], ids.text, seed)


@kernel
def count_text_bytes(ids: IdColumn) -> int:
    """Returns the length of the text of `ids.compact()`."""
    total = previous = 0
    for index in range(len(ids.words)):
        word = ids.words[index] if ids.forms[index] >= TEXT else previous
        total, previous = total + (word & LENGTH_MASK if word != previous else 0), word
    return total


@kernel
def _move_text(ids: IdColumn, source: U8) -> None:
    offset = previous = moved = 0
    for index in range(len(ids.words)):
        if ids.forms[index] >= TEXT:
            if ids.words[index] != previous:
                previous, moved = ids.words[index], append_text(ids.words[index], source, ids.text, offset)
                offset += moved & LENGTH_MASK
            ids.words[index] = moved
