"""The processes that do jobs. Run as a program, this is one of them.

Each has an engine of its own, and can be killed at any time: its backends then end too.
"""

import contextlib
import os
import pickle
import sys
import threading
from multiprocessing import connection
from typing import NoReturn, Protocol

from autoscan.engine.core import Engine
from autoscan.fuzzing.jobs import Job, Outcome, Setup
from autoscan.fuzzing.worker import do_job
from autoscan.garbage import seldom_collected
from autoscan.workers import reaper
from autoscan.workers.child import Child


class Executor(Protocol):
    """Slots that do one job at a time. Slots of one machine have the same places."""

    def slots(self) -> dict[str, str]:
        """Each slot's machine. They may come and go."""

    def submit(self, slot: str, job: Job) -> None: ...

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        """The slots that are done. One whose process died has no outcome."""

    def close(self) -> None: ...


class JobProcess:
    def __init__(self, setup: Setup) -> None:
        self._child = Child("autoscan.fuzzing.executors", path=sys.path)
        self.channel = connection.Connection(self._child.socket.detach())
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

    def close(self) -> None:
        """With all that it has started."""
        self._child.close()


class LocalExecutor:
    def __init__(self, setup: Setup, count: int) -> None:
        self._setup, self._count = setup, count
        self._processes: dict[str, JobProcess] = {}

    def slots(self) -> dict[str, str]:
        return {str(number): "this machine" for number in range(self._count)}

    def submit(self, slot: str, job: Job) -> None:
        if slot not in self._processes:
            self._processes[slot] = JobProcess(self._setup)
        self._processes[slot].send(job)

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        ready = connection.wait([process.channel for process in self._processes.values()], seconds)
        done = [
            (s, process.receive())
            for s, process in self._processes.items()
            if process.channel in ready
        ]
        for slot in (slot for slot, outcome in done if outcome is None):
            self._processes.pop(slot).close()
        return done

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()


def _serve(descriptor: int) -> NoReturn:
    reaper.continue_under_reaper(descriptor)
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
