"""Write the signatures of ONNX Runtime's own operators, for those that have a reference.

The engine never imports ONNX Runtime, so it reads them from this file. Run it after an upgrade:

    python scripts/list_contrib_schemas.py > autoscan/programs/contrib_schemas.toml
"""

import json
from typing import Any

import numpy as np
import onnx

from autoscan.backends.ort_session import onnxruntime  # with its telemetry off
from autoscan.oracle.contrib import has_body

_MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}


def attribute(raw: Any) -> str:
    fields = [f'type = "{raw.type.name}"', *["required = true"] * raw.required]
    if (default := onnx.AttributeProto.FromString(raw._default_value)).type:
        value = onnx.helper.get_attribute_value(default)
        text = json.dumps(value.decode()) if isinstance(value, bytes) else value
        fields.append(f"default = {np.float32(value) if isinstance(value, float) else text!s}")
    return f"{{ {', '.join(fields)} }}"


def main() -> None:
    print(f"# From ONNX Runtime {onnxruntime.__version__}, by scripts/list_contrib_schemas.py.")
    print("# An operand is NAME: TYPE, with ? if it is optional and * if it is variadic.")
    schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    for raw in sorted(schemas, key=lambda raw: (raw.domain, raw.name)):
        node = onnx.NodeProto(op_type=raw.name, domain=raw.domain)
        if not has_body(node, {"": onnx.defs.onnx_opset_version()}):
            continue
        print(f'\n["{f"{raw.domain}.{raw.name}".lstrip(".")}"]')
        for side in ("inputs", "outputs"):
            formals = [f"{f.name}{_MARKS[f.option.name]}: {f.typeStr}" for f in getattr(raw, side)]
            print(f"{side} = {json.dumps(formals)}")
        for each in raw.type_constraints:
            print(f"types.{each.type_param_str} = {json.dumps(each.allowed_type_strs)}")
        for name, each in sorted(raw.attributes.items()):
            print(f"attributes.{name} = {attribute(each)}")


if __name__ == "__main__":
    main()
