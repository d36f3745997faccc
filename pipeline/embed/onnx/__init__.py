"""The CPU runtime: a model exported to ONNX, optimised and quantised."""
