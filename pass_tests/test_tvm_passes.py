"""Each Relax pass that applies to an inference graph, alone and in drawn orders.

They do the same for every target, so they run on x86. The other files here have the fusions.
"""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from autoscan import IgnoreReasons, TargetType, TvmPassTest
from autoscan.ops.patterns import Pattern, PatternBuilder, pattern_of
from autoscan.programs.data import Values

# Sums and products of these may be regrouped: nothing cancels.
POSITIVE = Values(low=0.5, high=2, special=False, fill="plain")


def reused_results(p):
    """Steps that could overwrite an operand, among views of it and later readers."""
    made = [p.op("Tanh", p.start(1, 3))]
    for _ in range(p.draw.integer(2, 6)):
        x, step = p.draw.one_of(made[::-1]), p.draw.one_of(("earlier", "new", "view", "unary"))
        if step == "view":
            flat = p.op("Reshape", x, shape=[-1])
            made.append(p.op("Reshape", flat, shape=list(x.shape)))
        elif step == "unary":
            made.append(p.op(p.draw.one_of(("Neg", "Sigmoid", "Identity")), x))
        else:
            shape, leaf = p.draw.broadcastable(x.shape, both_ways=False), (p.input, p.weight)
            other = p.draw.one_of(made) if step == "earlier" else p.draw.one_of(leaf)(shape)
            made.append(p.op(p.draw.one_of(("Add", "Mul", "Sub")), *p.draw.permutation([x, other])))
    return [made[-1], *p.draw.subset(made[:-1])[:2]]


def product_of_sum(p):
    x = p.op("Sigmoid", p.start(2, 3))
    shape = (x.shape[-1], p.draw.size(1, 17))
    other = p.usually("a broadcast", shape, shape[-1:], (shape[0], 1), ())
    terms = [p.input(each, values=POSITIVE) for each in p.draw.permutation([shape, other])]
    return p.op("MatMul", x, p.op("Add", *terms))


def joined_transposes(p):
    x = p.start(2, 3)
    perm, axis = p.draw.permutation(range(x.rank)), p.draw.integer(0, x.rank - 1)
    perm = None if p.draw.chance() else perm  # then the axes are reversed
    before = perm[axis] if perm else x.rank - 1 - axis
    parts = [x]
    for _ in range(p.draw.integer(1, 2)):
        parts.append(
            p.input([p.draw.size(1, 5) if a == before else n for a, n in enumerate(x.shape)])
        )
    turned = [p.op("Transpose", part, perm=perm) for part in parts]
    return p.op("Concat", *turned, axis=p.draw.signed(axis, x.rank))


def product_with_chosen_weights(p):
    """Some columns of a matrix, or one of several matrices for each row of a batch."""
    x, choices, columns = p.start(2, 3), p.draw.size(2, 9), p.draw.size(1, 9)
    is_routed = x.rank == 3 and p.draw.chance()
    shape, axis = ((choices, x.shape[-1], columns), 0) if is_routed else ((x.shape[-1], choices), 1)
    count, values = x.shape[0] if is_routed else columns, Values(low=0, high=choices - 1)
    indices = p.input((count,), name="i", dtype=np.int64, values=values)
    return p.op("MatMul", x, p.op("Gather", p.weight(shape), indices, axis=axis))


def sorted_and_summed(p):
    x = p.start(1, 3, min_size=2)
    return p.op("CumSum", p.op("Tanh", x), p.constant(p.draw.integer(0, x.rank - 1), np.int64))


def prepared_weights(p):
    """A layer whose weights are computed from constants."""
    x = p.start(2, 3)
    w = p.op("Transpose", p.weight((p.draw.size(1, 9), x.shape[-1])), perm=[1, 0])
    w = p.op("Mul", w, p.weight(w.shape[-1:])) if p.draw.chance() else w
    y = p.op("Add", p.op("MatMul", x, w), p.weight(w.shape[-1:], name="b"))
    return [p.op("Tanh", y), w] if p.draw.chance(0.2) else p.op("Tanh", y)


def approximated(p):
    x = p.input(
        p.draw.shape(p.draw.integer(1, 3), min_size=1), values=Values(low=-8, high=8, special=False)
    )
    kind = p.draw.one_of(("Exp", "Erf", "Tanh", "Softmax"))
    return p.op(kind, x, axis=p.draw.integer(-x.rank, x.rank - 1) if kind == "Softmax" else None)


OWN = [reused_results, product_of_sum, joined_transposes, product_with_chosen_weights]
SHARED = """conv_batch_norm conv_block parallel_matmuls low_rank_matmul transpose_matmul matmul_add
reshape_chain computed_reshape common_subexpression constant_expression dead_code gathered_parts"""
BUILDS = [*OWN, prepared_weights, *(pattern_of(name).build for name in SHARED.split())]


def any_pattern(p):
    return p.draw.one_of(BUILDS)(p)


