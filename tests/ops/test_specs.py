"""Holds every spec against onnx.defs."""

import ast
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest

from autoscan.generate.drawing import draw_random
from autoscan.generate.features import features_in_schema, features_of, labels
from autoscan.ops import DoesNotFit, GraphBuilder, all_specs, further_specs
from autoscan.ops.node import ORDINARY_DTYPES
from autoscan.programs.instance import Instance
from autoscan.programs.models import names_read_by
from autoscan.programs.nodes import operand_names, required_schema

OP_TESTS = Path(__file__).parents[2] / "op_tests"
MIN_DRAWS, MAX_DRAWS = 40, 2500
SPECS = {**all_specs(), **further_specs()}


def instances(spec):
    random = Random(0)
    for index in range(MAX_DRAWS):
        precision = spec.precisions[index % len(spec.precisions)]
        drawn = draw_random(lambda draw, p=precision: spec.draw_program(draw, p), random)
        assert drawn, "a spec must build valid nodes without filtering"
        yield Instance(drawn.value, precision, index)


def wanted_types(spec):
    """Strings, complex numbers and the types under 16 bits are no place's precision."""
    return {
        f"{spec.op}: {formal.type_variable} is {dtype}"
        for schema in spec.schemas.values()
        for formal in (*schema.inputs, *schema.outputs)
        for dtype in formal.dtypes
        if dtype in ORDINARY_DTYPES and "(" not in formal.type_variable
    }


def element_type(proto):
    while proto.WhichOneof("value") in ("sequence_type", "optional_type"):
        proto = getattr(proto, proto.WhichOneof("value")).elem_type
    return proto.tensor_type.elem_type


def generated_types(op, instance, model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    codes = {i.name: element_type(i.type) for i in (*graph.input, *graph.value_info, *graph.output)}
    codes |= {weight.name: weight.data_type for weight in graph.initializer}
    for node in (node for node in instance.program.ops if node.type == op):
        schema = required_schema(op, instance.opset)
        for formals, given in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
            for position, name in enumerate(operand_names(given, formals, op)):
                if codes.get(name):
                    variable = formals[min(position, len(formals) - 1)].type_variable
                    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(codes[name]))
                    yield f"{op}: {variable} is {dtype}"


@pytest.mark.parametrize("op", sorted(op for op, spec in SPECS.items() if not spec.use))
def test_a_spec_generates_all_that_the_schema_has(op):
    spec = SPECS[op]
    wanted = wanted_types(spec).union(*map(labels, map(features_in_schema, spec.schemas.values())))
    excused = {f"{op}: {feature}" for feature in spec.omits}
    assert excused <= wanted, "omits names something that the schema does not ask for"
    missing = wanted - excused
    for count, instance in enumerate(instances(spec), 1):
        model = instance.model()  # raises unless ONNX accepts it
        missing -= labels(features_of(instance))
        if any(" is " in feature for feature in missing):
            missing -= set(generated_types(op, instance, model))
        if not missing and count >= MIN_DRAWS:
            break
    assert sorted(missing) == []


@pytest.mark.parametrize("op", sorted(SPECS))
def test_a_spec_starts_from_a_given_tensor_or_says_that_it_cannot(op):
    spec = SPECS[op]

    def extend(draw):
        graph = GraphBuilder(draw, spec.precisions[0], graph_opset)
        first = graph.input(graph.draw.shape(graph.draw.integer(0, 4)), name="first")
        try:
            return graph.program(spec.apply(graph, first))
        except DoesNotFit:
            return None

    random = Random(0)
    graph_opset = next(iter(spec.schemas))
    for seed in range(12):
        if program := draw_random(extend, random).value:
            model = Instance(program, spec.precisions[0], seed).model()
            assert any("first" in names_read_by(node) for node in model.graph.node)


def test_every_spec_has_an_op_test():
    tested = {
        node.value.value
        for file in OP_TESTS.glob("test_*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "operator"
    }
    assert sorted(set(SPECS) - tested) == []
