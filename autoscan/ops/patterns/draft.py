"""A program that is being varied, and whether it is still valid."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from autoscan.errors import UsageError
from autoscan.ops.graph import DoesNotFit, GraphBuilder, Tensor
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig
from autoscan.programs.instance import Instance
from autoscan.programs.models import make_model, names_read_by, tensor_info
from autoscan.programs.nodes import operand_names, schema_for, to_node
from autoscan.programs.schemas import Schema

BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean", "Max", "Min", "Where"})
# ONNX's inference finds every misfit of these operators' shapes, as it does with one operand.
_FULLY_INFERRED = BROADCASTING | {"MatMul", "Concat", "Clip", "Dropout", "Slice", "Expand"}
_MAX_ELEMENTS = 1 << 16


@dataclass
class Draft:
    ops: list[OpConfig]  # with operands in lists
    inputs: dict[str, TensorConfig]
    weights: dict[str, TensorConfig]
    outputs: list[str]
    opset: int
    within: GraphBuilder | None
    fixed: frozenset[str]
    # Every tensor, as it was when the draft was last found valid.
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        program: ProgramConfig,
        precision: PrecisionType,
        within: GraphBuilder | None,
        fixed: frozenset[str],
    ) -> "Draft":
        instance = Instance(program, precision, 0)
        program, opset = instance.program, instance.opset
        ops = []
        for op in program.ops:
            schema = schema_for(op, opset)
            inputs = operand_names(op.inputs, schema.inputs, op.type)
            outputs = operand_names(op.outputs, schema.outputs, op.type)
            ops.append(replace(op, inputs=inputs, outputs=outputs))
        names = list(program.outputs)
        draft = cls(ops, program.inputs, program.weights, names, opset, within, fixed)
        try:
            draft.tensors = draft._inferred()
        except DoesNotFit:
            draft.tensors = {}  # and so no variation will fit
        return draft

    def copy(self) -> "Draft":
        if not self.tensors:
            raise DoesNotFit("its shapes are not static")
        return replace(
            self,
            ops=[replace(op, inputs=list(op.inputs)) for op in self.ops],
            inputs={name: copy.copy(tensor) for name, tensor in self.inputs.items()},
            weights={name: copy.copy(tensor) for name, tensor in self.weights.items()},
            outputs=list(self.outputs),
        )

    @property
    def leaves(self) -> dict[str, TensorConfig]:
        """The inputs and weights that may change."""
        tensors = self.inputs | self.weights
        return {name: tensor for name, tensor in tensors.items() if name not in self.fixed}

    @property
    def results(self) -> list[str]:
        return [name for op in self.ops for name in op.outputs if name]

    def schema(self, op: OpConfig) -> Schema:
        return schema_for(op, self.opset)

    def readers(self, name: str) -> list[tuple[OpConfig, int]]:
        return [(op, i) for op in self.ops for i, read in enumerate(op.inputs) if read == name]

    def fresh_name(self, stem: str) -> str:
        if self.within:
            return self.within.fresh_name(stem)
        taken = {*self.inputs, *self.weights, *self.results}
        names = (f"{stem}_{count}" for count in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def require_valid(self) -> None:
        before, after = self.tensors, self._inferred()
        for op in self.ops:
            if not _is_sound(op, self.schema(op), before, after):
                raise DoesNotFit(f"{op.type} may not take these shapes")
        if any(math.prod(tensor.shape) > _MAX_ELEMENTS for tensor in after.values()):
            raise DoesNotFit("it has grown too large")
        self.tensors = after

    def program(self, tags: tuple[str, ...]) -> ProgramConfig:
        read = {name for op in self.ops for name in names_read_by(to_node(op, self.opset))}
        inputs, weights = (
            {
                name: tensor
                for name, tensor in tensors.items()
                if name in read or name in self.outputs
            }
            for tensors in (self.inputs, self.weights)
        )
        return ProgramConfig(self.ops, weights, inputs, self.outputs, self.opset, tags=tags)

    def _inferred(self) -> dict[str, Tensor]:
        inputs, literals, tensors = [], [], {}
        for name, leaf in (self.inputs | self.weights).items():
            if any(isinstance(size, str) for size in leaf.shape):
                raise DoesNotFit(f"{name} has a symbolic shape")
            tensors[name] = Tensor(name, tuple(leaf.shape), leaf.dtype)
            if leaf.data is None or name in self.inputs:
                inputs.append(tensor_info(name, leaf.dtype, leaf.shape))
            else:
                with np.errstate(all="ignore"):
                    data = leaf.data.astype(leaf.dtype)
                literals.append(onnx.numpy_helper.from_array(data, name))
        try:
            nodes = [to_node(op, self.opset) for op in self.ops]
            model = make_model(nodes, inputs, self.results, literals, self.opset)
            _check_nodes(model)
            inferred = onnx.shape_inference.infer_shapes(model, True, True, True)
        except (UsageError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as e:
            raise DoesNotFit(str(e)) from None
        return tensors | {info.name: _static(info) for info in inferred.graph.output}


def _check_nodes(model: onnx.ModelProto) -> None:
    """Inference overlooks a missing attribute, or an input that this opset lacks."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {"": model.opset_import[0].version}
    for node in model.graph.node:
        if not any(attribute.HasField("g") for attribute in node.attribute):
            onnx.checker.check_node(node, context)


def _static(info: onnx.ValueInfoProto) -> Tensor:
    found = info.type.tensor_type
    dims = found.shape.dim
    if not found.HasField("shape") or any(not d.HasField("dim_value") for d in dims):
        raise DoesNotFit(f"{info.name} is no tensor of a static shape")
    if any(dim.dim_value < 0 for dim in dims):
        raise DoesNotFit(f"{info.name} has a negative size")
    dtype: Any = onnx.helper.tensor_dtype_to_np_dtype(found.elem_type)
    return Tensor(info.name, tuple(dim.dim_value for dim in dims), np.dtype(dtype))


def _is_sound(
    op: OpConfig, schema: Schema, before: dict[str, Tensor], after: dict[str, Tensor]
) -> bool:
    """What inference cannot vouch for must have kept its shapes."""
    shapes = [after[name].shape for name in op.inputs if name]
    result = after[next(iter(op.outputs))].shape
    if op.type == "Reshape":
        return math.prod(shapes[0]) == math.prod(result)
    if op.type == "Transpose":
        return len(shapes[0]) == len(result)
    if op.type == "Gemm":
        a, b = (
            s[:: -1 if op.attrs.get(f"trans{n}") else 1] for s, n in zip(shapes, "AB", strict=False)
        )
        bias = shapes[2] if len(shapes) > 2 else ()
        fits = all(size in (1, n) for size, n in zip(bias[::-1], result[::-1], strict=False))
        return a[-1] == b[0] and len(bias) <= 2 and fits
    if op.type in ("QuantizeLinear", "DequantizeLinear") and not any(shapes[1:]):
        return True
    has_one_operand = len(schema.inputs) == 1 and "kernel_shape" not in schema.attributes
    if op.type in _FULLY_INFERRED or op.type.startswith("Reduce") or has_one_operand:
        return True
    return all(before[name].shape == after[name].shape for name in op.inputs if name in before)
