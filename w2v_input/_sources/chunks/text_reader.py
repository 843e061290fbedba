"""Reads text files, with one sample per line."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice

import numpy as np

from ..._reading.decoding import decode_file, encoding_of, whole_lines
from ..._reading.unpacking import is_packed
from ..buffers import Empty
from ..source import Spec
from .reader import Chunk, Reader, Survey, read_into
from .samples import Lines

_WHOLE = -1  # As a range's stop, for a file in which one cannot seek to a line.
_LINE_END = re.compile(rb"[\r\n]")
_LOOK_BYTES, _MEASURE_LINES = 1 << 12, 1000


@dataclass(frozen=True)
class TextReader(Reader):
    encoding: str
    errors: str

    def key(self, limit: int) -> list[object]:
        return ["text", limit, codecs.lookup(self.encoding).name, *{self.errors} - {"strict"}]

    def spec(self, path: str) -> Spec:
        return Spec((None,), "object")

    def survey(self, path: str, limit: int) -> Survey:
        with open(path, "rb") as file:
            head = file.peek(_LOOK_BYTES)
            encoding = codecs.lookup(encoding_of(head, self.encoding)).name
            if is_packed(path) or encoding.startswith(("utf-16", "utf-32", "iso2022")):
                return Survey("text", [self._measure_whole(path)])
            for _ in self._texts(path):  # Checked once, with line numbers, and trusted after.
                pass
            return Survey("text", list(self._cut(file, os.path.getsize(path), limit)))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Lines:
        if stop == _WHOLE:
            return _lines_of(map(str.encode, self._texts(path)), empty)
        with open(path, "rb") as file:
            return self._read_range(file, start, stop, empty)

    def _measure_whole(self, path: str) -> Chunk:
        """Measures a file as one chunk, without loading it, since it may prove too large."""
        count, size, lines = 0, 0, whole_lines(self._texts(path))
        while text := "".join(islice(lines, _MEASURE_LINES)):
            part = _lines_of([text.encode()], np.empty)
            count, size = count + len(part), size + part.nbytes
        return Chunk(0, _WHOLE, count, size)

    def _read_range(self, file: BufferedReader, start: int, stop: int, empty: Empty) -> Lines:
        file.seek(0)
        encoding = encoding_of(file.read(4), self.encoding)
        file.seek(start)
        if self.errors != "strict" or not codecs.lookup(encoding).name.startswith("utf-8"):
            return _lines_of(
                [file.read(stop - start).decode(encoding, self.errors).encode()], empty
            )
        return Lines.of(read_into(file, empty((stop - start,), np.uint8)), empty)

    def _cut(self, file: BufferedReader, stop: int, limit: int) -> Iterator[Chunk]:
        start, size = 0, limit
        while start < stop:
            end = _line_start(file, start + size, stop)
            lines = self._read_range(file, start, end, np.empty)
            # Lines take more room in memory than in the file, and short ones much more.
            fitting = (end - start) * limit * 9 // (10 * max(1, lines.nbytes))
            if lines.nbytes <= limit or not size:
                yield Chunk(start, end, len(lines), lines.nbytes)
                start, size = end, min(fitting, limit)
            else:
                size = min(fitting, size * 9 // 10)

    def _texts(self, path: str) -> Iterator[str]:
        for _, chunks in decode_file(path, self.encoding, self.errors):
            yield from chunks
            yield "\n"


def _lines_of(texts: Iterable[bytes], empty: Empty) -> Lines:
    parts = [np.frombuffer(text, np.uint8) for text in texts] or [np.empty(0, np.uint8)]
    return Lines.of(np.concatenate(parts, out=empty((sum(map(len, parts)),), np.uint8)), empty)


def _line_start(file: BufferedReader, offset: int, stop: int) -> int:
    """Returns the position of the first line that starts after `offset`."""
    file.seek(offset)
    while offset < stop and (data := file.read(_LOOK_BYTES)):
        if end := _LINE_END.search(data):
            return offset + end.end()
        offset += len(data)
    return stop
