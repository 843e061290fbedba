"""Step 1: files, tables, events and graphs become tokens, and then word ids."""
