"""Reads the terms of a query: words, integer ids and vectors, with or without weights."""

import difflib
import math
from collections.abc import Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._reading.decoding import normalize
from .._util.errors import UnknownKeyError, check_number
from .._util.printable import printable

Key = str | int
Query = Key | NDArray | Iterable[Key | NDArray | tuple[Key | NDArray, float]]


def as_word(key: Any) -> Any:
    return str(key) if isinstance(key, Integral) and not isinstance(key, bool) else key


def checked_word(key: Any) -> str:
    if not isinstance(word := as_word(key), str):
        raise UnknownKeyError(f"a word must be a string or an integer id, got {key!r:.60}")
    return word


def as_terms(query: Any, vector_size: int | None) -> list[Any]:
    """An array of integers is ids, unless it has `vector_size` of them."""
    if isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "iuf":
        are_ids = query.dtype.kind != "f" and len(query) != vector_size
        return query.tolist() if are_ids else [query]
    if isinstance(query, str) or not isinstance(query, Iterable):
        return [] if query is None else [query]
    return list(query)


def as_weighted(query: Query | None, weight: float, vector_size: int) -> list[tuple[Any, float]]:
    """Returns each term with its own weight, or else with this one."""
    return [
        (term[0], check_number("a term's weight", term[1], -math.inf, math.inf))
        if isinstance(term, tuple | list) and len(term) == 2
        else (term, weight)
        for term in as_terms(query, vector_size)
    ]


def unknown_word(word: str, known: list[str]) -> UnknownKeyError:
    hint = partial(close_spellings, word, known)
    return UnknownKeyError(f"{word!r:.60} is not in the vocabulary", hint)


def close_spellings(word: str, words: list[str]) -> str:
    # In lower case, and backwards so that the most frequent spelling stands for the others.
    spellings = {each.lower(): each for each in reversed(words)}
    close = difflib.get_close_matches(word.lower(), spellings, cutoff=0.75)
    listed = ", ".join(printable(spellings[each]) for each in close)
    return f"; close spellings: {listed}" if close else ""


def with_lower_case(ids: dict[str, int]) -> dict[str, int]:
    """Lets a tokenizer that lower-cases find "Paris" too, or "PARIS" if that comes first."""
    cased = (word for word in reversed(ids) if not word.islower())
    lowered = {lower: ids[word] for word in cased if (lower := normalize(word)) not in ids}
    return ids | lowered if lowered else ids
