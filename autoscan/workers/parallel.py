"""Calling one of our functions in several processes at once. Run as a program, this is one."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection
from typing import NoReturn, TypeVar

from autoscan.errors import InternalError, UsageError
from autoscan.garbage import seldom_collected
from autoscan.workers import reaper
from autoscan.workers.child import Child

Argument = TypeVar("Argument")
Answer = TypeVar("Answer")


def in_parallel(
    function: Callable[[Argument], Answer], arguments: Sequence[Argument]
) -> Iterator[Answer]:
    """One process for each argument. None outlives the call, nor does what it starts."""
    with contextlib.ExitStack() as stack:
        channels = []
        for _ in arguments:
            stack.callback((child := Child(__name__, path=sys.path)).close)
            channels.append(stack.enter_context(connection.Connection(child.socket.detach())))
        for channel, argument in zip(channels, arguments, strict=True):
            channel.send((function, argument))
        for channel in channels:
            try:
                answer, error = channel.recv()
            except (EOFError, ConnectionError):
                raise InternalError("one of its own processes died") from None
            if error:
                raise error
            yield answer


def _serve(descriptor: int) -> NoReturn:
    reaper.continue_under_reaper(descriptor)
    os.set_inheritable(descriptor, False)
    channel = connection.Connection(descriptor)
    function, argument = channel.recv()
    try:
        with seldom_collected():
            channel.send((function(argument), None))
    except UsageError as error:
        channel.send((None, error))
    except Exception:
        channel.send((None, RuntimeError(traceback.format_exc())))
    os._exit(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
