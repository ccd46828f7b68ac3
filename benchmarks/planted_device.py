"""tract and OpenVINO under no name, so that no packaged issue applies, with faults to plant.

AUTOSCAN_PLANTED holds JSON: the name of a fault for each operator.
"""

import json
import os
from dataclasses import dataclass, replace

import numpy as np

from autoscan.backends.openvino import OpenVinoBackend
from autoscan.backends.protocol import Executable, Unsupported
from autoscan.backends.tract import TractBackend

VARIABLE = "AUTOSCAN_PLANTED"


def _other(y, share):
    if y.dtype.kind == "b":
        return ~y
    return (y * (1 + share) if y.dtype.kind == "f" else y + 1).astype(y.dtype)


def one_percent_off(y):
    return _other(y, 0.01)


def last_element(y):
    """Within the data's range, as the wrong values of most accepted issues are."""
    flat = y.reshape(-1)
    flat[-1:] = np.where(flat[-1:] == 0, np.ones(1, y.dtype), _other(flat[-1:], -0.5))
    return y


def vector_tail(y):
    """What is left over after vectors of 4 is never written."""
    if y.size > 4:
        y.reshape(-1)[y.size - y.size % 4 :] = 0
    return y


def first_is_nan(y):
    y.reshape(-1)[:1] = np.nan if y.dtype.kind == "f" else _other(y.reshape(-1)[:1], 0)
    return y


def shifted_by_one(y):
    return np.roll(y, 1)


def extra_axis(y):
    return y[np.newaxis]


def exception(y):
    raise RuntimeError("the planted exception")


def refusal(y):
    raise Unsupported("the planted refusal")


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(one_percent_off, last_element, vector_tail, first_is_nan),
        *(shifted_by_one, extra_axis, exception, refusal),
    )
}


@dataclass
class Faulty:
    right: Executable
    fault: str

    def run(self, inputs, threads):
        run = self.right.run(inputs, threads)
        first, *rest = run.outputs
        return replace(run, outputs=[np.asarray(FAULTS[self.fault](np.array(first))), *rest])


class Planted:
    name = ""

    def compile(self, model, place, options):
        right = super().compile(model, place, options)
        planted = json.loads(os.environ.get(VARIABLE, "{}"))
        faults = [planted[node.op_type] for node in model.graph.node if node.op_type in planted]
        return Faulty(right, faults[0]) if faults else right


class Tract(Planted, TractBackend):
    pass


class OpenVino(Planted, OpenVinoBackend):
    pass
