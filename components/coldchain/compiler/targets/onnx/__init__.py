"""ONNX: written through tf2onnx, and run in ONNX Runtime."""
