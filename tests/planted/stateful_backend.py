"""A Relu device whose result depends on more than its inputs: `options = {fault = "stale"}`."""

import numpy as np

from autoscan.backends import protocol

_shapes_seen = []


class Program:
    def __init__(self, fault):
        self.fault, self.runs, self.previous, self.is_poisoned = fault, 0, None, False

    def run(self, inputs, threads):
        (x,) = inputs.values()
        y = np.maximum(x, 0)
        self.runs += 1
        previous, self.previous = self.previous, y
        _shapes_seen.append(x.shape)
        if self.fault == "overwrites":
            x[...] = y
        elif self.fault == "stale" and previous is not None:
            y = previous
        elif {"second_crash": self.runs == 2, "fussy": np.abs(x).max() < 3}.get(self.fault):
            raise protocol.DeviceCrashed("the planted crash")
        elif {
            "second": self.runs == 2,
            "race": threads > 1 and self.runs % 20 == 0,
            "poisoned": self.is_poisoned,
            "other_program": len({len(shape) for shape in _shapes_seen}) > 1,
        }.get(self.fault):
            y = y + 1
        self.is_poisoned |= bool(np.abs(x).max() > 50)
        return protocol.Run([y])


class Backend(protocol.Backend):
    def compile(self, model, place, options):
        return Program(self.table.settings["options"]["fault"])
