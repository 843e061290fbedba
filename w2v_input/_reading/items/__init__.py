"""Corpora of names in place of prose: baskets, and graphs."""
