"""The Keras model and its two implementations of the frozen-context step."""
