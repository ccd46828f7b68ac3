"""Every kind of fault, on every kind of program, in both precisions, must be caught."""

import pytest
from planted.programs import PROGRAMS
from support import case_of, device

from autoscan import Place, PrecisionType, TargetType
from autoscan.engine.core import Engine
from autoscan.generate.trials import TrialFactory
from autoscan.places import load_config

EXPECTED = {
    "none": ("match", None),
    "last": ("mismatch", "value"),
    "off": ("mismatch", "value"),
    "nan": ("mismatch", "value"),
    "zeros": ("mismatch", "value"),
    "shape": ("mismatch", "shape"),
    "dtype": ("mismatch", "dtype"),
    "exception": ("error", None),
    "abort": ("crash", None),
    "hang": ("timeout", None),
}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    tables = [device(f, f, "timeout = 0.3" if f == "hang" else "") for f in EXPECTED]
    (folder / "places.toml").write_text("".join(tables))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with Engine(load_config()) as engine:
            yield engine


@pytest.mark.parametrize("precision", [PrecisionType.FP32, PrecisionType.FP16], ids=str)
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("fault", EXPECTED)
def test_a_planted_fault_is_caught(faulty, fault, program, precision):
    place = Place(TargetType.NNAdapter, precision, variant=fault)
    recipe = TrialFactory(place)
    trial = recipe.trial(recipe.instance(PROGRAMS[program], seed=1))
    check = faulty.check(trial.case, place, trial.data_sets[0])
    assert (check.verdict, check.symptom) == EXPECTED[fault]


def test_a_device_that_flushes_subnormals_is_told_of_allow(engine_with):
    engine = engine_with(
        '[nnadapter.a]\nonnx_backend = "planted.liberal"\noptions = {way = "flush"}'
    )
    case, inputs = case_of("g (float[2] x) => (float[2] y) { y = Abs(x) }", x=[1e-40, 1])
    check = engine.check(case, Place.parse("nnadapter.a-fp32-nchw-t1"), inputs)
    assert check.verdict == "mismatch"
    assert 'allow = ["flush_to_zero"] in [nnadapter.a] explains this' in check.message
