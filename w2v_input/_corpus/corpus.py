"""Tells what kind of corpus was given, and opens it as batches of tokens.

Opening only checks that the corpus is there. Iterating reads it, and makes the
checksum by which a resumed run knows its data.
"""

import hashlib
import io
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from .._io.errors import InputError
from .._io.process import map_ahead, thread_count
from .._io.progress import progress_bar
from .events import History, Log, histories_in_matrix, sentences_of, sorted_histories
from .fields import checked_text, checked_tokens, column_texts, read_text
from .files import STANDARD_INPUT, as_chunks, decode, file_name, is_file_name
from .frames import Source, find_sources, has_any, is_frame, is_parquet, read_frame
from .objects import (
    is_column,
    is_list,
    is_matrix,
    is_mostly_zeros,
    is_tf_dataset,
    kind_of,
    values_of,
)
from .options import Corpus, FileNames, ReadingOptions, Summary
from .records import as_sentences, edges_in_objects, records_in, records_in_text, with_pairs
from .tables import is_missing
from .tokenizers import SpacesCheck, tokenize, tokenizing_jobs
from .tokens import BATCHES_AHEAD, Tokens, batched
from .walks import random_walks

_KINDS = (
    'corpus must be a path ("-" for standard input), a data frame, a dataset, or an iterable of '
    "paths, texts or token lists"
)
_LOG_KINDS = "a log must be files, a data frame, a matrix, or for histories a list for each user"
_IF_TEXTS = '; for the texts themselves, give a list of them with format="documents"'


class TokenStream:
    """Tokens that Python objects or a user's tokenizer give, with a checksum of them."""

    def __init__(self, read: Callable[[], Iterable[Tokens]], again: bool, summary: Summary) -> None:
        self._read = read
        self._description = ""
        self.can_be_read_again = again
        self.summary = summary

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


class TextFiles:
    """The tokens of some files. They are hashed while read, since one may be a pipe."""

    def __init__(self, sources: list[Source], options: ReadingOptions) -> None:
        self._sources = sources
        self._options = options
        self._description = ""
        files = (source.path for source in sources)
        self.can_be_read_again = all(file != STANDARD_INPUT and file.is_file() for file in files)
        more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        self.summary = Summary(repr(file_name(sources[0].path)) + more)

    def __iter__(self) -> Iterator[Tokens]:
        if self._options.is_text:
            threads = thread_count(self._options.threads)
            return map_ahead(lambda job: job(), self._jobs(), BATCHES_AHEAD, threads)
        return _item_tokens(self.records(), self._options, self.summary)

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
            # So that an id keeps its minus sign.
            tokenizer = "whitespace" if format == "candidates" else self._options.tokenizer
            yield from tokenizing_jobs(name, spaces.watch(chunks), tokenizer)
        spaces.finish()

    def _read(self) -> Iterator[tuple[str, str, Iterator[Any]]]:
        """Yields each file's name, its format, and its chunks or records."""
        options, summary = self._options, self.summary
        digest = hashlib.sha256()
        length = done = 0
        summary.begin_pass()
        sizes = [path.stat().st_size if path.is_file() else 0 for path, _ in self._sources]

        def hashed(content: Iterator[Any], tell: Callable[[], int]) -> Iterator[Any]:
            """Passes the content on, and adds it to the checksum and to the progress bar."""
            nonlocal length
            for each in content:
                text = str(each)
                digest.update(text.encode())
                length += len(text)
                bar.update(done + tell() - bar.n if size else len(text))
                yield each
            digest.update(b"\0")  # A file's end also ends a sentence.

        with progress_bar("reading", sum(sizes) or None, "B", options.progress) as bar:
            for source, size in zip(self._sources, sizes, strict=True):
                for name, stream, tell in source.contents():
                    if options.is_text:
                        format, chunks = read_text(name, stream, options, summary)
                        yield name, format, hashed(chunks, tell)
                    elif is_parquet(stream):
                        rows = records_in(read_frame(name, stream, options), options, summary)
                        # An event log has a checksum of its tokens, which is quicker.
                        yield name, "parquet", rows if options.is_log else hashed(rows, tell)
                    else:
                        chunks = hashed(
                            decode(name, stream, options.encoding, options.errors), tell
                        )
                        yield name, "csv", records_in_text(name, chunks, options, summary)
                done += size
        layouts = [] if options.is_text else summary.layouts
        checksum = f"{length:,} characters, sha256 {digest.hexdigest()[:16]}"
        self._description = "; ".join([checksum, *layouts])


OpenCorpus = TextFiles | TokenStream


