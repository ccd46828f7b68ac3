"""Blocks, symbolic dimensions and local functions."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import case_of

from autoscan import OpConfig, Place, PrecisionType, ProgramConfig, TensorConfig, random_graphs
from autoscan.generate.blocks import draw_block
from autoscan.generate.outlining import Outline, Passing, with_functions
from autoscan.generate.stream import random_programs
from autoscan.generate.symbolic import with_symbols
from autoscan.generate.trials import TrialFactory
from autoscan.ops import spec_of
from autoscan.ops.exported import all_blocks
from autoscan.programs.instance import Instance
from autoscan.programs.loading import require_valid
from autoscan.records.checks import Case

FP32, HOST = PrecisionType.FP32, Place.parse("host-fp32-nchw-t1")


def instances(program, count):
    drawn = random_programs(lambda draw, seed: Instance(program(draw), FP32, seed), 0, 0)
    return [chosen.instance for chosen in itertools.islice(drawn, count)]


@pytest.mark.parametrize("name", sorted(all_blocks()))
def test_a_block_is_valid_and_has_a_result(name):
    (instance,) = instances(lambda draw: draw_block(draw, name, FP32), 1)
    require_valid(model := instance.model(), name)
    expectation = Case(model).expect(instance.data_set(0))
    assert expectation.outputs and not expectation.disputed


def test_quantised_weights_reach_the_ends_of_their_type():
    drawn = instances(lambda draw: draw_block(draw, "qdq_linear", FP32), 30)
    stored = [each.weight("w") for each in drawn if each.program.weights["w"].dtype.kind in "iu"]
    assert {-128, 127, 255} <= {int(value) for weights in stored for value in weights.flat}


@pytest.mark.parametrize("op", ["MatMul", "Concat", "Conv"])
def test_one_symbolic_model_runs_on_several_sizes(op):
    def program(draw):
        return with_symbols(draw, spec_of(op).draw_program(draw, FP32), FP32)

    counts = []
    for instance in instances(program, 6):
        trial = TrialFactory(HOST).trial(instance)
        dims = (d for info in trial.case.model.graph.input for d in info.type.tensor_type.shape.dim)
        assert not all(dim.HasField("dim_value") for dim in dims)
        assert all(trial.case.expect(inputs).outputs for inputs in trial.data_sets)
        counts.append(len({repr([x.shape for x in each.values()]) for each in trial.data_sets}))
    assert max(counts) > 1


def test_local_functions_change_no_result():
    for instance in instances(
        lambda draw: with_functions(draw, draw(random_graphs(max_ops=4))), 15
    ):
        plain = Instance(replace(instance.program, rewrites=()), FP32, instance.seed)
        model, inputs = instance.model(), instance.data_set(0)
        require_valid(model, "the program")
        assert model.functions
        ours, theirs = (Case(each).reference.trace(inputs) for each in (model, plain.model()))
        for name in plain.program.outputs:
            np.testing.assert_equal(ours[name], theirs[name])


def test_a_known_issue_is_seen_within_a_function(engine):
    case, inputs = case_of("g (float x) => (int64[0,1] y) { y = NonZero(x) }", x=1)
    expected = engine.check(case, HOST, inputs).known
    Outline("Inner", "", 0, 1, (Passing.FIXED,), *[False] * 4)(case.model)
    assert expected and engine.check(Case(case.model), HOST, inputs).known == expected


@pytest.mark.parametrize("readers", [0, 1])
def test_a_size_does_not_grow_if_an_unused_node_needs_it(readers):
    unused = [OpConfig("Reshape", ["x", "shape"], ["z"]), OpConfig("Shape", ["z"], ["size"])]
    program = ProgramConfig(
        [OpConfig("Neg", ["x"], ["y"]), *unused[: 1 + readers]],
        {"shape": TensorConfig(data=np.int64([3, 2]))},
        {"x": TensorConfig(shape=[6])},
        ["y"],
    )
    for instance in instances(lambda draw: with_symbols(draw, program, FP32), 3):
        assert instance.program.sizes == [{"n0": 6}]