def two_patterns(p):
    """The second goes on from the first, so that passes meet each other's results."""
    first = any_pattern(p)
    first = first if isinstance(first, list) else [first]
    second = p.draw.one_of(BUILDS)(PatternBuilder(p.graph, first[0], near=False))
    return [*(second if isinstance(second, list) else [second]), *first[1:]]


# The importer writes one function, with its weights as constants. These steps give it the other
# forms that passes look for. They run in the worker, which alone has TVM.


def taken_apart(mod):
    """Its `main`, and a builder that has the other functions: the importer's own kernels."""
    from tvm import relax

    main, mod = mod["main"], mod.clone()
    del mod["main"]
    return main, relax.BlockBuilder(mod)


def as_callee(mod):
    """`main` calls a function that takes a tuple and a spare operand, and has a spare result."""
    from tvm import relax

    main, builder = taken_apart(mod)
    inner, spare = relax.utils.copy_with_new_vars(main), relax.const([0.0])
    operands = relax.Var("operands", relax.TupleType([each.ty for each in inner.params]))
    with builder.function("callee", [relax.Var("spare", spare.ty), operands], private=True):
        for position, parameter in enumerate(inner.params):
            builder.emit_normalized(
                relax.VarBinding(parameter, builder.normalize(operands[position]))
            )
        result = builder.emit(inner.body)
        callee = builder.emit_func_output(relax.Tuple([spare, result]))
    with builder.function("main", main.params):
        with builder.dataflow():
            both = builder.emit(callee(spare, relax.Tuple(main.params)))
            result = builder.emit_output(both[1])
        builder.emit_func_output(result)
    return builder.get()


def as_closure(mod):
    from tvm import relax

    main, builder = taken_apart(mod)
    with builder.function("main", main.params):
        closure = builder.emit(relax.Function([], main.body))
        builder.emit_func_output(builder.emit(relax.Call(closure, [])))
    return builder.get()


def weights_as_parameters(mod):
    from tvm import relax

    main, weights = mod["main"], {}

    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):
        def visit_generic_const_(self, constant):
            if not getattr(constant.ty, "ndim", 0) or "float" not in str(constant.ty.dtype):
                return constant
            weights[parameter := relax.Var(f"weight{len(weights)}", constant.ty)] = constant
            return parameter

    body = Replacer(mod).visit_expr(main).body
    function = relax.Function([*main.params, *weights], body, attrs=main.attrs)
    mod["main"] = function.with_attr("num_input", len(main.params))
    return mod.with_attr("weights", list(weights.values()))


def BindParams(mod):
    from tvm import relax

    given = {f"weight{n}": constant for n, constant in enumerate(mod.attrs["weights"])}
    return relax.transform.BindParams("main", given)(mod)


def give_weights(mod):
    """`main` again takes the inputs alone, and hands on the weights as the pass has arranged."""
    from tvm import relax

    inner, builder = mod["main"], relax.BlockBuilder(mod)
    count, weights = int(inner.attrs["num_input"]), relax.Tuple(list(mod.attrs["weights"]))
    callee = builder.add_func(
        inner.without_attr("global_symbol").without_attr("num_input"), "inner"
    )
    inputs = [relax.Var(f"input{n}", each.ty) for n, each in enumerate(inner.params[:count])]
    with builder.function("caller", inputs):
        given = [weights]
        if "main_transform_params" in mod:
            prepared = builder.emit(mod.get_global_var("main_transform_params")(weights))
            given = [prepared[n] for n in range(len(inner.params) - count)]
        builder.emit_func_output(builder.emit(callee(*inputs, *given)))
    mod = builder.get()
    mod["main"] = mod["caller"].with_attr("global_symbol", "main")
    del mod["caller"]
    return mod


def FuseOpsByPattern(mod):
    """As for a library that has kernels for these."""
    from tvm import relax
    from tvm.relax.dpl import is_op, wildcard

    def on(name, first=None):
        return is_op(f"relax.{name}")(first or wildcard(), wildcard())

    patterns = [("library.dense", on("add", on("matmul")))]
    patterns += [(f"library.{name}", on(name)) for name in ("matmul", "add", "multiply")]
    return relax.transform.FuseOpsByPattern(patterns)(mod)


def without_library(mod):
    """The parts that were set aside for it become plain functions."""
    from tvm import relax

    def plain(function):
        for key in ("Codegen", "Composite", "Primitive"):
            function = function.without_attr(key)
        return function

    mod = relax.transform.LambdaLift()(mod)
    for name, function in mod.functions_items():
        if name.name_hint != "main" and isinstance(function, relax.Function):
            mod[name] = plain(function).without_attr("global_symbol")
    return relax.transform.InlinePrivateFunctions()(mod)


def to_layout(data, weights):
    return f'ConvertLayout({{"relax.nn.conv2d": ["{data}", "{weights}"]}})'


