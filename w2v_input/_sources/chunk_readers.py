"""The interface that `ChunkedFiles` needs for a file format.

Reads files through a user's function.

Reads `.npy` files, with one sample per row.

Reads text files, with one sample per line.

Reads WAV files, with one sample per window of frames.
"""

import codecs
import math
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from io import BufferedReader
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import optree
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._corpus.files import decode_file, encoding_of, is_packed, map_npy, whole_lines
from .._io.errors import InputError
from .._io.process import retry_on_parser_race
from .chunk_order import Lines, Samples, bytes_of, count_of, joined, spec_of
from .source import NUMBERS, Batch, Empty, Record, Spec, as_column


class Chunk(NamedTuple):
    """A range of a file, in the reader's own unit, with its sample count and size in memory."""

    start: int
    stop: int
    samples: int
    nbytes: int


class Survey(NamedTuple):
    kind: str  # Describes the samples. Only files of one kind can be mixed.
    chunks: list[Chunk]


class Reader(ABC):
    @property
    def options(self) -> Record:
        """The options that decide what a sample is."""
        return {}

    @abstractmethod
    def key(self, limit: int) -> list[object]:
        """Returns the cache key of a survey: all that it depends on, besides the file."""

    @abstractmethod
    def survey(self, path: str, limit: int) -> Survey:
        """Cuts a file into chunks of at most `limit` bytes, where it can be cut."""

    @abstractmethod
    def spec(self, path: str) -> Batch: ...

    @abstractmethod
    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        """Reads a chunk. The arrays that it returns are allocated with `empty`."""


def even_chunks(samples: int, sample_bytes: int, limit: int) -> Iterator[Chunk]:
    """Cuts samples of equal size into nearly equal chunks, whose ranges count samples."""
    count = -(-samples // max(1, limit // max(1, sample_bytes)))
    for index in range(count):
        start, stop = index * samples // count, (index + 1) * samples // count
        yield Chunk(start, stop, stop - start, (stop - start) * sample_bytes)


def read_into(file: BufferedReader, array: NDArray) -> NDArray:
    if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
        raise EOFError
    return array


class FunctionReader(Reader):
    """Reads each file as one chunk. Only calling the function shows what a file holds."""

    def __init__(self, function: Callable[[str], Any], paths: Sequence[str]) -> None:
        self._function, self._surveys = function, {}
        for path in paths:
            samples = self._call(path)
            self._spec, self._surveys[path] = spec_of(samples), _survey(samples)
            if count_of(samples):
                break

    def key(self, limit: int) -> list[object]:
        # Editing a function keeps its name, but usually changes its result for the first file.
        name = getattr(self._function, "__qualname__", type(self._function).__qualname__)
        return ["function", name, list(self._surveys.values())[-1]]

    def spec(self, path: str) -> Batch:
        return self._spec

    def survey(self, path: str, limit: int) -> Survey:
        return self._surveys.get(path) or _survey(self._call(path))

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


def _survey(samples: Samples) -> Survey:
    return Survey(repr(spec_of(samples)), [Chunk(0, 0, count_of(samples), bytes_of(samples))])


class NpyReader(Reader):
    def key(self, limit: int) -> list[object]:
        return ["npy", limit]

    def spec(self, path: str) -> Batch:
        return spec_of(self.read(path, 0, 0, np.empty))

    def survey(self, path: str, limit: int) -> Survey:
        array = map_npy(path)
        if not array.ndim:
            raise InputError(f"{path!r} holds one value, and no rows")
        first = _npy_columns(path, np.array(array[:1]))
        # Strings grow when they are loaded, and a later one may fill its field.
        row_bytes = array.itemsize * math.prod(array.shape[1:])
        loaded = bytes_of(first)
        sample_bytes = loaded if loaded == row_bytes else loaded + row_bytes
        return Survey(repr(spec_of(first)), list(even_chunks(len(array), sample_bytes, limit)))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> Samples:
        array = map_npy(path)
        rows, dtype = array[start:stop], array.dtype
        if not (array.flags.c_contiguous and dtype.isnative and dtype.kind in NUMBERS):
            return joined([_npy_columns(path, rows)], empty)
        # A read is quicker than faulting pages in, and a failing disk raises instead of crashing.
        with open(path, "rb") as file:
            file.seek(array.offset + start * array.itemsize * math.prod(array.shape[1:]))
            return read_into(file, empty(rows.shape, dtype))


def _npy_columns(path: str, rows: NDArray) -> Samples:
    if rows.dtype.names:
        return {name: _npy_columns(path, rows[name]) for name in rows.dtype.names}
    if rows.dtype.kind == "U":  # NumPy would make strings that Python cannot hold.
        codes = np.frombuffer(rows.tobytes(), f"{rows.dtype.byteorder}u4")
        if codes.max(initial=0) > sys.maxunicode:
            raise InputError(f"{path!r} is damaged: its text is not Unicode")
    return as_column(rows, f"{path!r} holds")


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


# libsndfile reads what there is of a truncated file, and says so only in its log.
_CUT = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.M)
_CUT_RF64 = "does not match value from 'ds64' chunk"
_UNKNOWN_SIZE = 0x7FFF0000  # A recorder that cannot seek back claims at least this many bytes.


@dataclass(frozen=True)
class WavReader(Reader):
    window: int
    hop: int
    pad_end: bool

    @property
    def options(self) -> Record:
        return asdict(self)

    def key(self, limit: int) -> list[object]:
        return ["wav", limit, self.window, self.hop, self.pad_end]

    def spec(self, path: str) -> Spec:
        return Spec((None, self.window, soundfile.info(path).channels), "float32")

    def survey(self, path: str, limit: int) -> Survey:
        info = soundfile.info(path)
        if info.format not in ("WAV", "WAVEX", "RF64"):
            raise InputError(f"{path!r} is {info.format}, not WAV; read it with your own function")
        cut = _CUT.search(info.extra_info)
        if (cut and int(cut[2]) < int(cut[1]) < _UNKNOWN_SIZE) or _CUT_RF64 in info.extra_info:
            raise InputError(f"{path!r} is cut short: it has less sound than its header says")
        if info.frames < self.window and not self.pad_end:
            raise InputError(
                f"{path!r} has {info.frames:,} frames, fewer than window={self.window}; "
                "leave it out, or give pad_end=True"
            )
        windows = max(0, (info.frames - self.window) // self.hop + 1)
        covered = (windows - 1) * self.hop + self.window if windows else 0
        windows += self.pad_end and max(covered, windows * self.hop) < info.frames
        # What lies between windows is read too.
        sample_bytes = max(self.window, self.hop) * info.channels * np.float32().itemsize
        kind = f"{info.channels} channel(s) at {info.samplerate} Hz"
        return Survey(kind, list(even_chunks(windows, sample_bytes, limit)))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> NDArray[np.float32]:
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
