"""Apart from the tokenizers, so that looking a word up does not import Numba."""

import unicodedata


def normalize(text: str) -> str:
    """The spelling that the default tokenizer gives a word."""
    return unicodedata.normalize("NFC", text.lower())
