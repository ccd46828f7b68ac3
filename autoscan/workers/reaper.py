"""Making sure that no process outlives the one that it was started for."""

import contextlib
import ctypes
import os
import select
import signal
import threading
import time
from collections.abc import Collection

import psutil

_SET_CHILD_SUBREAPER = 36
_PRCTL = getattr(ctypes.CDLL(None), "prctl", None)  # only Linux has it


def adopt_orphans() -> None:
    """Descendants then stay ours, whatever session they move to, and so does their CPU time."""
    if _PRCTL:
        _PRCTL(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children() -> set[int]:
    return {child.pid for child in psutil.Process().children()}


def kill_children(spared: Collection[int] = ()) -> None:
    """After `adopt_orphans`, each generation falls to us as the one above it dies."""
    while doomed := children().difference(spared):
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:  # started through sudo
                spared = {*spared, pid}
        for pid in doomed.difference(spared):
            os.waitpid(pid, 0)


def _kill_followers() -> None:
    """Where orphans cannot be adopted: all that remain in the session or the group that we lead."""
    leader = os.getpid()
    for pid in set(psutil.pids()) - {0, leader}:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if leader in (os.getsid(pid), os.getpgid(pid)):
                os.kill(pid, signal.SIGKILL)


def continue_under_reaper(lifeline: int) -> None:
    """Returns in a forked child. The parent stays to kill it, and all that it starts.

    That happens when the child ends, on SIGTERM, or when the other end of the socket `lifeline`
    closes. The parent runs nobody else's code, so it cannot hang or crash. It exits as a shell
    does: with the child's status, or 128 plus the signal that killed it.
    """
    adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    if (pid := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        return

    def kill(*_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def kill_on_hangup() -> None:
        poller = select.poll()
        poller.register(lifeline, select.POLLHUP)
        while not poller.poll():  # macOS may also wake us for data, with no event
            time.sleep(0.1)
        kill()

    signal.signal(signal.SIGTERM, kill)
    threading.Thread(target=kill_on_hangup, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    kill_children()
    if not _PRCTL:
        _kill_followers()
    os._exit(status if status >= 0 else 128 - status)
