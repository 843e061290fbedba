"""Numbers that the model shares with `train`'s options, which load without TensorFlow."""

DEFAULT_VECTOR_SIZE = 100
MAX_VECTOR_SIZE = 4096  # The kernel is unrolled over a vector, and takes ever longer to compile.
USUAL_ROWS = 272  # Of the positive matrix.
TEXT_LEARNING_RATE = 0.12  # For one epoch of the usual rows.
TEXT_ROWS_PER_STEP = 6  # Two positive rows and four negative ones.
