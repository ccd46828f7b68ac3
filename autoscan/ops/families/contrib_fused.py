"""com.microsoft: the Gelu variants, and products with an activation or a transposition."""

from dataclasses import replace

from autoscan.ops import NodeBuilder, spec, windows
from autoscan.ops.elementwise import drawn_values
from autoscan.ops.families.convolution import filter_shape
from autoscan.ops.families.linalg import gemm, matrices, right_operand_shape
from autoscan.ops.registry import OWN_SIZES
from autoscan.programs.data import Shape
from autoscan.values import is_float

# Those that ONNX Runtime's optimiser fuses, each with its parameters.
_CONV_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid"), ()),
    "LeakyRelu": (0.1,),
    "Clip": (-0.5, 2.0),
    "HardSigmoid": (0.3, 0.4),
}
_GEMM_ACTIVATIONS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
    **{name: {"alpha": 0.5} for name in ("LeakyRelu", "Elu", "ThresholdedRelu")},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
    "Selu": {"alpha": 1.5, "gamma": 0.75},
}


@spec("com.microsoft.Gelu", "com.microsoft.QuickGelu")
def gelu(node: NodeBuilder) -> None:
    node.input("X", values=drawn_values(node))
    node.maybe("alpha", (1.702, 1.0, 0.5, -1.0, 0.0), None)


@spec("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu_with_bias(node: NodeBuilder) -> None:
    data, bias = node.schema.inputs
    x = node.input(data.name, rank=(1, 4), values=drawn_values(node))
    if not bias.optional or node.draw.chance():
        node.input(bias.name, x.shape[-1:])


@spec("com.microsoft.FusedConv")
def fused_conv(node: NodeBuilder) -> None:
    x = windows.images(node, "X")
    window = windows.window(node, x.shape[2:], always_meets_input=False)
    filters = node.input("W", filter_shape(node, x, window), is_weight=True).shape[0]
    if node.draw.chance():
        node.input("B", (filters,), is_weight=True)
    if node.draw.chance(0.4):
        node.input("Z", (x.shape[0], filters, *window.result))
    activation = node.maybe("activation", list(_CONV_ACTIVATIONS), "Relu")
    if parameters := _CONV_ACTIVATIONS[activation]:
        node.set("activation_params", list(parameters))


@spec(
    "com.microsoft.FusedGemm",
    omits={"activation left out": "It is Gemm with an activation, and none is the default."},
)
def fused_gemm(node: NodeBuilder) -> None:
    gemm(node)
    activation = node.draw.one_of(list(_GEMM_ACTIVATIONS)) if is_float(node.dtype) else "Relu"
    for name, value in _GEMM_ACTIVATIONS[node.set("activation", activation)].items():
        node.set(f"activation_{name}", value)


@spec("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", stays_small=OWN_SIZES)
def fused_matmul(node: NodeBuilder) -> None:
    draw = node.draw
    node.maybe("alpha", (1.0, 0.5, -2.0, 0.0), 1.0)
    if node.has("transBatchA") and node.is_free and draw.chance(0.3):
        batch = draw.integers(draw.integer(1, 2), 1, 3)
        rows, depth, columns = (draw.size(1, 17) for _ in range(3))
        for formal, matrix in (("A", (rows, depth)), ("B", (depth, columns))):
            first, last = _transposed(node, formal, matrix)
            has_rows_first = node.maybe(f"transBatch{formal}", (1, 0), 0)
            node.input(formal, (first, *batch, last) if has_rows_first else (*batch, first, last))
        return
    a = matrices(node, "A")
    shape = right_operand_shape(node, replace(a, shape=_transposed(node, "A", a.shape)))
    node.input("B", _transposed(node, "B", shape))


def _transposed(node: NodeBuilder, formal: str, shape: Shape) -> Shape:
    """As in numpy, to transpose a vector does nothing."""
    if node.maybe(f"trans{formal}", (0, 1), 0):
        return (*shape[:-2], *shape[-2:][::-1])
    return shape
