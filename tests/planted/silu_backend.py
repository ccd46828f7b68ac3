"""An onnx.backend with a kernel for my.ops.Silu, which `options = {factor = 1.001}` puts off."""

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class Prepared:
    def __init__(self, model, factor):
        class Silu(OpRun):
            op_domain = "my.ops"

            def _run(self, x, beta=1.0):
                with np.errstate(all="ignore"):
                    return (np.asarray(factor * x / (1 + np.exp(-beta * x)), x.dtype),)

        self.evaluator = ReferenceEvaluator(model, new_ops=[Silu])

    def run(self, inputs):
        return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs, strict=True)))


def prepare(model, factor=1.0):
    return Prepared(model, factor)
