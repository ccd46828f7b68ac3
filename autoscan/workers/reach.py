"""Which of a backend's Python functions a worker ran, and which lines of some watched files."""

import cProfile
import functools
import json
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

VARIABLE = "AUTOSCAN_WATCHED_FILES"  # for a fork server: a JSON list. Without it, it traces nothing
Function = tuple[str, int]  # its top-level package, and a hash of its file and name
Line = tuple[str, int]


@dataclass
class Reach:
    calls: Counter[Function] = field(default_factory=Counter)
    lines: set[Line] = field(default_factory=set)

    def add(self, other: "Reach") -> None:
        self.calls.update(other.calls)
        self.lines |= other.lines


def function_id(package: str, file: str, name: str) -> Function:
    """`file` is relative to the package. An inner function counts for the one around it."""
    return package, zlib.crc32(f"{file} {name.partition('.<')[0]}".encode())


class Tracer:
    """cProfile finds the functions, since a hook in Python would cost several times as much."""

    def __init__(self) -> None:
        self._is_on = VARIABLE in os.environ
        self._watched = set(json.loads(os.environ.pop(VARIABLE, "[]")))
        self._profile = cProfile.Profile(builtins=False, subcalls=False)
        self._lines: set[Line] = set()
        self._real_path = functools.cache(os.path.realpath)
        if self._watched:
            sys.settrace(self._on_call)

    @contextmanager
    def counting_calls(self) -> Iterator[None]:
        if self._is_on:
            self._profile.enable()
        try:
            yield
        finally:
            self._profile.disable()

    def take(self) -> Reach | None:
        """What ran since the last call."""
        if not self._is_on:
            return None
        reach, self._lines = Reach(lines=self._lines), set()
        for entry in self._profile.getstats():
            if isinstance(entry.code, CodeType) and (function := _function_of(entry.code)):
                reach.calls[function] += entry.callcount
        self._profile.clear()
        return reach

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        is_watched = self._real_path(frame.f_code.co_filename) in self._watched
        return self._on_line(frame) if is_watched else None

    def _on_line(self, frame: FrameType, *_: Any) -> Any:
        self._lines.add((self._real_path(frame.f_code.co_filename), frame.f_lineno))
        return self._on_line


def _function_of(code: CodeType) -> Function | None:
    return _function_in(code.co_filename, code.co_qualname)


@functools.cache
def _function_in(file: str, name: str) -> Function | None:
    found = _package_of(file)
    return found and function_id(*found, name)


@functools.cache
def _package_of(file: str) -> tuple[str, str] | None:
    for name, module in list(sys.modules.items()):
        if "." not in name and name != "autoscan" and name not in sys.stdlib_module_names:
            known = getattr(module, "__dict__", {})
            for root in known.get("__path__") or [known.get("__file__")]:
                if isinstance(root, str) and (file == root or file.startswith(root + os.sep)):
                    return name, Path(file).relative_to(root).as_posix()
    return None
