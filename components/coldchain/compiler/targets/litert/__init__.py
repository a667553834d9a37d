"""LiteRT: written by TensorFlow's converter with builtin ops only, and run in `ai-edge-litert`."""
