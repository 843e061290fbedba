"""Trains a user's own Keras layers on the shards: `TwoTowers`, and its loss alone."""
