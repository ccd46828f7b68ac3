"""Sparing Python's cycle collector, where most new objects live on for a while."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 20_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    thresholds = gc.get_threshold()
    if thresholds[0]:  # with 0, the user has turned it off
        gc.set_threshold(max(thresholds[0], _NEW_OBJECTS), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
