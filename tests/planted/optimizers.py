"""ONNX-to-ONNX rewrites, each with one planted fault."""

import onnx


def unchanged(model):
    return model


def drop_attributes(model):
    for node in model.graph.node:
        del node.attribute[:]
    return model


def replace_with(model, graph):
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "my.ops" : 1]>'
    return onnx.parser.parse_model(header + graph)


def swap_in(model):
    """The program's doc string is the graph that it becomes."""
    if model.doc_string == "raise":
        raise RuntimeError("a pass failed") from KeyError("the planted cause")
    return replace_with(model, model.doc_string) if model.doc_string else None
