import numpy as np
import onnx
import pytest

from autoscan import OpConfig, Place, PrecisionType, ProgramConfig, TensorConfig, UsageError, Values
from autoscan.generate.trials import TrialFactory
from autoscan.programs.data import generate
from autoscan.programs.instance import Instance
from autoscan.programs.models import make_model


def identity(tensor):
    return ProgramConfig([OpConfig("Identity", "x", "y")], inputs={"x": tensor}, outputs="y")


def conv():
    return ProgramConfig(
        [OpConfig("Conv", {"X": "x", "W": "w", "B": "b"}, ["y"])],
        weights={"w": TensorConfig([4, 3, 2, 2]), "b": TensorConfig([4])},
        inputs={"x": TensorConfig([2, 3, 5, 6])},
        outputs=["y"],
    )


@pytest.mark.parametrize(
    ("tensor", "dtype"),
    [
        (TensorConfig([2]), np.float16),
        (TensorConfig([2], np.float32), np.float32),
        (TensorConfig([2], PrecisionType.INT32), np.int32),
        (TensorConfig(data_gen=lambda: np.ones(2, np.float32)), np.float16),
        (TensorConfig(data_gen=lambda: np.ones(2, np.int64)), np.int64),
    ],
)
def test_a_tensor_takes_the_precision_unless_it_has_a_type(tensor, dtype):
    assert Instance(identity(tensor), PrecisionType.FP16, 0).data_set(0)["x"].dtype == dtype


def test_data_gen_is_seeded_per_program_and_data_set():
    program = identity(TensorConfig(data_gen=lambda: np.random.rand(3)))

    def data(seed, index):
        return Instance(program, PrecisionType.FP32, seed).data_set(index)["x"].tolist()

    assert data(1, 0) == data(1, 0)
    assert data(1, 0) not in (data(2, 0), data(1, 1))


def test_lod_becomes_an_offsets_input():
    instance = Instance(identity(TensorConfig([5, 2], lod=[[0, 2, 5]])), PrecisionType.FP32, 0)
    assert instance.data_set(0)["x_lod"].tolist() == [0, 2, 5]
    with pytest.raises(UsageError, match="end at 5"):
        Instance(identity(TensorConfig([5], lod=[[0, 4]])), PrecisionType.FP32, 0).model()


def test_a_huge_tensor_is_refused_before_it_is_made():
    with pytest.raises(UsageError, match="over the limit"):
        Instance(identity(TensorConfig([10**6, 10**6])), PrecisionType.FP32, 0)


def special_data(dtype, values=Values()):  # noqa: B008
    rngs = map(np.random.default_rng, range(200))
    return np.stack([generate(values, (4, 5), np.dtype(dtype), "special", rng) for rng in rngs])


def test_special_data_reaches_every_special_value_and_whole_slices():
    data = special_data("float32")
    assert {np.inf, -np.inf} <= set(data.ravel())
    assert (np.signbit(data) & (data == 0)).any()
    assert np.isnan(data).all(axis=2).any()
    assert {-(2**63), 2**63 - 1} <= set(special_data("int64").ravel().tolist())


def test_values_stay_in_their_range():
    data = special_data("float32", Values(low=-1, high=3, nonzero=True, special=False))
    assert ((data >= -1) & (data <= 3) & (data != 0)).all()
    assert set(special_data("uint8", Values(low=-4, high=2)).ravel()) == {0, 1, 2}


@pytest.mark.parametrize(("seed", "scale_shape"), [(0, []), (1, [4])])
def test_int8_quantises_an_operator_that_has_no_int8(engine, seed, scale_shape):
    recipe = TrialFactory(Place.parse("host-int8-nchw-t1"))
    trial = recipe.trial(recipe.instance(conv(), seed))
    weights = {weight.name: weight for weight in trial.case.model.graph.initializer}
    assert (trial.note, weights["w_scale"].dims) == ("quantised to int8", scale_shape)
    check = engine.check(trial.case, recipe.place, trial.data_sets[0])
    assert check.verdict == "match" or check.known == ("ort-u8s8-saturation",)
    check = engine.check(trial.case, Place.parse("x86-int8-nchw-t1"), trial.data_sets[0])
    assert check.verdict == "match"
    plain = TrialFactory(Place.parse("host-fp32-nchw-t1"))
    exact = plain.trial(plain.instance(conv(), seed)).case.expect(trial.data_sets[0]).outputs[0]
    assert 0 < np.abs(check.outputs[0] - exact).max() < 0.03 * np.ptp(exact)


def test_int8_is_plain_where_the_operator_has_it():
    recipe = TrialFactory(Place.parse("host-int8-nchw-t1"))
    trial = recipe.trial(recipe.instance(identity(TensorConfig([3])), 0))
    assert (trial.note, trial.data_sets[0]["x"].dtype) == (None, np.int8)


@pytest.mark.parametrize("target", ["host", "x86", "arm", "opencl"])
def test_dynamic_shapes_run_one_build_on_many_shapes(engine, target):
    recipe = TrialFactory(Place.parse(f"{target}-fp32-nchw-t1"), special_values=False, dynamic=True)
    trial = recipe.trial(recipe.instance(conv(), 0))
    checks = list(engine.checks(trial.case, recipe.place, trial.data_sets[:18]))
    assert [check.verdict for check in checks] == ["match"] * 18
    assert len({check.inputs["x"].shape for check in checks}) == 6
    assert {check.inputs["x"].shape[1] for check in checks} == {3}
    assert len({check.compile_seconds for check in checks}) == 1, "they must share one build"


def test_an_output_gets_the_rank_that_inference_does_not_find():
    inputs = {"x": TensorConfig([1, 3]), "axes": TensorConfig(data=np.array([0]))}
    program = ProgramConfig([OpConfig("Squeeze", ["x", "axes"], "y")], inputs=inputs, outputs="y")
    recipe = TrialFactory(Place.parse("host-fp32-nchw-t1"))
    model = recipe.trial(recipe.instance(program, 0)).case.model
    onnx.checker.check_model(model, full_check=True)
    assert len(model.graph.output[0].type.tensor_type.shape.dim) == 1


def test_a_model_has_the_ir_version_that_its_types_need():
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT4E2M1, [1], [1.0])
    assert make_model([], [], ["w"], [weight], 21).ir_version == 11


def test_special_int64_data_crosses_the_limits_of_narrower_types():
    sets = (
        generate(Values(), (8,), np.dtype(np.int64), "special", np.random.default_rng(seed))
        for seed in range(30)
    )
    assert any(((data >= 2**31) & (data < 2**32)).any() for data in sets)
