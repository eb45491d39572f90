"""Converts between numbers and decimal text, in compiled code. Both directions round correctly.

A decimal whose digits and power of ten are each exact as a float takes one multiplication or division. The C
library, which is several times slower, converts the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from footfall_server.native.arrays import U8, WORD, embed_constant
from footfall_server.native.intrinsics import (
    count_leading_zeros,
    float64_to_bits,
    get_product_error,
    round_to_integer,
    shift_right,
    store_word,
)
from footfall_server.native.jit import inline, subroutine

NOT_A_NUMBER, INTEGER, LONG_INTEGER, FLOAT = range(4)
NUMBER_BYTES_MAX = 40  # that `write_float` and `write_integer` overwrite

_ZERO, _POINT, _MINUS, _PLUS, _LETTER_E = b"0.-+e"
_EXACT_EXPONENT_MAX = 22
_POWERS_OF_TEN = embed_constant(np.array([float(10**power) for power in range(_EXACT_EXPONENT_MAX + 1)]))
_INTEGER_POWERS = embed_constant(10 ** np.arange(19))
_USUAL_SCALES = (2, 6)  # of amounts, and of times
_OVERFLOW = 10**18  # stands for any greater integer too


def _generate_strtod(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = builder.extract_value(args[0], 0)
    function_type = ir.FunctionType(ir.DoubleType(), [pointer.type, pointer.type])
    function = cgutils.get_or_insert_function(builder.module, function_type, "strtod")
    return builder.call(function, [pointer, pointer.type(None)])


def _generate_snprintf(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, length = (builder.extract_value(args[0], index) for index in range(2))
    return builder.sext(cgutils.snprintf(builder, pointer, length, "%.17g", args[1]), WORD)


# It reads up to the first byte that is no part of the number. In RESP that is at the latest the CR after the word.
_parse_with_libc: Callable[[U8], float] = intrinsic(lambda _, text: (types.float64(text), _generate_strtod))
_format_with_libc: Callable[[U8, float], int] = intrinsic(
    lambda _, output, value: (types.int64(output, types.float64), _generate_snprintf)
)


@inline
def get_byte(data: U8, offset: int) -> int:
    """Returns -1 beyond the end of `data`."""
    return data[offset] if offset < len(data) else -1


@inline
def read_digits(data: U8, offset: int, number: int) -> tuple[int, int]:
    """Appends the digits at `offset` to `number`, saturating at 10^18. Returns it, and the offset after them."""
    while offset < len(data) and 0 <= data[offset] - _ZERO <= 9:
        number = 10 * number + data[offset] - _ZERO if number < _OVERFLOW // 10 else _OVERFLOW
        offset += 1
    return number, offset


@subroutine
def parse_number(data: U8, start: int) -> tuple[int, int, int]:
    """Returns the number's type, its value (the bits, for a FLOAT) and the offset after it."""
    is_negative = get_byte(data, start) == _MINUS
    digits, integer_end = read_digits(data, start + is_negative, 0)
    if integer_end == start + is_negative:
        return NOT_A_NUMBER, 0, start
    end, exponent = integer_end, 0
    if get_byte(data, end) == _POINT:
        digits, end = read_digits(data, end + 1, digits)
        exponent = integer_end + 1 - end
        if exponent == 0:
            return NOT_A_NUMBER, 0, start
    if get_byte(data, end) | 0x20 == _LETTER_E:
        sign = get_byte(data, end + 1)
        exponent_start = end + 1 + ((sign == _MINUS) | (sign == _PLUS))
        magnitude, end = read_digits(data, exponent_start, 0)
        if end == exponent_start:
            return NOT_A_NUMBER, 0, start
        exponent += -magnitude if sign == _MINUS else magnitude
    if end == integer_end:
        return INTEGER if digits < _OVERFLOW else LONG_INTEGER, -digits if is_negative else digits, end
    if digits > 2**53 or abs(exponent) > _EXACT_EXPONENT_MAX:
        return FLOAT, float64_to_bits(_parse_with_libc(data[start:])), end
    value = digits * _POWERS_OF_TEN[exponent] if exponent >= 0 else digits / _POWERS_OF_TEN[-exponent]
    return FLOAT, float64_to_bits(-value if is_negative else value), end


