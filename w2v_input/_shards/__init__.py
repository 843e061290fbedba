"""The staged folder: TFRecord shards, a vocabulary and a manifest."""
