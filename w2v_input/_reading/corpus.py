"""Turns whatever `stage` accepts as a corpus into one stream of tokens."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from .._util.errors import InputError
from .._util.progress import progress_bar
from .._util.storage.files import PathLike
from .files import find_files
from .items.baskets import as_sentences
from .items.edges import checked_edges
from .items.walks import random_walks
from .text_files import Reading, TextFiles
from .tokens import Tokens, batched

Corpus = PathLike | Iterable[PathLike] | Iterable[Iterable[Any]]

_KINDS = 'a path ("-" for standard input), a list of paths or an iterable of token lists'


def read_corpus(corpus: Corpus, reading: Reading, output: Path, progress: bool) -> Iterable[Tokens]:
    """Checks at once that the corpus is there, then reads it lazily, a single time."""
    if hasattr(corpus, "itertuples"):  # Iterating a data frame gives the names of its columns.
        raise InputError("for a data frame's rows, give frame.itertuples(index=False)")
    if isinstance(corpus, str | os.PathLike):
        corpus = [corpus]
    if not isinstance(corpus, Iterable) or isinstance(corpus, bytes | io.IOBase):
        raise InputError(f"corpus must be {_KINDS}, got {type(corpus).__name__}")
    rest: Iterator[Any] = iter(corpus)
    head = list(itertools.islice(rest, 1))
    items = itertools.chain(head, rest)
    if head and isinstance(head[0], str | os.PathLike):
        files = find_files(map(_checked_path, items), output)
        return TextFiles(files, reading, progress)
    for name, value in {"field": reading.field, "separator": reading.separator}.items():
        if value is not None:
            raise InputError(f"{name}={value!r} applies to files, and the corpus is token lists")
    if reading.walking:
        return random_walks(checked_edges(items), reading.walking)
    are_baskets = reading.format == "baskets"
    sentences = _checked_sentences(items, are_baskets, progress)
    return batched(as_sentences(sentences) if are_baskets else sentences)


def _checked_path(item: object) -> PathLike:
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"corpus must be {_KINDS}, got a {type(item).__name__} among paths")
    return item


def _checked_sentences(
    sentences: Iterable[Any], may_be_ids: bool, progress: bool
) -> Iterator[list[str]]:
    with progress_bar("reading", None, " sentences", progress) as bar:
        for number, sentence in enumerate(sentences, 1):
            yield _checked_tokens(sentence, number, may_be_ids)
            bar.update()


def _checked_tokens(sentence: object, number: int, may_be_ids: bool) -> list[str]:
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
    if may_be_ids and all(issubclass(kind, str | Integral) for kind in kinds):
        return list(map(str, tokens))
    if not all(issubclass(kind, str) for kind in kinds):
        wrong = next(token for token in tokens if not isinstance(token, str))
        raise InputError(f"tokens must be strings, but sentence {number} holds {wrong!r:.60}")
    return tokens
