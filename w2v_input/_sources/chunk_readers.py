"""The file formats of `ChunkedFiles`: text, `.npy`, WAV, and whatever a function reads.

A reader *surveys* a file once, to cut it into chunks and count their samples.
Where it cuts decides the order of the samples, so saved states depend on that.
"""

import codecs
import inspect
import math
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from io import BufferedReader
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._corpus.files import (
    check_encoding,
    check_errors,
    decode_file,
    encoding_of,
    is_packed,
    map_npy,
    whole_lines,
)
from .._io.errors import InputError, check_choice, check_integer
from .._io.process import retry_on_parser_race
from .batches import Record
from .columns import NUMBERS, Empty, Lines, Samples, as_column, bytes_of, count_of, joined, spec_of

# A description of a file's samples, which must be the same for all files, and its chunks.
Survey = tuple[str, Iterable["Chunk"]]

_WHOLE = -1  # As a chunk's stop: the whole file, since one cannot seek to its lines.
_LINE_END = re.compile(rb"[\r\n]")
_PEEK_BYTES = 1 << 12
_MEASURE_LINES = 1000
# libsndfile reads what there is of a truncated file, and says so only in its log.
_TRUNCATED = re.compile(r"^data : (?P<claimed>\d+) \(should be (?P<found>\d+)\)", re.M)
_TRUNCATED_RF64 = "does not match value from 'ds64' chunk"
_UNKNOWN_SIZE = 0x7FFF0000  # A recorder that cannot seek back claims at least this many bytes.


class Chunk(NamedTuple):
    """A range of a file, in the reader's own unit, with its sample count and size in memory."""

    start: int
    stop: int
    samples: int
    nbytes: int


class Reader(ABC):
    """A file format. Its chunks have at most `limit` bytes, where a file can be cut."""

    key: list[object]  # All that a survey depends on, besides the file.
    options: Mapping[str, Any] = {}  # Those that a resumed run must share.

    @abstractmethod
    def survey(self, path: str) -> Survey: ...

    @abstractmethod
    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        """Reads a chunk. The arrays that it returns are allocated with `empty`."""

    def spec(self, path: str) -> Any:
        return spec_of(self.read(path, 0, 0, np.empty))


def choose_reader(reader: Any, paths: list[str], limit: int, options: Record) -> Reader:
    """Returns the reader for a name or a function. An option of None was not given."""
    formats = {"text": TextReader, "npy": NpyReader, "wav": WavReader}
    make: Callable[..., Reader]
    if callable(reader):
        make = partial(FunctionReader, reader, paths)
    else:
        make = partial(formats[check_choice("reader", reader, formats)], limit)

    given = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - inspect.signature(make).parameters):
        kind = "a function" if callable(reader) else repr(reader)
        raise InputError(f"there is no option {unknown[0]!r} when the reader is {kind}")
    return make(**given)


