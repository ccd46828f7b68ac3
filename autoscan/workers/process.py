"""The engine's side of a worker process: requests with a deadline and a memory limit."""

import contextlib
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil

from autoscan.backends.protocol import LAST_WORDS
from autoscan.errors import InternalError, UsageError
from autoscan.places import Table
from autoscan.records.checks import Verdict
from autoscan.records.privacy import without_secrets
from autoscan.workers import memory
from autoscan.workers.child import Child
from autoscan.workers.imports import import_path
from autoscan.workers.log import Log
from autoscan.workers.reach import Reach

# A table's `timeout` is meant for its programs, and may be too short for any import.
MIN_START_SECONDS = 10.0
_FORK_SECONDS = 60.0
# Between two looks at the memory: while a request is under way, and across quick ones.
_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.1, 0.5
_QUICK_MILLISECONDS = 10
_NAP_SECONDS, _NAP_CALLS = 0.005, 12

Call = tuple[Any, ...]  # a method of forkserver.Server, and its arguments


class RequestFailed(Exception):
    def __init__(self, verdict: Verdict, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.verdict, self.message, self.detail = verdict, message, detail


class _Watch:
    """Waits for a process's answers, and holds it to its limits meanwhile."""

    def __init__(self, pid: int, channel: int, logs: Sequence[Log], table: Table) -> None:
        self._pid, self._logs = pid, logs
        self._memory_mb = memory.limit_mb(table)
        self._measured_at = time.monotonic()
        self._family = memory.Family(pid)
        self._answer, self._anything = select.poll(), select.poll()
        self._answer.register(channel, select.POLLIN)
        for source in (channel, *(log.fileno() for log in logs)):
            self._anything.register(source, select.POLLIN)

    def has_answer(self, milliseconds: int = 0) -> bool:
        return bool(self._answer.poll(milliseconds))

    def wait(self, what: str, timeout: float) -> None:
        """Raises EOFError if the process has died."""
        started = time.monotonic()
        if started - self._measured_at > _BUSY_POLL_SECONDS:
            self._measure()
        if self.has_answer(_QUICK_MILLISECONDS):
            return
        while not self.has_answer():
            for log in self._logs:
                log.drain()
            now = time.monotonic()
            if now - max(started, self._measured_at) > _POLL_SECONDS:
                self._measure()
            if now - started > timeout:
                raise self._late(what, timeout)
            self._anything.poll(_POLL_SECONDS * 1000)

    def _measure(self) -> None:
        self._measured_at = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE and not self.has_answer():
                raise EOFError  # a child of it holds the channel open
        if excess := memory.over_limit(self._family.resident_mb(), self._memory_mb):
            raise RequestFailed(Verdict.CRASH, excess)

    def _late(self, what: str, timeout: float) -> RequestFailed:
        output = self._logs[0].tail()
        # With a damaged heap, a library's own handler of the signal may never return.
        for fatal in (signal.SIGSEGV, signal.SIGABRT):
            if f"Fatal Python error: {signal.strsignal(fatal)}" in output:
                return RequestFailed(Verdict.CRASH, _cause_of_death(-fatal), output)
        return RequestFailed(Verdict.TIMEOUT, f"no answer to {what} in {timeout:g} s", output)


def start_seconds(table: Table) -> float:
    return max(table.timeout, MIN_START_SECONDS)


class Forker:
    """The process that has imported one backend, and forks its workers."""

    def __init__(self, table: Table, variables: Mapping[str, str] = {}) -> None:
        """Raises RequestFailed if the import kills it, hangs, or takes too much memory."""
        self.log = Log()
        self._child = Child(
            "autoscan.workers.forkserver",
            table.backend,
            path=import_path(table),
            output=self.log.writer,
            **variables,
        )
        self._control, self._process = self._child.socket, self._child.process
        self._control.settimeout(_FORK_SECONDS)
        try:
            self._await_import(table)
        except BaseException:
            self.close()
            raise

    def _await_import(self, table: Table) -> None:
        watch = _Watch(self._process.pid, self._control.fileno(), [self.log], table)
        with contextlib.suppress(EOFError):
            watch.wait("import", start_seconds(table))
            if self._control.recv(32):
                return
        status = self._process.wait()
        cause = _cause_of_death(128 - status if 128 < status < 128 + signal.SIGSYS else status)
        raise RequestFailed(Verdict.CRASH, cause, self.log.tail())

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
        self._child.close()
        self.log.close()


class Worker:
    def __init__(self, forker: Forker, table: Table, reach: Reach) -> None:
        """It adds to `reach` what the worker runs, if its fork server traces that."""
        self._forker, self._reach = forker, reach
        self._options = table.settings.get("options", {})
        self._start_seconds = start_seconds(table)
        self._log = Log()
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        try:
            with theirs:
                self.pid = forker.fork(theirs.fileno(), self._log.writer.fileno())
        except (OSError, ValueError):
            self._release()
            raise RequestFailed(Verdict.CRASH, "the fork server died", forker.log.tail()) from None
        self._watch = _Watch(self.pid, self._connection.fileno(), [self._log, forker.log], table)
        self.is_alive = True
        self.loaded: object = None  # the key of the build that its next run uses
        try:
            self.description = self.request("start", table, import_path(table))
        except Exception:
            self.stop()
            raise

    def request(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        (answer,) = self.requests([(method, *arguments)], timeout or self._start_seconds)
        if isinstance(answer, RequestFailed | UsageError | InternalError):
            raise answer
        return answer

    def requests(self, calls: Sequence[Call], timeout: float) -> list[Any]:
        """The result of each, or its error. They end early with the one that cost the worker."""
        # Plain pickle is quicker, but cannot send what a test file defines.
        message = [
            (method, (pickle if method.startswith("run") else cloudpickle).dumps(arguments))
            for method, *arguments in calls
        ]
        answers: list[Any] = []
        try:
            self._connection.send(message)
            for method, *_ in calls:
                # To wake us for each answer would cost the worker as much as a small run.
                if len(calls) - len(answers) > _NAP_CALLS and not self._watch.has_answer():
                    time.sleep(_NAP_SECONDS)
                self._watch.wait(method, timeout)
                reply, reach = self._connection.recv()
                outcome, result, detail = pickle.loads(reply)
                if reach:
                    self._reach.add(reach)
                if self._options and isinstance(result, str) and method != "repro_source":
                    result, detail = self._public(result), self._public(detail)
                if outcome == "crash":
                    raise RequestFailed(Verdict.CRASH, result, self._log.tail() or detail)
                answers.append(result if outcome == "ok" else _error(outcome, result, detail))
        except (EOFError, OSError):
            cause, output = _cause_of_death(self.stop()), self._public(self._log.tail())
            said = (line for line in output.splitlines() if line.startswith(LAST_WORDS))
            cause = "\n".join([cause, *(line.removeprefix(LAST_WORDS) for line in said)])
            answers.append(RequestFailed(Verdict.CRASH, cause, output))
        except RequestFailed as failure:
            self.stop()
            failure.detail = self._public(failure.detail)
            answers.append(failure)
        except BaseException:
            self.stop()  # its answers would be taken for those of the next requests
            raise
        return answers

    def _public(self, text: str) -> str:
        """A backend's words go into reports, and may repeat a token from its table."""
        return without_secrets(text, self._options)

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
    if outcome == "internal":
        error = InternalError(message)
        error.add_note(detail)
        return error
    return RequestFailed(Verdict(outcome), message, detail)


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    return f"the process died of {signal.Signals(-status).name}"
