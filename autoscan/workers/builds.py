"""A worker's latest builds. Places that differ only in their thread count share them."""

import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

import onnx

from autoscan.backends.protocol import Backend, BuildOptions, Executable
from autoscan.places import Place

Program = tuple[bytes, Place, BuildOptions]
KEPT_BUILDS = 36  # no batch may be larger
_KEPT_MODEL_BYTES = 1 << 20  # a larger model's build is the only one in memory


class Built(NamedTuple):
    seconds: float
    is_batched: bool


class Builds:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._kept: OrderedDict[tuple[str, bool], tuple[Executable, Built]] = OrderedDict()

    def compile_batch(self, programs: Mapping[str, Program]) -> None:
        new = {key: each for key, each in programs.items() if (key, True) not in self._kept}
        parsed = [(onnx.ModelProto.FromString(m), place, how) for m, place, how in new.values()]
        started = time.perf_counter()
        executables = self._backend.compile_batch(parsed) if parsed else []
        for key, executable in zip(new, executables, strict=True):
            if executable is not None:
                seconds = (time.perf_counter() - started) / len(new)
                self._kept[key, True] = executable, Built(seconds, True)

    def get(self, key: str, may_be_batched: bool, program: Program) -> tuple[Executable, Built]:
        """It is built alone, unless a batch or an earlier call has built it."""
        model, place, options = program
        if len(model) > _KEPT_MODEL_BYTES:
            self._kept.clear()
        entry = key, may_be_batched and (key, True) in self._kept
        if entry not in self._kept:
            started = time.perf_counter()
            executable = self._backend.compile(onnx.ModelProto.FromString(model), place, options)
            self._kept[entry] = executable, Built(time.perf_counter() - started, False)
        self._kept.move_to_end(entry)
        while len(self._kept) > KEPT_BUILDS:
            self._kept.popitem(last=False)
        return self._kept[entry]
