import math

from support import case_of

from autoscan import Place
from autoscan.triage.canonicalize import canonicalize
from autoscan.triage.reduce import Steps, reduce

HOST = Place.parse("host-fp32-nchw-t1")
GEMM = """g (double[2, 2] a, double[2] c) => (double[2, 2] y) <double[2, 2] b = {1, 2, 3, 4}> {
    y = Gemm <alpha = 2.0, transA = 1> (a, b, c)
}"""


def plainest(engine, graph, still_fails, steps=math.inf, **inputs):
    case, feeds = case_of(graph, opset=13, **inputs)
    check = engine.check(case, HOST, feeds)

    def alike(variant, _):
        return not variant.failed and still_fails(variant)

    return reduce(engine, check, [canonicalize], Steps(steps), alike)


def attributes_of(check):
    return [attribute.name for attribute in check.case.model.graph.node[0].attribute]


def test_all_goes_that_the_failure_does_not_need(engine):
    check = plainest(engine, GEMM, lambda variant: "transA" in attributes_of(variant), a=math.nan)
    model = check.case.model
    assert attributes_of(check) == ["transA"]
    assert list(model.graph.node[0].input) == ["a", "b"]
    assert not model.graph.initializer
    assert model.opset_import[0].version == 21
    assert check.inputs["a"].dtype == "float32"
    assert check.inputs["a"].tolist() == [[1, 1], [1, 1]]


def test_a_type_and_a_value_that_it_needs_stay(engine):
    def has_infinite_double(variant):
        return variant.inputs["a"].dtype == "float64" and variant.inputs["a"].max() == math.inf

    check = plainest(engine, GEMM, has_infinite_double, a=math.inf)
    assert has_infinite_double(check)
    assert attributes_of(check) == []


def test_nothing_is_tried_without_steps(engine):
    check = plainest(engine, GEMM, lambda variant: True, steps=0)
    assert attributes_of(check) == ["alpha", "transA"]


def test_a_variant_that_the_reference_cannot_run_is_passed_over(engine):
    (issue,) = (each for each in engine.known.issues if each.id == "ort-quantize-single-block")
    check = engine.matcher.reproduce(issue, HOST)
    assert "block_size" in attributes_of(reduce(engine, check, [canonicalize], Steps(60)))
