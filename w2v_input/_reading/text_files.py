"""Reads a corpus from files, however they were saved."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from .._util.progress import progress_bar
from .._util.threads import map_ahead, thread_count
from .decoding import as_chunks, decode
from .fields import column_texts, select_text
from .files import STANDARD_INPUT, file_name
from .in_memory import item_tokens
from .items.records import records_in, records_in_text
from .options import ReadingOptions
from .summary import Summary
from .tables.frames import PARQUET_MARK, read_frame
from .tokenizers import SpacesCheck, tokenizing_jobs
from .tokens import BATCHES_AHEAD, Tokens
from .unpacking import open_file, unpack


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
