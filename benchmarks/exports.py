"""Writes a transformer as ONNX Runtime's tools export it: python benchmarks/exports.py MODEL DIR

The 4-bit quantiser needs the packages onnx_ir and sympy.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

from autoscan.programs.feeding import InputWishes, generated_inputs


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, model: onnx.ModelProto) -> None:
        self._data = (generated_inputs(model, InputWishes(), seed) for seed in (1, 2, 3))

    def get_next(self) -> object:
        return next(self._data, None)


def write_exports(source: Path, folder: Path) -> None:
    model = onnx.load(source)
    # Quantising every operator would put the attention mask's -3e38 on a grid of 256 steps.
    quantization.quantize_static(
        source, folder / "qdq.onnx", Calibration(model), op_types_to_quantize=["MatMul", "Gather"]
    )
    quantization.quantize_static(source, folder / "qdq_all.onnx", Calibration(model))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(source, options)
    fused = optimize_model(str(source), "bert", opt_level=0)
    fused.save_model_to_file(str(folder / "transformer.onnx"))
    four_bits = MatMulNBitsQuantizer(model, block_size=32)
    four_bits.process()
    onnx.save(four_bits.model.model, folder / "nbits.onnx")


if __name__ == "__main__":
    write_exports(Path(sys.argv[1]), Path(sys.argv[2]))
