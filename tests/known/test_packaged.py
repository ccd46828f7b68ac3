"""The packaged issues and gaps, on drawn programs."""

import functools
import itertools
from pathlib import Path

import pytest
from hypothesis import reject
from support import case_of

from autoscan import Place, PrecisionType
from autoscan.generate.blocks import draw_block
from autoscan.generate.stream import random_programs
from autoscan.generate.trials import TrialFactory
from autoscan.known.rules import load_known_issues, parse_known_issues
from autoscan.known.traces import view_of
from autoscan.ops import all_specs
from autoscan.ops.exported import all_blocks
from autoscan.ops.graph import DoesNotFit
from autoscan.ops.patterns import all_patterns
from autoscan.ops.registry import further_specs
from autoscan.records.checks import Check, Verdict

HOST, FP32 = Place.parse("host-fp32-nchw-t1"), PrecisionType.FP32
PROGRAMS = 2  # of each operator, pattern and block
# With operands that a condition easily takes for granted, by opset.
SELDOM_DRAWN = {
    19: """g (float[1,1,2,2,2] x) => (float[1,1,2,2,2] y) <float[5] s = {1, 1, 1, 1, 1}>
    { y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, , s) }""",
    13: "g (float[2,2] x, float[2] s) => (float[2,2] y) { y = LayerNormalization(x, s) }",
    11: "g (float[1,2] x) => (float[2] y) { y = Squeeze<axes = [0]>(x) }",
}
ALLOWED = Path(__file__).parents[1] / "data" / "allowed_results.toml"


def drawn_checks():
    def of_spec(spec, draw, precision):
        return spec.draw_program(draw, precision)

    def of_block(name, draw, precision):
        return draw_block(draw, name, precision, near=True)

    specs = {**all_specs(), **further_specs()}.values()
    sources = [(functools.partial(of_spec, spec), spec.precisions[0]) for spec in specs]
    sources += [
        (functools.partial(p.draw_program, near=True), FP32) for p in all_patterns().values()
    ]
    sources += [(functools.partial(of_block, name), FP32) for name in all_blocks()]
    recipe = TrialFactory(HOST, data_sets=1)

    def sample(source, precision, draw, seed):
        try:
            return recipe.instance(source(draw, precision), seed)
        except DoesNotFit:
            return reject()

    for opset, graph in SELDOM_DRAWN.items():
        case, inputs = case_of(graph, opset)
        yield Check(case, HOST, inputs, Verdict.ERROR)
    for source in sources:
        programs = random_programs(functools.partial(sample, *source), 0, rare_share=0.5)
        for chosen in itertools.islice(programs, PROGRAMS):
            trial = recipe.trial(chosen.instance)
            yield Check(trial.case, HOST, trial.data_sets[0], Verdict.ERROR)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_condition_raises():
    known, raised = load_known_issues(), {}
    rules = [rule for rule in (*known.issues, *known.gaps) if rule.when]
    for rule in rules:
        rule.when.require_names(rule.ops)
    of_op = functools.cache(lambda op: [rule for rule in rules if op in rule.ops or not rule.ops])
    for check in drawn_checks():
        for node in view_of(check).nodes:
            for rule in of_op(node.op):
                try:
                    rule.covers_node(node, getattr(rule, "place", None) or HOST)
                except Exception as error:
                    raised[rule.name] = f"{node.op}: {error!r}"
    assert raised == {}


@pytest.mark.parametrize(
    "entry", parse_known_issues(ALLOWED.read_text(), ALLOWED).issues, ids=lambda entry: entry.id
)
def test_a_result_that_the_spec_allows_is_no_failure(engine, entry):
    table = {"tvm": "x86", "onnxruntime": "host"}[entry.backend]
    place = entry.place or Place.parse(f"{table}-fp32-nchw-t1")
    assert engine.matcher.reproduce(entry, place).agrees
