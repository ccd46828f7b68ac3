"""An executor on a Dask cluster. Each thread of a worker is a slot, with a process of its own."""

import asyncio
import contextlib
import logging
import pickle
import queue
import threading
import time
import uuid
from typing import Any

from autoscan.errors import UsageError
from autoscan.fuzzing.executors import do_job_here
from autoscan.fuzzing.jobs import Job, Outcome, Setup
from autoscan.text import first_line
from autoscan.workers.parallel import Subprocess

_CONNECT_SECONDS, _CLOSE_SECONDS, _ROLL_CALL_SECONDS = 10, 3, 1.0
# A campaign that was killed cannot say so. Its processes end after this long without a job.
_IDLE_SECONDS, _OVERTIME_SECONDS = 30.0, 10.0

# On a worker: its processes by campaign and slot, and the timers that end idle ones.
_PROCESSES: dict[tuple[str, str], Subprocess] = {}
_TIMERS: dict[tuple[str, str], threading.Timer] = {}


def _attend(campaign: str, slot: str, message: bytes) -> bytes:
    """Bytes in and out, since Dask would search a job's containers for tasks."""
    key = campaign, slot
    setup, job = pickle.loads(message)
    if timer := _TIMERS.pop(key, None):
        timer.cancel()
    process = _PROCESSES[key] = _PROCESSES.get(key) or Subprocess()
    process.send(do_job_here, setup, job)
    outcome = process.receive() if process.channel.poll(job.seconds + _OVERTIME_SECONDS) else None
    if outcome is None:
        _release(campaign, slot)
    else:
        timer = _TIMERS[key] = threading.Timer(_IDLE_SECONDS, _release, key)
        timer.daemon = True
        timer.start()
    return pickle.dumps(outcome)


def _release(campaign: str, slot: str | None = None) -> None:
    keys = [key for key in list(_PROCESSES) if key[0] == campaign and slot in (None, key[1])]
    for process in filter(None, [_PROCESSES.pop(key, None) for key in keys]):
        process.close()


async def _greet(distributed: Any, address: str) -> None:
    async with distributed.rpc(address) as scheduler:
        await scheduler.identity()


class DaskExecutor:
    def __init__(self, setup: Setup, address: str, limit: int | None) -> None:
        """`limit` is the most slots to use on each worker."""
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: pip install distributed.") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            # A Client that fails to start blocks the exit of the process, so ask first.
            asyncio.run(asyncio.wait_for(_greet(distributed, address), _CONNECT_SECONDS))
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            reason = first_line(str(error)) or f"no answer in {_CONNECT_SECONDS} s"
            raise UsageError(f"Cannot reach a Dask scheduler at {address}: {reason}") from None
        self._setup, self._limit, self._id = setup, limit, uuid.uuid4().hex
        self._slots: dict[str, str] = {}
        self._called = -_ROLL_CALL_SECONDS
        self._futures: dict[str, Any] = {}
        self._finished: queue.SimpleQueue[object] = queue.SimpleQueue()

    def slots(self) -> dict[str, str]:
        if time.monotonic() - self._called >= _ROLL_CALL_SECONDS:
            self._called = time.monotonic()
            try:
                threads = self._client.nthreads(callback_timeout=_CLOSE_SECONDS)
            except Exception:  # the scheduler is gone or busy, and its workers with it
                threads = {}
            self._slots = {
                f"{worker}#{number}": worker
                for worker, count in threads.items()
                for number in range(min(count, self._limit or count))
            }
        return self._slots

    def submit(self, slot: str, job: Job) -> None:
        self._futures[slot] = None
        with contextlib.suppress(Exception):  # `wait` reports it as lost
            message = pickle.dumps((self._setup, job))
            self._futures[slot] = future = self._client.submit(
                _attend, self._id, slot, message, workers=[self._slots[slot]], pure=False
            )
            future.add_done_callback(self._finished.put)

    def wait(self, seconds: float) -> list[tuple[str, Outcome | None]]:
        with contextlib.suppress(queue.Empty):
            self._finished.get(timeout=seconds)
        present = self.slots()
        # Dask would keep a job for a worker that is gone until that worker comes back.
        over = [s for s, f in self._futures.items() if not f or f.done() or s not in present]
        return [(slot, self._outcome(self._futures.pop(slot))) for slot in over]

    def _outcome(self, future: Any) -> Outcome | None:
        if future is not None and future.status == "finished":
            with contextlib.suppress(Exception):  # its worker died with the result
                outcome: Outcome | None = pickle.loads(future.result(_CLOSE_SECONDS))
                return outcome
        return None

    def close(self) -> None:
        self._futures.clear()
        with contextlib.suppress(Exception):
            self._client.run(_release, self._id, on_error="ignore", callback_timeout=_CLOSE_SECONDS)
        with contextlib.suppress(Exception):
            self._client.close(_CLOSE_SECONDS)
