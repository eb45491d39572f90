"""numpy arrays as msgpack arrays, without a Python object for each value. Loaded only when one is passed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from footfall._encoding.msgpack_format import BIN_32, FLOAT_64, INT_64, STR_32, UINT_64, encode_array_header
from footfall_protocol.errors import ErrorCode, RefusedError

_NUMBERS = {"i": (INT_64, ">i8"), "u": (UINT_64, ">u8"), "f": (FLOAT_64, ">f8")}


def convert_array(values: Any, holds_times: bool) -> NDArray[Any] | list[Any]:
    """Returns `values` as an array that `encode_array` accepts, or else as a list."""
    array = np.asanyarray(values)
    if array.ndim != 1:
        raise RefusedError(ErrorCode.BAD_REQUEST, f"an array must have one dimension, not {array.ndim}")
    if array.dtype.kind == "M" and holds_times:
        array = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if array.dtype.kind in "mM":
        raise RefusedError(
            ErrorCode.BAD_REQUEST, f"an array of {array.dtype} is not supported; only `at` takes datetime64"
        )
    if not np.ma.is_masked(array):
        plain = np.ascontiguousarray(
            array, array.dtype.newbyteorder("=") if array.dtype.kind == "U" else None
        )
        if plain.dtype.kind in "iufS" or (plain.dtype.kind == "U" and (plain.view(np.uint32) < 128).all()):
            return plain
    listed: list[Any] = array.tolist()
    return listed


def encode_array(array: NDArray[Any]) -> bytes:
    if array.dtype.kind in _NUMBERS:
        return encode_array_header(len(array)) + _prefix_tag(array, *_NUMBERS[array.dtype.kind]).tobytes()
    is_text = array.dtype.kind == "U"
    lengths = np.char.str_len(array)
    heads = _prefix_tag(lengths, STR_32 if is_text else BIN_32, ">u4").view(np.uint8).reshape(len(array), -1)
    padded = array.view(np.uint32 if is_text else np.uint8).reshape(len(array), -1)
    rows = np.hstack((heads, padded.astype(np.uint8)))
    used = np.arange(rows.shape[1]) < heads.shape[1] + lengths[:, None]
    return encode_array_header(len(array)) + bytes(rows[used].data)


def _prefix_tag(values: NDArray[Any], tag: int, dtype: str) -> NDArray[Any]:
    cells = np.empty(len(values), [("tag", "u1"), ("value", dtype)])
    cells["tag"], cells["value"] = tag, values
    return cells
