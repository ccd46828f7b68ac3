"""ONNX Runtime's own operators, each written as a function of standard ones.

Values and bounds then come from the standard operators' rules, and hold whether or not a backend
rounds between the steps:

    @body("com.microsoft.QuickGelu")
    def quick_gelu(op: Ops, x: Estimate, *, alpha: float = 1.702) -> Estimate:
        return op.Mul(x, op.Sigmoid(op.Mul(x, alpha)))

A node with an input or attribute that its function does not take has no reference.
"""

from autoscan.oracle.contrib import attention, fused, normalisation, quantised  # noqa: F401
from autoscan.oracle.contrib.bodies import Composite, has_body

__all__ = ["Composite", "has_body"]