def _even_chunks(samples: int, sample_bytes: int, limit: int) -> Iterator[Chunk]:
    """Cuts samples of equal size into nearly equal chunks."""
    count = -(-samples // max(1, limit // max(1, sample_bytes)))
    for index in range(count):
        start = index * samples // count
        stop = (index + 1) * samples // count
        yield Chunk(start, stop, stop - start, (stop - start) * sample_bytes)


def _read_into(file: BufferedReader, array: NDArray) -> NDArray:
    if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
        raise EOFError
    return array


class FunctionReader(Reader):
    """Reads each file as one chunk. Only calling the function shows what a file holds."""

    def __init__(self, function: Callable[[str], Any], paths: list[str]) -> None:
        """Reads up to the first file that has samples, to learn their shapes and dtypes."""
        self._function = function
        self._surveys: dict[str, Survey] = {}
        for path in paths:
            samples = self._call(path)
            self._surveys[path] = _as_one_chunk(samples)
            if count_of(samples):
                break
        self._spec = spec_of(samples)

        # Editing a function keeps its name, but usually changes its first result.
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self.key = ["function", name, self._surveys[path]]

    def spec(self, path: str) -> Any:
        return self._spec

    def survey(self, path: str) -> Survey:
        return self._surveys.get(path) or _as_one_chunk(self._call(path))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        # A copy: the function may reuse its arrays, or return a memory map that is not yet read.
        return joined([self._call(path)], empty)

    def _call(self, path: str) -> Samples:
        def call() -> Any:
            result = self._function(path)
            return list(result) if isinstance(result, Iterator) else result

        try:
            result = retry_on_parser_race(call)
        except Exception as error:
            raise InputError(f"cannot read {path!r}: {type(error).__name__}: {error}") from error

        origin = f"for {path!r}, the reader gives"
        samples = _columns(result, origin)
        shapes = [column.shape for column in optree.tree_leaves(samples)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise InputError(
                f"{origin} shapes {shapes!s:.200}; it must give an array with a sample a row, or a "
                "tuple or a dict of arrays of one length"
            )
        return samples


def _columns(result: Any, origin: str) -> Samples:
    if isinstance(result, Mapping):
        return {name: _columns(result[name], origin) for name in sorted(result)}
    if isinstance(result, tuple):
        return tuple(_columns(each, origin) for each in result)
    if isinstance(result, list) and result and isinstance(result[0], tuple | Mapping):
        raise InputError(
            f"{origin} a {type(result[0]).__name__} for each sample; return the columns, as in "
            "(inputs, labels)"
        )
    return as_column(result, origin)


def _as_one_chunk(samples: Samples) -> Survey:
    return repr(spec_of(samples)), [Chunk(0, 0, count_of(samples), bytes_of(samples))]


class NpyReader(Reader):
    """A sample is a row, and a chunk is a range of rows."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.key = ["npy", limit]

    def survey(self, path: str) -> Survey:
        array = map_npy(path)
        if not array.ndim:
            raise InputError(f"{path!r} holds one value, and no rows")
        first = _npy_columns(path, np.array(array[:1]))

        # Strings grow when they are loaded, and a later one may fill its field.
        row_bytes = array.itemsize * math.prod(array.shape[1:])
        loaded = bytes_of(first)
        sample_bytes = loaded if loaded == row_bytes else loaded + row_bytes
        return repr(spec_of(first)), _even_chunks(len(array), sample_bytes, self._limit)

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        array = map_npy(path)
        rows = array[start:stop]
        dtype = array.dtype
        if not (array.flags.c_contiguous and dtype.isnative and dtype.kind in NUMBERS):
            return joined([_npy_columns(path, rows)], empty)

        # A read is quicker than faulting pages in, and a failing disk raises instead of crashing.
        with open(path, "rb") as file:
            file.seek(array.offset + start * array.itemsize * math.prod(array.shape[1:]))
            return _read_into(file, empty(rows.shape, dtype))


def _npy_columns(path: str, rows: NDArray) -> Samples:
    if rows.dtype.names:
        return {name: _npy_columns(path, rows[name]) for name in rows.dtype.names}
    if rows.dtype.kind == "U":  # NumPy would make strings that Python cannot hold.
        codes = np.frombuffer(rows.tobytes(), f"{rows.dtype.byteorder}u4")
        if codes.max(initial=0) > sys.maxunicode:
            raise InputError(f"{path!r} is damaged: its text is not Unicode")
    return as_column(rows, f"{path!r} holds")


class TextReader(Reader):
    """A sample is a line, and a chunk is a range of bytes."""

    def __init__(self, limit: int, encoding: str = "utf-8", errors: str = "strict") -> None:
        self._limit = limit
        self.encoding = check_encoding("encoding", encoding)
        self.errors = check_errors("errors", errors)
        self.key = ["text", limit, codecs.lookup(encoding).name]
        if errors != "strict":
            self.key.append(errors)

    def survey(self, path: str) -> Survey:
        with open(path, "rb") as file:
            head = file.peek(_PEEK_BYTES)
            encoding = codecs.lookup(encoding_of(head, self.encoding)).name
            if is_packed(path) or encoding.startswith(("utf-16", "utf-32", "iso2022")):
                return "text", [self._measure_whole(path)]
            for _ in self._texts(path):  # Checked once, with line numbers, and trusted after.
                pass
            return "text", list(self._cut(path, file))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Lines:
        if stop == _WHOLE:
            return _lines_of(self._texts(path), empty)
        with open(path, "rb") as file:
            encoding = encoding_of(file.read(4), self.encoding)
            file.seek(start)
            if self.errors == "strict" and codecs.lookup(encoding).name.startswith("utf-8"):
                return Lines.of(_read_into(file, empty((stop - start,), np.uint8)), empty)
            return _lines_of([file.read(stop - start).decode(encoding, self.errors)], empty)

    def _measure_whole(self, path: str) -> Chunk:
        """Measures a file as one chunk, without loading it, since it may prove too large."""
        count = 0
        size = 1  # Saved states count one more line end.
        lines = whole_lines(self._texts(path))
        while text := "".join(islice(lines, _MEASURE_LINES)):
            part = _lines_of([text], np.empty)
            count += len(part)
            size += part.nbytes
        return Chunk(0, _WHOLE, count, size)

    def _cut(self, path: str, file: BufferedReader) -> Iterator[Chunk]:
        """Cuts at line ends. A chunk that takes too much memory is tried again, shorter."""
        start = 0
        stop = os.path.getsize(path)
        size = limit = self._limit
        while start < stop:
            end = _line_start(file, start + size, stop)
            lines = self.read(path, start, end, np.empty)
            # Lines take more room in memory than in the file, and short ones much more.
            fitting = (end - start) * limit * 9 // (10 * max(1, lines.nbytes))
            if lines.nbytes <= limit or not size:
                yield Chunk(start, end, len(lines), lines.nbytes)
                start = end
                size = min(fitting, limit)
            else:
                size = min(fitting, size * 9 // 10)

    def _texts(self, path: str) -> Iterator[str]:
        for _, chunks in decode_file(path, self.encoding, self.errors):
            yield from chunks
            yield "\n"


def _lines_of(texts: Iterable[str], empty: Empty) -> Lines:
    parts = [np.frombuffer(text.encode(), np.uint8) for text in texts]
    return Lines.of(joined(parts or [np.empty(0, np.uint8)], empty), empty)


def _line_start(file: BufferedReader, offset: int, stop: int) -> int:
    """Returns the position of the first line that starts after `offset`."""
    file.seek(offset)
    while offset < stop and (data := file.read(_PEEK_BYTES)):
        if end := _LINE_END.search(data):
            return offset + end.end()
        offset += len(data)
    return stop


class WavReader(Reader):
    """A sample is a window of frames, and a chunk is a range of windows."""

    def __init__(
        self, limit: int, window: int | None = None, hop: int | None = None, pad_end: bool = False
    ) -> None:
        self._limit = limit
        self.window = check_integer("window", window)
        self.hop = check_integer("hop", window if hop is None else hop)
        self.pad_end = bool(pad_end)
        self.options = {"window": self.window, "hop": self.hop, "pad_end": self.pad_end}
        self.key = ["wav", limit, *self.options.values()]

    def spec(self, path: str) -> Any:
        return spec_of(self.read(path, 0, 1, np.empty))

    def survey(self, path: str) -> Survey:
        import soundfile  # Only now, since it loads a native library.

        info = soundfile.info(path)
        if info.format not in ("WAV", "WAVEX", "RF64"):
            raise InputError(f"{path!r} is {info.format}, not WAV; read it with your own function")
        sizes = _TRUNCATED.search(info.extra_info)
        is_truncated = sizes and int(sizes["found"]) < int(sizes["claimed"]) < _UNKNOWN_SIZE
        if is_truncated or _TRUNCATED_RF64 in info.extra_info:
            raise InputError(f"{path!r} is cut short: it has less sound than its header says")
        if info.frames < self.window and not self.pad_end:
            raise InputError(
                f"{path!r} has {info.frames:,} frames, fewer than window={self.window}; "
                "leave it out, or give pad_end=True"
            )

        windows = max(0, (info.frames - self.window) // self.hop + 1)
        covered = (windows - 1) * self.hop + self.window if windows else 0
        if self.pad_end and max(covered, windows * self.hop) < info.frames:
            windows += 1

        # What lies between windows is read too.
        sample_bytes = max(self.window, self.hop) * info.channels * np.float32().itemsize
        kind = f"{info.channels} channel(s) at {info.samplerate} Hz"
        return kind, _even_chunks(windows, sample_bytes, self._limit)

    def read(self, path: str, start: int, stop: int, empty: Empty) -> NDArray[np.float32]:
        import soundfile

        with soundfile.SoundFile(path) as file:
            file.seek(start * self.hop)
            windows = empty((stop - start, self.window, file.channels), np.float32)
            if self.hop == self.window:
                file.read(out=windows.reshape(-1, file.channels), fill_value=0)
                return windows
            frames = (stop - start - 1) * self.hop + self.window
            signal = file.read(frames, "float32", always_2d=True, fill_value=0)
        windows[:] = sliding_window_view(signal, self.window, axis=0)[:: self.hop].swapaxes(1, 2)
        return windows
