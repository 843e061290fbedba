"""Step 1: reads files, data frames and iterables as a stream of tokens."""
