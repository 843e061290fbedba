"""Examples whose inputs are drawn from a list, and looked up in a table on disk."""
