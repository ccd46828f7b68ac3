"""The engine's side of a worker process: requests with a deadline and a memory limit."""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from autoscan.errors import UsageError
from autoscan.findings.checks import Verdict
from autoscan.places import Table

START_SECONDS = 300.0
_POLL_SECONDS = 0.1
_NAP_SECONDS, _NAP_CALLS = 0.005, 12
_LOG_TAIL_BYTES = 4000

Call = tuple[Any, ...]  # a method of forkserver.Server, and its arguments


class RequestFailed(Exception):
    def __init__(self, verdict: Verdict, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.verdict, self.message, self.detail = verdict, message, detail


def _import_path(table: Table) -> list[str]:
    folders = [*table.import_first, *sys.path, table.folder, Path.cwd()]
    return list(dict.fromkeys(map(str, folders)))


class Forker:
    """The process that has imported one backend, and forks its workers."""

    def __init__(self, table: Table, *, use_cache: bool = True) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_SECONDS)
        # OpenBLAS's threads would not survive the fork.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(_import_path(table))
        if not use_cache:
            environment["AUTOSCAN_CACHE_MB"] = "0"
        command = ["-P", "-m", "autoscan.workers.forkserver", str(theirs.fileno()), table.backend]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # it must survive Ctrl-C to clean up
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, channel: int, log: int) -> int:
        socket.send_fds(self._control, [b"fork"], [channel, log])
        return int(self._control.recv(32))

    def reap(self, pid: int) -> int:
        """Kill a worker and its children, and return its exit status."""
        try:
            self._control.sendall(b"%d" % pid)
            return int(self._control.recv(32))
        except (OSError, ValueError):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            return -signal.SIGKILL

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class Worker:
    def __init__(self, forker: Forker, table: Table) -> None:
        self._forker = forker
        total_mb = psutil.virtual_memory().total / 2**20
        self._memory_mb = table.memory_mb or total_mb / 2
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        try:
            with theirs:
                self.pid = forker.fork(theirs.fileno(), self._log.fileno())
        except (OSError, ValueError):
            self._release()
            raise RequestFailed(Verdict.CRASH, "importing it killed or hung the process") from None
        self.is_alive = True
        self.loaded_key = ""
        try:
            self.description = self.request("start", table, _import_path(table))
        except (RequestFailed, UsageError):
            self.stop()
            raise

    def request(self, method: str, *arguments: Any, timeout: float = START_SECONDS) -> Any:
        (answer,) = self.requests([(method, *arguments)], timeout)
        if isinstance(answer, RequestFailed | UsageError):
            raise answer
        return answer

    def requests(self, calls: Sequence[Call], timeout: float) -> list[Any]:
        """The result of each, or its error. They end early with the one that cost the worker."""
        # Plain pickle is quicker, but cannot send what a test file defines.
        message = [
            (pickle if method == "run" else cloudpickle).dumps((method, arguments))
            for method, *arguments in calls
        ]
        answers: list[Any] = []
        log_start = os.fstat(self._log.fileno()).st_size
        try:
            self._connection.send(message)
            for method, *_ in calls:
                # To wake us for each answer would cost the worker as much as a small run.
                if len(calls) - len(answers) > _NAP_CALLS and not self._poller.poll(0):
                    time.sleep(_NAP_SECONDS)
                self._wait(method, timeout, log_start)
                outcome, result, detail, log_end = self._connection.recv()
                if outcome == "crash":
                    output = self._output_since(log_start, log_end)
                    raise RequestFailed(Verdict.CRASH, result, output or detail)
                answers.append(result if outcome == "ok" else _error(outcome, result, detail))
                log_start = log_end
        except (EOFError, OSError):
            output = self._output_since(log_start)
            answers.append(RequestFailed(Verdict.CRASH, _cause_of_death(self.stop()), output))
        except RequestFailed as failure:
            self.stop()
            answers.append(failure)
        except BaseException:
            self.stop()  # its answers would be taken for those of the next requests
            raise
        return answers

    def _wait(self, method: str, timeout: float, log_start: int) -> None:
        deadline = time.monotonic() + timeout
        while not self._poller.poll(_POLL_SECONDS * 1000):
            if (used := self._resident_mb()) > self._memory_mb:
                message = f"out of memory: {used:,.0f} MB, over memory_mb = {self._memory_mb:,.0f}"
                raise RequestFailed(Verdict.CRASH, message)
            if time.monotonic() > deadline:
                output = self._output_since(log_start)
                # With a damaged heap, a library's own handler of the signal may never return.
                for fatal in (signal.SIGSEGV, signal.SIGABRT):
                    if f"Fatal Python error: {signal.strsignal(fatal)}" in output:
                        raise RequestFailed(Verdict.CRASH, _cause_of_death(-fatal), output)
                message = f"no answer to {method} in {timeout:g} s"
                raise RequestFailed(Verdict.TIMEOUT, message, output)

    def _resident_mb(self) -> float:
        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE and not self._poller.poll(0):
                raise EOFError  # a child of it holds the channel open
            family = (process, *process.children(recursive=True))
            return float(sum(member.memory_info().rss for member in family) / 2**20)
        except psutil.NoSuchProcess:
            return 0.0

    def _output_since(self, start: int, end: int | None = None) -> str:
        if self._log.closed:
            return ""
        if end is None:
            end = os.fstat(self._log.fileno()).st_size
        start = max(start, end - _LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")

    def stop(self) -> int:
        if not self.is_alive:
            return 0
        self.is_alive = False
        status = self._forker.reap(self.pid)
        self._release()
        return status

    def _release(self) -> None:
        self._connection.close()
        self._log.close()


def _error(outcome: str, message: str, detail: str) -> Exception:
    if outcome == "usage":
        return UsageError(message)
    return RequestFailed(Verdict(outcome), message, detail)


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    return f"the process died of {signal.Signals(-status).name}"
