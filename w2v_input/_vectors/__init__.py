"""Trained vectors: queries, files, scores and pictures. Only `layers` imports TensorFlow."""
