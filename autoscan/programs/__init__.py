"""Programs: how a test describes one, its data, and its form as an ONNX model."""
