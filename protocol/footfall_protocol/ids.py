"""Ids: their bounds, and their text form."""

type Id = int | str | bytes

ID_BYTES_MAX = 1024
ID_RULE = "an id is an integer from -2^63 to 2^64-1, or a string or bytes of 1 to 1,024 bytes"


def format_id(value: Id) -> str:
    """Returns the text that `as_strings` gives for `value`. Bytes that are not UTF-8 show as `\\xNN`."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
