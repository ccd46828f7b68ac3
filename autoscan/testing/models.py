"""Reading what a model test's `get_model` and `prepare_input_data` give."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx

from autoscan.errors import UsageError
from autoscan.generate.drawing import draw_random
from autoscan.ops.choices import Draw
from autoscan.programs.config import OpConfig, ProgramConfig, TensorConfig
from autoscan.programs.data import generate
from autoscan.programs.feeding import InputWishes, generated_inputs
from autoscan.programs.instance import seeded_globals
from autoscan.programs.loading import (
    accept,
    inputs_for,
    model_from_bytes,
    open_model,
    tensor_type,
)
from autoscan.programs.models import digest_of, opset_in, runtime_inputs
from autoscan.programs.surgery import fitted_to
from autoscan.programs.testdata import DataSet
from autoscan.programs.weights import all_tensors, is_on_disk
from autoscan.records.checks import Check
from autoscan.runners.models.scan import Model
from autoscan.runners.models.sizes import with_generated_data
from autoscan.values import Feeds

_DRAWS_PER_DATA_SET = 20


def model_of(given: Any, prepare: Callable[..., Any], count: int, seed: int) -> Model:
    """A `prepare` that takes `draw` gives up to `count` distinct data sets, any other one.

    If it gives nothing, the sizes are those that `autoscan check` takes.
    """
    (proto, remarks), random = proto_of(given), Random(seed)
    draws = bool(inspect.signature(prepare).parameters)

    def sample(draw: Draw) -> Feeds | None:
        data_seed = random.getrandbits(32)
        with seeded_globals(data_seed):
            prepared = prepare(draw) if draws else prepare()
            return _feeds(proto, prepared, data_seed) if draws or prepared is not None else None

    data_sets: dict[str, DataSet] = {}
    for _ in range(count * _DRAWS_PER_DATA_SET if draws else 1):
        if len(data_sets) < count and (drawn := draw_random(sample, random)):
            if drawn.value is None:
                return with_generated_data(proto, remarks, [InputWishes()], seed, extra_sizes=True)
            data = DataSet(drawn.value, name=f"data set {len(data_sets)}" * draws)
            data_sets.setdefault(digest_of(onnx.ModelProto(), drawn.value), data)
    if not data_sets:
        raise UsageError("prepare_input_data rejected every draw.")
    remarks += fitted_to(proto, [each.inputs for each in data_sets.values()])
    return Model(proto, list(data_sets.values()), remarks)


def proto_of(given: Any) -> tuple[onnx.ModelProto, list[str]]:
    if isinstance(given, str | os.PathLike):
        return open_model(Path(given))
    if isinstance(given, bytes):
        given = model_from_bytes(given, "What get_model gave")
    if not isinstance(given, onnx.ModelProto):
        raise UsageError(
            f"get_model must give a path, a ModelProto or its bytes, not {type(given).__name__}."
        )
    if any(map(is_on_disk, all_tensors(given))):
        raise UsageError("What get_model gave has external data: give the model's path instead.")
    model = copy.deepcopy(given)
    return model, accept(model, "What get_model gave")


def _feeds(model: onnx.ModelProto, given: Any, seed: int) -> Feeds:
    infos = {info.name: info for info in runtime_inputs(model)}
    if isinstance(given, list | tuple) and len(given) == len(infos):
        given = dict(zip(infos, given, strict=True))
    if not isinstance(given, Mapping | None):
        raise UsageError(f"prepare_input_data must give a dict, or a list for {list(infos)}.")
    arrays, shapes, rng = {}, {}, np.random.default_rng(seed)
    for name, value in (given or {}).items():
        if not isinstance(value, TensorConfig):
            arrays[name] = value
        elif not value.is_generated:
            arrays[name] = value.data_gen() if value.data_gen else value.data
        elif not all(isinstance(size, int) for size in value.shape):
            raise UsageError(f"The shape of {name!r} must hold sizes, not {value.shape}.")
        elif value.values == type(value.values)() or name not in infos:
            shapes[name] = value.shape  # the model knows the range better
        else:
            dtype = tensor_type(infos[name])[0]
            arrays[name] = generate(value.values, tuple(value.shape), dtype, "plain", rng)
    shapes |= {n: a.shape for n, a in arrays.items() if isinstance(a, np.ndarray) and n in infos}
    return inputs_for(model, generated_inputs(model, InputWishes(shapes), seed) | arrays)


def program_of(check: Check) -> ProgramConfig:
    """The checked nodes, as a test's own known issues see them."""
    graph, value_of = check.case.model.graph, onnx.helper.get_attribute_value
    ops = [
        OpConfig(
            n.op_type, n.input[:], n.output[:], {a.name: _text(value_of(a)) for a in n.attribute}
        )
        for n in graph.node
    ]
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in graph.initializer}
    constants, inputs = (
        {
            n: TensorConfig(dtype=a.dtype, data=a)
            for n, a in each.items()
            if isinstance(a, np.ndarray)
        }
        for each in (weights, check.inputs)
    )
    outputs = [output.name for output in graph.output]
    return ProgramConfig(ops, constants, inputs, outputs, opset_in(check.case.model))


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
