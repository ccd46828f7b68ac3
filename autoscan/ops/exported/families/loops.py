"""Loops of scripted models, whose bodies compute with the iteration number."""

from collections.abc import Callable

import numpy as np

from autoscan.ops import Tensor
from autoscan.ops.exported.builder import INT64, BlockBuilder, block
from autoscan.ops.families.control_flow import Body
from autoscan.programs.config import OpConfig
from autoscan.programs.data import Values

_OPSETS = (17, 13, 16, 19, 21)
# From the builder, the body, the iteration number, the rows and the state: the next state.
Step = Callable[[BlockBuilder, Body, str, Tensor, str], str]


def _weighted(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    return p.graph.op("Add", state, p.graph.op("Cast", i, to=p.dtype))


def _row(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    return p.graph.op("Sub", p.graph.op("Gather", rows, i), state)


def _row_from_the_end(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    return _row(p, body, p.graph.op("Sub", body.constant(np.int64(-1)), i), rows, state)


def _prefix(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    """A shape within the body grows with each iteration."""
    op, zero = p.graph.op, body.constant(np.zeros(1, INT64))
    end = op("Add", op("Unsqueeze", i, zero), body.constant(np.ones(1, INT64)))
    return op("Add", state, op("ReduceSum", op("Slice", rows, zero, end), zero, keepdims=0))


def _written(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    """The state takes the place of a row, in a tensor that the next iteration reads again."""
    op, zero = p.graph.op, body.constant(np.zeros(1, INT64))
    index = op("Reshape", i, body.constant(np.ones(2, INT64)))
    changed = op("ScatterND", rows, index, op("Unsqueeze", state, zero))
    return op("ReduceSum", changed, zero, keepdims=0)


def _alternating(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    op, branches = p.graph.op, {}
    is_odd = op("Cast", op("Mod", i, body.constant(np.int64(2))), to=np.dtype(bool))
    for name, step in (("then_branch", _weighted), ("else_branch", _row)):
        branch = Body(p)
        branch.output(step(p, branch, i, rows, state), rows.shape[1:])
        branches[name] = branch.close()
    return op("If", is_odd, **branches)


def _nested(p: BlockBuilder, body: Body, i: str, rows: Tensor, state: str) -> str:
    """An inner loop of i iterations, which reads both numbers."""
    op, inner = p.graph.op, Body(p)
    j, going = inner.input("j", (), INT64), inner.input("going", (), bool)
    carried = inner.input("state", rows.shape[1:])
    inner.output(op("Identity", going), (), bool)
    inner.output(_row(p, inner, op("Sub", i, j), rows, carried), rows.shape[1:])
    closed = inner.close()
    return op("Loop", i, body.constant(True), state, body=closed)


_STEPS: tuple[Step, ...] = (
    _weighted,
    _row,
    _row_from_the_end,
    _prefix,
    _written,
    _alternating,
    _nested,
)


def _number(p: BlockBuilder, body: Body, i: str, role: str) -> tuple[str, tuple[int, ...]]:
    """The iteration number as a result, which may share its memory."""
    kind = p.kind(f"the number is {role} after", "Identity", "Unsqueeze", "Cast", "Mul", "no node")
    if kind == "Unsqueeze":
        return p.graph.op(kind, i, body.constant(np.zeros(1, INT64))), (1,)
    if kind == "no node":
        return i, ()
    operands = [i, i] if kind == "Mul" else [i]
    return p.graph.op(kind, *operands, to=INT64 if kind == "Cast" else None), ()


@block(opsets=_OPSETS)
def counted_loop(p: BlockBuilder) -> list[Tensor]:
    draw, op = p.draw, p.graph.op
    shape = draw.shape(draw.integer(0, 2), min_size=1, max_elements=32)
    rows = p.input((draw.integer(1, 5), *shape), name="rows", values=Values(special=False))
    count, initial = p.size(rows, 0), [p.input(shape, name="state", values=Values(special=False))]
    body = Body(p)
    i, going = body.input("i", (), INT64), body.input("going", (), bool)
    state = first = body.input("state", shape)
    if p.kind("it ends by", "its count", "its number") == "its number":
        body.output(op("Less", i, body.constant(np.int64(draw.integer(0, 3)))), (), bool)
    else:
        body.output(op("Identity", going), (), bool)
    for _ in range(draw.integer(1, 2)):
        p.note(f"a step of the kind {(step := draw.one_of(_STEPS)).__name__.strip('_')}")
        state = step(p, body, i, rows, state)
    body.output(state, shape)
    results = 1
    if draw.chance():  # each iteration sees the number of the one before
        number, sizes = _number(p, body, i, "carried")
        initial.append(p.integers(np.full(sizes, -1)))
        before = body.input("before", sizes, INT64)
        body.output(number, sizes, INT64)
        body.output(op("Neg", before), sizes, INT64)
        results += 2
    if draw.chance():
        body.output(*_number(p, body, i, "gathered"), INT64)
        results += 1
    if draw.chance():
        body.output(op("Identity", draw.one_of((state, first))), shape)
        results += 1
    closed, names = body.close(), [p.graph.fresh_name("result") for _ in range(results)]
    operands = [count, p.constant(True, bool), *initial]
    p.graph.ops.append(OpConfig("Loop", [each.name for each in operands], names, {"body": closed}))
    return [Tensor(name, shape, p.dtype) for name in names]
