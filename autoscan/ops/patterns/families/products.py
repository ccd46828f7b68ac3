"""What is folded into matrix products."""

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.patterns import PatternBuilder, pattern
from autoscan.ops.patterns.families.convolutions import batch_norm
from autoscan.ops.patterns.families.elementwise import activation
from autoscan.programs.data import Values


def _columns(p: PatternBuilder) -> int:
    return p.draw.size(2, 33)


def dense(p: PatternBuilder, x: Tensor) -> Tensor:
    return p.op("MatMul", x, p.weight((x.shape[-1], _columns(p))))


def _transposed(p: PatternBuilder, x: Tensor) -> Tensor:
    return p.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _gemm(p: PatternBuilder, x: Tensor, *, bias: bool) -> Tensor:
    flip_a, flip_b = p.draw.integers(2, 0, 1)
    shape = (x.shape[1 - flip_a], columns := _columns(p))
    operands = [x, p.weight(shape[::-1] if flip_b else shape)]
    operands += [p.weight((columns,), name="b")] if bias else []
    alpha, beta = (p.draw.one_of((None, 0.5, 2.0)) for _ in range(2))
    return p.op("Gemm", *operands, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


@pattern()
def matmul_add(p: PatternBuilder) -> Tensor:
    y = dense(p, p.start(2, 3))
    return p.op("Add", y, p.weight(y.shape[-1:], name="b"))


@pattern()
def matmul_scale(p: PatternBuilder) -> Tensor:
    x, kind, factor = p.start(2, 4), p.draw.one_of(("Mul", "Div")), p.draw.one_of((2, 0.125, -3))
    is_before = p.draw.chance()
    y = p.op(
        "MatMul", p.op(kind, x, factor) if is_before else x, p.input((x.shape[-1], _columns(p)))
    )
    return y if is_before else p.op(kind, y, factor)


@pattern()
def matmul_batch_norm(p: PatternBuilder) -> Tensor:
    return batch_norm(p, dense(p, p.start(2, p.usually("another rank", 2, 3))))


@pattern()
def matmul_sum(p: PatternBuilder) -> Tensor:
    """A product, a bias or none, and N more tensors. From float16, the sum is in float32."""
    x = p.start(2, 3)
    x = _transposed(p, x) if p.draw.chance() else x
    shape = (x.shape[-1], _columns(p))
    w = (
        _transposed(p, p.input(shape[::-1], name="w"))
        if p.draw.chance()
        else p.input(shape, name="w")
    )
    y = p.op("MatMul", x, w)
    if y.dtype == np.float16:
        y = p.op("Cast", y, to=np.float32)
    if p.draw.chance():
        y = p.op("Add", y, p.input(y.shape[-1:], name="b", dtype=y.dtype))
    terms = [p.input(y.shape, dtype=y.dtype) for _ in range(p.draw.integer(1, 4))]
    if p.usually("one Sum", False, True):
        return p.op("Sum", y, *terms)
    for term in terms:
        y = p.op("Add", y, term)
    return y


@pattern()
def transpose_matmul(p: PatternBuilder) -> Tensor:
    x = p.start(2, 4, min_size=2)
    if p.usually("the left operand is transposed", False, True):
        x = _transposed(p, x)
    batch = p.draw.broadcastable(x.shape[:-2]) if p.draw.chance() else ()
    return p.op("MatMul", x, _transposed(p, p.input((*batch, _columns(p), x.shape[-1]), name="w")))


@pattern()
def transpose_gemm(p: PatternBuilder) -> Tensor:
    y = _gemm(p, _transposed(p, p.start(2, 2, min_size=2)), bias=p.usually("a bias", False, True))
    return _transposed(p, y) if p.draw.chance() else y


@pattern()
def gemm_activation(p: PatternBuilder) -> Tensor:
    return activation(p, _gemm(p, p.start(2, 2), bias=p.draw.chance()))


@pattern()
def gemm_sum(p: PatternBuilder) -> Tensor:
    y = _gemm(p, p.start(2, 2), bias=p.usually("a bias", False, True))
    return p.op("Sum", y, p.input(y.shape))


@pattern()
def parallel_matmuls(p: PatternBuilder) -> list[Tensor]:
    x, has_bias = p.start(2, 3), p.draw.chance()
    shapes = [(x.shape[-1], _columns(p)) for _ in range(p.draw.integer(2, 3))]
    products = [p.op("MatMul", x, p.input(shape, name="w")) for shape in shapes]
    if has_bias:
        products = [p.op("Add", y, p.input(y.shape[-1:], name="b")) for y in products]
    return [p.op(p.usually("another activation", "Relu", "Tanh"), y) for y in products]


@pattern()
def low_rank_matmul(p: PatternBuilder) -> Tensor:
    """x (A B), where (x A) B takes fewer steps."""
    x = p.start(2, 3, min_size=3)
    finite = Values(special=False)  # only then is the product associative
    a = p.input((x.shape[-1], 1), name="a", values=finite)
    b = p.input((1, p.draw.size(3, 17)), name="b", values=finite)
    return p.op("MatMul", x, p.op("MatMul", a, b))


@pattern()
def small_matmul_add(p: PatternBuilder) -> Tensor:
    """Short sums of numbers within 1, which float16 can compute with a known error."""
    x = p.op("Sin", p.start(2, 3))
    if x.shape[-1] > 16:
        x = p.op("Slice", x, starts=[0], ends=[16], axes=[-1])
    y = p.op("MatMul", x, p.weight((x.shape[-1], _columns(p)), low=-1, high=1))
    return p.op("Add", y, p.weight(y.shape[-1:], name="b", low=-1, high=1))


@pattern()
def rows_times_vector(p: PatternBuilder) -> Tensor:
    """A product of a matrix and a vector, written out as a sum along either axis."""
    x = p.start(2, 3) if p.is_given else p.input(p.draw.permutation(_matrix(p)), name="x")
    axis = p.draw.one_of((-1, -1, -2))
    vector = p.input((x.shape[axis], *[1] * (-1 - axis)), name="v")
    return p.op("ReduceSum", p.op("Mul", x, vector), axes=[axis], keepdims=p.draw.integer(0, 1))


def _matrix(p: PatternBuilder) -> tuple[int, int]:
    return p.draw.one_of((4, 1, 8, 33)), p.draw.one_of((32, 64, 65, 128, 256))
