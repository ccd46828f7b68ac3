"""Rewrites Relax operators to compute on packed tensors. Inputs and outputs stay logical.

TVM's ConvertLayout will not do: it leaves lone operators, depthwise convolutions and channels that
need padding in NCHW, and it knows no fractal layout.
"""

import re
from typing import Any

import tvm
from tvm import relax
from tvm.relax.utils import gen_call_tir_inputs

from autoscan.backends.tvm.packing import (
    PACKINGS,
    Packing,
    blocked_conv,
    filter_packing,
    fractal_matmul,
    pack_array,
    pack_tensor,
    packed_conv_transpose,
    unpack_tensor,
)
from autoscan.backends.tvm.refusals import raise_unless_from_tvm
from autoscan.backends.tvm.schedule import find_all

ELEMENTWISE = re.compile(
    r"a?(sin|cos|tan)h?|abs|ceil|floor|round|trunc|exp|log|erf|r?sqrt|square|negative|sign|sigmoid"
    r"|is(finite|inf|nan)|clip|astype|(zeros|ones)_like|add|subtract|multiply|(floor_)?(divide|mod)"
    r"|power|atan2|log_add_exp|(min|max)imum|(not_)?equal|(less|greater)(_equal)?|where"
    r"|(bitwise|logical)_\w+|(left|right)_shift|nn\.(relu|leakyrelu|gelu(_tanh)?|s[ei]lu|softplus)"
)
REDUCTIONS = ("sum", "mean", "max", "min", "prod", "variance")
OPAQUE_PATTERN = 8
PRODUCT_PATTERN = 4


def shape_of(value: Any) -> list[Any] | None:
    shape = getattr(value.ty, "shape", None)
    return list(shape.values) if isinstance(shape, relax.ShapeExpr) else None


def operator_of(value: Any) -> str:
    if not isinstance(value, relax.Call) or not isinstance(value.op, tvm.ir.Op):
        return ""
    return str(value.op.name).removeprefix("relax.")


