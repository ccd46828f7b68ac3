"""Whether the TVM at hand has all that our lowering calls. TVM renames much in each release."""

import functools
import inspect
import operator
import re
import sys

import tvm
import tvm_ffi

# As our modules write them. One in quotes is the name of an attribute or a registered function.
_NAME = re.compile(r"""(?<![\w."'`])((?:tvm|tvm_ffi|relax|tirx|s_tir)(?:\.\w+)+)""")


@functools.cache
def why_other_release() -> str | None:
    ours = [module for name, module in sys.modules.items() if name.startswith(f"{__package__}.")]
    used = {name for module in ours for name in _NAME.findall(inspect.getsource(module))}
    if not (lacking := sorted(name for name in used if not _exists(name))):
        return None
    return (
        f"autoscan's passes and schedules need TVM 0.27, and TVM {tvm.__version__} lacks "
        f"{', '.join(lacking[:3])}. x86.stock works on TVM 0.25 and later"
    )


def _exists(name: str) -> bool:
    first, _, rest = name.partition(".")
    root, path = {"tvm": (tvm, rest), "tvm_ffi": (tvm_ffi, rest)}.get(first, (tvm, name))
    try:
        operator.attrgetter(path)(root)
    except AttributeError:
        return False
    return True