def open_corpus(corpus: Corpus, options: ReadingOptions, output: str | None) -> OpenCorpus:
    """Opens any corpus. Files in the folder `output` are left out."""
    if options.is_log:
        log = open_log(corpus, options, output)
        return TokenStream(partial(_log_tokens, log, options), log.can_be_read_again, log.summary)
    if isinstance(corpus, str | os.PathLike | FileNames):
        if options.format == "documents":
            raise InputError('format="documents" is for a list of texts in Python, not for files')
        return _open_files(corpus if isinstance(corpus, FileNames) else [corpus], options, output)
    summary = Summary(f"the {kind_of(corpus)}")

    def stream(read: Callable, items: Any, can_be_read_again: bool, *usable: str) -> TokenStream:
        """Opens `items`. Of the options for tables, it refuses those that are not `usable`."""
        for name in {"separator", "header", "field", "columns"}.difference(usable):
            if (value := getattr(options, name)) is not None:
                raise InputError(f"{name}={value!r:.60} has no use with a {type(corpus).__name__}")
        return TokenStream(partial(read, items, options, summary), can_be_read_again, summary)

    if is_frame(corpus):
        return stream(_frame_tokens, corpus, _is_in_memory(corpus), "header", "field", "columns")
    is_sparse = has_any(corpus, "tocoo")
    if is_matrix(corpus) and not (options.is_graph and is_sparse):
        raise InputError(
            'for a matrix of users x items, give format="events"; for a graph\'s, give it as a '
            'sparse matrix, with format="edges"'
        )
    if options.is_graph and has_any(corpus, "adjacency"):
        raise InputError('for a networkx graph, give graph.edges(data=True) and format="edges"')
    is_by_node = has_any(corpus, "iloc") and options.format == "adjacency"  # A Series's index.
    if is_by_node or (options.is_graph and (is_sparse or isinstance(corpus, Mapping))):
        return stream(_list_tokens, corpus, True, "columns")

    is_documents = options.format == "documents"
    if isinstance(corpus, io.IOBase) and not is_documents:
        raise InputError(f"{_KINDS}, got a {type(corpus).__name__}")
    given = corpus._as_corpus() if hasattr(corpus, "_as_corpus") else corpus  # A sequence store.
    given = values_of(given, _KINDS, options)
    first, items = _peek(given)
    can_be_read_again = is_column(corpus) or isinstance(given, Sequence | np.ndarray)
    if can_be_read_again:
        items = given
    if options.format in ("auto", "text"):
        is_documents = _holds_texts(corpus, first, items)
    if isinstance(first, str | os.PathLike) and not is_documents:
        return _open_files(items, options, output)
    read = _document_tokens if is_documents else _list_tokens
    usable = ["field", "columns"] if is_tf_dataset(corpus) else ["columns"] * options.is_graph
    return stream(read, items, can_be_read_again, *usable)


def open_log(log: Any, options: ReadingOptions, output: str | None = None) -> Log:
    """Opens events or histories. Sorting may use the folder `output`."""
    if isinstance(log, Log):
        return log
    summary = Summary(f"the {kind_of(log)}")
    is_events = options.format == "events"
    if is_matrix(log) or (is_events and is_mostly_zeros(log)):
        if options.wanted or not is_events:
            raise InputError('a matrix of users and items takes format="events" alone')
        return Log(partial(histories_in_matrix, log, summary), True, summary)

    has_users = not is_events and options.wanted == ["2-"]  # In the first column.
    if has_users:
        options = options.with_values(columns=["1-"])
    names = [log] if isinstance(log, str | os.PathLike) else log
    records: Any
    is_filled = isinstance(names, list | tuple) and len(names) > 0
    if is_filled and all(isinstance(each, str | os.PathLike) for each in names):
        files = TextFiles(find_sources(names, output), options)
        records, again, summary = files.records, files.can_be_read_again, files.summary
    elif is_frame(log):
        records, again = partial(_frame_records, log, options, summary), _is_in_memory(log)
    elif is_events:
        raise InputError(
            f"events must be files, one data frame or a sparse matrix, got {type(log).__name__}"
            '; for a list of items for each user, give format="histories"'
        )
    elif options.wanted:
        raise InputError(f"columns has no use with a {type(log).__name__}; give the items alone")
    else:
        lists = values_of(log.values() if isinstance(log, Mapping) else log, _LOG_KINDS, options)
        records, again = partial(_item_lists, lists), not isinstance(lists, Iterator)
    if is_events and (options.user is None or options.item is None):
        raise InputError(
            "name the log's columns with --user and --item (user and item), or if a row lists one "
            "user's items, give --format histories"
        )

    def histories() -> Iterator[History]:
        if is_events:
            folder = output if output and os.path.isdir(output) else None
            yield from sorted_histories(records(), options, summary, folder)
        else:
            for number, items in enumerate(records(), 1):
                summary.found["histories"] += 1
                user, *items = items if has_users and items else [str(number), *items]
                present = list(filter(None, items))
                yield History(user, present, range(len(present)))

    return Log(histories, again, summary, may_have_clock=options.time is not None)


