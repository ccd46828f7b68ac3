"""A feature is covered only where getting it wrong would have shown."""

import tracemalloc

import numpy as np
import pytest

from autoscan import OpConfig, Place, ProgramConfig, TensorConfig
from autoscan.generate.stream import DrawnProgram
from autoscan.generate.trials import AIMED, TrialFactory
from autoscan.records.checks import Check
from autoscan.search.candidate import Candidate
from autoscan.search.relevance import Relevance

RECIPE = TrialFactory(Place.parse("host-fp32-nchw-t1"))
RAMP = np.arange(20, dtype=np.float32).reshape(1, 1, 4, 5)


def candidate(op, x, attrs=None, outputs=("y",), seed=0, **constants):
    x = TensorConfig(data=np.float32(x)) if not isinstance(x, TensorConfig) else x
    weights = {
        name: TensorConfig(data=data) for name, data in constants.items() if data is not None
    }
    names = [name if data is not None else "" for name, data in constants.items()]
    program = ProgramConfig(
        [OpConfig(op, ["x", *names], outputs, attrs)], weights, {"x": x}, outputs
    )
    instance = RECIPE.instance(program, seed)
    return Candidate(DrawnProgram(instance, ()), RECIPE.trial)


def matters(candidate, label):
    case, data_sets = candidate.trial.case, candidate.trial.data_sets
    matches = [Check(case, RECIPE.place, x, "match", expectation=case.expect(x)) for x in data_sets]
    return Relevance(matches).matters(candidate.features[label])


def top_k(x):
    return candidate("TopK", x, outputs=("y", "i"), k=np.array([1]))


def pool(**attrs):
    return candidate("MaxPool", RAMP, {"kernel_shape": [2, 2]} | attrs)


def nearest(scale):
    return candidate("Resize", RAMP, roi=None, scales=np.float32([1, 1, 1, scale]))


@pytest.mark.parametrize(
    ("label", "idle", "telling"),
    [
        ("LeakyRelu: alpha left out", candidate("LeakyRelu", [1, 2]), candidate("LeakyRelu", [-1])),
        ("TopK: largest left out", top_k([3]), top_k([3, 4])),
        ("MaxPool: ceil_mode given", pool(ceil_mode=1), pool(ceil_mode=1, strides=[2, 2])),
        ("MaxPool: strides given", pool(strides=[1, 1]), pool(strides=[2, 1])),
        (
            "Clip: min constant",
            candidate("Clip", [1, 2], low=np.float32(0)),
            candidate("Clip", [-1, 2], low=np.float32(0)),
        ),
        (
            "Resize: nearest_mode = round_prefer_floor, not round_prefer_ceil",
            nearest(2),
            nearest(0.5),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_feature_matters_only_if_the_result_depends_on_it(label, idle, telling):
    assert not matters(idle, label)
    assert matters(telling, label)


def test_axes_can_be_swapped_only_where_they_differ():
    label = "MaxPool: strides differs between axes"
    assert label not in map(str, pool(strides=[2, 2]).features)
    assert label in map(str, pool(strides=[2, 1]).features)


def aimed(op, attrs=None, **constants):
    trial = candidate(op, TensorConfig([400]), attrs, seed=AIMED, **constants).trial
    return trial.data_sets[-1]["x"].astype(float)


@pytest.mark.parametrize(
    ("data", "edge"),
    [
        (aimed("ThresholdedRelu", {"alpha": 0.8125}), 0.8125),
        (aimed("Clip", low=np.float32(-7.25)), -7.25),
        (aimed("HardSigmoid", {"alpha": 0.125, "beta": 0.125}), 7),
        (aimed("Round"), 2.5),
        (aimed("QuantizeLinear", scale=np.float32(1 / 64)), 2.5 / 64),
    ],
    ids=["threshold", "bound", "derived", "tie", "quantisation"],
)
def test_aimed_data_lies_on_an_edge_and_on_both_sides(data, edge):
    near = data[np.abs(data - edge) < 1e-4]
    assert set(np.sign(near - edge)) == {-1, 0, 1}


def test_a_mistake_that_would_give_a_huge_result_is_not_computed():
    # With its sizes swapped, the shape broadcasts the column to 6000 x 6000.
    expand = candidate("Expand", TensorConfig(shape=[6000, 1]), shape=np.array([6000, 1]))
    (swapped,) = (feature for feature in expand.features if "between axes" in feature)
    tracemalloc.start()
    try:
        assert matters(expand, swapped)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
