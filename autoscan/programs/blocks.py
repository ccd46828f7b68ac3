"""The blocks of a user's model, such as an attention with its norm, which fusions take whole."""

import itertools
from collections.abc import Iterator

import onnx

from autoscan.programs.dataflow import Dataflow
from autoscan.programs.models import runtime_inputs

# An attention as exporters write it has up to about so many nodes, with its arithmetic on sizes.
# A tensor that is needed for longer, such as a mask or a table of angles, serves many layers.
_MOST_NODES = 160
_FEWEST_NODES = 8  # a shorter block is a segment anyway
_CONTEXT = 10  # nodes before and after it: room for a norm that is written out
_SIDE_NODES = 40  # that prepare a mask or a weight for it


def blocks_of(flow: Dataflow) -> Iterator[tuple[int, ...]]:
    """Runs of nodes between two points at which a single activation carries the model."""
    order = [p for p in flow.order if not flow.constants.issuperset(flow.writes[p])]
    cuts, trunk = _bottlenecks(flow, order)
    for start, stop in itertools.pairwise(cuts):
        if _FEWEST_NODES <= stop - start <= _MOST_NODES:
            first = min(cut for cut in cuts if cut >= start - _CONTEXT)
            last = max(cut for cut in cuts if cut <= stop + _CONTEXT)
            nodes = set(order[first:last])
            for name in flow.boundary(nodes)[0]:
                side = flow.sources_of([name], reads=flow.reads.__getitem__)
                nodes |= side if name not in trunk and len(side) <= _SIDE_NODES else set()
            yield tuple(sorted(p for p in nodes if flow.nodes[p].op_type != "Constant"))


def _bottlenecks(flow: Dataflow, order: list[int]) -> tuple[list[int], set[str]]:
    """Indices into `order`, and the tensors that cross there."""
    last_read = {name: index for index, p in enumerate(order) for name in flow.reads[p]}
    # Those that follow from a weight, and not from the inputs alone as a mask does.
    weighted = {name for name, weight in flow.weights.items() if weight.dims[1:]}
    for position in flow.order:
        if not weighted.isdisjoint(flow.values_read(position)):
            weighted.update(flow.writes[position])
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    data = [i.name for i in runtime_inputs(flow.model) if i.type.tensor_type.elem_type in floats]
    cuts, trunk, live = [0], set[str](), set(data[:1])
    for index, position in enumerate(order):
        is_deep = not live.isdisjoint(flow.values_read(position))
        for name in flow.writes[position]:
            if (is_deep or name in weighted) and last_read.get(name, 0) - index <= _MOST_NODES:
                live.add(name)
        live = {name for name in live if last_read.get(name, 0) > index}
        if len(live) <= 1:
            cuts.append(index + 1)
            trunk |= live
    return cuts, trunk
