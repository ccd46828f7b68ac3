"""Running on an exact number of OS threads, also on fewer cores."""

import ctypes
import functools
import operator
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tvm


@functools.cache
def _caller(count: int, pid: int) -> Callable[[Callable[[], Any]], Any]:
    """TVM gives each calling thread a pool of fixed size, so each count gets its own caller.

    The first is this thread, since waking another costs more than most runs. Threads do not
    survive a fork, hence the process id.
    """
    configure = tvm.get_global_func("runtime.config_threadpool")
    if not _caller.cache_info().currsize:
        configure(1, count)
        return operator.call
    other = ThreadPoolExecutor(1, initializer=configure, initargs=(1, count))
    return lambda work: other.submit(work).result()


def on_threads(count: int, work: Callable[[], Any]) -> Any:
    os.environ.update(
        TVM_NUM_THREADS=str(count), TVM_BIND_THREADS="0", TVM_THREAD_POOL_SPIN_COUNT="0"
    )
    return work() if count == 1 else _caller(count, os.getpid())(work)


@functools.cache
def observed_threads(count: int) -> int:
    """On how many OS threads a parallel loop runs under `on_threads(count, ...)`."""
    seen = set()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def task(*_: Any) -> int:
        seen.add(threading.get_native_id())
        return 0

    # TVM loads its runtime globally: this is the very function that kernels call.
    on_threads(count, lambda: ctypes.CDLL(None).TVMBackendParallelLaunch(task, None, 0))
    return len(seen)
