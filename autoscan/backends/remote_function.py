"""A test's own function or pass object, as a worker sees it. See workers/remote_call.py."""

import contextlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from multiprocessing.connection import Client
from typing import Any

from autoscan.backends.protocol import DeviceCrashed


@dataclass(frozen=True, repr=False)
class RemoteFunction:
    """It can be pickled, and calls the original. It has `code` or an `address`."""

    name: str
    code: bytes = b""
    address: str = ""
    # Gives a context manager that must hold during the call, also in another process.
    context: Callable[[], Any] = contextlib.nullcontext

    def __repr__(self) -> str:
        return self.name

    def within(self, context: Callable[[], Any]) -> "RemoteFunction":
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
