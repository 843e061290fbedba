"""Compares inputs and models in the TensorBoard profiler."""
