"""The programs of an operator's spec, or of a model, that a kernel can be launched on."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import onnx
from hypothesis import reject
from onnx import inliner

from autoscan.errors import UsageError, suggest
from autoscan.kernels.parameters import Parameters, defaults_in
from autoscan.kernels.sizes import SweptChoices
from autoscan.ops.choices import Draw
from autoscan.ops.graph import GraphBuilder, Tensor
from autoscan.ops.node import ORDINARY_DTYPES, NodeBuilder
from autoscan.ops.registry import Spec
from autoscan.places import PrecisionType
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig, as_dtype
from autoscan.programs.models import opset_in, runtime_inputs
from autoscan.programs.nodes import operand_names
from autoscan.programs.schemas import Schema

T = TypeVar("T")
_NO_DEFAULT = inspect.Parameter.empty


class OperatorPrograms:
    """It steers the spec where it can, and rejects the rest."""

    def __init__(self, spec: Spec, parameters: Parameters, precision: PrecisionType) -> None:
        self._spec, self.parameters, self._precision = spec, parameters, precision
        self.dtype = as_dtype(precision)
        self._opset = self._fitting_opset()
        self._schema = spec.schemas[self._opset]
        self.defaults = defaults_in(self._schema)
        self._arrays = parameters.arrays(self.defaults)
        keywords = parameters.keywords(self.defaults)
        self._needed = {n for n in keywords if keywords[n] and self.defaults[n] is None}
        # A further parameter is for an optional operand while there is one, and then for a result.
        results = sum(not formal.optional for formal in self._schema.outputs) or 1
        spare = len(self._arrays) - len(self._schema.inputs) if parameters.takes_results else 0
        self.result_count = max(results, spare)

    def _fitting_opset(self) -> int:
        """A kernel implements one version: the usual one, unless it asks for older attributes."""
        spec, parameters = self._spec, self.parameters
        schemas = {
            o: s for o, s in spec.schemas.items() if self.dtype in spec.main_parameter(s).dtypes
        }
        if not schemas or self._precision not in spec.precisions:
            allowed = ", ".join(map(str, spec.precisions))
            raise UsageError(
                f"ONNX does not define {spec.op} for {self._precision}: only {allowed}."
            )
        misfits = {opset: self._why_unfit(schema) for opset, schema in schemas.items()}
        if all(misfits.values()):
            raise UsageError(f"{parameters.title} does not fit {next(iter(misfits.values()))}")

        def named(opset: int) -> int:
            attributes = schemas[opset].attributes
            return len(parameters.keywords(attributes).keys() & attributes.keys())

        return max((opset for opset, why in misfits.items() if not why), key=named)

    def _why_unfit(self, schema: Schema) -> str:
        parameters, attributes = self.parameters, schema.attributes
        for name, is_required in parameters.keywords(attributes).items():
            if is_required and name not in attributes:
                return f"{schema.op}, which has no attribute {name!r}. {suggest(name, attributes)}"
        formals = schema.inputs + schema.outputs * parameters.takes_results
        least = sum(not formal.optional for formal in formals)
        is_open = any(formal.variadic for formal in formals)
        most = len(formals) + is_open * len(parameters.arrays(attributes))
        if any(parameters.takes_count(count, attributes) for count in range(least, most + 1)):
            return ""
        names = [f"[{f.name}]" if f.optional else f.name + "…" * f.variadic for f in formals]
        results = ", then its results," * parameters.takes_results
        return (
            f"{schema.op}. It gets its operands{results} by position: {', '.join(names)}. "
            f"Attributes come by keyword: {', '.join(attributes) or 'there are none'}."
        )

    def __call__(self, draw: Draw) -> ProgramConfig:
        graph = _GraphOfInputs(draw, self._precision, self._opset)
        graph.draw = SweptChoices(draw)
        main = self._spec.main_parameter(self._schema)
        node = _TakenNode(graph, self._schema, main.type_variable, self.dtype, None)
        node.programs = self
        program = graph.program(self._spec.build(node) or node.finish())
        if not self._takes(program):
            reject()
        return program

    def _takes(self, program: ProgramConfig) -> bool:
        op, schema, parameters = program.ops[0], self._schema, self.parameters
        operands = operand_names(op.inputs, schema.inputs, op.type)
        count = len(operands) + len(program.outputs) * parameters.takes_results
        if len(program.ops) > 1 or not parameters.takes_count(count, self.defaults):
            return False
        for position, name in enumerate(operands):
            formal, arrays = schema.input_at(position), self._arrays
            default = arrays[position].default if position < len(arrays) else _NO_DEFAULT
            if formal.optional and parameters.is_opaque:
                return False
            if not name and default is not None:
                return False
            if formal.variadic and position >= len(schema.inputs) and default is not _NO_DEFAULT:
                return False  # as numpy's `out` is
            usual = [each for each in (self.dtype, np.dtype(np.int64)) if each in formal.dtypes]
            if name and usual and program.tensors[name].dtype != usual[0]:
                return False
        return self._needed <= op.attrs.keys()


class _GraphOfInputs(GraphBuilder):
    """To a kernel, a constant is a buffer like any other. A result's shape may need a literal."""

    def input(self, shape: Sequence[int], **options: Any) -> Tensor:
        options["constant"] = False
        return super().input(shape, **options)

    def literal(self, data: Any, **options: Any) -> Tensor:
        options["constant"] = True
        return super().literal(data, **options)


