"""Reads a corpus of Python objects: texts, token lists, baskets or edges."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._util.errors import InputError
from .._util.progress import progress_bar
from .fields import as_chunks, checked_text
from .items.baskets import as_sentences
from .items.edges import checked_edges
from .items.walks import random_walks
from .options import ReadingOptions
from .tokenizers import tokenize
from .tokens import Tokens, batched


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float | np.floating) and value != value
    return is_nan or type(value).__name__ in ("NoneType", "NAType", "NaTType")


def document_tokens(texts: Iterable[Any], options: ReadingOptions) -> Iterator[Tokens]:
    def checked(number: int, text: object) -> str:
        if not isinstance(text, str):
            raise InputError(f"texts must be strings, but text {number:,} is {text!r:.60}")
        return checked_text(text, f"text {number:,}")

    present = itertools.starmap(checked, _numbered(texts, " texts", options.progress))
    return tokenize("the corpus", as_chunks(present), options.tokenizer)


def list_tokens(lists: Iterable[Any], options: ReadingOptions) -> Iterator[Tokens]:
    if callable(options.tokenizer):
        raise InputError("a tokenizer applies to texts, and the corpus is already token lists")
    if options.format == "edges":
        return random_walks(checked_edges(lists), options)
    are_baskets = options.format == "baskets"
    numbered = _numbered(lists, " sentences", options.progress)
    sentences = (_checked_tokens(sentence, number, are_baskets) for number, sentence in numbered)
    return batched(as_sentences(sentences) if are_baskets else sentences)


def _numbered(items: Iterable[Any], unit: str, progress: bool | None) -> Iterator[tuple[int, Any]]:
    """Yields the items that are not missing, each with its position from 1."""
    with progress_bar("reading", operator.length_hint(items) or None, unit, progress) as bar:
        for number, item in enumerate(items, 1):
            if not is_missing(item):
                yield number, item
            bar.update()


def _checked_tokens(sentence: object, number: int, may_mix: bool) -> list[str]:
    if isinstance(sentence, str | bytes | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"sentence {number} must be a list of tokens, got {sentence!r:.60}")
    if isinstance(sentence, np.ndarray) and sentence.dtype.kind not in "OTU":
        if sentence.dtype.kind not in "iu" or sentence.shape[1:] not in ((), (1,)):
            raise InputError(
                f"an array of tokens must hold one integer id a row, but sentence {number} has "
                f"{sentence.dtype} of shape {sentence.shape}"
            )
        return list(map(str, sentence.ravel().tolist()))
    tokens = list(sentence)
    kinds = set(map(type, tokens))
    if all(issubclass(kind, str) for kind in kinds):
        return tokens
    allowed = str | Integral if may_mix else Integral
    if all(issubclass(kind, allowed) and (may_mix or kind is not bool) for kind in kinds):
        return list(map(str, tokens))
    wrong = min(tokens, key=lambda token: (isinstance(token, str), isinstance(token, Integral)))
    raise InputError(
        f"tokens must be strings, or all be integers, but sentence {number} holds {wrong!r:.60}"
    )