@inline
def _format_eight_digits(number: int) -> int:
    """Returns them as the bytes of a word. Each step halves all groups at once, dividing by multiplication."""
    high = number * 109_951_163 >> 40  # // 10,000
    groups = high | (number - high * 10_000) << 32
    high = groups * 10_486 >> 20 & 0x7F0000007F  # // 100
    groups = high | (groups - high * 100) << 16
    high = groups * 103 >> 10 & 0x000F000F000F000F  # // 10
    return high | (groups - high * 10) << 8 | 0x3030303030303030


@inline
def _write_digits(output: U8, offset: int, number: int, count: int) -> int:
    """Writes `count` digits with leading zeros, and up to seven bytes beyond them."""
    while count:
        length, group = (count - 1 & 7) + 1, number
        count -= length
        if count:
            group = number // 10**8 if count == 8 else number // 10**16
            number -= group * _INTEGER_POWERS[count]
        store_word(output, offset, shift_right(_format_eight_digits(group), 64 - 8 * length))
        offset += length
    return offset


@subroutine
def _write_decimal(output: U8, offset: int, digits: int, scale: int) -> int:
    """Writes `digits / 10^scale` with up to `scale` decimal places. `digits` is not negative."""
    count = (64 - count_leading_zeros(digits)) * 1233 >> 12  # times log10(2)
    count = max(count + (digits >= _INTEGER_POWERS[count]), scale + 1)
    end = _write_digits(output, offset, digits, count)
    if scale == 0:
        return end
    point = end - scale
    while end > point and output[end - 1] == _ZERO:
        end -= 1
    for index in range(end, point, -1):
        output[index] = output[index - 1]
    output[point] = _POINT
    return end + (end > point)


@inline
def write_integer(output: U8, offset: int, number: int) -> int:
    """Returns the offset after the text. From three digits on, it overwrites up to seven more bytes."""
    if 0 <= number <= 9:
        output[offset] = _ZERO + number
        return offset + 1
    if 0 <= number <= 99:
        tens = number * 103 >> 10
        output[offset], output[offset + 1] = _ZERO + tens, _ZERO + number - 10 * tens
        return offset + 2
    if number > 0:
        return _write_decimal(output, offset, number, 0)
    # The last digit goes separately, because -2^63 has no positive counterpart.
    tens, digit = ~number // 10, ~number % 10 + 1
    tens, digit = tens + digit // 10, digit % 10
    output[offset] = _MINUS
    end = _write_decimal(output, offset + 1, tens, 0) if tens else offset + 1
    output[end] = _ZERO + digit
    return end + 1


@subroutine
def write_unsigned(output: U8, offset: int, bits: int) -> int:
    """Writes an integer of 2^63 or more."""
    half = bits >> 1 & (2**63 - 1)
    end = _write_decimal(output, offset, half // 5, 0)
    output[end] = _ZERO + 2 * (half % 5) + (bits & 1)
    return end + 1


@inline
def _round_scaled(magnitude: float, scale: int) -> int:
    """Returns the integer nearest to the exact `magnitude * 10^scale`."""
    product = magnitude * _POWERS_OF_TEN[scale]
    digits = round_to_integer(product)
    return digits + round_to_integer(product - digits + get_product_error(magnitude, _POWERS_OF_TEN[scale]))


@subroutine
def write_float(output: U8, offset: int, value: float) -> int:
    """Writes text that parses to `value`: 15 significant digits if those do, else 16 or 17, less trailing zeros."""
    magnitude = abs(value)
    if magnitude < 1e15 and value == round_to_integer(value):
        return write_integer(output, offset, round_to_integer(value))
    if not 1e-5 <= magnitude < 1e15:
        return offset + _format_with_libc(output[offset : offset + NUMBER_BYTES_MAX], value)
    output[offset] = _MINUS
    offset += value < 0
    for scale in _USUAL_SCALES:
        if magnitude * _POWERS_OF_TEN[scale] < 2.0**51:  # so only one decimal of this scale parses to it
            digits = round_to_integer(magnitude * _POWERS_OF_TEN[scale])
            if digits / _POWERS_OF_TEN[scale] == magnitude:
                return _write_decimal(output, offset, digits, scale)
    scale = 0
    while magnitude * _POWERS_OF_TEN[scale] < 1e14:
        scale += 1
    digits = _round_scaled(magnitude, scale)
    for _ in range(2):
        if digits > 2**53 or digits / _POWERS_OF_TEN[scale] != magnitude:
            scale += 1
            digits = _round_scaled(magnitude, scale)
    return _write_decimal(output, offset, digits, scale)
