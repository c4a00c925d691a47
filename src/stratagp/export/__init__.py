"""A fitted model as an ONNX graph, which is recorded by running the code that predicts on symbols."""
