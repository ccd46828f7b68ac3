"""`allow` lets a correct device take a liberty, and no more than that."""

from dataclasses import replace

import numpy as np
import pytest
from oracle_support import model_of, normal
from planted.liberal import convolve, prepare

from autoscan import Place, UsageError
from autoscan.backends.protocol import Run
from autoscan.engine.core import Engine
from autoscan.engine.execution import Execution
from autoscan.engine.result import Result
from autoscan.oracle import Reference, compare
from autoscan.places import load_config
from autoscan.records.checks import Case

IMAGE = {"x": np.maximum(normal(1, 4, 14, 14), 0) ** 3, "w": normal(3, 4, 3, 3)}
IMAGE["x"][..., :6, :] = 0
TINY = np.array([1e-40, -1e-41, 1, 2], np.float32)
OFF_CENTRE = {"x": np.vstack([normal(8, 16) + 300, normal(16)]), "w": normal(16)}
# What the device does, the value that allows it, and a program in which it shows.
LIBERTIES = [
    ("fft", "fast_convolution", "y = Conv(x, w)", IMAGE),
    ("winograd6", "fast_convolution", "y = Conv(x, w)", IMAGE),
    ("flush", "flush_to_zero", "y = Neg(x)", {"x": TINY}),
    ("flush", "flush_to_zero", "y = Log(x)", {"x": np.abs(TINY)}),
    ("flush", "flush_to_zero", "y = Mul(x, w)", {"x": TINY, "w": np.float32([1e30, 1, 1, 1])}),
    ("flush", "flush_to_zero", "y = Mul(x, x)", {"x": np.float16([0.005, 1, 3])}),
    ("tf32", "tf32", "y = MatMul(x, w)", {"x": normal(20, 64), "w": normal(64, 30)}),
    ("relaxed", "fast_math", "y = Exp(x)", {"x": normal(50)}),
    ("one_pass", "one_pass_variance", "y = LayerNormalization(x, w)", OFF_CENTRE),
]
NAMES = ("flush_to_zero", "fast_convolution", "tf32", "fast_math", "one_pass_variance")


def table(name, way, allow):
    return (
        f'[nnadapter.{name}]\nonnx_backend = "planted.liberal"\nprecisions = ["fp32", "fp16"]\n'
        f'options = {{way = "{way}"}}\nallow = {list(allow)}\n'
    )


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Judges what a device would give, under a table that allows so much."""
    path = tmp_path_factory.mktemp("allow") / "places.toml"
    path.write_text(table("mine", "none", []))
    with Engine(load_config(path)) as engine, engine.repeating(False):
        tables, place = engine.config.tables, Place.parse("nnadapter.mine-fp32-nchw-t1")

        def run(way, allow, body, inputs, factor=1.0):
            tables[place.table] = replace(tables[place.table], allow=tuple(allow))
            case = Case(model_of(body, inputs))
            outputs = prepare(case.model, way, factor).run(list(inputs.values()))
            return engine.check(
                case, place, inputs, Execution(case.expect(inputs), 0, Run(outputs))
            )

        yield run


@pytest.mark.parametrize(("way", "name", "body", "inputs"), LIBERTIES)
def test_a_liberty_needs_its_own_value_which_the_message_names(way, name, body, inputs, check):
    refused = check(
        way, [other for other in NAMES if other != name and other != "tf32"], body, inputs
    )
    assert refused.verdict == "mismatch"
    assert f'allow = ["{name}"]' in check(way, [], body, inputs).message
    assert check(way, [name], body, inputs).verdict == "match"
    off = check(way, [name], body, inputs, factor=1.01)
    assert off.verdict == "mismatch"
    assert "allow =" not in off.message


@pytest.mark.parametrize("way", ["fft", "winograd2", "winograd4"])
def test_a_fast_convolution_in_fp16_that_is_1_percent_off_fails(way):
    inputs = {
        "x": normal(2, 8, 26, 26, dtype=np.float16),
        "w": normal(8, 8, 3, 3, dtype=np.float16),
    }
    reference = Reference(model_of("y = Conv(x, w)", inputs))
    expectation, y = reference.expect(inputs, allow=["fast_convolution"]), convolve(way, **inputs)
    assert compare(expectation, [y]).verdict == "match"
    assert "times the expected" in compare(expectation, [y * np.float16(1.01)]).difference.message


def test_a_device_with_allow_matches_and_the_results_say_so(engine_with):
    engine = engine_with(table("fft", "fft", ["fast_convolution"]))
    result = Result("test", Place.parse("nnadapter.fft-fp32-nchw-t1"))
    result.add_program([engine.check(Case(model_of("y = Conv(x, w)", IMAGE)), result.place, IMAGE)])
    record = result.record()
    assert record.status == "passed"
    assert "fast_convolution" in record.remarks[0]


def test_a_mistyped_value_is_refused(engine_with):
    with pytest.raises(UsageError, match="Did you mean 'fast_math'"):
        engine_with(table("mine", "none", ["fastmath"]))


def test_a_relaxed_log_has_an_absolute_error_near_1():
    inputs = {"x": np.float32([1, 1.00001, 0.7, 5])}
    expectation = Reference(model_of("y = Log(x)", inputs)).expect(inputs, allow=["fast_math"])
    y = expectation.outputs[0]
    assert compare(expectation, [y + np.float32(2**-21)]).verdict == "match"
    assert compare(expectation, [y + np.float32(2**-18)]).verdict == "mismatch"


def test_tf32_is_not_suggested_for_a_cpu(engine):
    way, _, body, inputs = next(each for each in LIBERTIES if each[0] == "tf32")
    case = Case(model_of(body, inputs))
    seen = Execution(case.expect(inputs), 0, Run(prepare(case.model, way).run([*inputs.values()])))
    with engine.repeating(False):
        check = engine.check(case, Place.parse("host-fp32-nchw-t1"), inputs, seen)
    assert check.verdict == "mismatch"
    assert "tf32" not in check.message
