"""Symbolic tensors, in which ops write their translations to ONNX. Nothing here needs the `onnx` package."""
