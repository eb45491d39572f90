"""Turns state (maps, lists, numbers, text and numpy arrays) into bytes and back.

The form is a 32-bit length, that much msgpack, then the arrays' bytes, each starting on a multiple of 8. In the
msgpack an array is ext 1 holding `[dtype, offset, bytes]`. Arrays are neither copied on the way out nor on the
way in, so a counter of any size can be streamed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
import numpy as np

from footfall_server.native.allocation import allocate
from footfall_server.native.arrays import U8

type Pieces = list[bytes | memoryview]

_ARRAY = 1


def encode(state: object) -> Pieces:
    arrays: Pieces = []
    offset = 0

    def encode_array(array: Any) -> object:
        nonlocal offset
        raw = np.ascontiguousarray(array).view(np.uint8)
        description = msgpack.packb(("u1" if array.dtype.names else array.dtype.str, offset, len(raw)))
        arrays.extend((raw.data, bytes(-len(raw) % 8)))
        offset += len(raw) + -len(raw) % 8
        return msgpack.ExtType(_ARRAY, description)

    header = msgpack.packb(state, default=encode_array)
    return [len(header).to_bytes(4, "little"), header, bytes(-(4 + len(header)) % 8), *arrays]


def decode(data: U8) -> Any:
    """The arrays are views of `data`."""
    end = 4 + int.from_bytes(data[:4].tobytes(), "little")
    arrays = data[end + -end % 8 :]

    def view_array(_: int, description: bytes) -> object:
        dtype, offset, length = msgpack.unpackb(description)
        return arrays[offset : offset + length].view(dtype)

    return msgpack.unpackb(data[4:end].data, ext_hook=view_array, strict_map_key=False)


def count_bytes(pieces: Pieces) -> int:
    return sum(map(len, pieces))


def split_blobs(pieces: Pieces, blob_bytes: int) -> Iterator[bytes]:
    blob = bytearray()
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            taken = blob_bytes - len(blob)
            blob += rest[:taken]
            rest = rest[taken:]
            if len(blob) == blob_bytes:
                yield bytes(blob)
                blob.clear()
    if blob:
        yield bytes(blob)


def join_blobs(blobs: Iterable[bytes], size: int) -> U8:
    """Raises ValueError if the blobs do not total `size` bytes."""
    data, used = allocate(size, np.uint8), 0
    for blob in blobs:
        data[used : used + len(blob)] = np.frombuffer(blob, np.uint8)
        used += len(blob)
    if used != size:
        raise ValueError(f"the blobs hold {used:,} bytes; expected {size:,}")
    return data
