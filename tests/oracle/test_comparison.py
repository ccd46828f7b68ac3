import numpy as np
import pytest
from oracle_support import expect, floats

from autoscan.oracle import Tolerance, arbitrate, compare

X = floats(-1, 0, 2)


@pytest.mark.parametrize(
    ("outputs", "symptom"),
    [
        (None, "count"),
        (-X, "count"),
        ([], "count"),
        ([-X, -X], "count"),
        ([None], "dtype"),
        ([[1.0, -0.0, -2.0]], "dtype"),
        ([1.0], "dtype"),
        ([-X.astype(np.float64)], "dtype"),
        ([np.float32(1)], "shape"),
        ([-X[None]], "shape"),
        ([X], "value"),
        ([floats(np.nan, -0.0, -2)], "value"),
        ([floats(1, 0, -2)], "special"),
    ],
)
def test_symptoms(outputs, symptom):
    comparison = compare(expect("y = Neg(x)", x=X), outputs)
    assert (comparison.verdict, comparison.difference.symptom) == ("mismatch", symptom)


def test_the_message_names_the_first_wrong_element():
    expectation = expect("y = Exp(x)", x=np.zeros((2, 2), np.float32))
    difference = compare(expectation, [np.array([[1, 1], [3, 4]], np.float32)]).difference
    assert difference.message.startswith("y[1, 0] is 3.0, expected 1.0 ± 1.9")
    assert difference.message.endswith("2 of 4 elements are wrong")
    assert difference.wrong.tolist() == [[False, False], [True, True]]


def test_special_values_must_agree_unless_waived():
    expectation, lost = expect("y = Relu(x)", x=floats(np.nan, np.inf, 2)), [floats(0, 9, 2)]
    assert compare(expectation, lost).difference.symptom == "special"
    assert compare(expectation, lost, tolerance=Tolerance(1, 1e9)).verdict == "mismatch"
    waived = compare(expectation, lost, special_values=False)
    assert (waived.verdict, waived.compared, waived.masked) == ("match", 1, 2)
    assert compare(expectation, [floats(0, 9, 3)]).difference.symptom == "value"


def test_the_sign_of_zero_is_free_where_nothing_fixes_it():
    assert compare(expect("y = Relu(x)", x=X), [floats(-0.0, -0.0, 2)]).verdict == "match"
    inverse = expect("r = Relu(x) y = Reciprocal(r)", x=X)
    assert compare(inverse, [floats(-np.inf, np.inf, 0.5)]).verdict == "match"


def test_a_tolerance_replaces_the_bound_for_floats_only():
    loose, x = Tolerance(atol=0.1, rtol=0.1), np.array([2**62], np.int64)
    assert (
        compare(expect("y = Abs(x)", x=X), [floats(1.1, 0, 2)], tolerance=loose).verdict == "match"
    )
    assert compare(expect("y = Abs(x)", x=x), [x + 1], tolerance=loose).verdict == "mismatch"
    exponential = expect("y = Exp(x)", x=X)
    nudged = [np.nextafter(exponential.outputs[0], np.float32(9))]
    assert compare(exponential, nudged).verdict == "match"
    assert compare(exponential, nudged, tolerance=Tolerance()).verdict == "mismatch"


def test_nothing_to_compare():
    assert compare(expect("y = Exp(x)", x=floats()), [floats()]).verdict == "match"
    all_open = expect("y = Cast<to=3>(x)", x=floats(1e9))
    assert compare(all_open, all_open.outputs).verdict == "disputed"


def test_sequences():
    expectation = expect("y = SequenceConstruct(x, x)", x=X)
    assert compare(expectation, [[X, X]]).verdict == "match"
    assert compare(expectation, [[X]]).difference.symptom == "shape"
    assert compare(expectation, [X]).difference.symptom == "dtype"
    assert compare(expectation, [[X, X + 1]]).difference.output == "y[1]"


def verdict(expectation, outputs, witness):
    return arbitrate(expectation, outputs, compare(expectation, outputs), witness).verdict


def test_a_witness_on_the_backends_side_makes_a_dispute():
    expectation, wrong = expect("y = Exp(x)", x=X), [X + 7]
    assert verdict(expectation, wrong, lambda: wrong) == "disputed"
    for testimony in (expectation.outputs, [X + 9], None):
        assert verdict(expectation, wrong, lambda said=testimony: said) == "mismatch"
    assert verdict(expectation, wrong, None) == "mismatch"


def test_a_witness_that_is_right_excuses_no_near_miss():
    expectation = expect("y = Exp(x)", x=X)
    miss = (expectation.outputs[0] + 1.5 * expectation.bounds[0]).astype(np.float32)
    assert verdict(expectation, [miss], lambda: expectation.outputs) == "mismatch"


def test_inference_and_corrections_outvote_the_witness():
    assert verdict(expect("y = Exp(x)", x=X), [X[:2]], lambda: [X[:2]]) == "mismatch"
    assert verdict(expect("y = Softmax(x)", x=X), [X], lambda: [X]) == "mismatch"


def test_without_a_reference_only_the_form_can_be_wrong(monkeypatch):
    monkeypatch.setattr(np, "exp", lambda x: 1 / 0)
    broken = expect("y = Exp(x)", x=X)
    assert "failed on Exp: ZeroDivisionError" in broken.disputed
    assert verdict(broken, [X], lambda: [X]) == "disputed"
    assert verdict(broken, [X[:2]], lambda: [X[:2]]) == "disputed"
    assert verdict(broken, [X[:2]], lambda: [X]) == "mismatch"
    assert verdict(broken, [X.astype(np.float64)], None) == "mismatch"
