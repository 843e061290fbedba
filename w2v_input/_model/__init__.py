"""Step 6: the Keras model, with its TensorFlow step, its callbacks and its files."""
