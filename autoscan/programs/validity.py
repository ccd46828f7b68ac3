"""Whether a rewritten model is valid, and can take its original's place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from autoscan.programs.models import lacks_rank, runtime_inputs
from autoscan.values import Feeds, Value

_REJECTIONS = (
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError),
    *(RuntimeError, ValueError),  # what their C++ exceptions may become
)


def why_invalid(model: onnx.ModelProto) -> str | None:
    """ONNX's full check, but for an output's rank, which inference does not always find."""
    ranked = onnx.ModelProto()
    ranked.CopyFrom(model)
    for tensor in (output.type.tensor_type for output in filter(lacks_rank, ranked.graph.output)):
        tensor.shape.SetInParent()
        tensor.elem_type = tensor.elem_type or onnx.TensorProto.FLOAT
    try:
        onnx.checker.check_model(ranked)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except _REJECTIONS as error:
        return " ".join(str(error).split())
    return None


def lost_inputs(original: onnx.ModelProto, rewritten: onnx.ModelProto) -> list[str]:
    """If it has no new one, for which they may have been renamed."""
    before, after = ([info.name for info in runtime_inputs(m)] for m in (original, rewritten))
    return [name for name in before if name not in after] if set(after) < set(before) else []


def interface_changes(original: onnx.ModelProto, rewritten: onnx.ModelProto) -> Iterator[str]:
    """But for lost inputs, and for sizes that have become known."""
    lost = lost_inputs(original, rewritten)
    kept = [info for info in runtime_inputs(original) if info.name not in lost]
    sides = (
        ("input", kept, runtime_inputs(rewritten)),
        ("output", original.graph.output, rewritten.graph.output),
    )
    for side, before, after in sides:
        old_names, new_names = ([info.name for info in infos] for infos in (before, after))
        if old_names != new_names:
            yield f"The rewritten model has other {side}s: {new_names}, not {old_names}."
            continue
        for old, new in zip(before, after, strict=True):
            if what := _change(old.type, new.type, is_input=side == "input"):
                yield _changed(what, side, old, new)


def narrowed_inputs(
    original: onnx.ModelProto, rewritten: onnx.ModelProto, inputs: Feeds
) -> Iterator[tuple[str, Feeds]]:
    """Each open size that has become fixed, with inputs that only the original may take."""
    after = {info.name: info for info in runtime_inputs(rewritten)}
    # Axes that have one name have one size.
    axes: dict[object, list[tuple[str, int]]] = defaultdict(list)
    fixed: dict[object, tuple[str, int]] = {}
    for old in runtime_inputs(original):
        sizes = _sizes(after.get(old.name, old).type) or ()
        for axis, (dim, size) in enumerate(
            zip(old.type.tensor_type.shape.dim, sizes, strict=False)
        ):
            axes[key := dim.dim_param or (old.name, axis)].append((old.name, axis))
            if size is not None and not dim.HasField("dim_value"):
                fixed[key] = _changed("shape", "input", old, after[old.name]), size
    for key, (message, size) in fixed.items():
        for changing in (axes[key], [each for other in fixed for each in axes[other]]):
            for other in sorted({1, size + 1, 2 * size} - {size}):
                yield message, _resized(inputs, changing, other)


def _resized(inputs: Feeds, axes: Sequence[tuple[str, int]], size: int) -> Feeds:
    resized = dict(inputs)
    for name, axis in axes:
        array = np.asarray(resized[name])
        resized[name] = np.resize(array, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
    return resized


def _changed(what: str, side: str, old: onnx.ValueInfoProto, new: onnx.ValueInfoProto) -> str:
    return (
        f"The rewritten model changes the {what} of its {side} {old.name!r}: "
        f"'{_shown(old.type)}' became '{_shown(new.type)}'."
    )


def _change(old: onnx.TypeProto, new: onnx.TypeProto, *, is_input: bool) -> str | None:
    kind = old.WhichOneof("value")
    if kind is None:
        return None
    if kind != new.WhichOneof("value"):
        return "type"
    if kind in ("sequence_type", "optional_type"):
        inner = (getattr(each, kind).elem_type for each in (old, new))
        return _change(*inner, is_input=is_input)
    if old.tensor_type.elem_type not in (0, new.tensor_type.elem_type):
        return "type"
    before, after = _sizes(old), _sizes(new)
    if before is None or after is None:
        return "shape" if is_input and after is not None else None
    if len(before) != len(after):
        return "shape"
    pairs = zip(before, after, strict=True)
    return None if all(a is None or b in (a, None) for a, b in pairs) else "shape"


def _shown(proto: onnx.TypeProto) -> str:
    if (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_shown(getattr(proto, kind).elem_type)})"
    name = onnx.TensorProto.DataType.Name(proto.tensor_type.elem_type).lower()
    sizes = _sizes(proto)
    return name if sizes is None else name + str(sizes).replace("None", "?")


def _sizes(proto: onnx.TypeProto) -> list[int | None] | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    return [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims]


def wrong_declaration(model: onnx.ModelProto, outputs: Sequence[Value]) -> str | None:
    """An output whose declared shape is not the one that it has. Runtimes go by the former."""
    for info, value in zip(model.graph.output, outputs, strict=False):
        sizes = _sizes(info.type)
        if sizes is not None and isinstance(value, np.ndarray):
            pairs = zip(sizes, value.shape, strict=False)
            if len(sizes) != value.ndim or any(a not in (None, b) for a, b in pairs):
                declared = _shown(info.type)
                return f"{info.name!r} is declared as '{declared}', and is {list(value.shape)}"
    return None
