"""Selects the keys with the highest counts. Only those become Python objects, however many are tied."""

import heapq

import numpy as np

from footfall_protocol.ids import ID_BYTES_MAX, Id, format_id
from footfall_server.native.arrays import I64, U8, Array, Mask
from footfall_server.native.intrinsics import shift_right
from footfall_server.native.jit import inline, kernel
from footfall_server.structures.id_column import LENGTH_BITS, LENGTH_MASK, TEXT, UNSIGNED, IdColumn

_STRIDE = 7  # bytes of text in a word, which leaves its sign bit clear
DIGITS_END = 21
_ZERO, _MINUS = b"0-"
_SLICE_KEYS = 65_536  # ranked at a time, so that the scratch arrays stay in the processor's cache


def rank_keys[Key: Id | tuple[str, ...]](counts: list[tuple[Key, int]], limit: int) -> list[tuple[Key, int]]:
    """Largest first, and equal counts in the order of the keys' text. A tuple is the values of some tags."""
    return heapq.nsmallest(limit, counts, key=lambda row: (-row[1], _get_sort_text(row[0])))


def _get_sort_text(key: Id | tuple[str, ...]) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (format_id(key),)


def select_top_keys(keys: IdColumn, counts: I64, limit: int) -> Array:
    """Returns the indexes of the keys that `rank_keys` would keep."""
    best, step = np.zeros(0, np.int64), max(_SLICE_KEYS, 4 * limit)
    for start in range(0, len(counts), step):
        candidates = np.append(best, start + np.flatnonzero(counts[start : start + step]))
        best = _select_among(candidates, keys, counts, limit)
    return best


def _select_among(candidates: Array, keys: IdColumn, counts: I64, limit: int) -> Array:
    selected, order = candidates[:0], -counts[candidates]
    for offset in range(0, ID_BYTES_MAX + _STRIDE, _STRIDE):
        missing_count = limit - len(selected)
        if not 0 < missing_count < len(candidates):
            break
        last = np.partition(order, missing_count - 1)[missing_count - 1]
        selected, candidates = np.append(selected, candidates[order < last]), candidates[order == last]
        order = _get_sort_words(keys.take(candidates), offset)
    return np.append(selected, candidates if limit else candidates[:0])


def match_prefix(keys: IdColumn, prefix: bytes) -> Mask:
    matches: Mask = keys.forms != 0
    for offset in range(0, len(prefix), _STRIDE):
        part = prefix[offset : offset + _STRIDE]
        words = _get_sort_words(keys.take(matches), offset)
        matches[matches] = words >> 8 * (_STRIDE - len(part)) == int.from_bytes(part)
    return matches


def _get_sort_words(ids: IdColumn, offset: int) -> I64:
    """Returns the bytes of each id's text from `offset` on, as numbers that sort as the text does."""
    words = np.empty(len(ids.words), np.int64)
    _read_sort_words(ids, offset, np.empty(DIGITS_END, np.uint8), words)
    return words


@inline
def format_integer(word: int, form: int, digits: U8) -> int:
    """Writes an integer at the end of `digits`, and returns where it starts."""
    is_negative, start = word < 0 and form < UNSIGNED, DIGITS_END
    tens = shift_right(~word, 1) + (~word & 1) if is_negative else shift_right(word, 1)
    tens, digit = tens // 5, 2 * (tens % 5) + (word & 1)  # half of the magnitude always fits an int64
    while True:
        start -= 1
        digits[start] = _ZERO + digit
        if tens == 0:
            break
        tens, digit = tens // 10, tens % 10
    digits[start - 1] = _MINUS
    return start - is_negative


@kernel
def _read_sort_words(ids: IdColumn, offset: int, digits: U8, words: I64) -> None:
    for index in range(len(words)):
        word, form = ids.words[index], ids.forms[index]
        if form >= TEXT:
            text, start, end = ids.text, word >> LENGTH_BITS, (word >> LENGTH_BITS) + (word & LENGTH_MASK)
        else:
            text, start, end = digits, format_integer(word, form, digits), DIGITS_END
        result = 0
        for position in range(start + offset, start + offset + _STRIDE):
            result = result << 8 | (text[position] if position < end else 0)
        words[index] = result
