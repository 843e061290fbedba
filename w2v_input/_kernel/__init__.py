"""The training step on a CPU, in NumPy and Numba. It does not import TensorFlow."""
