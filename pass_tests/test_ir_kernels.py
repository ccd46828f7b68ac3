"""TVM's classification of kernels, buffer scopes, and loop transformations."""

import hypothesis.strategies as st

from autoscan import Ir, IrPropertyTest, IrTableTest
from autoscan.ops.ir import loop_nest

KINDS = {0: "elementwise", 1: "broadcast", 2: "injective", 3: "reduction"}


def kernel(
    body, loops="i, j in T.grid(4, 6)", i="i", j="j", where="", a=(4, 6), c=(4, 6), kind="spatial"
):
    """TVMScript for one block "C" over vi and vj."""
    return f"""
def main(A: T.Buffer({a}, "int32"), C: T.Buffer({c}, "int32")):
    for {loops}:
        with T.sblock("C"):
            vi = T.axis.spatial(4, {i})
            vj = T.axis.{kind}(6, {j})
            {f"T.where({where})" if where else ""}
            {body}
"""


def kind_of(ir):
    import tvm

    annotated = tvm.relax.transform.AnnotateTIROpPattern()(tvm.IRModule({"main": ir}))
    code = int(annotated["main"].attrs["op_pattern"])
    return KINDS.get(code, code)


def schedule_of(ir):
    """The schedule, the block "C" and its loops."""
    from tvm import s_tir

    schedule = s_tir.Schedule(ir, debug_mask="all", error_render_level="fast")
    block = schedule.get_sblock("C")
    return schedule, block, schedule.get_loops(block)


class TestClassifyTable(IrTableTest):
    rows = {
        "elementwise": (kernel("C[vi, vj] = A[vi, vj] * 2"), "elementwise"),
        "row": (kernel("C[vi, vj] = A[vj]", a=(6,)), "broadcast"),
        "column": (kernel("C[vi, vj] = A[vi, 0]", a=(4, 1)), "broadcast"),
        "transpose": (kernel("C[vi, vj] = A[vj, vi]", a=(6, 4)), "injective"),
        "reverse": (kernel("C[vi, vj] = A[vi, 5 - vj]"), "injective"),
        "sum": (kernel("C[vi] = C[vi] + A[vi, vj]", c=(4,), kind="reduce"), "reduction"),
    }

    def transform(self, ir, scope):
        return kind_of(ir)


class TestClassify(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        return nest, nest.arguments["kind"]

    def transform(self, ir, scope):
        return kind_of(ir)


COPY = "C[vi, vj] = A[vi, vj]"


def looped(outer, inner):
    """The copy, under two loops with these headers."""
    return kernel(COPY, f"{outer}:\n      for {inner}")


class TestLoopTable(IrTableTest):
    rows = {
        "split": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.split(j, [None, 3])),
            kernel(COPY, "i, j, k in T.grid(4, 2, 3)", j="j * 3 + k"),
        ),
        "split with a tail": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.split(j, [None, 4])),
            kernel(COPY, "i, j, k in T.grid(4, 2, 4)", j="j * 4 + k", where="j * 4 + k < 6"),
        ),
        "fuse": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.fuse(i, j)),
            kernel(COPY, "f in range(24)", i="f // 6", j="f % 6"),
        ),
        "reorder": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.reorder(j, i)),
            kernel(COPY, "j, i in T.grid(6, 4)"),
        ),
        "vectorise": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.vectorize(j)),
            looped("i in range(4)", "j in T.vectorized(6)"),
        ),
        "unroll": (
            Ir(kernel(COPY)).given(step=lambda s, i, j: s.unroll(i)),
            looped("i in T.unroll(4)", "j in range(6)"),
        ),
    }

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        scope.arguments["step"](schedule, *loops)
        return schedule


def flat(*lines):
    return "\n    ".join(
        ['def main(A: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")):', *lines]
    )


class TestLoopLoweringTable(IrTableTest):
    rows = {
        "vectorise": (
            Ir(flat("for i in T.vectorized(8):", "    C[i] = A[i] + 1")).given(
                name="VectorizeLoop"
            ),
            flat("C[T.Ramp(0, 1, 8)] = A[T.Ramp(0, 1, 8)] + T.Broadcast(1, 8)"),
        ),
        "unroll": (
            Ir(flat("for i in T.unroll(2):", "    C[i] = A[i * 3]")).given(name="UnrollLoop"),
            flat("C[0] = A[0]", "C[1] = A[3]"),
        ),
    }

    def transform(self, ir, scope):
        import tvm

        return getattr(tvm.tirx.transform, scope.arguments["name"])()(tvm.IRModule({"main": ir}))


def a_loop(draw, nest, *, spatial=False, but_last=False):
    count = nest.arguments["spatial"] if spatial else len(nest.arguments["extents"])
    return draw(st.integers(0, count - 1 - but_last))


