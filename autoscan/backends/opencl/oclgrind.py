"""Oclgrind reports races and invalid accesses only in a log. This turns them into errors."""

import os
import tempfile

REPORT_BYTES = 1 << 16


class OclgrindError(RuntimeError):
    pass


class OclgrindLog:
    """Make it before the OpenCL context, which is when Oclgrind reads its settings."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.position = 0
        os.environ.update(
            OCLGRIND_LOG=f"/dev/fd/{self.file.fileno()}",
            OCLGRIND_DATA_RACES="1",
            # By default it falls silent for the rest of the process after 1000 reports.
            OCLGRIND_MAX_ERRORS=str(2**31 - 1),
        )

    def check(self) -> None:
        descriptor = self.file.fileno()
        if (end := os.fstat(descriptor).st_size) <= self.position:
            return
        text = os.pread(descriptor, REPORT_BYTES, self.position).decode(errors="replace")
        # Oclgrind goes on writing where it was, so this frees the space and loses nothing.
        os.ftruncate(descriptor, 0)
        self.position = end
        first = text.strip().split("\n\n")[0]
        raise OclgrindError(f"Oclgrind: {first.strip()}")
