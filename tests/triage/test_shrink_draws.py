import math

from support import device

from autoscan import Place
from autoscan.generate.novelty import chosen_programs
from autoscan.generate.trials import Recipe
from autoscan.ops import spec_of
from autoscan.triage.dedup import Seen
from autoscan.triage.features import risky_features
from autoscan.triage.shrink_draws import Draws, shrink_draws

PLACE = Place.parse("nnadapter.loud-fp32-nchw-t1")


def test_shrinking_brings_in_nothing_that_may_have_a_bug_of_its_own(engine_with):
    engine, recipe = engine_with(device("loud", "exception", min_size=0)), Recipe(PLACE)

    def sample(draw, seed):
        return recipe.instance(spec_of("Gemm").draw_program(draw, PLACE.precision), seed)

    for _, chosen in zip(range(4), chosen_programs(sample, 0), strict=False):
        trial = recipe.trial(chosen.instance)
        found = engine.check(trial.case, PLACE, trial.data_sets[0])
        _, small = shrink_draws(
            engine, found, Draws(chosen, sample, recipe.trial), Seen(), math.inf
        )
        assert small.failed and small is not found
        risks = [risky_features(each.case.model, each.inputs) for each in (small, found)]
        assert risks[0] <= risks[1]
