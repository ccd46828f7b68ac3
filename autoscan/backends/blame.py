"""Whose exception it is: the backend's, which is a finding, or our adapter's, which is not."""

import sysconfig
import traceback
from pathlib import Path

import numpy as np
import onnx

_OURS = Path(__file__).parents[1]
# These call a user's backend directly. One that is written in C leaves no frame of its own.
_CALLERS = [
    *(_OURS / "backends" / name for name in ("onnx_backend.py", "optimizer.py")),
    *(_OURS / "workers" / name for name in ("forkserver.py", "runs.py")),
]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# Both sides use these, so the blame goes to their caller.
_SHARED = tuple(Path(module.__path__[0]) for module in (np, onnx))
# For what it finds wrong with a backend, an adapter raises RuntimeError, and none of these.
_SLIPS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    TypeError,
    ValueError,
)


def files_below_ours(error: BaseException) -> list[Path]:
    """The files of the calls from our last one to the `raise`. The first is ours."""
    frames = traceback.walk_tb(error.__traceback__)
    files = [Path(frame.f_code.co_filename) for frame, _ in frames]
    last = max((i for i, file in enumerate(files) if file.is_relative_to(_OURS)), default=0)
    return files[last:]


def is_our_slip(error: BaseException) -> bool:
    ours, *below = files_below_ours(error) or [Path()]
    is_adapter = ours.is_relative_to(_OURS) and ours not in _CALLERS
    return isinstance(error, _SLIPS) and is_adapter and all(map(_is_shared, below))


def _is_shared(file: Path) -> bool:
    if file.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in file.parts:
        return True
    return any(map(file.is_relative_to, _SHARED))