SORTS = [
    f'TopologicalSort("{order}-first", "from-{end}")'
    for order in ("depth", "breadth")
    for end in ("inputs", "outputs")
]
ALONE = {
    "DataflowUseInplaceCalls": (reused_results, ["DataflowUseInplaceCalls"]),
    "ExpandMatmulOfSum": (product_of_sum, ["ExpandMatmulOfSum"]),
    "ReorderPermuteDimsAfterConcat": (joined_transposes, ["ReorderPermuteDimsAfterConcat"]),
    "ReorderTakeAfterMatmul": (product_with_chosen_weights, ["ReorderTakeAfterMatmul"]),
    "ConvertToDataflow": (any_pattern, ["ToNonDataflow()", "ConvertToDataflow"]),
    "DispatchSortScan": (sorted_and_summed, ["DispatchSortScan"]),
    "TopologicalSort-depth": (two_patterns, SORTS[:2]),
    "TopologicalSort-breadth": (two_patterns, SORTS[2:]),
    **{
        name: (any_pattern, [as_callee, name])
        for name in (
            "CanonicalizeBindings",
            "ExpandTupleArguments",
            "RemoveUnusedParameters",
            "RemoveUnusedOutputs",
            "InlinePrivateFunctions",
        )
    },
    "LambdaLift": (any_pattern, [as_closure, "LambdaLift"]),
    "BindParams": (prepared_weights, [weights_as_parameters, BindParams]),
    "BundleModelParams": (
        prepared_weights,
        [weights_as_parameters, "BundleModelParams", give_weights],
    ),
    "MergeCompositeFunctions": (
        two_patterns,
        [FuseOpsByPattern, "MergeCompositeFunctions", without_library],
    ),
}
# Each of these takes what any other leaves.
REORDERED = [
    *("AdjustMatmulOrder", "CanonicalizeBindings", "CombineParallelMatmul", "ExpandMatmulOfSum"),
    *("DataflowUseInplaceCalls", "EliminateCommonSubexpr", "FoldBatchnormToConv2D"),
    *("FuseTransposeMatmul", "RemoveRedundantReshape", "ReorderPermuteDimsAfterConcat"),
    *("ReorderTakeAfterMatmul", "DeadCodeElimination()", "FoldConstant()", *SORTS[1::2]),
    to_layout("NHWC", "OHWI"),
]


class _OnX86(TvmPassTest):
    targets = (TargetType.X86,)
    must_fire = True

    def _definition(self, programs, quant, passes):
        """Each list of passes gets programs of its own."""
        subject = super()._definition(programs, quant, passes)
        return replace(subject, name=f"{subject.name} {passes}")


class TestRelaxPass(_OnX86):
    def add_ignore_pass_case(self):
        self.add_ignore_check_case(
            lambda program, config: (
                "MergeCompositeFunctions" in self.passes
                and any(op.type == "If" for op in program.ops)
            ),
            IgnoreReasons.BACKEND_NOT_SUPPORT,
            "MergeCompositeFunctions fails on a graph with an If",
        )

    @pytest.mark.parametrize("name", ALONE)
    def test(self, name):
        build, self.passes = ALONE[name]
        self.pattern = Pattern(build)
        self.run_and_statis(max_examples=40 if build in OWN else 24)


class TestLiftTransformParams(_OnX86):
    pattern = Pattern(prepared_weights)
    passes = [weights_as_parameters, "LiftTransformParams", give_weights]

    def add_ignore_pass_case(self):
        def is_constant(program, config):
            varying = set(program.inputs)
            for op in program.ops:
                varying.update(op.outputs if varying.intersection(op.inputs) else ())
            return varying.isdisjoint(program.outputs)

        why = "LiftTransformParams drops a result that depends on the weights alone"
        self.add_ignore_check_case(is_constant, IgnoreReasons.BACKEND_NOT_SUPPORT, why)


class TestBindSymbolicVars(_OnX86):
    pattern = Pattern(prepared_weights)
    passes = ['BindSymbolicVars({"N": 3})']
    near_misses = 0  # they would give N other sizes

    def sample_program_configs(self, draw):
        program = super().sample_program_configs(draw)
        next(iter(program.inputs.values())).shape[0] = "N"
        program.sizes = [{"N": 3}]
        return program


class TestFastMath(_OnX86):
    pattern = Pattern(approximated)
    passes = ["FastMathTransform"]
    near_misses = 0  # the tolerance holds for the pattern's range of values alone

    def sample_predictor_configs(self):
        return self.get_predictor_configs(), None, (1e-5, 1e-5)  # as in TVM's own tests of them


class TestRelaxPassesInOrder(_OnX86):
    pattern = Pattern(two_patterns)
    must_fire = False

    @pytest.mark.parametrize("number", range(5))
    def test(self, number, pytestconfig):
        random = Random(f"{pytestconfig.getoption('scan_seed')} {number}")
        self.run_and_statis(max_examples=28, passes=random.sample(REORDERED, 8))
