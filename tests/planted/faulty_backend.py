"""An onnx.backend with a fault planted by places.toml: `options = {fault = "nan"}`.

Without a fault it is ONNX Runtime.
"""

import faulthandler
import os
import signal
import time
from pathlib import Path

import numpy as np
import onnxruntime


def wrong_last_element(y):
    y.reshape(-1)[-1] += 1 + np.abs(y).max()
    return y


def slightly_off(y):
    return (y * (1.05 if y.dtype == np.float16 else 1.001)).astype(y.dtype)


def exception(y):
    raise RuntimeError("the planted exception")


def unsupported(y):
    raise NotImplementedError("the planted refusal")


def memory(y):
    hoard = []
    while len(hoard) < 200:
        hoard.append(np.ones(10_000_000, np.uint8))
        time.sleep(0.005)
    return y


def only_once(y):
    marker = Path("has-failed")
    if marker.exists():
        return y
    marker.touch()
    return y + 100


def hang(y):
    Path("hanging.pid").write_text(str(os.getpid()))
    time.sleep(600)


def wrong_or_slower(y):
    """Wrong on the shapes that the first process meets. Later ones hang on any other."""
    first, met = Path("first.pid"), Path(f"met {y.shape}")
    if not first.exists():
        first.write_text(str(os.getpid()))
    if first.read_text() == str(os.getpid()):
        met.touch()
    return y + 100 if met.exists() else hang(y)


def hang_while_dying(y):
    faulthandler.disable()
    signal.signal(signal.SIGSEGV, lambda *_: hang(y))
    faulthandler.enable()  # it reports the signal, and passes it on
    signal.raise_signal(signal.SIGSEGV)


def overrun(y, damage=[]):  # noqa: B006
    """A wrong shape, which kills the process's next run."""
    if damage:
        os.abort()
    damage.append(y)
    return y[np.newaxis]


def stray_and_tame(y):
    """Other values in each run, all within range, and a crash on an odd size."""
    if y.size % 2:
        os.abort()
    return y * np.float32(time.monotonic_ns() % 99991 / 2e5)


FAULTS = {
    "tame": stray_and_tame,
    "overrun": overrun,
    "biased": lambda y: y + np.float32(0.5),
    "stray": lambda y: y + 1000 + time.monotonic_ns() % 99991,
    "dying": hang_while_dying,
    "none": lambda y: y,
    "last": wrong_last_element,
    "off": slightly_off,
    "nan": lambda y: np.full_like(y, np.nan),
    "zeros": np.zeros_like,
    "worse": lambda y: y + 1000 if y.size > 4 else slightly_off(y),
    "777": lambda y: np.full_like(y, 777),
    "shape": lambda y: y[np.newaxis],
    "dtype": lambda y: y.astype(np.float64),
    "exception": exception,
    "abort": lambda y: os.abort(),
    "hang": hang,
    "slower": wrong_or_slower,
    "unsupported": unsupported,
    "memory": memory,
    "once": only_once,
}


class Prepared:
    def __init__(self, model, fault, min_size, op):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        nodes = (node for holder in (model.graph, *model.functions) for node in holder.node)
        is_hit = not op or any(node.op_type in op.split() for node in nodes)
        self.fault, self.min_size = FAULTS[fault if is_hit else "none"], min_size

    def run(self, inputs):
        names = [info.name for info in self.session.get_inputs()]
        first, *rest = self.session.run(None, dict(zip(names, inputs, strict=True)))
        return [self.fault(first) if first.size >= self.min_size else first, *rest]


def has_open_axes(model):
    dims = (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim)
    return not all(dim.HasField("dim_value") for dim in dims)


FORMS = {
    "any": lambda model: True,
    "calls": lambda model: model.functions,
    "open": has_open_axes,
    "clip": lambda model: any(a.name == "clip" for n in model.graph.node for a in n.attribute),
}


def prepare(model, fault="none", min_size=1, op="", form="any"):
    return Prepared(model, fault if FORMS[form](model) else "none", min_size, op)
