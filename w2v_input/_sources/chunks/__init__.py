"""The `ChunkedFiles` source: samples from large files, shuffled through a buffer."""
