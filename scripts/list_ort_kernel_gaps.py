"""Write the gaps that follow from ONNX Runtime's kernel registry.

Run it after an upgrade, and read the difference: a line that grows is lost coverage.

    python scripts/list_ort_kernel_gaps.py > autoscan/known/recorded/ort-kernels.toml
"""

import json
import textwrap
from collections import defaultdict
from typing import Any

import onnx

from autoscan.backends.ort_session import onnxruntime  # with its telemetry off
from autoscan.ops.registry import OLDEST_OPSET
from autoscan.programs.schemas import Schema, operator_names, schema_of, versions_of


def dtype_name(text: str) -> str:
    code = onnx.TensorProto.DataType.Value(text.rstrip(")").rpartition("(")[2].upper())
    return str(onnx.helper.tensor_dtype_to_np_dtype(code).name)


def condition(schema: Schema, kernels: list[Any]) -> str:
    """When this version of the operator has no kernel."""
    if not kernels:
        raw = onnx.defs.get_schema(schema.op, schema.version)
        is_expanded = raw.has_function or raw.has_context_dependent_function  # type: ignore[attr-defined]
        return "dtype != 'float32'" if is_expanded else "True"
    clauses = {}
    for formal in (*schema.inputs, *schema.outputs):
        listed = [kernel.type_constraints.get(formal.type_variable) for kernel in kernels]
        if not all(listed) or formal.type_variable in clauses:
            continue
        have = {dtype_name(text) for types in listed for text in types if "map(" not in text}
        have |= {"float16"} if "float32" in have else set()  # through inserted Casts
        if lacking := {dtype.name for dtype in formal.dtypes} - have:
            is_first = schema.inputs and formal is schema.inputs[0]
            subject = "dtype" if is_first else f"{formal.name} and {formal.name}.dtype"
            if formal.name == "outputs":  # in a `when`, this name is the list of them all
                subject = "outputs[0].dtype"
            shorter = (
                f"in {sorted(lacking)}" if len(lacking) <= len(have) else f"not in {sorted(have)}"
            )
            clauses[formal.type_variable] = f"{subject} {shorter}"
    return " or ".join(clauses.values())


def conditions(op: str, kernels: list[Any]) -> str:
    versions = defaultdict(list)
    for opset in sorted({max(version, OLDEST_OPSET) for version in versions_of(op)}):
        if schema := schema_of(op, opset):
            fitting = [
                k for k in kernels if k.version_range[0] <= schema.version <= k.version_range[1]
            ]
            # A kernel with an open range serves only the version that it was written for.
            fitting = [
                k
                for k in fitting
                if k.version_range[1] < 999 or k.version_range[0] == schema.version
            ]
            versions[condition(schema, fitting)].append(schema.version)
    if len(versions) == 1:
        return next(iter(versions))
    return "\nor ".join(
        f"version in {group}" + ("" if text == "True" else f" and ({text})")
        for text, group in versions.items()
        if text
    )


def main() -> None:
    kernels = defaultdict(list)
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.domain == "" and kernel.provider == "CPUExecutionProvider":
            kernels[kernel.op_name].append(kernel)
    ops_by_condition = defaultdict(list)
    for op in operator_names():
        if text := conditions(op, kernels[op]):
            ops_by_condition[text].append(op)
    print(
        f"# From the kernel registry of ONNX Runtime {onnxruntime.__version__},\n"
        "# by scripts/list_ort_kernel_gaps.py."
    )
    print("format = 1")
    for text, ops in ops_by_condition.items():
        print(
            '\n[[gap]]\ntitle = "No CPU kernel for this version or type"\nbackend = "onnxruntime"'
        )
        print(textwrap.fill(f"ops = {json.dumps(ops)}", 100, subsequent_indent="    "))
        print('message = "NOT_IMPLEMENTED"')
        print(f'when = """\n{text}"""' if "\n" in text else f'when = "{text}"')


if __name__ == "__main__":
    main()
