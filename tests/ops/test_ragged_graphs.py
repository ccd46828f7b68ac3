"""The graphs that stand for Paddle's operators compute what their names say."""

import runpy
from functools import cache
from itertools import groupby
from pathlib import Path
from random import Random

import numpy as np

from autoscan import PrecisionType
from autoscan.generate.drawing import draw_random
from autoscan.oracle import Reference
from autoscan.programs.instance import Instance

POOLS = {
    "sum": lambda rows: rows.sum(0),
    "average": lambda rows: rows.mean(0),
    "sqrt": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "max": lambda rows: rows.max(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


@cache
def classes_in(file):
    return runpy.run_path(str(Path(__file__).parents[2] / "op_tests" / file))


def runs(file, name, count, precision=PrecisionType.FP32):
    """Each program's tags, and all of its tensors by name."""
    test, random = classes_in(file)[name](), Random(0)
    for seed in range(count):
        if drawn := draw_random(test.sample_program_configs, random):
            instance = Instance(drawn.value, precision, seed)
            yield drawn.value.tags, Reference(instance.model()).trace(instance.data_set(0))


def sequences(rows, offsets):
    return [part.tolist() for part in np.split(rows, offsets[1:-1])]


def test_sequence_concat_joins_sequence_by_sequence():
    for _, t in runs("test_ragged.py", "TestSequenceConcat", 6):
        pairs = zip(sequences(t["x"], t["x_lod"]), sequences(t["y"], t["y_lod"]), strict=True)
        assert sequences(t["out"], t["out_offsets"]) == [x + y for x, y in pairs]


def test_sequence_pool_gives_one_row_per_sequence():
    seen = set()
    for (tag,), t in runs("test_ragged.py", "TestSequencePool", 24):
        seen.add(pool := tag.split()[-1])
        expected = [POOLS[pool](rows) for rows in np.split(t["x"], t["x_lod"][1:-1])]
        np.testing.assert_allclose(t["out"], expected, atol=1e-5)
    assert seen == POOLS.keys()


def test_ctc_align_drops_blanks_and_repeats():
    for (tag,), t in runs("test_ragged.py", "TestCtcAlign", 10, PrecisionType.INT32):
        labels = sequences(t["x"], t["x_lod"])
        if tag.endswith("True"):
            labels = [[label for label, _ in groupby(sequence)] for sequence in labels]
        expected = [[label for label in sequence if label != t["blank"]] for sequence in labels]
        assert sequences(t["out"][: t["out_offsets"][-1]], t["out_offsets"]) == expected


def code_of(box, prior, pixel):
    size, prior_size = (b[..., 2:] - b[..., :2] + pixel for b in (box, prior))
    distance = box[..., :2] + size / 2 - prior[..., :2] - prior_size / 2
    return np.concatenate([distance / prior_size, np.log(size / prior_size)], axis=-1)


def test_box_encode_gives_each_boxs_code_for_each_prior():
    for _, t in runs("test_box_coder.py", "TestBoxEncode", 4):
        expected = code_of(t["target"], t["prior"], t["pixel"])
        np.testing.assert_allclose(t["out"] * t["variance"], expected, atol=1e-4)


def test_box_decode_gives_the_boxes_that_have_these_codes():
    for _, t in runs("test_box_coder.py", "TestBoxDecode", 4):
        codes = code_of(t["out"], t["prior"], t["pixel"])
        np.testing.assert_allclose(codes, t["target"] * t["variance"], atol=1e-3)
