"""One step of a random graph: a few nodes, tried on real data before the graph takes them."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from autoscan.ops import DoesNotFit, GraphBuilder, Tensor
from autoscan.oracle.corrections import Undefined
from autoscan.oracle.estimate import Datum, Estimate, each, estimates_in, exact
from autoscan.oracle.graph import Graph
from autoscan.oracle.inference import read_type
from autoscan.oracle.step import Evaluation, ReferenceFailure
from autoscan.programs.config import OpConfig, TensorConfig
from autoscan.programs.data import Fill, Values, generate
from autoscan.programs.models import make_model, names_read_by, subgraphs, tensor_info
from autoscan.programs.nodes import operand_names, required_schema, to_node
from autoscan.programs.views import GraphView
from autoscan.values import Array, is_float

_MAX_ELEMENTS = 1 << 14
_MAX_OPEN_SHARE, _MAX_RELATIVE_BOUND = 0.2, 0.1
_LARGEST = {2: 1e4, 4: 1e12, 8: 1e12}  # by the size of an element; a product of two stays finite


@dataclass
class Flow:
    """The data in a graph so far, as the oracle sees it."""

    seed: int
    fill: Fill
    # If so, the inputs will also get other data, so that no range can be relied on.
    is_open: bool
    data: dict[str, Datum] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)

    def array(self, name: str) -> Array:
        return estimates_in(self.data[name])[0].value

    def admits(self, tensor: Tensor, values: Values) -> bool:
        is_bounded = math.isfinite(values.low) or math.isfinite(values.high) or values.nonzero
        if self.is_open and (is_bounded or not values.special):
            return False
        if not is_bounded:
            return True
        array = self.array(tensor.name).astype(np.float64)
        is_inside = ((values.low <= array) & (array <= values.high)).all()
        return bool(is_inside and not (values.nonzero and (array == 0).any()))


class Part(GraphBuilder):
    """Nodes on trial. Dropping it leaves the whole graph as it was, but for unused names."""

    def __init__(self, whole: GraphBuilder, flow: Flow) -> None:
        super().__init__(
            whole.draw.strategy, whole.precision, whole.opset, prefer_rank=whole.prefer_rank
        )
        self._whole, self._flow = whole, flow
        self.data: dict[str, Datum] = {}

    def fresh_name(self, stem: str) -> str:
        return self._whole.fresh_name(stem)

    def admits(self, tensor: Tensor, values: Values) -> bool:
        return tensor.name not in self._flow.data or self._flow.admits(tensor, values)

    def borrow(self, tensor: Tensor) -> Tensor:
        """Make a tensor of the whole graph known here."""
        self.inputs[tensor.name] = TensorConfig(tensor.shape, tensor.dtype)
        return tensor

    @property
    def leaves(self) -> dict[str, TensorConfig]:
        """The inputs and weights that it brings."""
        return {n: t for n, t in (self.inputs | self.weights).items() if n not in self._flow.data}

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return [to_node(op, self.opset) for op in self.ops]

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in names_read_by(node)))

    def substitute(self, leaf: str, tensor: Tensor) -> None:
        """Read `tensor` in place of a leaf."""
        if any(any(subgraphs(node)) for node in self.nodes):
            return
        for index, op in enumerate(self.ops):
            names = operand_names(op.inputs, required_schema(op.type, self.opset).inputs, op.type)
            inputs = [tensor.name if name == leaf else name for name in names]
            self.ops[index] = OpConfig(op.type, inputs, op.outputs, op.attrs)
        self.inputs.pop(leaf, None)
        self.weights.pop(leaf, None)
        self.borrow(tensor)

    def evaluate(self) -> None:
        """Fill `data`. DoesNotFit unless every result is defined, finite and tightly bounded."""
        self.data = {name: exact(self._content(name, leaf)) for name, leaf in self.leaves.items()}
        graph = Graph(make_model(self.nodes, [], [], [], self.opset).graph, {"": self.opset})
        run, results = Evaluation(), dict[str, Datum]()
        with np.errstate(all="ignore"):
            try:
                graph.evaluate({}, run, self._flow.data | self.data, results.__setitem__)
            except (Undefined, ReferenceFailure) as error:
                raise DoesNotFit(str(error)) from None
            estimates = (estimate for datum in results.values() for estimate in estimates_in(datum))
            if run.doubts or run.objections or not all(map(_is_telling, estimates)):
                raise DoesNotFit("its results could not be compared")
        self.data |= results
        if any(map(self._window_is_too_large, self.nodes)):
            raise DoesNotFit("a window must fit its image")

    def _window_is_too_large(self, node: onnx.NodeProto) -> bool:
        """The reference and ONNX's inference give an empty result then, and do not object."""
        if "kernel_shape" not in required_schema(node.op_type, self.opset).attributes:
            return False
        return 0 in estimates_in(self.data[node.output[0]])[0].value.shape[2:]

    def static_results(self, names: Sequence[str]) -> list[Tensor]:
        """Those whose shape no data can change. DoesNotFit if ONNX's inference rejects a node."""
        leaves = self.inputs | self.weights
        inputs = [tensor_info(n, t.dtype, t.shape) for n, t in leaves.items() if t.data is None]
        literals = [
            onnx.numpy_helper.from_array(leaf.data.astype(leaf.dtype), name)
            for name, leaf in leaves.items()
            if leaf.data is not None
        ]
        model = make_model(self.nodes, inputs, names, literals, self.opset)
        try:
            inferred = onnx.shape_inference.infer_shapes(model, True, True, True)
        except onnx.shape_inference.InferenceError as error:
            raise DoesNotFit(str(error)) from None
        return [
            Tensor(info.name, result.value.shape, result.dtype)
            for info in inferred.graph.output
            if isinstance(result := self.data[info.name], Estimate)
            and read_type(info.type).shape == result.value.shape
        ]

    def view(self) -> GraphView:
        """For predicates about its nodes. Call `evaluate` first."""
        names = [*self.weights, *self._flow.constants.intersection(self.inputs)]
        model = make_model(
            self.nodes, [], [], [onnx.TensorProto(name=n) for n in names], self.opset
        )
        data: Mapping[str, Datum] = self._flow.data | self.data
        return GraphView(model, {name: each(lambda e: e.value, d) for name, d in data.items()})

    def _content(self, name: str, leaf: TensorConfig) -> Array:
        if leaf.data is not None:
            return leaf.data.astype(leaf.dtype)
        if math.prod(leaf.shape) > _MAX_ELEMENTS:
            raise DoesNotFit(f"{name} is too large")
        generator = np.random.default_rng((self._flow.seed, zlib.crc32(name.encode())))
        values = replace(leaf.values, special=False)
        return generate(values, tuple(leaf.shape), leaf.dtype, self._flow.fill, generator)


def _is_telling(estimate: Estimate) -> bool:
    if estimate.value.size > _MAX_ELEMENTS or estimate.law:
        return False
    if not estimate.value.size or estimate.dtype.kind in "OU":
        return True
    sizes = np.abs(estimate.value.astype(np.float64))
    is_real = is_float(estimate.dtype)
    if is_real and not sizes.max() <= _LARGEST.get(estimate.dtype.itemsize, math.inf):
        return False
    if estimate.error is None:
        return True
    errors = np.broadcast_to(estimate.error, sizes.shape)
    is_open = np.isinf(errors) if is_real or estimate.quantised else errors > 0
    if is_open.mean() > _MAX_OPEN_SHARE:
        return False
    scale = sizes[~is_open].max() or 1.0
    return bool(errors[~is_open].max() <= _MAX_RELATIVE_BOUND * scale)
