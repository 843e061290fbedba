"""Benchmarks of `TwoTowers`."""
