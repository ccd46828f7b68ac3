"""Matrix products and determinants."""

import math
from typing import Any

from autoscan.ops import FRACTAL_LAYOUTS, DoesNotFit, NodeBuilder, Tensor, spec
from autoscan.ops.choices import LEAST_TILED
from autoscan.programs.data import Shape, Values
from autoscan.values import is_float

_MAX_ELEMENTS = 16384
_TILED_OPERAND = 512 * LEAST_TILED + 64  # each axis reaches 512, but not both at once
_MATRIX_RANKS = (1, *[2] * 8, 3, 3, 3, 4, 4, 5)
# Whole tiles of a blocked layout or a tuned kernel, and one more or less.
_TILE_SIZES = (4, 8, 15, 16, 16, 17, 32, 32, 33, 48, 64)


def matrices(
    node: NodeBuilder, formal: str, rank: tuple[int, int] = (1, 5), **options: Any
) -> Tensor:
    """The left operand of a product: mostly one matrix. The options are those of `node.input`."""
    shape = None
    if node.is_free and node.draw.is_tiled and rank[1] > 1:
        batch = node.draw.integers(node.draw.one_of((0, 0, 1)) * (rank[1] > 2), 1, 3)
        depth = _extent(node, 0)
        shape = (*batch, node.draw.tile(LEAST_TILED, _TILED_OPERAND // depth), depth)
    elif node.is_free:
        drawn = node.draw.one_of([r for r in _MATRIX_RANKS if rank[0] <= r <= rank[1]])
        matrix = [_extent(node, _MAX_ELEMENTS // 64)]
        if drawn > 1:
            matrix.insert(0, _extent(node, _MAX_ELEMENTS // max(matrix[0], 32) // 2))
        room = min(24, _MAX_ELEMENTS // max(1, math.prod(matrix)))
        shape = (*node.draw.shape(drawn - len(matrix), max_elements=room), *matrix)
        shape = tuple(max(size, options.get("min_size", 0)) for size in shape)
    return node.input(formal, shape, rank=rank, **options)


def _extent(node: NodeBuilder, most: int) -> int:
    if node.draw.is_tiled:
        return node.draw.tile(LEAST_TILED, node.draw.one_of((64, 128, 128, 256, 512)))
    if node.draw.chance(0.02):
        return 0
    if node.draw.chance(0.25):
        return min(node.draw.one_of(_TILE_SIZES), max(most, 1))
    return node.draw.size(1, most + 1)


def _columns(node: NodeBuilder, a: Tensor, depth: int) -> int:
    rows = math.prod(a.shape) // max(depth, 1)
    return _extent(node, _MAX_ELEMENTS // max(rows, depth, 32))


def right_operand_shape(node: NodeBuilder, a: Tensor) -> Shape:
    """A shape that numpy's matmul takes on the right of `a`."""
    depth = a.shape[-1]
    if not node.draw.is_tiled and node.draw.chance(0.1):
        return (depth,)
    batch = node.draw.broadcastable(a.shape[:-2]) if node.draw.chance(0.7) else ()
    node.note("batches broadcast", bool(batch) and batch != a.shape[:-2])
    node.note("nothing to sum", depth == 0)
    return (*batch, depth, _columns(node, a, depth))


@spec("MatMul", layouts=FRACTAL_LAYOUTS, quantised=True, is_core=True)
def matmul(node: NodeBuilder) -> None:
    node.input("B", right_operand_shape(node, matrices(node, "A")))


@spec("Gemm", layouts=FRACTAL_LAYOUTS, quantised=True, is_core=True)
def gemm(node: NodeBuilder) -> None:
    a = matrices(node, "A", (1, 4) if node.version >= 29 else (2, 2))
    shape = a.shape
    if node.maybe("transA", (0, 1), 0) and a.rank > 1:
        shape = (*shape[:-2], shape[-1], shape[-2])
    depth, columns = shape[-1], _columns(node, a, shape[-1])
    node.note("nothing to sum", depth == 0)
    node.input("B", (columns, depth) if node.maybe("transB", (0, 1), 0) else (depth, columns))
    if not node.schema.inputs[2].optional or node.draw.chance(0.7):
        result = (*shape[:-1], columns)
        is_bias = node.draw.chance(0.3)
        node.input("C", (columns,) if is_bias else node.draw.broadcastable(result, both_ways=False))
    # How an integer product is rounded after scaling by a fraction is not defined.
    factors = [1.0, 2.0, 0.0, 3.0]
    if node.dtype.kind != "u":
        factors += [-1.0, 0.5, 0.35] if is_float(node.dtype) else [-1.0]
    node.maybe("alpha", [1.0, *factors], 1.0)
    node.maybe("beta", factors, 1.0)


@spec("Einsum")
def einsum(node: NodeBuilder) -> None:
    draw = node.draw
    # A sum of integers that overflows is undefined.
    reach = math.inf if is_float(node.dtype) else 2 ** (2 * node.dtype.itemsize - 1)
    values = Values(low=-reach, high=reach)
    first = node.input("Inputs", rank=(0, 4), max_elements=256, values=values)
    fresh = list("ijklmnpqrstu")
    if draw.chance(0.3):  # an implicit result is sorted, with capitals first
        fresh = draw.permutation("abcdwxyzABYZ")
    sizes: dict[str, int] = {}

    def new_label(size: int) -> str:
        sizes[fresh[0]] = size
        return fresh.pop(0)

    has_dots = draw.chance(0.25)
    start = draw.integer(0, first.rank) if has_dots and draw.chance(0.4) else 0
    dotted = first.shape[start : draw.integer(start, first.rank)] if has_dots else ()
    labels: list[str] = []
    for size in first.shape[:start] + first.shape[start + len(dotted) :]:
        twins = [label for label in labels if sizes[label] == size]
        labels.append(twins[0] if twins and draw.chance(0.4) else new_label(size))
    terms = [[*labels[:start], *["..."] * has_dots, *labels[start:]]]
    for _ in range(draw.one_of((0, 1, 1, 1, 2))):
        term = draw.subset([*sizes])[:3]
        term += [new_label(draw.size(1, 5)) for _ in range(draw.integer(0, 1 + (not term)))]
        if term and sizes[term[0]] < 6 and draw.chance(0.1):
            term.append(term[0])
        term = draw.permutation(term + ["..."] * (has_dots and draw.chance(0.8)))
        batch = [1 if draw.chance(0.25) else size for size in dotted]
        node.note("an ellipsis that broadcasts", "..." in term and tuple(batch) != dotted)
        shape = [size for s in term for size in (batch if s == "..." else [sizes[s]])]
        node.input("Inputs", shape, values=values)
        terms.append(term)
    equation = ",".join(map("".join, terms))
    if not equation or draw.chance(0.7):
        equation += "->" + "".join(draw.permutation(draw.subset([*sizes]) + ["..."] * has_dots))
    if draw.chance(0.15):
        equation = equation.replace(",", " , ").replace("->", " -> ")
    node.set("equation", equation)
    node.note("an ellipsis", has_dots)
    node.note("a diagonal", any(len(set(term)) < len(term) for term in terms))
    node.note("an implicit result", "->" not in equation)
    node.note("capital letters", equation != equation.lower())


@spec("Det")
def det(node: NodeBuilder) -> None:
    shape = None
    if node.is_free:
        order = node.draw.one_of((1, 2, 2, 3, 3, 4, 5, 8))
        shape = (*node.draw.shape(node.rank(0, 2), max_elements=32), order, order)
    # Which elements an elimination multiplies, and so what becomes of an infinity, is open.
    x = node.input("X", shape, rank=(2, 5), values=Values(special=False))
    if x.shape[-1] != x.shape[-2] or not 0 < x.shape[-1] <= 8:
        raise DoesNotFit(f"{x} holds no small square matrices")
