"""What the commands that read vectors share."""

from dataclasses import fields
from typing import Any

from .._reading.spelling import normalize
from .._vectors.options import Loading
from .._vectors.spelling import underscored
from .._vectors.vectors import Vectors


def open_vectors(path: str, options: dict[str, Any]) -> Vectors:
    """Takes its own out of `options`."""
    names = {field.name for field in fields(Loading)} & options.keys()
    return Vectors.load(path, mmap=True, **{name: options.pop(name) for name in names})


def known_spelling(word: str, vectors: Vectors) -> str:
    """As it was typed, or else as tokenizing or saving would have changed it."""
    spellings = word, underscored(word), normalize(word), underscored(normalize(word))
    return next(filter(vectors.__contains__, spellings), word)
