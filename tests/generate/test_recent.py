from dataclasses import replace

import numpy as np

from autoscan import OpConfig, Place, PrecisionType, ProgramConfig, TensorConfig
from autoscan.generate import recent
from autoscan.generate.trials import Recipe
from autoscan.programs.instance import Instance

RECIPE = Recipe(Place.parse("x86-fp32-nchw-t1"))


def instance(op="Exp", seed=0, **tensor):
    inputs = {"x": TensorConfig([3], **tensor)}
    program = ProgramConfig([OpConfig(op, "x", "y")], inputs=inputs, outputs="y")
    return Instance(program, PrecisionType.FP32, seed)


def test_only_the_same_program_and_data_share_a_trial():
    trials = recent.RecentTrials()
    first = trials.trial(RECIPE, instance())
    assert trials.trial(Recipe(Place.parse("x86-fp32-nchw-t4")), instance()) is first
    others = [
        trials.trial(RECIPE, instance("Abs")),
        trials.trial(RECIPE, instance(seed=1)),
        trials.trial(RECIPE, instance(data=np.ones(3))),
        trials.trial(replace(RECIPE, special_values=False), instance()),
    ]
    assert all(other is not first for other in others)


FILL = [0.0]


def filled():
    return np.full(3, FILL[0])


def test_data_from_a_function_is_made_anew():
    trials = recent.RecentTrials()
    for FILL[0] in (1.0, 2.0):
        assert trials.trial(RECIPE, instance(data_gen=filled)).data_sets[0]["x"][0] == FILL[0]


def test_the_oldest_trial_makes_room(monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_TRIALS", 2)
    trials = recent.RecentTrials()
    made = [trials.trial(RECIPE, instance(seed=seed)) for seed in range(3)]
    assert trials.trial(RECIPE, instance(seed=2)) is made[2]
    assert trials.trial(RECIPE, instance(seed=0)) is not made[0]
