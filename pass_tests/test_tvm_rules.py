"""Each dlight schedule rule, on programs that it accepts, at the sizes where its tiles end."""

from autoscan import TargetType, TvmPassTest
from autoscan.ops.patterns import Pattern

# The rules split loops by 4 to 512. A product of two sizes stays small enough to run at once.
LONG = sorted({n + step for n in (4, 8, 16, 32, 64, 128, 256, 512) for step in (-1, 0, 1)} | {1, 2})
LONG += [96, 192, 384, 768, 1024]
MIDDLE = [size for size in LONG if size <= 129]
SHORT = [1, 2, 3, 4, 5, 8, 9]


def finished(p, y):
    """With one of the elementwise steps that FuseOps puts into the same kernel, or none."""
    kind = p.draw.one_of(("none", "bias", "activation", "both", "residual", "spread"))
    if kind in ("bias", "both"):
        y = p.op("Add", y, p.input(y.shape[-1:], name="b"))
    if kind in ("activation", "both"):
        y = p.op(p.draw.one_of(("Abs", "Neg")), y)
    if kind == "spread":  # each result is used several times, as in a normalisation
        shape = [p.draw.one_of(SHORT[1:]) if size == 1 else size for size in y.shape]
        y = p.op("Sub", p.input(shape if 1 in y.shape else (2, *shape)), y)
    return p.op("Add", y, prepared(p, y.shape)) if kind == "residual" else y


def prepared(p, shape):
    """At times from a step that is fused in: one on each element, or a decoding of packed ones."""
    kind = p.draw.one_of(("none", "none", "none", "elementwise", "decoding"))
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    if kind != "decoding" or not even:
        x = p.input(shape, name="x")
        return x if kind == "none" else p.op("Abs", x)
    axis = p.draw.one_of(even)
    packing = p.draw.one_of([n for n in (2, 4, 8) if shape[axis] % n == 0])
    before, packed, after = shape[:axis], shape[axis] // packing, shape[axis + 1 :]
    x = p.input((*before, packed, 1, *after), name="x")
    x = p.op("Expand", x, shape=[*before, packed, packing, *after])
    return p.op("Reshape", x, shape=list(shape))


def product(p):
    m, k, n = (p.draw.one_of(MIDDLE[2:]) for _ in range(3))
    batch = p.draw.one_of(((), (), (2,), (3,), (2, 3)))
    right = batch if p.draw.chance() else ()
    return finished(p, p.op("MatMul", prepared(p, (*batch, m, k)), p.input((*right, k, n))))


def matrix_and_vector(p, forms, kept_sizes=LONG[1:]):
    kept, summed, form = p.draw.one_of(kept_sizes), p.draw.one_of(LONG[1:]), p.draw.one_of(forms)
    batch = p.draw.one_of(((), (), (1,), (3,)))
    if form == "rows":
        terms = p.op("Mul", prepared(p, (kept, summed)), p.input((summed,)))
        y = p.op("ReduceSum", terms, axes=[1], keepdims=0)
    elif form == "columns":
        terms = p.op("Mul", prepared(p, (summed, kept)), p.input((summed, 1)))
        y = p.op("ReduceSum", terms, axes=[0], keepdims=0)
    elif form == "right":
        y = p.op("MatMul", prepared(p, (*batch, kept, summed)), p.input((*batch, summed, 1)))
    elif form == "left":
        y = p.op("MatMul", p.input((*batch, 1, summed)), prepared(p, (*batch, summed, kept)))
    else:  # a linear layer on one token
        weights = p.op("Transpose", p.input((kept, summed)), perm=[1, 0])
        y = p.op("MatMul", p.input((1, summed)), weights)
    return finished(p, y)


def few_rows(p):
    """A linear layer. The rule has a schedule for each layout of the weights."""
    k, n = p.draw.one_of(LONG[1:]), p.draw.one_of(MIDDLE[1:])
    x = p.input((1, k), name="x")
    is_turned = p.draw.chance(0.8)
    w = p.op("Transpose", p.input((n, k)), perm=[1, 0]) if is_turned else p.input((k, n))
    y = p.op("MatMul", x, w)
    return p.op("Neg", y) if p.draw.chance() else y


def wide_shape(p):
    """Two long axes, with a short one before, between or after them at times."""
    shape = p.draw.permutation([p.draw.one_of(LONG[1:]), p.draw.one_of(MIDDLE[1:])])
    if p.draw.chance(0.4):
        shape.insert(p.draw.integer(0, 2), p.draw.one_of(SHORT))
    return shape


