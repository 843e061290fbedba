"""Tells what kind of corpus `stage` or `train` was given, and opens it as a stream of tokens."""

import hashlib
import io
import itertools
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .._io.errors import InputError
from .._io.process import map_ahead, thread_count
from .._io.progress import progress_bar
from .events import History, Log, grouped, histories_in_matrix, sentences_of
from .fields import checked_text, checked_tokens, column_texts, select_text
from .files import (
    STANDARD_INPUT,
    as_chunks,
    decode,
    file_name,
    find_files,
    is_file_name,
    open_file,
    unpack,
)
from .options import Corpus, FileNames, ReadingOptions, Summary
from .records import as_sentences, edges_in_objects, records_in, records_in_text
from .tables import PARQUET_MARK, is_missing, read_frame
from .tokenizers import SpacesCheck, tokenize, tokenizing_jobs
from .tokens import BATCHES_AHEAD, Tokens, batched
from .walks import random_walks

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


def open_corpus(corpus: Corpus, options: ReadingOptions, output: str | None) -> "OpenCorpus":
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


def _open_files(names: Iterable[Any], options: ReadingOptions, output: str | None) -> "OpenCorpus":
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


def item_tokens(records: Iterable, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if options.is_graph:
        return random_walks(records, options, summary)
    return batched(as_sentences(records, summary))


def frame_tokens(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    table = read_frame("DataFrame", frame, options)
    if not options.is_text:
        return item_tokens(records_in(table, options, summary), options, summary)
    first = next((row[0] for row in table.sample if not is_missing(row[0])), "")
    if isinstance(first, Iterable) and not isinstance(first, str) and options.format != "documents":
        return list_tokens((each for _, cells in table.rows for each in cells), options, summary)
    return _tokens_of(table.name, column_texts(table, summary), options)


def document_tokens(texts: Iterable, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    present = _numbered(texts, "texts", options, summary)
    checked = (checked_text(text, f"text {number:,}") for number, text in present)
    return _tokens_of("the corpus", checked, options)


def _tokens_of(name: str, texts: Iterable[str], options: ReadingOptions) -> Iterator[Tokens]:
    spaces = SpacesCheck(name, options)
    yield from tokenize(name, spaces.watch(as_chunks(texts)), options.tokenizer)
    spaces.finish()


def list_tokens(lists: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if callable(options.tokenizer) and "tokenizer" in options.given:
        raise InputError("a tokenizer applies to texts, and the corpus is already token lists")
    if options.is_graph:
        return item_tokens(edges_in_objects(lists, options, summary), options, summary)
    numbered = _numbered(lists, "lists", options, summary)
    sentences = (checked_tokens(each, number, not options.is_text) for number, each in numbered)
    if not options.is_text:
        return item_tokens(sentences, options, summary)
    return batched(_without_empty(each, summary) for each in sentences)


def _without_empty(tokens: list[str], summary: Summary) -> list[str]:
    """`split(" ")` gives those, for spaces in a row."""
    if all(tokens):
        return tokens
    summary.left_out["empty tokens"] += tokens.count("")
    return list(filter(None, tokens))


def _numbered(
    items: Iterable[Any], unit: str, options: ReadingOptions, summary: Summary
) -> Iterator[tuple[int, Any]]:
    """Yields the items that are not missing, each with its position from 1."""
    total = operator.length_hint(items) or None
    with progress_bar("reading", total, f" {unit}", options.progress) as bar:
        for number, item in enumerate(items, 1):
            if is_missing(item):
                summary.left_out[f"missing {unit}"] += 1
            else:
                yield number, item
            bar.update()


class TextFiles:
    """The tokens of some files. The text is hashed as it is read, since a file may be a pipe."""

    def __init__(self, files: list[Path], options: ReadingOptions) -> None:
        self._files, self._options, self._description = files, options, ""
        self.can_be_read_again = all(file != STANDARD_INPUT and file.is_file() for file in files)
        more = f" and {len(files) - 1:,} more" * (len(files) > 1)
        self.summary = Summary(repr(file_name(files[0])) + more)

    def __iter__(self) -> Iterator[Tokens]:
        if self._options.is_text:
            threads = thread_count(self._options.threads)
            return map_ahead(lambda job: job(), self._jobs(), BATCHES_AHEAD, threads)
        return item_tokens(self.records(), self._options, self.summary)

    def records(self) -> Iterator[Any]:
        """Yields what all files hold: chunks of text, baskets, events or edges."""
        return chain.from_iterable(records for _, _, records in self._read())

    def describe(self) -> str:
        """Returns the text's size and checksum. Reads it now, unless it has been read."""
        if not self._description:
            deque(self.records(), maxlen=0)
        return self._description

    def _jobs(self) -> Iterator[Callable[[], Tokens]]:
        spaces = SpacesCheck(self.summary.source, self._options)
        for name, format, chunks in self._read():
            # An id keeps its minus sign.
            tokenizer = "whitespace" if format == "candidates" else self._options.tokenizer
            yield from tokenizing_jobs(name, spaces.watch(chunks), tokenizer)
        spaces.finish()

    def _read(self) -> Iterator[tuple[str, str, Iterator[Any]]]:
        """Yields each file's name, its format, and its chunks of text or its baskets or edges."""
        options, summary, digest, length, done = self._options, self.summary, hashlib.sha256(), 0, 0
        summary.begin_pass()
        sizes = [file.stat().st_size if file.is_file() else 0 for file in self._files]

        def hashed(content: Iterator[Any]) -> Iterator[Any]:
            nonlocal length
            for each in content:
                digest.update((text := str(each)).encode())
                length += len(text)
                bar.update(done + source.tell() - bar.n if size else len(text))
                yield each
            digest.update(b"\0")  # A file's end is a sentence's too.

        def parse(name: str, stream: Any) -> tuple[str, Iterator[Any]]:
            if stream.peek().startswith(PARQUET_MARK):
                table = read_frame(name, stream, options)
                if options.is_text:
                    return "text", hashed(as_chunks(column_texts(table, summary)))
                records = records_in(table, options, summary)
                # An event log has a checksum of its tokens, which is quicker.
                return options.format, records if options.is_log else hashed(records)
            chunks = decode(name, stream, options.encoding, options.errors)
            if not options.is_text:
                return options.format, records_in_text(name, hashed(chunks), options, summary)
            format, chunks = select_text(name, chunks, options, summary)
            return format, hashed(chunks)

        with progress_bar("reading", sum(sizes) or None, "B", options.progress) as bar:
            for file, size in zip(self._files, sizes, strict=True):
                with open_file(file) as source:
                    yield from (
                        (each[0], *parse(*each)) for each in unpack(file_name(file), source)
                    )
                done += size
        text = f"{length:,} characters, sha256 {digest.hexdigest()[:16]}"
        self._description = "; ".join([text, *([] if options.is_text else summary.layouts)])


OpenCorpus = TextFiles | TokenStream


def open_log(log: Any, options: ReadingOptions, output: str | None = None) -> Log:
    """Checks at once that the log is there. Sorting it may use the folder `output`."""
    if isinstance(log, Log):  # From `backtest`, which has taken events out.
        return log
    summary, is_events = Summary(f"the {type(log).__name__}"), options.format == "events"
    if hasattr(log, "tocsr"):
        if options.wanted or not is_events:
            raise InputError('a sparse matrix of users and items takes format="events" alone')
        return Log(partial(histories_in_matrix, log, summary), True, summary)

    names = [log] if isinstance(log, str | os.PathLike) else log
    records: Any
    is_list = isinstance(names, list | tuple) and len(names) > 0
    if is_list and all(isinstance(each, str | os.PathLike) for each in names):
        files = TextFiles(find_files(names, Path(output) if output else None), options)
        records, again, summary = files.records, files.can_be_read_again, files.summary
    elif hasattr(log, "itertuples"):
        records, again = partial(_frame_records, log, options, summary), True
    elif is_events or not isinstance(log, Iterable):
        raise InputError(
            f"events must be files, one DataFrame or a sparse matrix, got {type(log).__name__}"
            '; for a list of items for each user, give format="histories"'
        )
    else:
        lists = log.values() if isinstance(log, Mapping) else log
        records, again = partial(_lists, lists), not isinstance(log, Iterator)
    if is_events and (options.user is None or options.item is None):
        raise InputError("name the log's columns with --user and --item (user and item)")

    def histories() -> Iterator[History]:
        if not is_events:
            return _as_histories(records(), summary)
        folder = output if output and os.path.isdir(output) else None
        return grouped(records(), options, summary, folder)

    return Log(histories, again, summary)


def _frame_records(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Any]:
    return records_in(read_frame("DataFrame", frame, options), options, summary)


def _lists(lists: Iterable[Any]) -> Iterator[list[str]]:
    return (checked_tokens(each, number, True) for number, each in enumerate(lists, 1))


def _as_histories(lists: Iterable[list[str]], summary: Summary) -> Iterator[History]:
    for number, items in enumerate(lists, 1):
        summary.found["histories"] += 1
        yield History(str(number), list(filter(None, items)))
