"""Saying what a long command is doing. A quick one stays silent."""

import sys
import threading
import time
from typing import Self

_TICK_SECONDS, _REPEAT_SECONDS = 3.0, 30.0


class Progress:
    def __init__(self, tick_seconds: float = _TICK_SECONDS) -> None:
        self._tick_seconds = tick_seconds
        self._step = ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)

    def say(self, step: str) -> None:
        self._step = step

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _report(self) -> None:
        started = said_at = time.monotonic()
        said = ""
        while not self._done.wait(self._tick_seconds):
            now = time.monotonic()
            if self._step != said or now - said_at > _REPEAT_SECONDS:
                said, said_at = self._step, now
                print(f"[{now - started:4.0f} s] {said}", file=sys.stderr, flush=True)
