"""Operators written from the spec, for where `onnx.reference` is wrong, slow or missing.

Every module in this package is imported by itself. One file holds one family:

    from autoscan.oracle.corrections import correction, left_open, undefined

    @correction("Shrink")                     # also: since=13, until=17 (opsets, inclusive)
    def shrink(x: Array, *, bias: float, lambd: float) -> Array:
        return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))

    @left_open("Sign")                        # elements that the spec says nothing about
    def sign_of_nan(x: Array) -> Array:
        return np.isnan(x)

    @undefined("Div", "Mod")                  # runs that no backend should be given
    def divides_by_zero(a: Array, b: Array) -> bool:
        return b.dtype.kind in "iu" and not b.all()

All of these functions are called in the same way.

- Inputs come by position; one that is left out in the middle is None, and inputs that the function
  has no parameter for are dropped. float16, bfloat16 and float32 tensors arrive as float64, and
  must not be written to. A sequence is a list.
- Attributes come by name, with the defaults of the model's opset, and only those that the function
  names. One with no value and no default is None, unless the parameter has a default. So one
  parameter `axes=None` serves the attribute of an old opset and the input of a new one.
- A function may also name `opset`, `op_type`, `attributes` (all, as a dict), `dtypes` (the inputs'
  declared types), `out_dtypes`, `n_outputs` and, for `left_open`, `result` (the first output) or
  `results`.

A correction returns one value or a tuple; surplus outputs are dropped. It need not round or cast:
the oracle does that. It may return `NotImplemented` to leave a case to `onnx.reference`, and raise
`Undefined`. `left_open` returns a mask that broadcasts to every output, or a tuple with a mask or
None per output. `reference_fault` records a fault that has no correction: its function returns a
sentence where the fault applies, and the check is then disputed. `open_size` does the same where
rounding decides a size, so that shape inference has no say either. `other_readings` returns a dict
of further `attributes` for each other way to read the text. A backend may follow any one.
`convention` names what a correction takes from custom, where no text settles it: a backend that
differs there is only blamed if the second reference sides with us.

Error bounds are not written here. `autoscan.oracle.bounds` derives them, for some operators by
calling the correction again on other data.
"""

from autoscan.oracle.corrections.registry import (
    Undefined,
    convention,
    correction,
    left_open,
    open_size,
    other_readings,
    reference_fault,
    undefined,
)

__all__ = [
    "Undefined",
    "convention",
    "correction",
    "left_open",
    "open_size",
    "other_readings",
    "reference_fault",
    "undefined",
]
