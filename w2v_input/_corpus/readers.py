"""Reads a corpus of Python objects: texts, token lists, a DataFrame, baskets or a graph.

Reads a corpus from files, however they were saved.
"""

import hashlib
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from .._io.errors import InputError
from .._io.process import map_ahead, thread_count
from .._io.progress import progress_bar
from .fields import checked_text, column_texts, select_text
from .files import STANDARD_INPUT, as_chunks, decode, file_name, open_file, unpack
from .options import ReadingOptions, Summary
from .records import as_sentences, edges_in_objects, records_in, records_in_text
from .tables import PARQUET_MARK, as_cell, is_missing, read_frame
from .tokenizers import SpacesCheck, tokenize, tokenizing_jobs
from .tokens import BATCHES_AHEAD, Tokens, batched
from .walks import random_walks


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


def checked_tokens(sentence: object, number: int, is_basket: bool) -> list[str]:
    if isinstance(sentence, str | bytes | Mapping) or not isinstance(sentence, Iterable):
        raise InputError(f"sentence {number} must be a list of tokens, got {sentence!r:.60}")
    as_lists = "OTUf" if is_basket else "OTU"  # Objects and strings, and floats with gaps.
    if isinstance(sentence, np.ndarray) and sentence.dtype.kind not in as_lists:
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
    if all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        return list(map(str, tokens))
    if is_basket and all(isinstance(each, str | Real) or is_missing(each) for each in tokens):
        return list(map(as_cell, tokens))
    wrong = min(tokens, key=lambda token: (isinstance(token, str), isinstance(token, Integral)))
    raise InputError(
        f"tokens must be strings, or all be integers, but sentence {number} holds {wrong!r:.60}"
    )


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
