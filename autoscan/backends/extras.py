"""The libraries that come with an extra of our package, and what to say when one is missing."""

from importlib.util import find_spec
from typing import NoReturn

import onnx

from autoscan.backends.protocol import Backend, BuildOptions, Unsupported
from autoscan.places import Place

# By the module that fails to import: the library's name, and the smallest extra that has it.
_EXTRAS = {
    "tvm": ("TVM", "tvm"),
    "tvm_ffi": ("TVM", "tvm"),
    "pyopencl": ("pyopencl", "tools"),
    "rattler": ("py-rattler", "tools"),
    "yaml": ("PyYAML", "tools"),
}


def has_tvm() -> bool:
    return find_spec("tvm") is not None


def not_installed(module: str) -> str:
    library, extra = _EXTRAS[module]
    return f"{library} is not installed: run `pip install '.[{extra}]'` in autoscan's clone"


def stand_in_for(error: Exception) -> type[Backend] | None:
    """For a backend whose import failed for lack of an extra: one that has no available place."""
    if not isinstance(error, ModuleNotFoundError) or error.name not in _EXTRAS:
        return None
    reason = not_installed(error.name)

    class NotInstalled(Backend):
        def why_unavailable(self, place: Place) -> str:
            return reason

        def compile(self, model: onnx.ModelProto, place: Place, options: BuildOptions) -> NoReturn:
            raise Unsupported(reason)

    return NotInstalled
