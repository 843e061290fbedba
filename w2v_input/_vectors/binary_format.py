"""The binary format of the original word2vec: `V D`, then each word, a space and D floats."""

import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import copy_rows, release, row_slices
from .._util.errors import InputError
from .options import LoadOptions

HEADER = re.compile(rb"(\d{1,12}) (\d{1,12}) ?\r?\n")
_NOT_BLANK = re.compile(rb"\S")
_MORE_OF_WORD = re.compile(rb"[^\0-\x1f]{0,80} ")


class RowsInFile:
    """A binary file's vectors, read when indexed. The words between them rule out an array."""

    ndim, dtype = 2, np.dtype(np.float32)

    def __init__(self, data: NDArray[np.uint8], offsets: NDArray[np.int64], width: int) -> None:
        self._data, self._offsets, self.shape = data, offsets, (len(offsets), width)
        starts = max(0, len(data) - 4 * width + 1)
        self._from_each_byte: NDArray = np.ndarray((starts, width), "<f4", data, strides=(1, 4))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        if isinstance(rows, tuple):
            raise InputError("mapped vectors give whole rows; index those, or use np.asarray first")
        found = np.array(self._from_each_byte[self._offsets[rows]], np.float32)
        release(self._data)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        copy_rows(self, whole := np.empty(self.shape, dtype or self.dtype))
        return whole

    def __reduce__(self) -> tuple:
        """Pickles as an array. The view from each byte would take `4 * width` times the file."""
        return np.asarray, (np.asarray(self),)

    def only(self, rows: Sequence[int]) -> "RowsInFile":
        return RowsInFile(self._data, self._offsets[rows], self.shape[1])


def write_binary(file: IO[bytes], words: Sequence[str], vectors: NDArray) -> None:
    for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
        file.write(b"%s %s\n" % (word.encode(), vector.tobytes()))


def read_binary(name: str, file: IO[bytes], options: LoadOptions) -> tuple[list[str], RowsInFile]:
    """Returns the words and their memory-mapped vectors. `file` must be a real file."""
    data: NDArray = np.memmap(file, np.uint8, "r")
    text: Any = data.base
    header: Any = HEADER.match(text)
    promised, width = int(header[1]), int(header[2])
    count = min(promised, options.limit or promised)
    misfit = InputError(
        f"{name!r} is cut short or damaged: its first line promises {promised:,} words of "
        f"{width:,} dimensions, and the rest is not that in word2vec's binary or text format"
    )
    if not width or (1 + 4 * width) * count > len(data):
        raise misfit
    words, offsets, position = [], np.empty(count, np.int64), header.end()
    has_line_ends = text[-1:] == b"\n"
    for rows in row_slices(np.broadcast_to(0, (count, width))):
        for row in range(rows.start, rows.stop):
            if (space := text.find(b" ", position)) < 0:
                raise misfit
            if not (has_line_ends and text[space + 1 + 4 * width : space + 2 + 4 * width] == b"\n"):
                space = _end_of_word(text, space, width)
            words.append(text[position:space].lstrip(b"\n"))
            offsets[row], position = space + 1, space + 1 + 4 * width
        release(data)
    if position > len(data) or (count == promised and _NOT_BLANK.search(text, position)):
        raise misfit
    # Decoded last, or a damaged file would be reported as having the wrong encoding.
    return options.decoded(name, words), RowsInFile(data, offsets, width)


def _end_of_word(text: Any, space: int, width: int) -> int:
    """Returns the space before the vector. gensim writes a word's own spaces as they are."""

    def holds_vector(after: int) -> bool:  # Read from the wrong byte, floats are vast or minute.
        values = text[after + 1 : after + 1 + 4 * width]
        sizes = np.abs(np.frombuffer(values, "<f4")) if len(values) == 4 * width else np.nan
        return bool(np.all((sizes == 0) | ((sizes > 1e-15) & (sizes < 1e6))))

    if not (more := _MORE_OF_WORD.match(text, space + 1)):
        return space
    spaces = (at for at in range(space, more.end()) if text[at] == ord(" "))
    return next(filter(holds_vector, spaces), space)
