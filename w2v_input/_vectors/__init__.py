"""Trained vectors: queries, files, subwords, documents and recommendations."""
