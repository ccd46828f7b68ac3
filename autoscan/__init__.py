"""Property-based tests of ONNX programs on every place that they claim to support."""
