"""Code generation, taken out of TVM's build so that programs can share it and it can be cached.

All that comes before it runs for every program, every time. The cache is keyed by the IR that
reaches LLVM, so it holds whichever Python code had a hand in that IR.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm

from autoscan.backends import cache
from autoscan.backends.tvm import library
from autoscan.backends.tvm.graph import kernels_of


@dataclass(frozen=True)
class Kernels:
    """Fully lowered functions, as a code generator takes them."""

    mod: tvm.IRModule
    target: Any

    @classmethod
    def joined(cls, parts: Sequence["Kernels"]) -> "Kernels":
        """They must have one target, and no name twice."""
        functions = {
            name: function.without_attr("tirx.is_entry_func")  # a library has one at most
            for part in parts
            for name, function in part.mod.functions_items()
        }
        return cls(tvm.IRModule(functions), parts[0].target)

    def generate(self) -> Any:
        return tvm.get_global_func(f"target.build.{self.target.kind.name}")(self.mod, self.target)

    @functools.cached_property
    def unoptimised(self) -> Any:
        """An LLVM module, for a fifteenth of the time that the optimiser takes."""
        target = tvm.target.Target({**self.target.export(), "opt-level": 0})
        return Kernels(self.mod, target).generate()

    def shared_library(self, linker: Sequence[str], *, optimise: bool = True) -> bytes:
        reaches_llvm = _without_addresses(self.unoptimised.inspect_source("ll"))
        key = cache.key_of(llvm_identity(), reaches_llvm, f"{self.target} {linker} {optimise}")
        if (linked := cache.BUILDS.read(key)) is None:
            linked = library.link(self.generate() if optimise else self.unoptimised, linker)
            cache.BUILDS.write(key, linked)
        return linked

    def loaded(self, *, optimise: bool = True) -> Any:
        """A module that runs on this machine."""
        return library.load_library(self.shared_library(library.host_linker(), optimise=optimise))


def with_prefix(mod: tvm.IRModule, prefix: str) -> tvm.IRModule:
    """Renames the kernels. Their bodies stay out of it, as TVM cannot walk those for images."""
    kernels, mod = kernels_of(mod), mod.clone()
    for name, kernel in kernels.items():
        mod[mod.get_global_var(name)] = kernel.with_body(tvm.tirx.Evaluate(0))
    mod = tvm.relax.transform.AttachGlobalSymbol()(mod.with_attr("system_lib_prefix", prefix))
    for name, kernel in kernels.items():
        mod[mod.get_global_var(prefix + name)] = kernel.with_attr("global_symbol", prefix + name)
    return mod


def _without_addresses(ir: str) -> str:
    """TVM names each buffer's alias class by an address in this process."""
    numbers: dict[str, int] = {}
    return re.sub(r'!\{!"0x[0-9a-f]+', lambda at: f"{numbers.setdefault(at[0], len(numbers))}", ir)


@contextlib.contextmanager
def generating_with(kind: str, generate: Callable[[Kernels], Any]) -> Iterator[None]:
    """TVM then gets its module for that kind of target from `generate`, which may call its own."""
    name = f"target.build.{kind}"
    own = tvm.get_global_func(name)

    def hook(mod: tvm.IRModule, target: Any) -> Any:
        tvm.register_global_func(name, own, override=True)
        try:
            return generate(Kernels(mod, target))
        finally:
            tvm.register_global_func(name, hook, override=True)

    tvm.register_global_func(name, hook, override=True)
    try:
        yield
    finally:
        tvm.register_global_func(name, own, override=True)


@dataclass(frozen=True)
class Unlinked:
    """A program's bytecode, and the kernels that it calls, if any."""

    executable: Any
    host: Kernels | None
    device: Kernels | None
    source: Any | None  # the module that the device's code generator made of this program alone

    @classmethod
    def of(cls, build: Callable[[], Any], kind: str) -> "Unlinked":
        """`build` makes a `relax.VMExecutable` for that kind of target."""
        host = device = source = None

        def take(kernels: Kernels) -> Any:
            nonlocal host, device, source
            if kernels.target.kind.name == "llvm":
                host = kernels
            else:  # source is cheap, and many programs fail here
                device, source = kernels, kernels.generate()
            return tvm.get_global_func("runtime.CSourceModuleCreate")("", "c", [], [])

        with generating_with("llvm", take), generating_with(kind, take):
            executable = build()
        return cls(executable, host, device, source)

    def with_kernels(self, module: Any | None) -> Any:
        """A module for the VM."""
        self.executable.mod.clear_imports()
        if module is not None:
            self.executable.mod.import_module(module)
        return self.executable.mod


@functools.cache
def llvm_identity() -> str:
    """Changes with the native libraries that turn LLVM's IR into machine code. Linux only."""
    # A developer's build keeps its libraries anywhere, so ask which ones this process has loaded.
    mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
    names = re.findall(r" (/.*/(?:libtvm|libLLVM)[^/\n]*)$", mapped, re.MULTILINE)
    files = (Path(name.removesuffix(" (deleted)")) for name in names)
    return cache.identity_of(filter(Path.exists, files))