class _TakenNode(NodeBuilder):
    programs: OperatorPrograms

    def _is_left_out(self, name: str) -> bool:
        attribute = self.schema.attributes.get(name)
        return bool(attribute and not (attribute.required or self.programs.parameters.takes(name)))

    def type_of(self, formal: str, among: Sequence[Any] = ORDINARY_DTYPES) -> np.dtype[Any]:
        """An operand's type is not the kernel's to choose."""
        operand = next((each for each in self.schema.inputs if each.name == formal), None)
        if operand:
            allowed = [each for each in map(np.dtype, among) if each in operand.dtypes]
            among = [self.dtype] if self.dtype in allowed else allowed[:1]
        return super().type_of(formal, among)

    def set(self, name: str, value: T) -> T:
        attribute = self.schema.attributes.get(name)
        if not attribute or self.programs.parameters.takes(name):
            return super().set(name, value)
        if attribute.required:
            op = self.schema.op
            raise UsageError(f"{self.programs.parameters.title} must take {op}'s {name}=.")
        if not np.array_equal(np.asarray(value), self.programs.defaults[name]):
            reject()
        return value

    def maybe(self, name: str, options: Sequence[T], default: T) -> T:
        return default if self._is_left_out(name) else super().maybe(name, options, default)

    def set_or_default(self, name: str, value: T, default: T) -> T:
        if value == default and self._is_left_out(name):
            return value
        is_attribute = name in self.schema.attributes
        return (
            self.set(name, value) if is_attribute else super().set_or_default(name, value, default)
        )

    def finish(self) -> list[str]:
        if not any(formal.variadic for formal in self.schema.outputs):
            wanted = [formal.name for formal in self.schema.outputs[: self.programs.result_count]]
            if self._outputs not in (None, wanted):
                reject()  # they go with its other draws
            self.outputs(*wanted)
        return super().finish()


class ModelPrograms:
    """A model, with a size drawn for each of its symbolic dimensions."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        graph, value_of = (
            inliner.inline_local_functions(model).graph,
            onnx.helper.get_attribute_value,
        )
        self._ops = [
            OpConfig(
                n.op_type,
                n.input[:],
                n.output[:],
                {a.name: value_of(a) for a in n.attribute},
                n.domain,
            )
            for n in graph.node
        ]
        arrays = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph.initializer}
        self._weights = {name: TensorConfig(dtype=a.dtype, data=a) for name, a in arrays.items()}

    def __call__(self, draw: Draw, given: Mapping[str, Any] | None) -> ProgramConfig:
        """`given` has arrays or TensorConfigs for some inputs. Without it, the sizes are swept."""
        choices = None if given else SweptChoices(draw)
        infos = {info.name: info.type.tensor_type for info in runtime_inputs(self._model)}
        if strangers := (given or {}).keys() - infos.keys():
            name = min(strangers)
            raise UsageError(f"The model has no input {name!r}. {suggest(name, infos)}")
        inputs = {
            name: value if isinstance(value, TensorConfig) else TensorConfig(data=value)
            for name, value in (given or {}).items()
        }
        sizes: dict[Any, int] = {}
        for name, tensor in inputs.items():
            pairs = zip(infos[name].shape.dim, tensor.shape or (), strict=False)
            sizes |= {dim.dim_param: size for dim, size in pairs if dim.dim_param}
        dims = [dim for info in infos.values() for dim in info.shape.dim]
        names = (dim.dim_param for dim in dims if not dim.HasField("dim_value"))
        free = [name for name in dict.fromkeys(names) if name not in sizes]
        drawn = choices.shape(len(free), min_size=1) if choices and free else [1] * len(free)
        sizes |= dict(zip(free, drawn, strict=True))
        for name, info in infos.items():
            shape = [
                d.dim_value if d.HasField("dim_value") else sizes[d.dim_param]
                for d in info.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(info.elem_type)
            own = inputs.pop(name) if name in inputs else TensorConfig(shape)
            inputs[name] = replace(own, dtype=dtype)  # now in the model's order
        outputs, opset = [each.name for each in self._model.graph.output], opset_in(self._model)
        rewrites = [functools.partial(_with_nodes_of, self._model)]
        return ProgramConfig(self._ops, self._weights, inputs, outputs, opset, rewrites=rewrites)


def _with_nodes_of(original: onnx.ModelProto, model: onnx.ModelProto) -> None:
    """In the place of the inlined ones, so that `launch` gets a function's attributes."""
    model.ir_version = max(model.ir_version, original.ir_version)
    for ours, theirs in (
        (model.graph.node, original.graph.node),
        (model.functions, original.functions),
        (model.opset_import, original.opset_import),
    ):
        del ours[:]
        ours.extend(theirs)
