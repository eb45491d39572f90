"""Matches a name against patterns in which `*` stands for any run of bytes."""

from collections.abc import Iterable

import numpy as np

from footfall_server.native.arrays import U8
from footfall_server.native.jit import inline, kernel

_WILDCARD = ord("*")
_TERMINATOR = 0xFF  # not a byte of any UTF-8 text


def encode_patterns(patterns: Iterable[str]) -> U8:
    encoded = bytearray().join(pattern.encode() + bytes([_TERMINATOR]) for pattern in patterns)
    return np.frombuffer(encoded, np.uint8)


@kernel
def matches_any_pattern(patterns: U8, name: U8) -> bool:
    """`patterns` is a result of `encode_patterns`."""
    start = 0
    for end in range(len(patterns)):
        if patterns[end] == _TERMINATOR:
            if _matches_pattern(patterns[start:end], name):
                return True
            start = end + 1
    return False


@inline
def _matches_pattern(pattern: U8, name: U8) -> bool:
    # Backtracking to the last wildcard is enough, so the time is at most the product of the lengths.
    pattern_index, name_index, retry_pattern_index, retry_name_index = 0, 0, -1, 0
    while name_index < len(name):
        if pattern_index < len(pattern) and pattern[pattern_index] == _WILDCARD:
            pattern_index += 1
            if pattern_index == len(pattern):
                return True
            retry_pattern_index, retry_name_index = pattern_index, name_index
        elif pattern_index < len(pattern) and pattern[pattern_index] == name[name_index]:
            pattern_index += 1
            name_index += 1
        elif retry_pattern_index < 0:
            return False
        else:
            retry_name_index += 1
            pattern_index, name_index = retry_pattern_index, retry_name_index
    while pattern_index < len(pattern) and pattern[pattern_index] == _WILDCARD:
        pattern_index += 1
    return pattern_index == len(pattern)
