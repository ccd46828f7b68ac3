"""Forms for which compilers have schedules of their own, and lists that outgrow small buffers.

Each operator's own test has programs that are large in all axes together.
"""

import pytest

from autoscan import AutoScanTest, TargetType
from autoscan.ops import spec_of
from autoscan.ops.large import draw_long_lists
from autoscan.ops.patterns import Pattern

PROGRAMS = {TargetType.Host: 20, TargetType.X86: 4, TargetType.OpenCL: 4, TargetType.ARM: 2}


def matrix_times_vector(p):
    rows, depth = p.draw.tile(4, 256), p.draw.tile(32, 512)
    matrix = p.draw.one_of((p.input, p.weight))
    form = p.draw.one_of(("on the right", "on the left", "a column", "a row", "Gemm", "a sum"))
    if form == "on the right":
        return p.op("MatMul", matrix((rows, depth)), p.input((depth,)))
    if form == "a column":
        return p.op("MatMul", matrix((rows, depth)), p.input((depth, 1)))
    if form == "Gemm":
        return p.op("Gemm", p.input((1, depth)), matrix((rows, depth)), transB=1)
    if form == "a sum":
        products = p.op("Mul", matrix((rows, depth)), p.input((depth,)))
        return p.op("ReduceSum", products, axes=[1], keepdims=p.draw.integer(0, 1))
    batch = () if form == "on the left" else (*p.draw.integers(p.draw.integer(0, 1), 1, 3), 1)
    return p.op("MatMul", p.input((*batch, depth)), matrix((depth, rows)))


def outer_reduction(p):
    """The innermost axis is wide, and stays."""
    batch = p.draw.integers(p.draw.integer(0, 1), 1, 3)
    x = p.input((*batch, p.draw.tile(4, 128), p.draw.tile(32, 512)))
    kind = p.draw.one_of(("ReduceSum", "ReduceMean", "ReduceMax", "ArgMax", "Softmax"))
    if not kind.startswith("Reduce"):
        return p.op(kind, x, axis=len(batch))
    axes = p.draw.one_of(([len(batch)], list(range(len(batch) + 1))))
    return p.op(kind, x, axes=axes, keepdims=p.draw.integer(0, 1))


class OnEveryTarget(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place([*PROGRAMS, TargetType.NNAdapter])


class TestForms(OnEveryTarget):
    @pytest.mark.parametrize("form", [matrix_times_vector, outer_reduction])
    def test(self, form):
        self.form = Pattern(form)
        self.run_and_statis(max_examples=2 * PROGRAMS.get(self.place.target, 4))

    def sample_program_configs(self, draw):
        return self.form.draw_program(draw, self.place.precision)


class TestLongLists(OnEveryTarget):
    @pytest.mark.parametrize("op", ["Concat", "Split", "Sum", "Transpose", "Slice", "ReduceSum"])
    def test(self, op):
        self.spec = spec_of(op)
        self.run_and_statis(max_examples=PROGRAMS.get(self.place.target, 4) // 2)

    def sample_program_configs(self, draw):
        return draw_long_lists(self.spec, self.place.precision, draw)
