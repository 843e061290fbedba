"""The speed of training on text, and the quality of its vectors."""
