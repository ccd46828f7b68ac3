"""From a built program to an AArch64 shared library. Each repro.py holds a copy of this file."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tvm


def link(executable: Any, linker: str) -> bytes:
    """As `export_library`, which would run LLVM again only to wrap the VM's code in an object."""
    with tempfile.TemporaryDirectory(prefix="autoscan-") as name:
        folder, objects = Path(name), []
        for index, module in enumerate(executable.mod._collect_dso_modules()):
            if module.kind == "llvm":  # a program without kernels has an empty C module instead
                objects.append(f"{index}.o")
                module.write_to_file(str(folder / objects[-1]))
        imports = tvm.get_global_func("runtime.ModulePackImportsToTensor")(executable.mod)
        (folder / "vm").write_bytes(imports.numpy().tobytes())

        def ld(*arguments: str) -> None:
            done = subprocess.run([linker, *arguments], cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"Linking failed: {done.stderr.strip()}")

        inputs = ["-b", "binary", "vm"]
        if not objects:  # ld makes no shared library from raw bytes alone
            ld("-r", "-o", "vm.o", *inputs)
            inputs = ["vm.o"]
        alias = "--defsym=__tvm_ffi__library_bin=_binary_vm_start"
        ld("-shared", "-s", "-znorelro", "-znoexecstack", alias, "-o", "lib.so", *objects, *inputs)
        return (folder / "lib.so").read_bytes()
