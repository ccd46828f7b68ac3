"""Calling our own functions in other processes. Run as a program, this is one of them."""

import contextlib
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from typing import Any, NoReturn, TypeVar

from autoscan.errors import InternalError, UsageError
from autoscan.garbage import seldom_collected
from autoscan.workers import reaper
from autoscan.workers.child import Child

Argument = TypeVar("Argument")
Answer = TypeVar("Answer")


class Subprocess:
    """It makes one call at a time, and can be closed at any time: all that it started ends too."""

    def __init__(self) -> None:
        child = Child(__name__, path=sys.path)
        self.channel, self.close = connection.Connection(child.socket.detach()), child.close

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        """It returns at once, also while the process is starting. `receive` tells of a death."""

        def write(message: bytes) -> None:
            with contextlib.suppress(OSError, TypeError):  # TypeError: closed while writing
                self.channel.send_bytes(message)

        message = pickle.dumps((function, arguments))
        threading.Thread(target=write, args=[message], daemon=True).start()

    def receive(self) -> Any:
        """What the function returned or raised. None if the process died."""
        try:
            answer, error = self.channel.recv()
        except (EOFError, OSError):
            return None
        if error:
            raise error
        return answer


def in_parallel(
    function: Callable[[Argument], Answer], arguments: Sequence[Argument]
) -> Iterator[Answer]:
    """One process for each argument. None outlives the call."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(contextlib.closing(Subprocess())) for _ in arguments]
        for process, argument in zip(processes, arguments, strict=True):
            process.send(function, argument)
        for process in processes:
            if (answer := process.receive()) is None:
                raise InternalError("one of its own processes died")
            yield answer


def _serve(descriptor: int) -> NoReturn:
    reaper.continue_under_reaper(descriptor)
    os.set_inheritable(descriptor, False)
    channel = connection.Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError), seldom_collected():
        while True:
            function, arguments = channel.recv()
            try:
                reply: tuple[object, Exception | None] = function(*arguments), None
            except UsageError as error:
                reply = None, error
            except Exception:
                reply = None, RuntimeError(traceback.format_exc())
            channel.send(reply)
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
