"""The names in the folder that `train` writes."""

VECTORS, MODEL, STAGED = "vectors.bin", "model.keras", "staged"