def _open_files(names: Iterable[Any], options: ReadingOptions, output: str | None) -> OpenCorpus:
    advice = "" if isinstance(names, FileNames) else _IF_TEXTS
    files = TextFiles(find_sources(names, output, advice), options)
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
    return head[-1] if head else None, chain(head, rest)


def _holds_texts(corpus: Any, first: Any, items: Iterable[Any]) -> bool:
    """Whether the values are texts. If not, strings are file names, as always in a list."""
    if isinstance(first, bytes):  # As TensorFlow has texts.
        if is_tf_dataset(corpus) and os.path.isfile(first):
            raise InputError("this tf.data.Dataset holds names of files; give the files' pattern")
        return is_column(corpus) or is_tf_dataset(corpus) or has_any(corpus, "numpy")
    if not is_column(corpus) or isinstance(first, os.PathLike) or is_list(first):
        return False
    return not (os.path.isfile(str(first)) or all(map(is_file_name, items)))


def _is_in_memory(frame: Any) -> bool:
    """Whether a frame gives the same rows each time. A query may not, and a stream gives none."""
    # Of pandas, of Polars and Arrow, and of Hugging Face.
    return has_any(frame, "iloc", "slice", "shuffle") and has_any(frame, "__len__")


def _frame_records(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Any]:
    return records_in(read_frame(type(frame).__name__, frame, options), options, summary)


def _item_lists(lists: Iterable[Any]) -> Iterator[list[str]]:
    for number, each in enumerate(lists, 1):
        _check_has_order(each, "history", number)
        yield [] if is_missing(each) else checked_tokens(each, number, True)


def _check_has_order(items: Any, unit: str, number: int) -> None:
    if isinstance(items, set | frozenset):
        raise InputError(f'{unit} {number} is a set, and has no order; give format="baskets"')


def _log_tokens(log: Log, options: ReadingOptions) -> Iterator[Tokens]:
    sentences = (each for history in log.histories() for each in sentences_of(history, options))
    return batched(with_pairs(sentences, "history") if options.format == "histories" else sentences)


def _item_tokens(records: Iterable, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if options.is_graph:
        return random_walks(records, options, summary)
    return batched(as_sentences(records, summary))


def _frame_tokens(frame: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    if not options.is_text:
        return _item_tokens(_frame_records(frame, options, summary), options, summary)
    table = read_frame(type(frame).__name__, frame, options)
    first = next((row[0] for row in table.sample if not is_missing(row[0])), "")
    if is_list(first) and options.format != "documents":
        return _list_tokens((each for _, cells in table.rows for each in cells), options, summary)
    return _text_tokens(table.name, column_texts(table, summary), options)


def _document_tokens(texts: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    present = _numbered(texts, "texts", options, summary)
    checked = (checked_text(text, f"text {number:,}") for number, text in present)
    return _text_tokens("the corpus", checked, options)


def _text_tokens(name: str, texts: Iterable[str], options: ReadingOptions) -> Iterator[Tokens]:
    spaces = SpacesCheck(name, options)
    yield from tokenize(name, spaces.watch(as_chunks(texts)), options.tokenizer)
    spaces.finish()


def _list_tokens(lists: Any, options: ReadingOptions, summary: Summary) -> Iterator[Tokens]:
    """Reads token lists, baskets or a graph from Python objects."""
    if callable(options.tokenizer) and "tokenizer" in options.given:
        raise InputError("a tokenizer applies to texts, and the corpus is already token lists")
    if options.is_graph:
        return _item_tokens(edges_in_objects(lists, options, summary), options, summary)
    numbered = _numbered(lists, "lists", options, summary)
    if options.is_text:
        return batched(_sentence(each, number, summary) for number, each in numbered)
    baskets = (checked_tokens(each, number, is_basket=True) for number, each in numbered)
    return _item_tokens(baskets, options, summary)


def _sentence(given: Any, number: int, summary: Summary) -> list[str]:
    """Leaves out and counts empty tokens, which `split(" ")` gives for spaces in a row."""
    _check_has_order(given, "sentence", number)
    if all(tokens := checked_tokens(given, number, is_basket=False)):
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
