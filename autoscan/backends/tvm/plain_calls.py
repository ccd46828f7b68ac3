"""The short ways to call TVM that a repro.py may take, from the plainest up."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from autoscan.backends.protocol import BuildOptions, PlainCall
from autoscan.backends.tvm.passes import pipeline_for
from autoscan.backends.tvm.running import input_names

_IMPORTER = "from tvm.relax.frontend.onnx import from_onnx"
_IMPORTS = f"import tvm\nfrom tvm import relax\n{_IMPORTER}"
_NUMPY = 'y.numpy() if hasattr(y, "numpy") else np.array(y)'
_NESTED = """
def to_numpy(y):
    return y.numpy() if hasattr(y, "numpy") else y if y is None else [to_numpy(t) for t in y]
"""
_POISON = """
allocate = tvm.get_global_func("vm.builtin.alloc_tensor")
@tvm.register_global_func("vm.builtin.alloc_tensor", override=True)
def allocate_filled(*arguments):  # so that an element which no kernel writes is wrong every time
    tensor = allocate(*arguments)
    return tensor.copyfrom(np.full(tensor.shape, 85).astype(str(tensor.dtype)))
"""


def stock_calls(model: onnx.ModelProto) -> Iterator[PlainCall]:
    where = "in the importer, on any target"
    yield PlainCall(where, _IMPORTER, "mod = from_onnx(model)", None, is_bare=True)
    where, build = "with tvm.compile on the CPU", _build("from_onnx(model)", '"llvm"')
    unwritten = "with tvm.compile on the CPU, which leaves elements unwritten"
    yield PlainCall(where, _IMPORTS, build, _run(model), is_bare=True)
    yield PlainCall(unwritten, _IMPORTS, _POISON.lstrip() + build, _run(model), is_bare=True)


def pipeline_calls(
    model: onnx.ModelProto, options: BuildOptions, target: Mapping[str, Any] | None = None
) -> Iterator[PlainCall]:
    """With our passes but not our schedule. `target` is this machine's, if it is known."""
    pipeline = pipeline_for(options)
    if not all(isinstance(each, str) for each in pipeline.extra):
        return
    everything = (*pipeline.extra, *pipeline.operator, *pipeline.kernel)
    for passes in dict.fromkeys([pipeline.extra, everything]):
        if passes:
            build = _applying(passes) + _build("mod", '"llvm"')
            yield PlainCall("with Relax passes and tvm.compile", _IMPORTS, build, _run(model))
    if target:
        build = _applying(everything) + _build("mod", repr(dict(target)))
        where, needs = "with Relax passes and tvm.compile", f"code for the CPU {target['mcpu']}"
        yield PlainCall(where, _IMPORTS, build, _run(model), needs=needs)


def codegen_call(kind: str) -> PlainCall:
    """To generate a device's code takes no device."""
    build = (
        f"target = tvm.target.Target({kind!r})\n"
        "pipeline = relax.get_default_pipeline(target)\n"
        "executable = tvm.compile(from_onnx(model), target, relax_pipeline=pipeline)"
    )
    return PlainCall(f"with tvm.compile for {kind}, without a device", _IMPORTS, build, None)


def _applying(passes: Sequence[str]) -> str:
    if not all(map(str.isidentifier, passes)):
        steps = "".join(f"    mod = {_expression(name)}(mod)\n" for name in passes)
        imports = "from tvm.s_tir import dlight\n" if "dlight" in steps else ""
        return f'{imports}mod = from_onnx(model)\nwith tvm.target.Target("llvm"):\n{steps}'
    names = "\n".join(textwrap.wrap(f'passes = """{" ".join(passes)}"""', 96))
    return (
        f"{names}\nmod = from_onnx(model)\n"
        'with tvm.target.Target("llvm"):\n'
        "    for name in passes.split():\n"
        '        home = relax.backend if name.startswith("Dispatch") else relax.transform\n'
        "        mod = getattr(home, name)()(mod)\n"
    )


def _expression(name: str) -> str:
    call = name if "(" in name else f"{name}()"
    if name.startswith("dlight."):
        return f"dlight.ApplyDefaultSchedule({call})"
    return f"relax.{'backend' if name.startswith('Dispatch') else 'transform'}.{call}"


def _build(module: str, target: str) -> str:
    return f"vm = relax.VirtualMachine(tvm.compile({module}, {target}).mod, tvm.cpu())"


def _run(model: onnx.ModelProto) -> str:
    arguments = ", ".join(f"tvm.runtime.tensor(inputs[{name!r}])" for name in input_names(model))
    if len(arguments) > 75:
        arguments = f"*(tvm.runtime.tensor(inputs[name]) for name in {input_names(model)})"
    call = f'result = vm["main"]({arguments})\n'
    results = "[result]" if len(model.graph.output) == 1 else "result"
    if all(output.type.HasField("tensor_type") for output in model.graph.output):
        return f"{call}outputs = [{_NUMPY} for y in {results}]"
    return f"{_NESTED.lstrip()}{call}outputs = to_numpy({results})"
