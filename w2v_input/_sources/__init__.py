"""Batches from data that does not fit in memory. Only `for_keras` imports TensorFlow."""
