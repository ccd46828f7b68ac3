"""Which operands and attributes a `launch` or a function takes."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import onnx

from autoscan.errors import UsageError
from autoscan.kernels.launching import Call
from autoscan.programs.custom import attribute_value, find_custom
from autoscan.programs.domains import operator_of
from autoscan.programs.models import opset_in, runtime_inputs
from autoscan.programs.schemas import Schema, custom_schema, schema_of

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Parameters:
    def __init__(
        self,
        title: str,
        function: Callable[..., Any],
        *,
        is_launch: bool = False,
        gets_results: bool = False,
        own: Collection[str] = (),
    ) -> None:
        """A `launch` takes the kernel first, and the results last. `own` are keywords of ours.

        With `gets_results`, the function does not take the results, but what it builds does.
        """
        self._passes_results = is_launch or gets_results
        try:
            signature = inspect.signature(function)
        except ValueError:  # written in C: it gets what the operator cannot do without
            signature = inspect.signature(lambda *operands: None)
            self.is_opaque = True
        else:
            self.is_opaque = False
        every = list(signature.parameters.values())
        every = every[1:] if is_launch and every and every[0].kind in _POSITIONAL else every
        self.title, self.takes_results = f"{title}({', '.join(map(str, every))})", is_launch
        self.own = [name for name in own if name in signature.parameters]
        self._named = {
            each.name: each
            for each in every
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in own
        }
        self._has_rest = any(each.kind is each.VAR_POSITIONAL for each in every)
        self._has_any_keyword = any(each.kind is each.VAR_KEYWORD for each in every)

    def takes(self, attribute: str) -> bool:
        named = self._named.get(attribute)
        return named.kind is not named.POSITIONAL_ONLY if named else self._has_any_keyword

    def arrays(self, attributes: Collection[str]) -> list[inspect.Parameter]:
        """The positional parameters before the first that is named as an attribute."""
        found = []
        for each in self._named.values():
            if each.kind not in _POSITIONAL or (each.name in attributes and self.takes(each.name)):
                break
            found.append(each)
        return found

    def keywords(self, attributes: Collection[str]) -> dict[str, bool]:
        """The other parameters, and whether each must be given."""
        others = list(self._named.values())[len(self.arrays(attributes)) :]
        return {each.name: each.default is each.empty for each in others}

    def takes_count(self, count: int, attributes: Collection[str]) -> bool:
        arrays = self.arrays(attributes)
        required = sum(each.default is each.empty for each in arrays)
        return required <= count and (self._has_rest or count <= len(arrays))

    def call_for(self, model: onnx.ModelProto) -> Call:
        """One node's operands in their order; of several nodes, the inputs and then the weights."""
        graph = model.graph
        if len(graph.node) == 1:
            operands = list(graph.node[0].input)
        else:
            operands = [each.name for each in (*runtime_inputs(model), *graph.initializer)]
        settings: dict[str, Any] = {}
        for node in graph.node:
            given = {each.name: attribute_value(each) for each in node.attribute}
            settings |= _defaults_of(node, model) | given
        results = [output.name for output in graph.output] * self._passes_results
        attributes = {name: v for name, v in settings.items() if v is not None and self.takes(name)}
        needed = {name for name, is_required in self.keywords(settings).items() if is_required}
        count = len(operands + results * self.takes_results)
        if not self.takes_count(count, settings) or needed - attributes.keys():
            has = [_listed("operands", operands), _listed("results", results) * self.takes_results]
            has.append(_listed("attributes", [n for n, v in settings.items() if v is not None]))
            said = "; ".join(filter(None, has))
            raise UsageError(f"{self.title} does not fit a program with {said}.")
        # A function of the shapes names no buffer.
        is_named = self.takes_results == self._passes_results
        names = [each.name for each in self.arrays(settings) if is_named]
        tensors = operands + results
        names = [*names, *tensors[len(names) :]][: len(tensors)]
        return Call(tuple(operands), attributes, tuple(names), self._passes_results)


def defaults_in(schema: Schema) -> dict[str, Any]:
    """Of each attribute; None where the schema gives no value."""
    protos = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: attribute_value(proto) if proto.type else None for name, proto in protos.items()}


def _defaults_of(node: onnx.NodeProto, model: onnx.ModelProto) -> dict[str, Any]:
    for function in model.functions:
        if (function.domain, function.name) == (node.domain, node.op_type):
            return {each.name: attribute_value(each) for each in function.attribute_proto}
    custom = find_custom(node.domain, node.op_type)
    schema = custom_schema(custom) if custom else schema_of(operator_of(node), opset_in(model))
    return defaults_in(schema) if schema else {}


def _listed(what: str, names: Sequence[str]) -> str:
    return f"the {what} {', '.join(name or 'None' for name in names)}" if names else f"no {what}"
