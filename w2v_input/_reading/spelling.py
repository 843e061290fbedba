"""Normalizes words. Separate from the tokenizers, so that a look-up does not import Numba."""

import unicodedata


def normalize(text: str) -> str:
    """Returns text in lower case and NFC, as the default tokenizer spells it."""
    return unicodedata.normalize("NFC", text.lower())
