"""Step 4: the stored format of the matrices: TFRecord shards, a vocabulary and a manifest."""
