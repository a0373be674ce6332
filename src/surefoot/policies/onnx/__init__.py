"""ONNX graphs, ONNX policies and export."""
