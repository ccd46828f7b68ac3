"""Compiling and running a model with IREE. A failure's repro.py holds a copy of this module."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx


class CompileError(Exception):
    pass


def compile_model(model: onnx.ModelProto, flags: Sequence[str]) -> bytes:
    """What iree-import-onnx and iree-compile do, without starting either."""
    from iree.compiler import api, ir
    from iree.compiler.extras import onnx_importer

    session, errors = api.Session(), []
    session.set_flags("--iree-input-type=onnx", *flags)
    session.context.enable_multithreading(False)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    model.graph.name = "main"
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=session.context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()

    def note(diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            errors.append(diagnostic.message[:2000])
        return True

    source = api.Source.wrap_buffer(session, module.get_asm().encode())
    with session.context.attach_diagnostic_handler(note), session.invocation() as invocation:
        if not (invocation.parse_source(source) and invocation.execute()):
            raise CompileError("\n".join(errors))
        with api.Output.open_membuffer() as output:
            invocation.output_vm_bytecode(output)
            return bytes(output.map_memory())


@functools.cache
def open_device(threads: int) -> Any:
    """A process can have only one thread count."""
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    return runtime.Config("local-task")


def load_program(program: bytes, threads: int) -> Any:
    from iree import runtime

    config = open_device(threads)
    module = runtime.VmModule.copy_buffer(config.vm_instance, program)
    return runtime.load_vm_module(module, config).main


def run_program(main: Any, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> list[Any]:
    weights = {weight.name for weight in model.graph.initializer}
    results = main(*(inputs[i.name] for i in model.graph.input if i.name not in weights))
    outputs = [np.array(y.to_host()) for y in (results if type(results) is tuple else [results])]
    for index, info in enumerate(model.graph.output[: len(outputs)]):
        # Its integers have no sign.
        kind = (
            info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
        )
        declared = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
        if declared.kind == "u" and outputs[index].dtype == declared.name[1:]:
            outputs[index] = outputs[index].view(declared)
    return outputs
