"""Functions of one element."""

from autoscan.ops import NodeBuilder, spec
from autoscan.ops.elementwise import ELEMENTWISE_LAYOUTS, drawn_dtype, drawn_values
from autoscan.programs.data import Values


@spec(
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt", "Erf"),
    *("Exp", "Expm1", "Log", "Log1p", "Not", "BitwiseNot"),
    *("Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    layouts=ELEMENTWISE_LAYOUTS,
)
def unary(node: NodeBuilder) -> None:
    node.input(node.schema.inputs[0].name, values=drawn_values(node))


@spec("Asin", "Acos", "Atanh", layouts=ELEMENTWISE_LAYOUTS)
def of_unit_interval(node: NodeBuilder) -> None:
    inside = node.draw.chance(0.3)
    node.note("all inside the domain", inside)
    node.input("input", values=Values(low=-1, high=1) if inside else drawn_values(node))


@spec("IsNaN", "IsInf", layouts=ELEMENTWISE_LAYOUTS)
def classify(node: NodeBuilder) -> None:
    dtype = drawn_dtype(node)
    # Ordinary data would give nothing but False.
    values = drawn_values(node) if dtype == node.dtype else Values()
    node.input("X", dtype=dtype, values=values if values.sampler else Values(fill="special"))
    node.maybe("detect_negative", [1, 0], 1)
    node.maybe("detect_positive", [1, 0], 1)
