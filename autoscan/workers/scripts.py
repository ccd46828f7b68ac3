"""Running the text of a repro.py in a worker, to see that it fails as the check did."""

import linecache
import traceback
from typing import Any, NamedTuple

import numpy as np
import onnx

from autoscan.values import Feeds

FILE_NAME = "repro.py"


class Ending(NamedTuple):
    error: str = ""  # the backend's exception
    traceback: str = ""
    complaint: str = ""  # of the assertion about its outputs
    outputs: Any = None


def run_script(call: str, assertion: str, model: bytes, inputs: Feeds) -> Ending:
    """`call` gets `model` and `inputs`, and `assertion` the `outputs` that it leaves."""
    names = {"np": np, "onnx": onnx, "inf": np.inf, "nan": np.nan, "inputs": inputs}
    names["model"] = onnx.ModelProto.FromString(model)
    names["__name__"] = "__main__"
    # TVMScript and Numba read a function's source.
    linecache.cache[FILE_NAME] = len(call), None, call.splitlines(keepends=True), FILE_NAME
    try:
        exec(compile(call, FILE_NAME, "exec"), names)
    except Exception as error:
        return Ending(f"{type(error).__name__}: {error}".strip(), traceback.format_exc())
    try:
        exec(compile(assertion, FILE_NAME, "exec"), names)
    except AssertionError as error:
        return Ending(complaint=str(error).strip() or "wrong", outputs=_plain(names.get("outputs")))
    except Exception as error:  # the run that it repeats, or outputs of another form
        return Ending(f"{type(error).__name__}: {error}".strip(), traceback.format_exc())
    return Ending()


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, np.ndarray | np.generic) else None
