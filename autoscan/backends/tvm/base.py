"""What the TVM backends have in common."""

from typing import ClassVar

import tvm

from autoscan.backends.protocol import Backend
from autoscan.places import Place


class TvmBackend(Backend):
    name: ClassVar[str] = "tvm"

    def version(self) -> str:
        return str(tvm.__version__)

    def why_unavailable(self, place: Place) -> str | None:
        if not tvm.runtime.enabled("llvm"):
            return f"the TVM in {tvm.__path__[0]} was built without LLVM: rebuild it with USE_LLVM"
        return None
