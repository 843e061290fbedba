"""The three on-disk sources: look-ups, chunked files and the sequence store."""
