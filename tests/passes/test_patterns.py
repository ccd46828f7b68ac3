import functools
from random import Random

import numpy as np
import onnx
import pytest

from autoscan import PrecisionType, UsageError
from autoscan.generate.drawing import draw_random
from autoscan.generate.trials import TrialFactory
from autoscan.ops import DoesNotFit, GraphBuilder
from autoscan.ops.patterns import (
    PatternBuilder,
    all_patterns,
    in_surroundings,
    is_near_miss,
    pattern_of,
)
from autoscan.ops.patterns.detours import DETOURS
from autoscan.ops.patterns.variations import SURROUNDINGS, VARIATIONS
from autoscan.ops.registry import spec_of
from autoscan.places import Place, TargetType
from autoscan.programs.instance import Instance
from autoscan.records.checks import Case
from autoscan.triage.isolate import isolate

HOST = Place(TargetType.Host)


def drawn(sample, count, seed=0):
    random = Random(seed)
    draws = (draw_random(sample, random) for _ in range(count))
    return (each.value for each in draws if each and each.value)


def near_misses(name, count):
    return drawn(
        lambda draw: pattern_of(name).draw_program(draw, HOST.precision, near=True), count, name
    )


def require_valid(program):
    trial = TrialFactory(HOST, data_sets=1).trial(Instance(program, PrecisionType.FP32, 0))
    onnx.checker.check_model(trial.case.model, full_check=True)


def test_near_misses_are_valid_and_use_every_variation():
    tags = set()
    for name in all_patterns():
        for program in near_misses(name, 4):
            require_valid(program)
            assert is_near_miss(program)
            tags.update(program.tags)
    assert tags >= {f"near miss: {each.__name__.replace('_', ' ')}" for each in VARIATIONS}


def test_an_operator_in_its_surroundings_is_valid_and_still_there():
    tags = set()
    for op in ("Add", "Resize", "TopK", "Reshape", "Split", "LSTM"):
        sample = functools.partial(in_surroundings, spec=spec_of(op), precision=HOST.precision)
        for program in drawn(sample, 25):
            require_valid(program)
            assert op in onnx.printer.to_text(Instance(program, HOST.precision, 0).model())
            tags.update(program.tags)
    assert tags >= {f"near miss: {each.__name__.replace('_', ' ')}" for each in SURROUNDINGS}


def test_a_pattern_starts_from_a_given_tensor_and_leaves_it_alone():
    def spliced(draw, pattern):
        graph = GraphBuilder(draw, opset=18)
        try:
            return graph.program(pattern.apply(graph, graph.input((2, 4, 3, 3)), near=True))
        except DoesNotFit:
            return None

    count = 0
    for pattern in all_patterns().values():
        for program in drawn(lambda draw, pattern=pattern: spliced(draw, pattern), 2):
            require_valid(program)
            assert (program.inputs["x"].shape, program.opset) == ([2, 4, 3, 3], 18)
            count += 1
    assert count > len(all_patterns())


def test_an_unknown_pattern_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'layer_norm'"):
        pattern_of("layernorm")


@pytest.mark.parametrize(
    ("name", "is_the_case", "culprit"),
    [
        ("relu_clip", lambda text: "double" in text, "FuseReluClip"),
        ("layer_norm", lambda text: "keepdims: int = 0" in text, "LayerNormFusion"),
    ],
)
def test_near_misses_rediscover_onnx_runtimes_fusion_bugs(engine_with, name, is_the_case, culprit):
    engine, recipe = engine_with("", use_known=False), TrialFactory(HOST)
    for program in near_misses(name, 300):
        trial = recipe.trial(recipe.instance(program, 0))
        if is_the_case(onnx.printer.to_text(trial.case.model)):
            check = engine.check(trial.case, HOST, trial.data_sets[0])
            if check.failed and f"to blame is {culprit}" in str(isolate(engine, check).lines()):
                return
    pytest.fail("No near miss showed it.")


def test_a_literal_that_the_type_cannot_hold_does_not_fit():
    with pytest.raises(DoesNotFit, match="uint8"):
        draw_random(lambda draw: GraphBuilder(draw).literal(-3, dtype="uint8"), Random(0))


@pytest.mark.parametrize(
    ("name", "issue"),
    [
        ("quantised_weights", "ort-dq-matmul-outer-weights"),
        ("reshape_chain", "ort-reshape-fusion-shape-operand"),
    ],
)
def test_near_misses_meet_bugs_that_users_reported(engine, name, issue):
    trials = (
        TrialFactory(HOST).trial(Instance(p, HOST.precision, 0)) for p in near_misses(name, 600)
    )
    assert any(issue in engine.check(t.case, HOST, t.data_sets[0]).known for t in trials)


def test_a_detour_changes_no_value():
    def through(draw, detour):
        p = PatternBuilder(GraphBuilder(draw, opset=18), None, near=False)
        return p.graph.program([detour(p, p.input((2, 1, 3), name="x"))])

    for detour in DETOURS.values():
        for program in drawn(lambda draw, detour=detour: through(draw, detour), 5):
            instance = Instance(program, HOST.precision, 0)
            inputs = instance.data_set(0)
            trace = Case(instance.model()).reference.trace(inputs)
            np.testing.assert_array_equal(trace[program.outputs[0]], inputs["x"])
