"""Trained vectors: queries and files, with no TensorFlow."""
