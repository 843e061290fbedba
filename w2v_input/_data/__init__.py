"""Step 3: the tf.data graph that serves the matrices."""
