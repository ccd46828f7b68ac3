import itertools
import math

from support import device

from autoscan import Place
from autoscan.engine.core import Engine
from autoscan.generate.features import Feature
from autoscan.generate.stream import random_programs
from autoscan.generate.trials import TrialFactory
from autoscan.ops import spec_of
from autoscan.triage.dedup import Seen
from autoscan.triage.features import risky_features
from autoscan.triage.pipeline import Budget, triage
from autoscan.triage.reduce import Steps
from autoscan.triage.shrink_draws import Draws, shrink_draws
from autoscan.triage.signature import Signature

PLACE = Place.parse("nnadapter.loud-fp32-nchw-t1")


def test_shrinking_brings_in_nothing_that_may_have_a_bug_of_its_own(engine_with):
    engine, recipe = engine_with(device("loud", "exception", min_size=0)), TrialFactory(PLACE)

    def sample(draw, seed):
        return recipe.instance(spec_of("Gemm").draw_program(draw, PLACE.precision), seed)

    for _, chosen in zip(range(4), random_programs(sample, 0), strict=False):
        trial = recipe.trial(chosen.instance)
        found = engine.check(trial.case, PLACE, trial.data_sets[0])
        _, small = shrink_draws(
            engine, found, Draws(chosen, sample, recipe.trial), Seen(), Steps(math.inf)
        )
        assert small.failed and small is not found
        risks = [risky_features(each.case.model, each.inputs) for each in (small, found)]
        assert risks[0] <= risks[1]


def test_beside_another_wrong_result_shrinking_keeps_the_settings_that_a_failure_needs(engine):
    """ONNX Runtime swaps two transforms of several targets, and skips that of a single one."""
    place, op = Place.parse("host-fp32-nchw-t1"), "ai.onnx.ml.TreeEnsemble"
    recipe = TrialFactory(place)

    def sample(draw, seed):
        return recipe.instance(spec_of(op).draw_program(draw, place.precision), seed)

    def issues(check):
        return engine.check(check.case, place, check.inputs).known

    with Engine(engine.config, use_known=False) as unaware:
        trials = ((c, recipe.trial(c.instance)) for c in random_programs(sample, 0))
        checks = ((c, unaware.check(t.case, place, t.data_sets[0])) for c, t in trials)
        swapped = ("ort-tree-transforms-swapped",)
        chosen, found = next(p for p in itertools.islice(checks, 200) if issues(p[1]) == swapped)
        other = Signature("onnxruntime", "mismatch", "shape", frozenset({Feature(op, "")}))
        draws, budget = Draws(chosen, sample, recipe.trial), Budget(draws=1200)
        finding = triage(unaware, found, budget, Seen([other]), draws=draws)
    assert finding.check is not found
    assert issues(finding.check) == swapped
