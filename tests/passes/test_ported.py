"""Pass tests in the manner of Paddle-Lite's."""

from support import results_in

from autoscan.generate import scarce

CONV_BN = """
import hypothesis.strategies as st
from hypothesis import assume
from autoscan import *

class TestConvBn(FusePassAutoScanTest):
    def __init__(self, *args, **kwargs):
        FusePassAutoScanTest.__init__(self, *args, **kwargs)
        self.ops = []
        {declare}

    def is_program_valid(self, program_config, predictor_config):
        assert self.kind == program_config.ops[0].type
        return predictor_config.precision() != PrecisionType.FP16

    def sample_program_configs(self, draw):
        self.kind = draw(st.sampled_from(["Conv", "ConvTranspose"]))
        channels = draw(st.integers(2, 128))
        w = draw(st.lists(st.integers(1, 8), min_size=4, max_size=4))
        assume({assumed})
        out = w[self.kind != "Conv"]
        ops = [
            OpConfig(self.kind, ["x", "w"], ["t"]),
            OpConfig("BatchNormalization", ["t", "s", "s", "s", "s"], ["y"]),
        ]
        self.ops = ops
        weights = {{"w": TensorConfig(w), "s": TensorConfig([out], values=Values(low=0.5, high=2))}}
        return ProgramConfig(ops, weights, {{"x": TensorConfig([1, channels, 8, 8])}}, ["y"])

    def sample_predictor_configs(self):
        return self.get_predictor_configs(), [self.ops[0].type], None

    def test(self, *args, **kwargs):
        self.run_and_statis(max_examples=12, min_success_num=12)
"""
FITS = 'channels == w[self.kind == "Conv"] and w[2] == w[3]'  # about 1 draw in 1,000


def run(project, precision="fp32", assumed=FITS, declare=None):
    declare = declare or f'self.enable_testing_on_place(TargetType.Host, "{precision}")'
    project.makepyfile(test_conv_bn=CONV_BN.format(declare=declare, assumed=assumed))
    return project.runpytest_inprocess()


def test_each_program_has_the_state_of_its_own_draw_however_rare_valid_ones_are(project):
    run(project).assert_outcomes(passed=1)
    (record,) = results_in(project.path).values()
    assert record["matched_programs"] == 12
    assert {"Conv", "ConvTranspose"} <= set(record["ops"])


def test_a_place_on_which_no_program_is_valid_says_what_to_do(project, monkeypatch):
    monkeypatch.setattr("autoscan.runners.scan._MAX_INVALID_AT_FIRST", 20)
    result = run(project, "fp16", assumed="True")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*is_program_valid rejected all * on host-fp16*leave that place*"])


def test_a_strategy_that_accepts_nothing_says_so(project, monkeypatch):
    monkeypatch.setattr(scarce, "MAX_REJECTED", 200)
    run(project, assumed="False").stdout.fnmatch_lines(["*assume() or a filter rejected*"])


def test_places_cannot_come_from_a_hook_that_needs_a_draw(project):
    run(project, declare="pass").stdout.fnmatch_lines(["*IndexError*enable_testing_on_place*"])
