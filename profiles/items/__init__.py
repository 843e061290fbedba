"""Vectors of graph nodes and of the items in baskets."""
