"""Step 5: the tf.data graph that serves the matrices as blocks of rows."""
