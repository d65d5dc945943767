"""Batch-invariant int8 inference on a CPU with ONNX Runtime and numba, without torch."""
