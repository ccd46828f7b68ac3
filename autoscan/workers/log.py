"""The end of what a child process prints. It goes through a pipe, so it takes no room on disk."""

import contextlib
import io
import os

# A worker prints this before each request, so that earlier output is not put down to it.
NEW_REQUEST = b"\0\x1e"
_TAIL_BYTES, _PIPE_BYTES = 4000, 1 << 16


class Log:
    def __init__(self) -> None:
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self._reader = io.FileIO(reader)
        # Kept open here too, or the pipe would poll as ready once the child has closed it.
        self.writer = io.FileIO(writer, "w")
        self._tail = b""

    def fileno(self) -> int:
        return self._reader.fileno()

    def drain(self) -> None:
        """The child stalls when the pipe is full, so whoever waits for it must call this."""
        with contextlib.suppress(ValueError):  # closed
            self._tail = (self._tail + (self._reader.read(_PIPE_BYTES) or b""))[-_TAIL_BYTES:]

    def tail(self) -> str:
        self.drain()
        return self._tail.rpartition(NEW_REQUEST)[2].decode(errors="replace")

    def close(self) -> None:
        self.drain()
        self._reader.close()
        self.writer.close()
