"""Reads a duration that is ASCII text, such as `5m` or `1h 30m`, in compiled code.

Clients have no compiler and use `parse_duration` of the protocol package. A test holds the two equal.
"""

import numpy as np

from footfall_protocol.times import FOREVER, SECOND_US, SECONDS_MAX, UNIT_SECONDS
from footfall_server.native.arrays import U8, embed_constant
from footfall_server.native.intrinsics import round_to_integer
from footfall_server.native.jit import inline, subroutine

_ZERO, _POINT, _SPACE, _LETTER_M, _LETTER_S = b"0. ms"
_LOWER_CASE_BIT = 0x20
_SECONDS_BY_LETTER = embed_constant(np.array([UNIT_SECONDS.get(chr(code), 0) for code in range(256)], float))
_MILLISECOND = UNIT_SECONDS["ms"]


@inline
def _skip_spaces(text: U8, offset: int) -> int:
    while offset < len(text) and (text[offset] == _SPACE or 9 <= text[offset] <= 13):
        offset += 1
    return offset


@inline
def _read_digits(text: U8, offset: int, number: float) -> tuple[float, int]:
    while offset < len(text) and 0 <= text[offset] - _ZERO <= 9:
        number, offset = 10 * number + (text[offset] - _ZERO), offset + 1
    return number, offset


@inline
def _read_letter(text: U8, offset: int) -> int:
    return text[offset] | _LOWER_CASE_BIT if offset < len(text) else 0


@subroutine
def parse_duration_text(text: U8) -> int:
    """Returns microseconds, or -1."""
    total, offset = 0, _skip_spaces(text, 0)
    first = offset
    while True:
        number, end = _read_digits(text, offset, 0.0)
        if end == offset:
            return -1
        if end + 1 < len(text) and text[end] == _POINT and 0 <= text[end + 1] - _ZERO <= 9:
            point = end
            number, end = _read_digits(text, point + 1, number)
            divisor = 1.0
            for _ in range(point + 1, end):
                divisor *= 10
            number /= divisor
        end = _skip_spaces(text, end)
        if end == len(text) and offset == first:
            unit = 1.0
        elif _read_letter(text, end) == _LETTER_M and _read_letter(text, end + 1) == _LETTER_S:
            unit, end = _MILLISECOND, end + 2
        else:
            unit, end = _SECONDS_BY_LETTER[_read_letter(text, end)], end + 1
        if not (unit > 0 and number * unit <= SECONDS_MAX):
            return -1
        total, offset = total + round_to_integer(number * unit * SECOND_US), _skip_spaces(text, end)
        if total > FOREVER or offset == len(text):
            return -1 if total > FOREVER else total
