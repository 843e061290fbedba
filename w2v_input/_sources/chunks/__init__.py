"""Samples from large files, shuffled through a buffer."""
