import json
from dataclasses import replace

from support import CASES, case_of

from autoscan import Place
from autoscan.fuzzing.correlation import Correlation
from autoscan.fuzzing.steering import steps_to_avoid
from autoscan.generate.features import Feature
from autoscan.programs.views import GraphView
from autoscan.records.checks import Check, Verdict
from autoscan.triage.dedup import Seen
from autoscan.triage.signature import Signature, origin_of, symptom_of, wording_of

HOST = Place.parse("host-fp32-nchw-t1")


def conv(*values):
    return frozenset(Feature("Conv", "", value) for value in ("", *values))


def wrong_with(features):
    return Signature("tvm", "mismatch", "value", features)


def evidence_of(failing, passing):
    evidence = Correlation()
    evidence.add([wrong_with(each) for each in failing] * 5)
    evidence.add([Signature("tvm", "match", "", each) for each in passing] * 5)
    return evidence


def explanation(filed, new):
    return Seen(filed).explanation(new)


def test_failures_that_differ_in_a_feature_that_does_not_matter_have_one_cause():
    old, new = conv("dilated", "biased"), conv("dilated", "padded")
    evidence = evidence_of([old, new], [conv("biased"), conv()])
    assert evidence.have_one_cause(wrong_with(old), wrong_with(new))


def test_failures_whose_shared_features_pass_have_two_causes():
    old, new = conv("dilated", "biased"), conv("dilated", "padded")
    evidence = evidence_of([old, new], [conv("dilated"), conv("dilated", "grouped")])
    assert not evidence.have_one_cause(wrong_with(old), wrong_with(new))


def test_plainest_forms_that_differ_only_in_details_have_one_cause():
    old, new = conv("pads set", "> 1", "a long axis"), conv("pads set", "< 0")
    evidence = evidence_of([old], [new])
    assert evidence.have_one_cause(wrong_with(old), wrong_with(new))
    old |= conv("NaN")
    evidence = evidence_of([old], [new])
    assert not evidence.have_one_cause(wrong_with(old), wrong_with(new))


def signature_of(graph, verdict, message="", **inputs):
    case, feeds = case_of(graph, **inputs)
    check = Check(case, HOST, feeds, verdict, message)
    return Signature.of(check, "tvm")


def test_a_message_is_one_cause_whatever_its_names_and_numbers():
    def error(op, message):
        graph = f"g (float[2] data) => (float[2] y) {{ y = {op}(data) }}"
        return signature_of(graph, Verdict.ERROR, message)

    first = error("Sin", "Error: Sin cannot read data of size 12 in 'kernel_3'")
    assert first.explains(error("Cos", "Error: Cos cannot read data of size 7 in 'main'"))
    assert not first.explains(error("Sin", "Error: Sin cannot write data of size 12"))
    assert not first.explains(error("Softmax", "Error: Softmax cannot read data of size 12"))


def test_errors_of_unrelated_operators_on_empty_tensors_are_one_once_the_same_calls_raised_two():
    def error(op, function, caller="build"):
        graph = f"g (float[0] x) => (float[0] y) {{ y = {op}(x) }}"
        plain = signature_of(graph, Verdict.ERROR, "Divide by zero")
        frames = f'File "a/main.py", line 3, in {caller}\nFile "a/ops.py", line 9, in {function}\n'
        return replace(plain, origin=origin_of(frames))

    first, relative, second = (error(op, "flatten") for op in ("Sin", "Cos", "Transpose"))
    assert explanation([first, relative], error("Softmax", "flatten")) is None
    assert explanation([first, second], error("Softmax", "flatten")) == first
    assert explanation([first, second], error("Softmax", "softmax")) is None
    assert explanation([first, second], error("Softmax", "flatten", "convert")) is None


def test_the_width_of_a_narrow_integer_makes_no_other_cause():
    def crash(dtype):
        graph = f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Mod(x, x) }}"
        return signature_of(graph, Verdict.CRASH, x=[1, 2])

    assert crash("int8").explains(crash("int32"))
    assert not crash("int64").explains(crash("int32"))
    assert not crash("uint8").explains(crash("int8"))


