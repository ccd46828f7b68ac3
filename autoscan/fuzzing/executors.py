"""The processes that do jobs. Run as a program, this is one of them.

Each has an engine of its own, and can be killed at any time: its backends then end too.
"""

import contextlib
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from multiprocessing import connection
from typing import NoReturn, Protocol

import psutil

from autoscan.engine.core import Engine
from autoscan.fuzzing.jobs import Job, Outcome, Setup
from autoscan.fuzzing.worker import do_job
from autoscan.garbage import seldom_collected


class Executor(Protocol):
    """Slots that do one job at a time. Slots of one machine have the same places."""

    def slots(self) -> dict[str, str]:
        """Each slot's machine. They may come and go."""

    def submit(self, slot: str, job: Job) -> None: ...

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        """The slots that are done. One whose process died has no outcome."""

    def close(self) -> None: ...


class Hand:
    def __init__(self, setup: Setup) -> None:
        ours, theirs = socket.socketpair()
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "autoscan.fuzzing.executors", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the campaign to handle
            )
        self.channel = connection.Connection(ours.detach())
        self._setup = setup

    def send(self, job: Job) -> None:
        """It returns at once, also while the process is starting. `receive` tells of a death."""

        def write(message: bytes) -> None:
            with contextlib.suppress(OSError, TypeError):  # TypeError: closed while writing
                self.channel.send_bytes(message)

        threading.Thread(target=write, args=[pickle.dumps((self._setup, job))], daemon=True).start()

    def receive(self) -> Outcome | None:
        try:
            outcome: Outcome = self.channel.recv()
        except (EOFError, OSError):
            return None
        return outcome

    def kill(self) -> list[psutil.Process]:
        """Returns its descendants, which are about to end."""
        family = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.wait()
        return family


def dismiss(hands: Iterable[Hand]) -> None:
    """End them with all that they started."""
    family = [process for hand in hands for process in hand.kill()]
    for process in family[::-1]:
        with contextlib.suppress(psutil.Error):
            process.kill()


class LocalExecutor:
    def __init__(self, setup: Setup, count: int) -> None:
        self._setup, self._count = setup, count
        self._hands: dict[str, Hand] = {}

    def slots(self) -> dict[str, str]:
        return {str(number): "this machine" for number in range(self._count)}

    def submit(self, slot: str, job: Job) -> None:
        if slot not in self._hands:
            self._hands[slot] = Hand(self._setup)
        self._hands[slot].send(job)

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        ready = connection.wait([hand.channel for hand in self._hands.values()], seconds)
        done = [(s, hand.receive()) for s, hand in self._hands.items() if hand.channel in ready]
        dismiss([self._hands.pop(slot) for slot, outcome in done if outcome is None])
        return done

    def close(self) -> None:
        dismiss(self._hands.values())
        self._hands.clear()


def _exit_when_closed(descriptor: int) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _serve(descriptor: int) -> NoReturn:
    threading.Thread(target=_exit_when_closed, args=[descriptor], daemon=True).start()
    os.set_inheritable(descriptor, False)
    channel, engine = connection.Connection(descriptor), None
    with contextlib.suppress(EOFError, ConnectionError), seldom_collected():
        while True:
            setup, job = channel.recv()
            engine = engine or Engine(setup.config, use_known=setup.use_known)
            channel.send(do_job(engine, setup, job))
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
