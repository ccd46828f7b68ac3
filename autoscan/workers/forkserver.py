"""The worker's side. Run as a program, it imports one backend and forks workers on request.

Forking makes a restart after a crash cheap.
"""

import contextlib
import faulthandler
import gc
import math
import os
import pickle
import pkgutil
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import onnx
import psutil

from autoscan.backends.blame import is_our_slip
from autoscan.backends.extras import stand_in_for
from autoscan.backends.protocol import (
    Backend,
    BuildOptions,
    CompiledOnly,
    DeviceCrashed,
    Executable,
    PlainCall,
    Run,
    Unsupported,
)
from autoscan.errors import InternalError, UsageError, is_out_of_space, suggest
from autoscan.places import Place, Table
from autoscan.values import Array, Feeds
from autoscan.workers import memory, reaper
from autoscan.workers.builds import Builds, Built, Program
from autoscan.workers.log import NEW_REQUEST
from autoscan.workers.reach import Tracer
from autoscan.workers.runs import RepeatableRun

ENTRY_POINTS = "autoscan.backends"
_STIRRED_BLOCKS, _LOG2_BLOCK_BYTES = 1000, (4, 17)  # malloc maps larger ones afresh
_OUTCOMES: tuple[tuple[type[BaseException], str], ...] = (
    (UsageError, "usage"),
    (Unsupported, "unsupported"),
    (CompiledOnly, "compiled"),
    (DeviceCrashed, "crash"),
    (MemoryError, "crash"),
)


def backend_class(name: str) -> type[Backend]:
    """An entry point's name, or `module:Class`."""
    if ":" in name:
        return pkgutil.resolve_name(name)
    entries = metadata.entry_points(group=ENTRY_POINTS)
    if name not in entries.names:
        raise UsageError(f"No backend is registered as {name!r}. {suggest(name, entries.names)}")
    return entries[name].load()


class Server:
    """Each public method is a request."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._builds = Builds(backend)
        self._current: Executable | None = None
        self._last: RepeatableRun | None = None
        self._litter: list[Array] = []

    def describe(self) -> dict[str, Any]:
        """The fields of a BackendInfo."""
        backend = self._backend
        flags = ("fixed_threads", "checks_passes", "home", "distributions", "calls_passes_remotely")
        described: dict[str, Any] = {"name": backend.name or backend.table.name}
        described["version"] = backend.version()
        described["batch_size"] = backend.table.batch_size or backend.batch_size
        described["newest_versions"] = backend.newest_versions()
        described["passes"] = tuple(backend.passes_and_rules())
        module = sys.modules.get(backend.library())
        places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None) or ""]
        return described | {"path": places[0]} | {name: getattr(backend, name) for name in flags}

    def why_unavailable(self, place: Place) -> str | None:
        return self._backend.why_unavailable(place)

    def native_libraries(self) -> list[str]:
        """Those that this process has loaded. macOS does not tell."""
        maps: list[Any] = getattr(psutil.Process(), "memory_maps", list)()
        return [each.path for each in maps if ".so" in Path(each.path).suffixes]

    def stir_heap(self, seed: int) -> None:
        """All forks start with one heap, so a stray read would find the same bytes in each."""
        rng = np.random.default_rng(seed)
        sizes = (2 ** rng.uniform(*_LOG2_BLOCK_BYTES, _STIRRED_BLOCKS)).astype(int)
        self._litter = [rng.integers(0, 256, size, np.uint8) for size in sizes][::2]

    def is_emulated(self) -> bool:
        return self._backend.is_emulated()

    def repro_source(self, place: Place, options: BuildOptions) -> str | PlainCall | None:
        return self._backend.repro_source(place, options)

    def plain_calls(self, model: bytes, place: Place, options: BuildOptions) -> list[PlainCall]:
        return list(self._backend.plain_calls(onnx.ModelProto.FromString(model), place, options))

    def own_call(self, place: Place, options: BuildOptions) -> PlainCall | None:
        source = self.repro_source(place, options)
        if not isinstance(source, str):
            return source
        run = "outputs = run(model, inputs)"
        return PlainCall("", source.strip(), "", run, needs=self._backend.own_steps)

    def generated_kernels(self, model: bytes, place: Place, options: BuildOptions | None) -> Any:
        return self._backend.generated_kernels(onnx.ModelProto.FromString(model), place, options)

    def optional_passes(self, options: BuildOptions) -> list[Any]:
        return list(self._backend.optional_passes(options))

    def require_operators(self, names: list[str]) -> None:
        self._backend.require_operators(names)

    def screen(self, model: bytes, place: Place) -> None:
        self._backend.screen(onnx.ModelProto.FromString(model), place)

    def compile_batch(self, programs: Mapping[str, Program]) -> None:
        self._builds.compile_batch(programs)

    def compile(self, key: str, may_be_batched: bool, *program: Any) -> Built:
        self._current = self._last = None
        self._current, built = self._builds.get(key, may_be_batched, program)
        return built

    def run(self, inputs: Feeds, threads: int) -> tuple[Run, float] | None:
        """None if the last compile failed."""
        self._last = None
        if self._current is None:
            return None
        self._last = RepeatableRun(self._current, inputs, threads)
        return self._last.first, self._last.seconds

    def run_again(self) -> Run | None:
        """None if that shows nothing new, or if the last run failed."""
        last, self._last = self._last, None
        run = last.again() if last else None
        self._last = last
        return run

    def run_decoy(self, inputs: Feeds) -> None:
        last, self._last = self._last, None
        if last:
            last.run_other(inputs)
        self._last = last

    def call(self, function: Any, *arguments: Any) -> Any:
        """For tests of a backend's own internals, which may crash like any compile."""
        return function(*arguments)


