"""Running a command, and counting the CPU time of all that it starts."""

import contextlib
import os
import subprocess
import sys

from autoscan.workers.reaper import adopt_orphans


def run_counted(command, **options):
    """Its CPU seconds, and what `subprocess.run` gives."""
    started = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, __file__, *command], check=False, **options)
    return sum(os.times()[2:4]) - started, done


if __name__ == "__main__":
    adopt_orphans()  # a backend's workers outlive the command by a moment
    status = subprocess.call(sys.argv[1:])
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit(status)
