"""Exports a fitted model as an ONNX graph, by running the prediction code on symbolic arrays."""
