import onnx
import pytest
from support import case_of, device

from autoscan import Place
from autoscan.accept.acceptor import Acceptor
from autoscan.accept.file import AcceptedFile
from autoscan.known.traces import view_of
from autoscan.programs.loading import inputs_for
from autoscan.records.checks import Case

PLACE = Place.parse("nnadapter.d-fp32-nchw-t1")
CLAIMS = "gaps = []\nmax_elements = 16"


def plain(op):
    return case_of(f"g (float[3] x) => (float[3] y) {{ y = {op}(x) }}")


def with_open_axis(op):
    return case_of(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}", x=[1, -2, 3])


def in_a_function(op):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        g (float[3] x) => (float[3] y) {{ y = own.My{op}(x) }}
        <domain: "own", opset_import: ["" : 21]> My{op} (a) => (b) {{ b = {op}(a) }}"""
    )
    return Case(model), inputs_for(model, {})


def check(engine, program):
    return engine.check(program[0], PLACE, program[1])


def accepted(engine, program):
    acceptor = Acceptor(engine, AcceptedFile(engine.config.accepted_file))
    acceptor.accept(check(engine, program))
    (entry,) = acceptor.file.entries
    return entry.rule


@pytest.mark.parametrize("fault", ["exception", "unsupported"])
@pytest.mark.parametrize(("form", "program"), [("calls", in_a_function), ("open", with_open_axis)])
def test_one_entry_covers_a_form_with_any_operator(engine_with, fault, form, program):
    engine = engine_with(device("d", fault, extra=CLAIMS, form=form))
    rule = accepted(engine, program("Neg"))
    assert not rule.ops
    assert not check(engine, program("Abs")).failed
    assert not any(engine.matcher.matches([rule], view_of(check(engine, plain("Abs"))), PLACE))


@pytest.mark.parametrize(("form", "program"), [("any", in_a_function), ("open", with_open_axis)])
def test_an_operators_own_bug_excuses_no_other_operator(engine_with, form, program):
    engine = engine_with(device("d", "exception", extra=CLAIMS, form=form, op="Neg Abs"))
    assert accepted(engine, program("Neg")).ops == {"Neg"}
    assert check(engine, program("Abs")).failed


def test_a_device_that_refuses_everything_has_no_gap_of_a_form(engine_with):
    engine = engine_with(device("d", "unsupported", extra=CLAIMS, min_size=0))
    assert accepted(engine, with_open_axis("Neg")).title == "It lacks Neg"
