"""Word ids in, the positive and the negative matrix out."""
