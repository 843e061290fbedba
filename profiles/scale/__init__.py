"""Long runs, large corpora, large tables and several workers."""
