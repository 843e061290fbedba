"""Step 2: word ids become the two matrices, which are stored as shards."""
