"""Calling a test's own function or pass object from a worker.

TVM's passes cannot be pickled, and its variables lose their identity. So once a test has imported
TVM, the object stays in a forked copy of the test's process, and the worker calls it there.
"""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from multiprocessing.connection import Client, Listener
from types import ModuleType
from typing import Any, NoReturn

import cloudpickle

from autoscan.backends.protocol import DeviceCrashed
from autoscan.errors import UsageError


@dataclass(frozen=True, repr=False)
class Lent:
    """It can be pickled, and calls the original. It has `code` or an `address`."""

    name: str
    code: bytes = b""
    address: str = ""
    # Gives a context manager that must hold during the call, also in another process.
    context: Callable[[], Any] = contextlib.nullcontext

    def __repr__(self) -> str:
        return self.name

    def within(self, context: Callable[[], Any]) -> "Lent":
        return replace(self, context=context)

    @cached_property
    def _copy(self) -> Callable[..., Any]:
        function: Callable[..., Any] = pickle.loads(self.code)
        return function

    def __call__(self, *arguments: Any) -> Any:
        if self.code:
            return self._copy(*arguments)
        try:
            with Client(self.address) as connection:
                connection.send((self.context(), arguments))
                result, error, trace = connection.recv()
        except (EOFError, ConnectionError):
            raise DeviceCrashed(f"the process that ran {self.name} died") from None
        if error:
            error.add_note(trace)
            raise error
        return result


@contextlib.contextmanager
def lend(function: Callable[..., Any], name: str, home: str) -> Iterator[Lent]:
    """`home` names the test's module, which a worker may be unable to import."""
    if "tvm" not in sys.modules and (code := _by_value(function, sys.modules.get(home))):
        yield Lent(name, code=code)
        return
    with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/lent") as listener:
        ended, alive = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(alive)
            _supervise(function, listener, ended)
        os.close(ended)
        os.setpgid(pid, pid)
        try:
            yield Lent(name, address=str(listener.address))
        finally:
            os.close(alive)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _by_value(function: Callable[..., Any], module: ModuleType | None) -> bytes | None:
    with contextlib.ExitStack() as stack:
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(function))
        except (pickle.PicklingError, TypeError):
            return None


def _supervise(function: Callable[..., Any], listener: Listener, ended: int) -> NoReturn:
    """Starts a server anew after each crash, and takes it along when the test's process ends."""

    def watch() -> None:
        os.read(ended, 1)
        os.killpg(0, signal.SIGKILL)

    try:
        os.setpgid(0, 0)
        threading.Thread(target=watch, daemon=True).start()
        while (pid := os.fork()) != 0:
            os.waitpid(pid, 0)
        while True:
            with contextlib.suppress(EOFError, ConnectionError), listener.accept() as connection:
                connection.send_bytes(_answer(function, connection.recv_bytes()))
    finally:
        os._exit(1)


def _answer(function: Callable[..., Any], request: bytes) -> bytes:
    try:
        context, arguments = pickle.loads(request)
        with context or contextlib.nullcontext():
            return pickle.dumps((function(*arguments), None, ""))
    except Exception as error:
        # Other classes may be unknown to the worker.
        plain = RuntimeError(f"{type(error).__name__}: {error}")
        sent = error if isinstance(error, UsageError) else plain
        return pickle.dumps((None, sent, traceback.format_exc()))
