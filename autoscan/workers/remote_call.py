"""Making a test's own function or pass object callable from a worker.

TVM's passes cannot be pickled, and its variables lose their identity. So once a test has imported
TVM, the object stays in a forked copy of the test's process, and the worker calls it there.
"""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Listener
from types import ModuleType
from typing import Any, NoReturn

import cloudpickle

from autoscan.backends.remote_function import RemoteFunction
from autoscan.errors import UsageError
from autoscan.workers import reaper


@contextlib.contextmanager
def remotely_callable(
    function: Callable[..., Any], name: str, home: str
) -> Iterator[RemoteFunction]:
    """`home` names the test's module, which a worker may be unable to import."""
    if "tvm" not in sys.modules and (code := _by_value(function, sys.modules.get(home))):
        yield RemoteFunction(name, code=code)
        return
    with tempfile.TemporaryDirectory() as folder, Listener(f"{folder}/call") as listener:
        ended, alive = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(alive)
            _supervise(function, listener, ended)
        os.close(ended)
        try:
            yield RemoteFunction(name, address=str(listener.address))
        finally:
            os.close(alive)
            os.kill(pid, signal.SIGTERM)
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
    """Starts a server anew after each crash."""
    try:
        os.setpgid(0, 0)
        reaper.continue_under_reaper(ended)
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
