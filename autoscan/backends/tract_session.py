"""Running a model on tract. A failure's repro.py holds a copy of this module."""

import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

_INT64 = 0x28  # tract.DatumType.I64


def compile_model(model: onnx.ModelProto) -> Any:
    import tract

    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:  # it loads from a path only
        file.write(model.SerializeToString())
        file.flush()
        return tract.onnx().load(file.name).into_model().into_runnable()


def run_model(runnable: Any, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> list[Any]:
    weights = {weight.name for weight in model.graph.initializer}
    arrays = [np.asarray(inputs[i.name]) for i in model.graph.input if i.name not in weights]
    outputs = []
    for index, tensor in enumerate(runnable.run(arrays)):
        # It computes shapes, and casts to int64, in a symbolic type that numpy lacks.
        is_symbolic = "tdim" in str(runnable.output_fact(index)).split(",")
        outputs.append((tensor.convert_to(_INT64) if is_symbolic else tensor).to_numpy())
    return outputs
