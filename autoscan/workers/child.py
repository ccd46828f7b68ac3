"""Starting a child process. Each one begins with `reaper.continue_under_reaper`."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from typing import Any


class Child:
    """Runs one of our modules, whose first argument is the descriptor of its end of `socket`.

    It ends, with all that it has started, when that socket closes for whatever reason.
    """

    def __init__(
        self,
        module: str,
        *arguments: str,
        path: Iterable[str],
        output: Any = None,
        **variables: str,
    ) -> None:
        """Without an `output`, its standard error is ours."""
        self.socket, theirs = socket.socketpair()
        # OpenBLAS's threads would not survive a fork, and macOS would abort a forked worker
        # when it first uses an Objective-C class.
        defaults = {"OPENBLAS_NUM_THREADS": "1", "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"}
        environment = {**defaults, **os.environ, **variables}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), *arguments],
                pass_fds=[theirs.fileno()],
                env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
                stdin=subprocess.DEVNULL,
                stdout=output or subprocess.DEVNULL,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for us to handle, and it must clean up
            )

    def close(self) -> None:
        self.process.terminate()
        self.socket.close()
        self.process.wait()