@relax.expr_functor.mutator
class Packer(relax.PyExprMutator):
    """Turns `op(x)` into `unpack(op(pack(x)))`, and skips the pack if `x` came from an unpack."""

    def __init__(self, mod: tvm.IRModule, packing: Packing, problems: list[str]) -> None:
        super().__init__(mod)
        self.original, self.packing, self.problems = mod, packing, problems
        self.packed: dict[Any, Any] = {}

    def visit_dataflow_block_(self, block: Any) -> Any:
        self.packed = {}
        return super().visit_dataflow_block_(block)

    def visit_var_binding_(self, binding: Any) -> None:
        builder, call, packed = self.builder_, binding.value, None
        if operator_of(call) and (shape := shape_of(call)) is not None:
            call = self.visit_expr(call)
            try:
                if (packed := self.compute_packed(call, shape)) is not None:
                    packed = builder.emit(packed)
                    value = self.unpack(packed, call, shape)
            except Exception as error:  # TVM need not accept all that our rewrite asks for
                raise_unless_from_tvm(error, f"packing {operator_of(call)}")
                self.problems.append(f"{operator_of(call)}: {type(error).__name__}: {error}")
                packed = None
        if packed is None or shape is None:
            super().visit_var_binding_(binding)
            return
        builder.emit_normalized(relax.VarBinding(binding.var, builder.normalize(value)))
        if builder.current_block_is_dataflow() and operator_of(value) != "reshape":
            self.packed[binding.var, self.packing, len(shape)] = packed

    def convert(self, name: str, compute: Any, value: Any) -> Any:
        """A kernel that is never fused, so that the packed tensor really exists."""
        kernel, arguments, types, *rest = gen_call_tir_inputs(compute, value)
        kernel = kernel.with_attr("op_pattern", OPAQUE_PATTERN)
        return relax.call_tir(self.builder_.add_func(kernel, name), arguments, types, *rest)

    def pack(self, value: Any, rank: int, packing: Packing | None = None) -> Any:
        """`value` is first brought to `rank`, as broadcasting would."""
        packing = packing or self.packing
        if isinstance(value, tvm.ir.GenericConst):
            return relax.const(tvm.runtime.tensor(pack_array(value.value.numpy(), packing, rank)))
        if (value, packing, rank) in self.packed:
            return self.packed[value, packing, rank]
        value = value if isinstance(value, relax.Var) else self.builder_.emit(value)
        packed = self.builder_.emit(
            self.convert("pack", lambda x: pack_tensor(x, packing, rank), value)
        )
        if self.builder_.current_block_is_dataflow():
            self.packed[value, packing, rank] = packed
        return packed

    def unpack(self, packed: Any, call: Any, shape: list[Any]) -> Any:
        full = matrix_shape(call, shape) if operator_of(call) == "matmul" else shape
        value = self.convert("unpack", lambda x: unpack_tensor(x, self.packing, full), packed)
        if len(full) == len(shape):
            return value
        return relax.op.reshape(value, shape)

    def compute_packed(self, call: Any, shape: list[Any]) -> Any:
        """The packed result, or None if this operator has no packed form."""
        name, arguments, rank = operator_of(call), list(call.args), len(shape)
        if name == "call_tir" and re.fullmatch(r"(max|min)imum\d*", arguments[0].name_hint):
            call = self.builder_.normalize(self.clip_step(call))
            name, arguments = operator_of(call), list(call.args)
        if any(isinstance(a.ty, relax.TensorType) and shape_of(a) is None for a in arguments):
            return None
        if name == "matmul" and self.packing.is_fractal:
            return self.matmul(call, shape)
        if not self.packing.applies_to(rank):
            return None
        if ELEMENTWISE.fullmatch(name):
            operands = [self.pack(a, rank) if shape_of(a) else a for a in arguments]
            return relax.Call(call.op, operands, call.attrs)
        if name == "broadcast_to":
            return relax.op.broadcast_to(self.pack(arguments[0], rank), self.packing.shape(shape))
        if name == "nn.prelu":
            after = [1] * (rank - 1 - int(call.attrs.axis) % rank)
            slope = self.pack(relax.op.reshape(arguments[1], [-1, *after]), rank)
            x, zero = self.pack(arguments[0], rank), relax.const(0, str(call.ty.dtype))
            return relax.op.where(relax.op.less(zero, x), x, relax.op.multiply(x, slope))
        if name in REDUCTIONS:
            return self.reduction(call, rank)
        if self.packing.is_fractal:
            return None
        if name == "nn.conv2d":
            return self.conv(call, shape)
        if name == "nn.conv2d_transpose":
            return self.conv_transpose(call, shape)
        if name == "image.resize2d":
            return self.resize(call)
        return self.pool(call) if name in ("nn.max_pool2d", "nn.avg_pool2d") else None

    def clip_step(self, call: Any) -> Any:
        """The operator for a maximum or minimum kernel, which the importer makes of Clip."""
        kernel, (data, *bounds), dtype = call.args[0], call.args[1].fields, str(call.ty.dtype)
        if not bounds:  # before opset 11, the bound is part of the kernel
            values = find_all(self.original[kernel].body, tvm.tirx.FloatImm)
            bounds = [relax.const(each.value, dtype) for each in values]
        if str(data.ty.dtype) != dtype:
            data = data.astype(dtype)
        return getattr(relax.op, kernel.name_hint.rstrip("0123456789"))(data, *bounds)

    def reduction(self, call: Any, rank: int) -> Any:
        reduce, data, packing = getattr(relax.op, operator_of(call)), call.args[0], self.packing
        given = range(data.ty.ndim) if call.attrs.axis is None else call.attrs.axis
        axes = [int(axis) % data.ty.ndim for axis in given]
        source: Any = self.lookup_binding(data) if isinstance(data, relax.Var) else None
        if operator_of(source) == "stack" and axes == [int(source.attrs.axis or 0)] == [0]:
            # This is how the importer writes Sum, Mean, Max and Min.
            if call.attrs.keepdims or not isinstance(source.args[0], relax.Tuple):
                return None
            return reduce(relax.op.stack([self.pack(x, rank) for x in source.args[0].fields]), 0)
        if data.ty.ndim != rank or packing.is_fractal:
            return None
        letters = [packing.logical[axis] for axis in axes]
        if any(map(packing.is_blocked, letters)):
            return None
        return reduce(self.pack(data, rank), list(map(packing.physical.index, letters)), True)

    def pool(self, call: Any) -> Any:
        attrs, layout = call.attrs, self.packing.tvm_name
        window = (attrs.pool_size, attrs.strides, attrs.padding, attrs.dilation)
        pool = getattr(relax.op.nn, operator_of(call).removeprefix("nn."))
        if attrs.layout != "NCHW":
            return None
        return pool(
            self.pack(call.args[0], 4), *window, attrs.ceil_mode, attrs.count_include_pad, layout
        )

    def conv(self, call: Any, shape: list[Any]) -> Any:
        attrs, packing, dtype = call.attrs, self.packing, str(call.ty.dtype)
        if (attrs.data_layout, attrs.kernel_layout) != ("NCHW", "OIHW"):
            return None
        data, weight = (
            self.pack(call.args[0], 4),
            self.pack(call.args[1], 4, filter_packing(packing)),
        )
        if packing.block == 1:
            window = (attrs.strides, attrs.padding, attrs.dilation, attrs.groups)
            return relax.op.nn.conv2d(data, weight, *window, "NHWC", "HWIO", out_dtype=dtype)
        filters = shape_of(call.args[1])
        return self.builder_.call_te(
            lambda x, w, filters, shape: blocked_conv(x, w, packing, attrs, filters, shape, dtype),
            *(data, weight, filters, shape),
            primfunc_name_hint="conv2d",
        )

    def conv_transpose(self, call: Any, shape: list[Any]) -> Any:
        attrs, dtype = call.attrs, str(call.ty.dtype)
        if (attrs.data_layout, attrs.kernel_layout) != ("NCHW", "IOHW"):
            return None
        return self.builder_.call_te(
            lambda x, w, shape: packed_conv_transpose(x, w, self.packing, attrs, shape, dtype),
            *(self.pack(call.args[0], 4), call.args[1], shape),
            primfunc_name_hint="conv2d_transpose",
        )

    def resize(self, call: Any) -> Any:
        attrs = call.attrs
        if attrs.layout != "NCHW":
            return None
        return relax.op.image.resize2d(
            *(self.pack(call.args[0], 4), call.args[1], list(attrs.roi), self.packing.tvm_name),
            *(attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method),
            *(attrs.cubic_alpha, attrs.cubic_exclude, attrs.extrapolation_value),
        )

    def matmul(self, call: Any, shape: list[Any]) -> Any:
        (a, b), dtype = call.args, str(call.ty.dtype)
        if a.ty.ndim == b.ty.ndim == 1:
            return None
        column = relax.op.expand_dims(b, 1) if b.ty.ndim == 1 else b
        return self.builder_.call_te(
            lambda x, y, depth, shape: fractal_matmul(x, y, self.packing, depth, shape, dtype),
            self.pack(a, max(a.ty.ndim, 2)),
            self.pack(column, max(b.ty.ndim, 2)),
            *(a.ty.shape[-1], matrix_shape(call, shape)),
            primfunc_name_hint="matmul",
            # TVM would take it for a plain reduction, and fuse nothing into its result.
            primfunc_attrs={"op_pattern": PRODUCT_PATTERN},
        )


def matrix_shape(matmul: Any, shape: list[Any]) -> list[Any]:
    """The result's shape, had a vector operand been a matrix."""
    if matmul.args[0].ty.ndim == 1:
        return [*shape[:-1], 1, shape[-1]]
    return [*shape, 1] if matmul.args[1].ty.ndim == 1 else shape


def pack_module(mod: tvm.IRModule, layout: str, problems: list[str]) -> tvm.IRModule:
    packer = Packer(mod, PACKINGS[layout], problems)
    packer.builder_.update_func(mod.get_global_var("main"), packer.visit_expr(mod["main"]))
    return relax.transform.DeadCodeElimination()(packer.builder_.get())
