"""Wrong shapes and types of results, as far as they show before anything is compiled."""

import onnx
import tvm
from tvm import relax, tirx


def require_declared(mod: tvm.IRModule, model: onnx.ModelProto) -> None:
    """A hint only: what the model declares may be wrong too, so a check must follow."""
    result, outputs = mod["main"].body.body.ty, model.graph.output
    is_tuple = len(outputs) > 1 and isinstance(result, tvm.ir.TupleType)
    for output, found in zip(outputs, result.fields if is_tuple else [result], strict=False):
        declared = output.type.tensor_type
        if isinstance(found, tvm.ir.PrimType) and declared.shape.dim:
            raise RuntimeError("The imported result has another shape: it is a scalar")
        if not declared.elem_type or not isinstance(found, relax.TensorType):
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if found.dtype is not None and str(found.dtype) != dtype.name:
            raise RuntimeError(f"The imported result has another type: {found.dtype}, not {dtype}")
        if declared.HasField("shape") and isinstance(found.shape, relax.ShapeExpr):
            dims, extents = declared.shape.dim, found.shape.values
            if len(dims) != len(extents) or any(
                dim.HasField("dim_value")
                and isinstance(n, tirx.IntImm)
                and dim.dim_value != n.value
                for dim, n in zip(dims, extents, strict=True)
            ):
                raise RuntimeError(f"The imported result has another shape: {list(extents)}")
