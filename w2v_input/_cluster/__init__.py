"""Coordinates the workers of a `tf.distribute` strategy."""
