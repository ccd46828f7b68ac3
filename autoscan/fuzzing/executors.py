"""The processes that do jobs. Each has an engine of its own."""

from multiprocessing import connection
from typing import Protocol

from autoscan.engine.core import Engine
from autoscan.fuzzing.jobs import Job, Outcome, Setup
from autoscan.fuzzing.worker import do_job
from autoscan.workers.parallel import Subprocess

_engine: Engine | None = None  # of such a process, which serves one campaign


class Executor(Protocol):
    """Slots that do one job at a time. Slots of one machine have the same places."""

    def slots(self) -> dict[str, str]:
        """Each slot's machine. They may come and go."""

    def submit(self, slot: str, job: Job) -> None: ...

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        """The slots that are done. One whose process died has no outcome."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, setup: Setup, count: int) -> None:
        self._setup, self._count = setup, count
        self._processes: dict[str, Subprocess] = {}

    def slots(self) -> dict[str, str]:
        return {str(number): "this machine" for number in range(self._count)}

    def submit(self, slot: str, job: Job) -> None:
        if slot not in self._processes:
            self._processes[slot] = Subprocess()
        self._processes[slot].send(do_job_here, self._setup, job)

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


def do_job_here(setup: Setup, job: Job) -> Outcome:
    global _engine
    _engine = _engine or Engine(setup.config, use_known=setup.use_known)
    return do_job(_engine, setup, job)