def _failure(error: BaseException) -> tuple[str, str, str]:
    if is_out_of_space(error):  # no fault of the backend
        return "usage", f"The backend cannot write its files: {error}.", ""
    outcome = next((name for kind, name in _OUTCOMES if isinstance(error, kind)), "error")
    message = str(error)
    if InternalError.LEAD in message or (outcome == "error" and is_our_slip(error)):
        outcome, message = "internal", message.partition(InternalError.LEAD)[2] or repr(error)
    if outcome == "error" or isinstance(error, MemoryError):
        message = f"{type(error).__name__}: {message}"
    return outcome, message.strip(), "".join(traceback.format_exception(error))


def _serve(
    connection: Connection, log: int, backend: type[Backend] | BaseException, tracer: Tracer
) -> NoReturn:
    server: Any = None
    memory_mb = math.inf

    def answer(method: str, request: bytes) -> tuple[str, Any, str]:
        nonlocal server, memory_mb
        arguments = pickle.loads(request)
        if method != "start":
            with tracer.counting_calls():
                return "ok", getattr(server, method)(*arguments), ""
        if isinstance(backend, BaseException):
            return _failure(backend)
        table: Table = arguments[0]
        sys.path[:] = arguments[1]
        memory_mb = memory.limit_mb(table)
        server = Server(backend(table))
        return "ok", server.describe(), ""

    try:
        while True:
            # Each is answered at once, so that the engine knows which one killed us.
            for count, (method, request) in enumerate(requests := connection.recv(), 1):
                os.write(log, NEW_REQUEST)
                try:
                    reply = pickle.dumps(result := answer(method, request))
                except Exception as error:
                    reply = pickle.dumps(result := _failure(error))
                if excess := memory.over_limit(memory.peak_mb(), memory_mb):
                    reply = pickle.dumps(result := ("crash", excess, ""))
                # Also after a compile, since a run may crash.
                is_due = count == len(requests) or method == "compile"
                connection.send((reply, tracer.take() if is_due else None))
                if result[0] == "crash":
                    break  # the engine reads our last output, and ends us
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    finally:
        os._exit(1)


def _fork(control: socket.socket, descriptors: list[int], backend: Any, tracer: Tracer) -> int:
    channel, log = descriptors
    if (pid := os.fork()) == 0:
        os.setpgid(0, 0)
        reaper.adopt_orphans()  # so they count against its memory, and outlive no other worker
        control.close()
        os.dup2(log, 1)
        os.dup2(log, 2)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        faulthandler.enable(all_threads=False)
        _serve(Connection(channel), log, backend, tracer)
    os.setpgid(pid, pid)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _reap(pid: int, spared: set[int]) -> int:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS's word for a dead group
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)  # it may have left its group
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    reaper.kill_children(spared)
    return status


def main(descriptor: int, name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    reaper.continue_under_reaper(descriptor)
    reaper.adopt_orphans()
    backend: type[Backend] | BaseException
    tracer = Tracer()
    gc.disable()  # a compiler's modules are many objects, and none of them is garbage
    try:
        backend = backend_class(name)
        backend.preload()
    except Exception as error:
        backend = stand_in_for(error) or error
    gc.freeze()
    gc.enable()
    spared = reaper.children()  # what the import started, and then the live workers
    control = socket.socket(fileno=descriptor)
    try:
        control.sendall(b"ready")
        while True:
            message, descriptors, _, _ = socket.recv_fds(control, 32, 2)
            if not message:
                return
            if descriptors:
                spared.add(answer := _fork(control, descriptors, backend, tracer))
            else:
                spared.remove(int(message))
                answer = _reap(int(message), spared)
            control.sendall(b"%d" % answer)
    finally:
        os._exit(0)  # unloading a compiler takes longer than all else here


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
