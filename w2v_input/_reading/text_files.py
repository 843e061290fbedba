"""Reads files as text, however they were saved."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .._util.errors import InputError
from .._util.progress import progress_bar
from .._util.threads import map_ahead, thread_count
from .decoding import decode
from .fields import select_text
from .files import STANDARD_INPUT
from .items.baskets import as_sentences, baskets_in
from .items.edges import edges_in
from .items.walks import random_walks
from .options import ReadingOptions
from .tokenizers import tokenizing_jobs
from .tokens import BATCHES_AHEAD, Tokens, batched
from .unpacking import naming_errors, unpack


class TextFiles:
    """The tokens of some files. The text is hashed as it is read, since a file may be a pipe."""

    def __init__(self, files: list[Path], options: ReadingOptions) -> None:
        self._files, self._options = files, options
        self._digest, self._characters, self._is_read = hashlib.sha256(), 0, False

    @property
    def can_be_read_again(self) -> bool:
        return all(file != STANDARD_INPUT and file.is_file() for file in self._files)

    def __iter__(self) -> Iterator[Tokens]:
        if self._options.format == "edges":
            return random_walks(self._parsed(edges_in), self._options)
        if self._options.format == "baskets":
            return batched(as_sentences(self._parsed(baskets_in)))
        return self._words()

    def _parsed(self, parse: Callable[..., Iterator[Any]]) -> Iterator[Any]:
        for name, _, chunks in self._read():
            yield from parse(name, chunks, self._options.separator)

    def _words(self) -> Iterator[Tokens]:
        has_words, threads = False, thread_count(self._options.threads)
        for tokens in map_ahead(lambda job: job(), self._jobs(), BATCHES_AHEAD, threads):
            has_words = has_words or not tokens.is_end.all()
            yield tokens
        if not has_words:
            first, others = _name(self._files[0]), len(self._files) - 1
            more = f" and {others} more" if others else ""
            raise InputError(f"the corpus is empty: there are no words in {first!r}{more}")

    def _jobs(self) -> Iterator[Callable[[], Tokens]]:
        for name, format, chunks in self._read():
            # An id keeps its minus sign.
            tokenizer = "whitespace" if format == "candidates" else self._options.tokenizer
            yield from tokenizing_jobs(name, chunks, tokenizer)

    def describe(self) -> str:
        """Returns the text's size and checksum. Reads it now, unless it has been read."""
        if not self._is_read:
            for _, _, chunks in self._read():
                for _ in chunks:
                    pass
        return f"{self._characters:,} characters, sha256 {self._digest.hexdigest()[:16]}"

    def _read(self) -> Iterator[tuple[str, str, Iterator[str]]]:
        self._digest, self._characters = hashlib.sha256(), 0
        sizes = [file.stat().st_size if file.is_file() else 0 for file in self._files]
        field = None if self._options.field is None else str(self._options.field)
        with progress_bar("reading", sum(sizes) or None, "B", self._options.progress) as bar:

            def counted(chunks: Iterator[str]) -> Iterator[str]:
                for chunk in chunks:
                    self._digest.update(chunk.encode())
                    self._characters += len(chunk)
                    bar.update(done + source.tell() - bar.n if size else len(chunk))
                    yield chunk
                self._digest.update(b"\0")  # A file's end is a sentence's too.

            done = 0
            for file, size in zip(self._files, sizes, strict=True):
                with naming_errors(_name(file)):
                    opened = (
                        nullcontext(sys.stdin.buffer) if file == STANDARD_INPUT else file.open("rb")
                    )
                with opened as source:
                    for name, stream in unpack(_name(file), source):
                        chunks = decode(name, stream, self._options.encoding)
                        format, chunks = select_text(name, chunks, self._options.format, field)
                        yield name, format, counted(chunks)
                done += size
        self._is_read = True


def _name(file: Path) -> str:
    return "standard input" if file == STANDARD_INPUT else str(file)
