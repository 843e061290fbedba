"""`stage`, `seal` and `write_shards`. `stage` runs steps 1 to 4, from a corpus to shards."""
