"""Tells what kind of corpus `stage` or `train` was given, and opens it as a stream of tokens."""

import hashlib
import io
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._io.errors import InputError
from .events import Log, open_log, sentences_of
from .files import find_files, is_file_name
from .options import Corpus, FileNames, ReadingOptions, Summary
from .readers import TextFiles, document_tokens, frame_tokens, list_tokens
from .tables import is_missing
from .tokens import Tokens, batched

_KINDS = 'a path ("-" for standard input), or an iterable of paths, texts or token lists'
_IF_TEXTS = '; for the texts themselves, give a list of them with format="documents"'


class TokenStream:
    """Tokens that Python objects or a user's tokenizer give, with a checksum of them."""

    def __init__(self, read: Callable[[], Iterable[Tokens]], again: bool, summary: Summary) -> None:
        self._read, self._description = read, ""
        self.can_be_read_again, self.summary = again, summary

    def __iter__(self) -> Iterator[Tokens]:
        digest, count = hashlib.sha256(), 0
        self.summary.begin_pass()
        for tokens in self._read():
            for array in (tokens.letters, tokens.edges, tokens.is_end):
                digest.update(array.data)
            count += int(np.count_nonzero(~tokens.is_end))
            yield tokens
        self._description = f"{count:,} tokens, sha256 {digest.hexdigest()[:16]}"

    def describe(self) -> str:
        """Returns the size and the checksum. Reads the corpus now, unless it has been read."""
        if not self._description:
            deque(self, maxlen=0)
        return self._description


OpenCorpus = TextFiles | TokenStream


def open_corpus(corpus: Corpus, options: ReadingOptions, output: str | None) -> OpenCorpus:
    """Checks at once that the corpus is there. It is read later, and nothing in `output` is."""
    if options.is_log:
        log = open_log(corpus, options, output)
        return TokenStream(partial(_log_tokens, log, options), log.can_be_read_again, log.summary)
    if isinstance(corpus, str | os.PathLike | FileNames):
        if options.format == "documents":
            raise InputError('format="documents" is for a list of texts in Python, not for files')
        return _open_files(corpus if isinstance(corpus, FileNames) else [corpus], options, output)
    summary = Summary(f"the {type(corpus).__name__}")

    def stream(read: Callable, items: Any, can_be_read_again: bool, *usable: str) -> TokenStream:
        for name in {"separator", "header", "field", "columns"}.difference(usable):
            if (value := getattr(options, name)) is not None:
                raise InputError(f"{name}={value!r:.60} has no use with a {type(corpus).__name__}")
        return TokenStream(partial(read, items, options, summary), can_be_read_again, summary)

    # By their methods, so that pandas and SciPy need not be installed.
    if hasattr(corpus, "itertuples"):
        return stream(frame_tokens, corpus, True, "header", "field", "columns")
    if hasattr(corpus, "tocoo") and not options.is_graph:
        raise InputError('for a sparse matrix, give format="edges", or "events" for users x items')
    if options.is_graph and hasattr(corpus, "adjacency"):
        raise InputError('for a networkx graph, give graph.edges(data=True) and format="edges"')
    if hasattr(corpus, "tocoo") or (options.is_graph and isinstance(corpus, Mapping)):
        return stream(list_tokens, corpus, True, "columns")
    is_series, is_documents = hasattr(corpus, "dropna"), options.format == "documents"
    given: Any = corpus._as_corpus() if hasattr(corpus, "_as_corpus") else corpus
    is_open_file = isinstance(given, io.IOBase) and not is_documents
    if not isinstance(given, Iterable) or isinstance(given, bytes) or is_open_file:
        raise InputError(f"corpus must be {_KINDS}, got {type(given).__name__}")

    first, items = _peek(given)
    if can_be_read_again := is_series or isinstance(given, Sequence | np.ndarray):
        items = given
    is_list_or_path = isinstance(first, Iterable | os.PathLike) and not isinstance(first, str)
    if is_series and not is_list_or_path and options.format in ("auto", "text"):
        is_documents = not (os.path.isfile(str(first)) or all(map(is_file_name, items)))
    if isinstance(first, str | os.PathLike) and not is_documents:
        return _open_files(map(_checked_path, items), options, output)
    read = document_tokens if is_documents else list_tokens
    return stream(read, items, can_be_read_again, *["columns"] * options.is_graph)


def _log_tokens(log: Log, options: ReadingOptions) -> Iterator[Tokens]:
    return batched(each for history in log.histories() for each in sentences_of(history, options))


def _open_files(names: Iterable[Any], options: ReadingOptions, output: str | None) -> OpenCorpus:
    advice = "" if isinstance(names, FileNames) else _IF_TEXTS
    files = TextFiles(find_files(names, Path(output) if output else None, advice), options)
    if callable(options.tokenizer):  # The text alone cannot show whether a function has changed.
        return TokenStream(lambda: files, files.can_be_read_again, files.summary)
    return files


def _peek(corpus: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """Returns the first item that is not missing, and all items."""
    rest, head = iter(corpus), []
    for item in rest:
        head.append(item)
        if not is_missing(item):
            break
    return head[-1] if head else None, itertools.chain(head, rest)


def _checked_path(item: object) -> object:
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"the corpus has a {type(item).__name__} among paths{_IF_TEXTS}")
    return item