class TestSplit(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        factors = draw(
            st.permutations([None, *draw(st.lists(st.integers(1, 5), min_size=1, max_size=2))])
        )
        return nest.given(loop=a_loop(draw, nest), factors=factors)

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        schedule.split(loops[scope.arguments["loop"]], scope.arguments["factors"])
        return schedule


class TestFuse(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        return nest.given(loop=a_loop(draw, nest, but_last=True), count=draw(st.integers(2, 3)))

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        schedule.fuse(*loops[scope.arguments["loop"] :][: scope.arguments["count"]])
        return schedule


class TestReorder(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        return nest.given(order=draw(st.permutations(range(len(nest.arguments["extents"])))))

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        schedule.reorder(*(loops[position] for position in scope.arguments["order"]))
        return schedule


class TestVectorise(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        lanes = draw(st.sampled_from([None, 2, 4, 8]))
        return nest.given(loop=a_loop(draw, nest, spatial=True), lanes=lanes)

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        loop, lanes = loops[scope.arguments["loop"]], scope.arguments["lanes"]
        schedule.vectorize(schedule.split(loop, [None, lanes])[1] if lanes else loop)
        return schedule


class TestUnroll(IrPropertyTest):
    def sample_ir(self, draw):
        nest = loop_nest(draw)
        return nest.given(loop=a_loop(draw, nest))

    def transform(self, ir, scope):
        schedule, _, loops = schedule_of(ir)
        schedule.unroll(loops[scope.arguments["loop"]])
        return schedule


class TestSeveralSteps(IrPropertyTest):
    """A schedule may decline a step, such as to vectorise a sum; what it accepts must be right."""

    may_refuse = True

    def sample_ir(self, draw):
        names = st.sampled_from(["split", "fuse", "reorder", "unroll", "vectorize"])
        step = st.tuples(names, st.integers(0, 4), st.integers(2, 4))
        return loop_nest(draw).given(steps=draw(st.lists(step, min_size=2, max_size=4)))

    def transform(self, ir, scope):
        schedule, block, _ = schedule_of(ir)
        # Marks come last, since a marked loop can be neither split nor fused. One is a vector.
        steps = sorted(scope.arguments["steps"], key=lambda s: s[0] in ("unroll", "vectorize"))
        for name, position, number in steps:
            loops = schedule.get_loops(block)
            rest = loops[position % len(loops) :]
            if name == "split":
                schedule.split(rest[0], [None, number])
            elif name in ("fuse", "reorder"):
                getattr(schedule, name)(*rest[:number][:: 1 if name == "fuse" else -1])
            else:
                getattr(schedule, name)(loops[-1] if name == "vectorize" else rest[0])
        return schedule


def staged(scope):
    return flat(
        f'S = T.sblock_alloc_buffer((8,), "int32", scope="{scope}")',
        "for i in range(8):",
        '    with T.sblock("S"):',
        "        v = T.axis.spatial(8, i)",
        "        S[v] = A[v]",
        "for i in range(8):",
        '    with T.sblock("C"):',
        "        v = T.axis.spatial(8, i)",
        "        C[v] = S[v]",
    )


DIRECT = flat(
    "for i in range(8):",
    '    with T.sblock("C"):',
    "        v = T.axis.spatial(8, i)",
    "        C[v] = A[v]",
)


class TestBufferScopeTable(IrTableTest):
    rows = {
        "set local": (Ir(staged("global")).given(way="set_scope", to="local"), staged("local")),
        "set shared": (Ir(staged("local")).given(way="set_scope", to="shared"), staged("shared")),
        "cache a read": (Ir(DIRECT).given(way="cache_read", to="shared"), staged("shared")),
        "cache a write": (Ir(DIRECT).given(way="cache_write", to="local"), staged("local")),
    }

    def transform(self, ir, scope):
        schedule, block, _ = schedule_of(ir)
        way = scope.arguments["way"]
        block = schedule.get_sblock("S") if way == "set_scope" else block
        getattr(schedule, way)(block, 0, scope.arguments["to"])
        return schedule


class TestBufferScope(IrPropertyTest):
    """A local buffer that is filled inside a loop shrinks to what one step of that loop needs."""

    def sample_ir(self, draw):
        nest = loop_nest(draw, staged=True)
        way = draw(st.sampled_from(["set_scope", "cache_read", "cache_write"]))
        return nest.given(way=way, loop=a_loop(draw, nest, spatial=True))

    def transform(self, ir, scope):
        schedule, block, loops = schedule_of(ir)
        way, loop = scope.arguments["way"], loops[scope.arguments["loop"]]
        if way == "set_scope":
            schedule.set_scope(stage := schedule.get_sblock("S"), 0, "local")
            schedule.compute_at(stage, loop)
        elif way == "cache_read":
            schedule.compute_at(schedule.cache_read(block, 0, "local"), loop)
        else:
            schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), loop)
        return schedule