def reduced(p, kinds, *, is_inner=False):
    x = prepared(p, wide_shape(p))
    axes = sorted(p.draw.subset(range(x.rank), 1)[: x.rank - 1])
    axes = list(range(-len(axes), 0)) if is_inner else axes
    return finished(p, p.op(p.draw.one_of(kinds), x, axes=axes, keepdims=p.draw.integer(0, 1)))


def any_sum(p):
    if p.draw.chance(0.3):
        return matrix_and_vector(p, ("columns", "left", "rows"))
    return reduced(p, ("ReduceSum", "ReduceSum", "ReduceMean", "ReduceSumSquare"))


def normalised(p):
    x = prepared(p, wide_shape(p))
    if p.draw.chance(0.3):
        return p.op("LayerNormalization", x, *(p.input(x.shape[-1:]) for _ in range(2)))
    kind, axis = p.draw.one_of(("Softmax", "LogSoftmax")), p.draw.one_of((-1, -1, -1, 0, 1))
    return p.op(kind, x, axis=axis)


def other_reduction(p):
    if p.draw.chance(0.7):
        return normalised(p)
    return reduced(p, ("ReduceMax", "ReduceMin", "ReduceL2"), is_inner=p.draw.chance(0.8))


def rms_normalised(p):
    rows = [p.draw.one_of(SHORT[1:]) for _ in range(p.draw.one_of((2, 2, 2, 2, 3, 3, 1)))]
    width = p.draw.one_of((*LONG[1:], 2048, 2049, 4096))
    return p.op("RMSNormalization", p.input((*rows, width), name="x"), p.input((width,)))


def transposed(p):
    x = prepared(p, (p.draw.one_of(MIDDLE[1:]), p.draw.one_of(MIDDLE[1:])))
    return p.op("Transpose", x, perm=[1, 0])


def elementwise(p):
    x = prepared(p, wide_shape(p))
    return finished(p, p.op("Mul", x, p.input(p.draw.broadcastable(x.shape, both_ways=False))))


class _RuleTest(TvmPassTest):
    """The rule is tried first on each kernel. What it declines gets the usual schedule."""

    targets = (TargetType.OpenCL,)
    must_fire = True
    near_misses = 0  # most are declined; the patterns vary what the rules look at
    examples = 20

    def test(self):
        self.run_and_statis(max_examples=self.examples)


class TestGpuMatmul(_RuleTest):
    pattern = Pattern(product)
    passes = ["dlight.gpu.Matmul"]


class TestGpuGemv(_RuleTest):
    pattern = Pattern(lambda p: matrix_and_vector(p, ("rows", "right", "linear")))
    passes = ["FuseTransposeMatmul", "dlight.gpu.GEMV"]
    examples = 30


class TestGpuLowBatchGemv(_RuleTest):
    pattern = Pattern(few_rows)
    passes = ["FuseTransposeMatmul", "dlight.gpu.LowBatchGEMV"]

    def sample_program_configs(self, draw):
        return self.made_symbolic(super().sample_program_configs(draw))

    @staticmethod
    def made_symbolic(program):
        """The rule takes only a symbolic batch, which it pads to a multiple of 4."""
        next(iter(program.inputs.values())).shape[0] = "N"
        program.sizes = [{"N": rows} for rows in (1, 3, 4, 5, 9)]
        return program


class TestGpuReduction(_RuleTest):
    pattern = Pattern(any_sum)
    passes = ["dlight.gpu.Reduction"]
    examples = 30


class TestGpuGeneralReduction(_RuleTest):
    pattern = Pattern(other_reduction)
    passes = ["dlight.gpu.GeneralReduction"]


class TestGpuRmsNorm(_RuleTest):
    pattern = Pattern(rms_normalised, opsets=(23,))
    passes = ["dlight.gpu.RMSNorm"]


class TestGpuTranspose(_RuleTest):
    pattern = Pattern(transposed)
    passes = ["dlight.gpu.Transpose"]


class TestGpuFallback(_RuleTest):
    pattern = Pattern(elementwise)
    passes = ["dlight.gpu.Fallback"]


class TestCpuGemv(_RuleTest):
    targets = (TargetType.X86,)
    pattern = Pattern(lambda p: matrix_and_vector(p, ("rows", "right"), MIDDLE[1:]))
    passes = ["dlight.cpu.GEMV"]


class TestCpuReduction(_RuleTest):
    targets = (TargetType.X86,)
    pattern = Pattern(normalised)
    passes = ["dlight.cpu.Reduction"]
