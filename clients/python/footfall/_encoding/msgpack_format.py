"""The parts of the msgpack format that columns are assembled from without a `Packer`."""

NIL, BIN_32, FLOAT_64, UINT_64, INT_64, STR_16, STR_32 = 0xC0, 0xC6, 0xCB, 0xCF, 0xD3, 0xDA, 0xDB


def encode_array_header(length: int) -> bytes:
    return b"\xdd" + length.to_bytes(4)
