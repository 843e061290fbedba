"""What the workers of a `tf.distribute` strategy do together."""
