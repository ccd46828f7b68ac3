"""Which programs a kernel gets."""

import itertools
import math

import numpy as np
import pytest

from autoscan.errors import UsageError
from autoscan.generate.stream import swept_programs
from autoscan.kernels.parameters import Parameters
from autoscan.kernels.programs import OperatorPrograms
from autoscan.kernels.sizes import sweep
from autoscan.ops import spec_of
from autoscan.places import PrecisionType
from autoscan.programs.instance import Instance


def drawn(operator, launch, count=40, precision=PrecisionType.FP32):
    """Each instance, and a function that gives what `launch` gets of it."""
    parameters = Parameters("launch", launch, is_launch=True)
    programs = OperatorPrograms(spec_of(operator), parameters, precision)

    def sample(draw, seed):
        return Instance(programs(draw), precision, seed)

    stream = swept_programs(sample, 0, sweep(count), lambda chosen: True)
    instances = [chosen.instance for chosen in itertools.islice(stream, count)]
    assert len(instances) == count
    return instances, lambda instance: parameters.call_for(instance.model())


def test_a_flat_loop_meets_every_small_size_and_those_beside_the_multiples():
    instances, _ = drawn("Relu", lambda kernel, x, y: None, 2000)
    sizes = {math.prod(each.program.inputs["X"].shape) for each in instances}
    beside = {size + offset for size in range(4, 513, 4) for offset in (-1, 0, 1)}
    assert {*range(69), *beside, 1023, 2049, 65537} <= sizes


def test_each_size_of_a_product_is_swept():
    instances, _ = drawn("Gemm", lambda kernel, a, b, y: None, 320)
    shapes = [[tensor.shape for tensor in each.program.inputs.values()] for each in instances]
    for sizes in zip(*((m, k, n) for (m, k), (_, n) in shapes), strict=True):
        assert len({*sizes} & {*range(1, 69)}) > 40


@pytest.mark.parametrize(
    ("operator", "launch", "operands", "attributes"),
    [
        ("Gemm", lambda k, a, b, y: 0, {2}, set()),
        ("Gemm", lambda k, a, b, c, y, transB: 0, {3}, {"transB"}),
        ("Gemm", lambda k, *arrays, alpha=None: 0, {2, 3}, {"alpha"}),
        ("Clip", lambda k, x, low, high, y: 0, {3}, set()),
        ("Clip", lambda k, x, y, *, min, max: 0, {1}, {"min", "max"}),
        ("Conv", lambda k, x, w, y, *, strides, pads: 0, {2}, {"strides", "pads"}),
        ("ReduceSum", lambda k, x, y, *, axes: 0, {1}, {"axes"}),
        ("LayerNormalization", lambda k, x, scale, bias, y, epsilon: 0, {3}, {"epsilon"}),
        ("MaxPool", lambda k, x, y, indices, *, kernel_shape: 0, {1}, {"kernel_shape"}),
    ],
)
def test_launch_chooses_the_operands_and_attributes(operator, launch, operands, attributes):
    instances, call_for = drawn(operator, launch)
    calls = list(map(call_for, instances))
    assert {len(call.operands) for call in calls} == operands
    assert all(all(call.operands) and call.attributes.keys() == attributes for call in calls)
    assert {name for each in instances for name in each.program.ops[0].attrs} == attributes


def test_an_attribute_that_is_left_out_has_its_default_of_onnx():
    instances, call_for = drawn("LeakyRelu", lambda kernel, x, y, alpha=123: None)
    plain = next(each for each in instances if not each.program.ops[0].attrs)
    assert call_for(plain).attributes == {"alpha": np.float32(0.01)}


@pytest.mark.parametrize(("operator", "precision"), [("Pow", "fp32"), ("Add", "int32")])
def test_the_operands_have_the_precision_of_the_place(operator, precision):
    precision = PrecisionType.parse(precision)
    instances, _ = drawn(operator, lambda kernel, a, b, y: None, precision=precision)
    types = {t.dtype.name for each in instances for t in each.program.tensors.values()}
    assert types == {precision.dtype_name}


def test_a_required_attribute_must_be_taken():
    with pytest.raises(UsageError, match="must take MaxPool's kernel_shape="):
        drawn("MaxPool", lambda kernel, x, y: None)
