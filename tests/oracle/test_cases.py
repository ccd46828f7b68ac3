"""The ten recorded bugs: the reference must give exactly their right results."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from autoscan.oracle import Reference, compare

CASES = sorted((Path(__file__).parents[1] / "data" / "cases").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_expected_result_is_the_recorded_one(path):
    model = onnx.parser.parse_model(path.read_text())
    recorded = np.load(path.with_suffix(".expected.npz"))["y"]
    expectation = Reference(model).expect(dict(np.load(path.with_suffix(".npz"))))
    assert expectation.disputed is None
    np.testing.assert_array_equal(expectation.outputs[0], recorded, strict=True)
    comparison = compare(expectation, [recorded])
    assert (comparison.verdict, comparison.masked) == ("match", 0)
