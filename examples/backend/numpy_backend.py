"""A plug-in backend that runs graphs of a few operators with numpy."""

import numpy as np
from onnx import numpy_helper

from autoscan.backends.protocol import Backend, Run, Unsupported

OPERATORS = {"Add": np.add, "Mul": np.multiply, "Relu": lambda x: np.maximum(x, 0)}


class Interpreter:
    def __init__(self, graph):
        self.graph = graph
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}

    def run(self, inputs, threads):
        values = self.constants | inputs
        for node in self.graph.node:
            operands = [values[name] for name in node.input]
            values[node.output[0]] = np.asarray(OPERATORS[node.op_type](*operands))
        return Run([values[output.name] for output in self.graph.output])


class NumpyBackend(Backend):
    def version(self):
        return np.__version__

    def compile(self, model, place, options):
        for node in model.graph.node:
            if node.op_type not in OPERATORS:
                raise Unsupported(f"there is no {node.op_type}")
        return Interpreter(model.graph)