def test_the_order_of_a_subtraction_tells_causes_apart():
    def wrong(operands):
        graph = f"g (float[2] x) => (float[2] y) {{ m = Relu(x) y = Sub({operands}) }}"
        return signature_of(graph, Verdict.MISMATCH)

    assert not wrong("m, x").explains(wrong("x, m"))


def test_a_failure_that_needs_an_operator_twice_does_not_explain_one_node():
    def wrong(nodes):
        return signature_of(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", Verdict.MISMATCH)

    assert not wrong("t = Neg(x) y = Neg(t)").explains(wrong("y = Neg(x)"))
    assert wrong("y = Neg(x)").explains(wrong("t = Neg(x) y = Neg(t)"))


def test_wrong_casts_to_two_rare_types_are_two_causes():
    def cast(number, name):
        graph = f"g (float[1] x) => ({name}[1] y) {{ y = Cast<to = {number}>(x) }}"
        return signature_of(graph, Verdict.MISMATCH)

    assert not cast(17, "float8e4m3fn").explains(cast(19, "float8e5m2"))
    assert cast(6, "int32").explains(cast(7, "int64"))


def test_nested_brackets_and_paths_are_no_part_of_a_wording():
    plain = wording_of("cannot bind at")
    assert wording_of("cannot bind (max(rows, cols) * step) at src/ir/bind.cc:12") == plain
    assert wording_of("cannot split at") != plain


def test_tvm_has_one_wording_whether_or_not_an_operand_is_constant(engine):
    def wording(graph):
        case, feeds = case_of(graph)
        check = engine.check(case, Place.parse("x86-fp32-nchw-t1"), feeds)
        return symptom_of(check)

    at_run_time = wording("g (float[2] x, int32[2] e) => (float[2] y) { y = Pow(x, e) }")
    constant = wording("g (float[2] x) => (float[2] y) <int32[2] e = {2, 3}> { y = Pow(x, e) }")
    assert constant == at_run_time != ""


def test_a_hang_explains_every_hang_that_has_its_operators():
    def hang(nodes, x):
        return signature_of(f"g (float[1] x) => (float[1] y) {{ {nodes} }}", Verdict.TIMEOUT, x=x)

    first = hang("y = Relu(x)", float("nan"))
    assert first.explains(hang("t = Sin(x) y = Relu(t)", 1))
    assert not first.explains(hang("y = Sin(x)", float("nan")))


def test_a_crash_on_nan_does_not_explain_one_on_ordinary_data():
    def crash(x):
        return signature_of("g (float[1] x) => (float[1] y) { y = Relu(x) }", Verdict.CRASH, x=x)

    assert not crash(float("nan")).explains(crash(1))
    assert crash(1).explains(crash(float("nan")))


def test_steering_avoids_known_issues_and_earlier_failures(engine):
    def view(dtype):
        text = (CASES / "relu_clip_double.onnxtxt").read_text().partition("\n")[2]
        case, feeds = case_of(text.replace("double", dtype))
        return GraphView(case.model, case.reference.trace(feeds))

    assert steps_to_avoid(engine, HOST, [])(view("double"))
    assert not steps_to_avoid(engine, HOST, [])(view("float"))
    trouble = frozenset({Feature("Relu", ""), Feature("Clip", "")})
    assert steps_to_avoid(engine, HOST, [trouble])(view("float"))


def test_a_negative_axis_counts_as_a_cause_and_survives_json():
    def wrong(axis):
        graph = f"g (float[2, 2, 2] x) => (float[2, 2, 2] y) {{ y = Softmax<axis = {axis}>(x) }}"
        return signature_of(graph, Verdict.MISMATCH)

    stored = Signature.from_json(json.loads(json.dumps(wrong(-2).to_json())))
    assert stored == wrong(-2)
    assert stored.explains(wrong(-3)) and not stored.explains(wrong(1))
