"""Computes one node in float64, by our correction or else by `onnx.reference`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from autoscan.oracle.corrections import registry
from autoscan.oracle.errors import OverLimit, ReferenceFailure, failure_of
from autoscan.oracle.inference import tensor_type
from autoscan.programs.custom import attribute_value, find_custom
from autoscan.values import Value

_SMALL_NODE = 1024  # bytes; a larger one holds data, which no cache should keep


@functools.cache
def _schema(op_type: str, opset: int, domain: str) -> tuple[Any, dict[str, Any]]:
    """An operator's schema, or None, and the defaults of its attributes."""
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None, {}
    defaults = {name: formal.default_value for name, formal in schema.attributes.items()}
    return schema, {name: attribute_value(value) for name, value in defaults.items() if value.type}


def _as_value(result: Any) -> Value:
    if result is None:
        return None
    return [np.asarray(x) for x in result] if isinstance(result, list) else np.asarray(result)


class Kernel:
    def __init__(self, node: onnx.NodeProto, opsets: dict[str, int]) -> None:
        domain = "" if node.domain == "ai.onnx" else node.domain
        self.node = node
        self.opsets = opsets
        self.opset = opsets.get(domain, 1)
        self.op_type = f"{domain}.{node.op_type}" if domain else node.op_type
        self.schema, defaults = _schema(node.op_type, self.opset, domain)
        self.attributes = defaults | {
            proto.name: attribute_value(proto) for proto in node.attribute
        }
        self.corrections = registry.correction.find(self.op_type, self.opset)
        self.open_masks = registry.left_open.find(self.op_type, self.opset)
        self.other_readings = registry.other_readings.find(self.op_type, self.opset)
        self.undefined = registry.undefined.find(self.op_type, self.opset)
        self.faults = registry.reference_fault.find(self.op_type, self.opset)
        self.open_sizes = registry.open_size.find(self.op_type, self.opset)
        self.conventions = registry.convention.find(self.op_type, self.opset)
        self.custom = find_custom(domain, node.op_type)
        self._count = len(node.output)
        self._stock: Any = None

    def run(self, args: Sequence[Value], named: dict[str, Any]) -> tuple[list[Value], bool]:
        """The outputs, and whether a correction gave them."""
        count = self._count
        if self.custom:
            return list(self.custom.results(args, self.attributes, count)), True
        for entry in self.corrections:
            result = entry(args, named)
            if result is not NotImplemented:
                results = result if isinstance(result, tuple) else (result,)
                return [_as_value(item) for item in results[:count]], True
        return self._run_stock(args), False

    def stock_refuses(self, args: Sequence[Value]) -> bool:
        """Whether `onnx.reference` has the operator, and fails on these operands."""
        try:
            self._run_stock(args)
        except OverLimit:
            raise
        except ReferenceFailure:
            return self._stock is not None
        return False

    def _run_stock(self, args: Sequence[Value]) -> list[Value]:
        # Some of onnx.reference's operators change the sequence that they are given.
        copies = [list(arg) if isinstance(arg, list) else arg for arg in args]
        try:
            self._stock = self._stock or self._load_stock(args)
            results = self._stock.run(*copies)
        except (OverLimit, MemoryError):
            raise
        except Exception as error:
            raise failure_of(self.op_type, error) from error
        return [_as_value(item) for item in results[: self._count]]

    def _load_stock(self, args: Sequence[Value]) -> Any:
        kinds = tuple((a.dtype, a.ndim) if isinstance(a, np.ndarray) else None for a in args)
        node = self.node.SerializeToString()
        load = _shared_stock if len(node) < _SMALL_NODE else _stock
        return load(node, tuple(self.opsets.items()), kinds)


def _stock(serialised: bytes, opsets: tuple[tuple[str, int], ...], kinds: tuple[Any, ...]) -> Any:
    from onnx.reference import ReferenceEvaluator  # slow to import, and not always needed

    graph = onnx.GraphProto(name="node")
    (node := graph.node.add()).ParseFromString(serialised)
    if node.domain == "ai.onnx":
        node.domain = ""
    for name, kind in zip(node.input, kinds, strict=True):
        if kind:
            graph.input.add(name=name, type=tensor_type(kind[0], [None] * kind[1]))
    return ReferenceEvaluator(graph, opsets=dict(opsets)).rt_nodes_[0]


_shared_stock = functools.lru_cache(1024)(_stock)  # drawn programs repeat their nodes
