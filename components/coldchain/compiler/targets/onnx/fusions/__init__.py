"""Passes that find a layer in the arithmetic that spells it out, and write it as ONNX Runtime computes it fastest."""
