"""Variable-length sequences with metadata, in SQLite."""
