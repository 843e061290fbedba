"""Step 7: the trained vectors: queries, files, scores and plots. Only `layers` needs Keras."""
