"""Operators of ResNet-50, BERT and other networks at their real sizes: `-m workload`.

Each row of workloads.jsonl has a builder below, by its "op".

- `dtype`, float16 if absent, is the place's precision. On opencl, float16 rows also run as
  float32, since many devices lack float16.
- A 5-D shape that ends in 16, and a convolution, become NCHW on the layout nc1hwc0 (x86 and arm).
- `zN` and `tiling` give the layout fractalzn and a tiled schedule (x86 and arm).
- `dynamic` frees all axes but blocked channels; for `reshape` and `four2five`, only the batch.
- `pads` is top, bottom, left, right.
"""

import json
import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from autoscan import CaseTableTest, FixedCase, OpConfig, ProgramConfig, TensorConfig, Values

BLOCK = 16  # channels in a block of NC1HWC0
SLOW_TARGETS, BATCH_DIVISOR = ("arm", "opencl"), 16
TVM_CPUS = ("x86", "arm")
BUILDERS = {}


def builds(*ops):
    def register(builder):
        BUILDERS.update(dict.fromkeys(ops, builder))
        return builder

    return register


class Graph:
    """`g.Add(a, b)` adds a node. An operand is a tensor's name, or a list of int64."""

    def __init__(self, row, divisor):
        self.ops, self.inputs, self.weights, self.sizes = [], {}, {}, {}
        self.row, self.divisor = row, divisor
        self.layout, self.note = "nchw", ""

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attrs):
            inputs = [o if isinstance(o, str) else self.constant(o, np.int64) for o in operands]
            names = [f"{op.lower()}{len(self.ops)}_{index}" for index in range(outputs)]
            self.ops.append(OpConfig(op, inputs, names, attrs))
            return names[0] if outputs == 1 else names

        return add

    def batch(self, size):
        smaller = max(size // self.divisor, 1)
        if smaller < size:
            self.note = f"batch {smaller} in place of {size}"
        return self.free("n", smaller)

    def free(self, name, size):
        """A symbol, in a dynamic row."""
        if not self.row.dynamic or (size == 1 and name != "n"):
            return size
        self.sizes[name] = size
        return name

    def batched(self, shape):
        return [self.batch(shape[0]), *shape[1:]]

    def all_free(self, shape):
        """Blocked channels become plain ones: the place's layout blocks them again."""
        if len(shape) == 5:
            n, blocks, h, w, _ = shape
            self.layout = "nc1hwc0"
            return [self.batch(n), blocks * BLOCK, self.free("h", h), self.free("w", w)]
        return [self.batch(shape[0]), *(self.free(f"d{i}", s) for i, s in enumerate(shape[1:], 1))]

    def input(self, shape, dtype=None, deviation=1.0, **values):
        name, values = f"x{len(self.inputs)}", Values(deviation=deviation, **values)
        self.inputs[name] = TensorConfig(shape, dtype or self.row.dtype, values=values)
        return name

    def indices(self, shape, count):
        return self.input(shape, np.int32, None, low=0, high=count - 1)

    def weight(self, shape, mean=0.0, deviation=0.1):
        name, values = f"w{len(self.weights)}", Values(mean=mean, deviation=deviation)
        self.weights[name] = TensorConfig(shape, self.row.dtype, values=values)
        return name

    def constant(self, value, dtype):
        name = f"c{len(self.weights)}"
        self.weights[name] = TensorConfig(dtype=dtype, data=np.array(value, dtype))
        return name

    def cast(self, x, to, source=None):
        return x if to == (source or self.row.dtype) else self.Cast(x, to=np.dtype(to))


@builds("add")
def add(g, row):
    return g.Add(g.input(g.all_free(row.shape_a)), g.input(g.all_free(row.shape_b)))


@builds("bias_add")
def bias_add(g, row):
    shape = g.all_free(row.shape)
    return g.Add(g.input(shape), g.input(shape[1:]))


@builds("relu")
def relu(g, row):
    return g.Relu(g.input(g.all_free(row.shape)))


@builds("cast")
def cast(g, row):
    return g.cast(g.input(g.all_free(row.shape)), row.out_dtype)


@builds("argmax")
def argmax(g, row):
    return g.ArgMax(g.input(g.all_free(row.shape)), axis=row.axis, keepdims=0)


@builds("softmax")
def softmax(g, row):
    return g.Softmax(g.input(g.all_free(row.shape)), axis=row.axis)


@builds("logsoftmax")
def log_softmax(g, row):
    return g.LogSoftmax(g.input(g.all_free(row.shape)), axis=row.axis)


@builds("logsoftmax_grad")
def log_softmax_gradient(g, row):
    shape = g.all_free(row.shape)
    y, dy = g.input(shape, mean=-math.log(row.shape[row.axis]) - 0.5), g.input(shape)
    return g.Sub(dy, g.Mul(g.Exp(y), g.ReduceSum(dy, [row.axis])))


@builds("sum", "mean")
def reduction(g, row):
    reduce = g.ReduceSum if row.op == "sum" else g.ReduceMean
    return reduce(g.input(g.all_free(row.shape)), row.axes, keepdims=row.keepdims)


@builds("transpose")
def transpose(g, row):
    return g.Transpose(g.input(g.all_free(row.shape)), perm=row.perm)


@builds("reshape")
def reshape(g, row):
    return g.Reshape(g.input(g.batched(row.shape)), [-1, *row.out_shape[1:]])


@builds("four2five")
def block_channels(g, row):
    x, (_, channels, h, w) = g.input(g.batched(row.shape)), row.shape
    if row.from_layout == "NHWC":
        x, (channels, h, w) = g.Transpose(x, perm=[0, 3, 1, 2]), (w, channels, h)
    x = g.cast(x, row.out_dtype)
    if missing := -channels % BLOCK:
        x = g.Pad(x, [0, 0, 0, 0, 0, missing, 0, 0])
    x = g.Reshape(x, [-1, (channels + missing) // BLOCK, BLOCK, h, w])
    return g.Transpose(x, perm=[0, 1, 3, 4, 2])


@builds("one_hot")
def one_hot(g, row):
    # With these operand types, ONNX Runtime has a kernel for an int32 result.
    indices = g.cast(g.indices(g.batched(row.shape), row.depth), "int64")
    depth = g.constant(row.depth, np.float32)
    return g.OneHot(indices, depth, g.constant([row.off, row.on], row.dtype), axis=row.axis)


@builds("strided_slice_grad")
def slice_gradient(g, row):
    assert set(row.strides) == {1}, "only then is it a Pad"
    after = [size - end for size, end in zip(row.shape, row.end, strict=True)]
    return g.Pad(g.input(g.batched(row.grad_shape), deviation=100), [*row.begin, *after])


@builds("unsortedsegmentsum")
def segment_sum(g, row):
    shape = g.batched(row.shape)
    zeros = g.Expand(g.constant(0, row.dtype), [row.segments, *shape[1:]])
    ids = g.cast(g.indices([shape[0], 1], row.segments), "int64")
    return g.ScatterND(zeros, ids, g.input(shape), reduction="add")


@builds("apply_momentum")
def momentum_step(g, row):
    variable, velocity, gradient = (g.input(g.batched(row.shape)) for _ in range(3))
    rate, momentum = (g.input([1], mean=mean, deviation=0.01) for mean in (0.1, 0.9))
    velocity = g.Add(g.Mul(velocity, momentum), gradient)
    step = g.Add(g.Mul(velocity, momentum), gradient) if row.nesterov else velocity
    return [g.Sub(variable, g.Mul(step, rate)), velocity]


@builds("batchmatmul")
def dense(g, row):
    m, n, k = g.batch(row.m), g.free("columns", row.n), g.free("k", row.k)
    a, b = g.input([k, m] if row.trans_a else [m, k]), g.input([n, k] if row.trans_b else [k, n])
    bias = [g.input([n])] if row.bias_shape else []
    return g.Gemm(a, b, *bias, transA=row.trans_a, transB=row.trans_b)


@builds("matmul")
def fractal_product(g, row):
    g.layout = f"fractal{row.layout_out.lower()}"
    factors = g.input(g.batched(row.shape_a)), g.input(row.shape_b)
    return g.MatMul(*(g.cast(factor, row.out_dtype) for factor in factors))


@builds("conv")
def convolution(g, row, mean=0.0):
    g.layout = "nc1hwc0"
    top, bottom, left, right = row.pads
    geometry = {"strides": row.strides, "dilations": row.dilations}
    x, filters = g.input(g.batched(row.shape), mean=mean), g.weight(row.filter)
    return g.Conv(x, filters, pads=[top, left, bottom, right], **geometry)


@builds("conv_bn1")
def convolution_with_statistics(g, row):
    y = convolution(g, row, mean=1.0)  # or the channels' means would be lost in rounding
    wide = g.cast(y, "float32")
    return [y, *(g.ReduceMean(each, [0, 2, 3]) for each in (wide, g.Mul(wide, wide)))]


@builds("conv_backprop_filter", "conv_filter_ad")
def filter_gradient(g, row):
    """A convolution of the input with the output's gradient, batch and channels exchanged."""
    shape, counts, before, after = g.batched(row.shape), [], row.pads[::2], []
    for axis, size in enumerate(shape[2:]):
        span = (row.filter[2 + axis] - 1) * row.dilations[axis] + 1
        padded = size + before[axis] + row.pads[2 * axis + 1]
        counts.append((padded - span) // row.strides[axis] + 1)
        after.append((counts[-1] - 1) * row.strides[axis] + span - size - before[axis])
    x, dy = (
        g.Transpose(g.cast(g.input(each), "float32"), perm=[1, 0, 2, 3])
        for each in (shape, [shape[0], row.filter[0], *counts])
    )
    dw = g.Conv(x, dy, pads=[*before, *after], strides=row.dilations, dilations=row.strides)
    return g.Transpose(dw, perm=[1, 0, 2, 3])


@builds("maxpool_with_argmax")
def pool_with_indices(g, row):
    """Two nodes, so that the values are compared also where a backend has no indices."""
    x, attrs = g.input(g.all_free(row.shape)), {"kernel_shape": row.kernel, "strides": row.strides}
    if row.pads == "SAME":
        attrs["auto_pad"] = "SAME_UPPER"
    else:
        attrs["pads"] = [*row.pads[::2], *row.pads[1::2]]
    return [g.MaxPool(x, **attrs), g.MaxPool(x, outputs=2, **attrs)[1]]


@builds("fused_batch_norm", "bn_split")
def batch_norm(g, row):
    shape, training = g.all_free(row.shape), row.op == "bn_split" or row.training
    statistics = [g.weight(shape[1:2], mean) for mean in (1, 0, 0, 1)]
    attrs = {"epsilon": row.epsilon, "momentum": row.momentum, "training_mode": training}
    return g.BatchNormalization(g.input(shape), *statistics, outputs=3 if training else 1, **attrs)


@builds("fused_layernorm")
def layer_norm(g, row):
    scale, bias = (g.weight(row.shape[row.begin_params_axis :], mean) for mean in (1, 0))
    x = g.input(g.batched(row.shape))
    return g.LayerNormalization(x, scale, bias, axis=row.begin_norm_axis)


@builds("fused_layer_norm_grad")
def layer_norm_gradient(g, row):
    rows, width = g.batched(row.shape)
    given = [g.input([rows, width]), g.input([rows, width]), g.input([width], None, 0.1, mean=1)]
    given += [g.input([rows, 1], None, 0.03, mean=mean) for mean in (0, 1)]
    x, dy, scale, mean, variance = (g.cast(each, "float32") for each in given)
    deviation = g.Sqrt(g.Add(variance, g.constant(1e-5, np.float32)))
    normal, scaled = g.Div(g.Sub(x, mean), deviation), g.Mul(dy, scale)
    along = g.Mul(normal, g.ReduceMean(g.Mul(scaled, normal), [1]))
    dx = g.Div(g.Sub(g.Sub(scaled, g.ReduceMean(scaled, [1])), along), deviation)
    sums = [g.ReduceSum(each, [0], keepdims=0) for each in (g.Mul(dy, normal), dy)]
    return [g.cast(each, row.dtype, "float32") for each in (dx, *sums)]


def precision_of(row):
    types = (row["dtype"], row.get("out_dtype"))
    return "fp16" if "float16" in types else row["dtype"].replace("float", "fp")


def case_on(target, name, row, remark=""):
    fields = SimpleNamespace(**row)
    g = Graph(fields, BATCH_DIVISOR if target in SLOW_TARGETS else 1)
    outputs = BUILDERS[fields.op](g, fields)
    is_tvm_cpu = target in TVM_CPUS
    return FixedCase(
        name,
        ProgramConfig(g.ops, g.weights, g.inputs, outputs),
        dynamic=g.sizes,
        tiles=row.get("tiling", ()) if is_tvm_cpu else (),
        places=f"{target}[.-]*{precision_of(row)}-{g.layout if is_tvm_cpu else 'nchw'}-t*",
        note="; ".join(filter(None, [g.note, remark])),
    )


def named_rows():
    """Such as conv_16x256x14x14_fp16. Rows that share that much get _2, _3 and so on."""
    seen = Counter()
    for line in Path(__file__).with_name("workloads.jsonl").read_text().splitlines():
        row = {"dtype": "float16", "dynamic": False} | json.loads(line)
        shape = row.get("shape") or row.get("shape_a") or [row[size] for size in "mnk"]
        words = [row["op"], "x".join(map(str, shape)), row["dtype"].replace("float", "fp")]
        name = "_".join([*words, "dynamic"] if row["dynamic"] else words)
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}_{seen[name]}", row


@pytest.mark.workload
class TestWorkloads(CaseTableTest):
    data_sets = 1

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        precisions = ["fp32", "fp16", "int32", "bool"]
        self.enable_testing_on_place(["host", "x86", "arm", "opencl"], precisions)
        self.enable_testing_on_place(TVM_CPUS, ["fp32", "fp16"], ["nc1hwc0", "fractalzn"])

    def list_cases(self):
        for name, row in named_rows():
            for target in ("host", *TVM_CPUS, "opencl"):
                yield case_on(target, name, row)
            # Many OpenCL devices have no float16, and some operators have no other rows.
            if precision_of(row) == "fp16" and row["op"] != "cast":
                wide = row | {"dtype": "float32", "out_dtype": "float32"}
                yield case_on("opencl", name, wide, "float32 in place of float16")
