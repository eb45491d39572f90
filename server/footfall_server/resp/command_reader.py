"""Holds a connection's RESP input until it can be transcoded."""

from footfall_protocol.arguments import NAME_BYTES_MAX
from footfall_protocol.errors import ErrorCode, FramingError
from footfall_server.resp.command_transcoder import (
    MALFORMED,
    allocate_output,
    allocate_scratch,
    transcode_commands,
)


class CommandReader:
    __slots__ = ("_needed_bytes", "buffer")

    def __init__(self) -> None:
        self.buffer = bytearray()  # from the start of the next command; add to it what arrives
        self._needed_bytes = 1

    def peek_counter(self) -> str:
        """Returns the second word of the buffer, which is the counter of a method, or "" if there is none."""
        lines = self.buffer[: 2 * NAME_BYTES_MAX].split(b"\r\n", 5)
        return lines[4].decode(errors="replace") if len(lines) > 5 else ""

    def read_frames(self, command_bytes_max: int) -> bytes | memoryview:
        """Removes the complete commands, and returns them as frames. Raises FramingError if the first is invalid."""
        if len(self.buffer) < self._needed_bytes:
            return b""
        output, scratch = allocate_output(len(self.buffer)), allocate_scratch(len(self.buffer))
        consumed_bytes, size, needed_bytes = transcode_commands(
            self.buffer,  # type: ignore[arg-type]
            output,
            scratch,
            command_bytes_max,
        )
        del self.buffer[:consumed_bytes]
        # The commands before an invalid one are answered first, and AUTH among them raises the limit.
        if size:
            self._needed_bytes = 1
            return output.data[:size]
        if needed_bytes == MALFORMED:
            raise FramingError(
                ErrorCode.BAD_FRAME,
                "a RESP command is a non-empty array of bulk strings; inline commands are not supported",
            )
        if needed_bytes > command_bytes_max:
            raise FramingError(
                ErrorCode.TOO_LARGE, f"a command is over {command_bytes_max:,} bytes; send smaller batches"
            )
        self._needed_bytes = needed_bytes
        return b""
