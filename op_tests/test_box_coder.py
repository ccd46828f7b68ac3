"""Paddle's box_coder as ONNX graphs. A box is x1, y1, x2, y2; its code is relative to a prior."""

import hypothesis.strategies as st
import numpy as np

from autoscan import (
    AutoScanTest,
    OpConfig,
    PrecisionType,
    ProgramConfig,
    TargetType,
    TensorConfig,
    Values,
)

TARGETS = [TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.OpenCL]
PRECISIONS = [PrecisionType.FP32, PrecisionType.FP16]


def boxes(*shape):
    def sample():
        low = np.random.uniform(0, 1, (*shape, 2))
        return np.concatenate([low, low + np.random.uniform(0.2, 1, low.shape)], axis=-1)

    return TensorConfig(data_gen=sample)


def halves(name, first, second):
    return OpConfig("Split", [name], [first, second], {"axis": -1, "num_outputs": 2})


def centre_and_size(name):
    return [
        halves(name, f"{name}_low", f"{name}_high"),
        OpConfig("Sub", [f"{name}_high", f"{name}_low"], [f"{name}_span"]),
        OpConfig("Add", [f"{name}_span", "pixel"], [f"{name}_size"]),
        OpConfig("Mul", [f"{name}_size", "half"], [f"{name}_radius"]),
        OpConfig("Add", [f"{name}_low", f"{name}_radius"], [f"{name}_centre"]),
    ]


def program(draw, ops, target, prior_shape):
    normalized = draw(st.booleans())  # otherwise a box takes in its last pixel
    weights = {
        "half": TensorConfig(data=np.float32(0.5)),
        "pixel": TensorConfig(data=np.float32(0 if normalized else 1)),
    }
    inputs = {"target": target}
    (weights if draw(st.booleans()) else inputs)["prior"] = boxes(*prior_shape)
    if draw(st.booleans()):
        inputs["variance"] = TensorConfig([*prior_shape, 4], values=Values(low=0.1, high=1))
    else:
        weights["variance"] = TensorConfig(data=np.float32([0.1, 0.1, 0.2, 0.2]))
    return ProgramConfig([*centre_and_size("prior"), *ops], weights, inputs, ["out"])


class TestBoxEncode(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(TARGETS, PRECISIONS, thread=[1, 4])

    def test(self):
        self.run_and_statis(max_examples=2)

    def sample_program_configs(self, draw):
        targets, priors = draw(st.integers(1, 9)), draw(st.integers(1, 33))
        ops = [
            *centre_and_size("target"),
            OpConfig("Sub", ["target_centre", "prior_centre"], ["distance"]),
            OpConfig("Div", ["distance", "prior_size"], ["shift"]),
            OpConfig("Div", ["target_size", "prior_size"], ["ratio"]),
            OpConfig("Log", ["ratio"], ["growth"]),
            OpConfig("Concat", ["shift", "growth"], ["code"], {"axis": -1}),
            OpConfig("Div", ["code", "variance"], ["out"]),
        ]
        return program(draw, ops, boxes(targets, 1), [priors])


class TestBoxDecode(AutoScanTest):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.enable_testing_on_place(TARGETS, PRECISIONS, thread=[1, 4])

    def test(self):
        self.run_and_statis(max_examples=2)

    def sample_program_configs(self, draw):
        rows, columns = draw(st.integers(1, 9)), draw(st.integers(1, 33))
        prior_shape = draw(st.sampled_from([[columns], [rows, 1]]))  # Paddle's axis 0 and 1
        ops = [
            OpConfig("Mul", ["target", "variance"], ["code"]),
            halves("code", "shift", "growth"),
            OpConfig("Mul", ["shift", "prior_size"], ["distance"]),
            OpConfig("Add", ["distance", "prior_centre"], ["centre"]),
            OpConfig("Exp", ["growth"], ["ratio"]),
            OpConfig("Mul", ["ratio", "prior_radius"], ["radius"]),
            OpConfig("Sub", ["centre", "radius"], ["low"]),
            OpConfig("Add", ["centre", "radius"], ["end"]),
            OpConfig("Sub", ["end", "pixel"], ["high"]),
            OpConfig("Concat", ["low", "high"], ["out"], {"axis": -1}),
        ]
        codes = TensorConfig([rows, columns, 4], values=Values(low=-3, high=3))
        return program(draw, ops, codes, prior_shape)
