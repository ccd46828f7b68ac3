import itertools

import pytest
from support import case_of, device

from autoscan import Place, PrecisionType
from autoscan.engine.claims import ClaimedSample, why_operator_is_unclaimed, why_unclaimed
from autoscan.errors import UsageError
from autoscan.generate.graphs import GraphOptions, draw_graph
from autoscan.generate.stream import random_programs
from autoscan.ops import spec_of
from autoscan.places import load_config
from autoscan.places.claims import Claims
from autoscan.programs.instance import Instance

FP32 = PrecisionType.FP32
SMALL = Claims(None, (15, 17), ("float32", "int64"), 3, 24, empty_tensors=False)
EXPAND = "g (float[2] x, int64[2] s) => (float[N,M] y) { y = Expand(x, s) }"


@pytest.mark.parametrize(
    ("claims", "shape", "reason"),
    [
        (Claims(operators=("Relu",)), [3, 2], "the operator Expand"),
        (Claims(opsets=(13, 18)), [3, 2], "opset 21"),
        (Claims(dtypes=("float32",)), [3, 2], "the type int64"),
        (Claims(max_rank=1), [3, 2], "a rank above 1"),
        (Claims(max_elements=5), [3, 2], "a tensor of more than 5 elements"),
        (Claims(empty_tensors=False), [0, 2], "an empty tensor"),
        (Claims(("Expand",), (21, 21), ("float32", "int64"), 2, 6, False), [3, 2], None),
    ],
)
def test_every_tensor_counts_even_if_its_shape_depends_on_data(claims, shape, reason):
    found = why_unclaimed(claims, *case_of(EXPAND, s=shape))
    assert (found and found.partition(": ")[2]) == reason


@pytest.mark.parametrize(
    ("op", "precision", "is_claimed"),
    [("Upsample", "fp32", False), ("Conv", "bf16", False), ("Conv", "fp32", True)],
)
def test_an_operator_may_have_no_version_in_the_claimed_opsets(op, precision, is_claimed):
    place = Place.parse(f"host-{precision}-nchw-t1")
    assert (
        why_operator_is_unclaimed(Claims(opsets=(17, 20)), spec_of(op), place) is None
    ) == is_claimed


@pytest.mark.parametrize("op", ["Add", "Cast", "ReduceSum", "Conv", "graphs"])
def test_the_generators_aim_within_the_claims(op):
    def draw_freely(draw, seed):
        if op == "graphs":
            return Instance(draw_graph(draw, GraphOptions(max_ops=4)), FP32, seed)
        return Instance(spec_of(op).draw_program(draw, FP32), FP32, seed)

    sample = ClaimedSample(draw_freely, SMALL)
    drawn = list(itertools.islice(random_programs(sample, 0, 0), 8))
    assert len(drawn) == 8
    for chosen in drawn:
        assert 15 <= chosen.instance.opset <= 17
        graph = chosen.instance.model().graph
        tensors = [info.type.tensor_type for info in (*graph.input, *graph.output)]
        assert {t.elem_type for t in tensors} <= {0, 1, 7}  # a sequence, float32 or int64
        assert max(len(t.shape.dim) for t in tensors) <= 3
    if op == "Add":  # by chance alone, next to none would fit
        assert sample.rejected.total() < 8


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('operators = ["Reul"]', "Relu"),
        ("operators = []", "one or more"),
        ("opsets = [18, 13]", "the lowest and the highest"),
        ('dtypes = ["flaot32"]', "float32"),
        ("max_rank = 2.5", "whole number"),
        ('empty_tensors = "no"', "true or false"),
    ],
)
def test_a_wrong_claim_is_named(tmp_path, line, complaint):
    (tmp_path / "places.toml").write_text(device("d", extra=line))
    with pytest.raises(UsageError, match=complaint):
        load_config(tmp_path / "places.toml")


def test_types_go_by_any_of_their_names(tmp_path):
    (tmp_path / "p.toml").write_text(device("d", extra='dtypes = ["fp16", "FLOAT", "string"]'))
    claims = load_config(tmp_path / "p.toml").tables["nnadapter.d"].claims
    assert claims.dtypes == ("float16", "float32", "object")
