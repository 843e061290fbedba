"""Turns whatever `stage` accepts as a corpus into one stream of tokens."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._progress import progress_bar
from .files import find_files, read_text
from .tokenizers import Tokens, tokenize

PathLike = str | os.PathLike[str]
Corpus = PathLike | Iterable[PathLike] | Iterable[Iterable[str]]

_BATCH_TOKENS = 1 << 14
_KINDS = "a path, a list of paths or an iterable of token lists"


def read_corpus(
    corpus: Corpus, *, tokenizer: str, encoding: str, skip: Path, progress: bool
) -> Iterator[Tokens]:
    """Checks at once that the corpus is there, then reads it lazily, a single time."""
    if isinstance(corpus, str | os.PathLike):
        corpus = [corpus]
    if not isinstance(corpus, Iterable) or isinstance(corpus, bytes | io.IOBase):
        raise InputError(f"corpus must be {_KINDS}, got {type(corpus).__name__}")
    rest: Iterator[Any] = iter(corpus)
    head = list(itertools.islice(rest, 1))
    items = itertools.chain(head, rest)
    if head and isinstance(head[0], str | os.PathLike):
        files = find_files(map(_checked_path, items), skip)
        return _read_files(files, tokenizer, encoding, progress)
    return _read_sentences(items, progress)


def _checked_path(item: object) -> PathLike:
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"corpus must be {_KINDS}, got a {type(item).__name__} among paths")
    return item


def _read_files(
    files: list[Path], tokenizer: str, encoding: str, progress: bool
) -> Iterator[Tokens]:
    has_words = False
    with progress_bar("reading", sum(f.stat().st_size for f in files), "B", progress) as bar:
        for file in files:
            for tokens in tokenize(read_text(file, encoding, bar.update), tokenizer):
                has_words = has_words or any(tokens)
                yield tokens
    if not has_words:
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        raise InputError(f"the corpus is empty: there are no words in {str(files[0])!r}{others}")


def _read_sentences(sentences: Iterable[Any], progress: bool) -> Iterator[Tokens]:
    batch: Tokens = []
    with progress_bar("reading", None, " sentences", progress) as bar:
        for number, sentence in enumerate(sentences, 1):
            batch += _checked_tokens(sentence, number)
            batch.append(None)
            bar.update()
            if len(batch) >= _BATCH_TOKENS:
                yield batch
                batch = []
    yield batch


def _checked_tokens(sentence: object, number: int) -> list[str]:
    if isinstance(sentence, str | bytes) or not isinstance(sentence, Iterable):
        raise InputError(f"sentence {number} must be a list of tokens, got {sentence!r:.60}")
    tokens = list(sentence)
    if not all(issubclass(kind, str) for kind in set(map(type, tokens))):
        wrong = next(token for token in tokens if not isinstance(token, str))
        raise InputError(f"tokens must be strings, but sentence {number} holds {wrong!r:.60}")
    return tokens
