"""The tf.data graph from shards to training steps."""
