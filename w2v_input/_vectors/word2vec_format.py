"""The binary format of the original word2vec: `V D`, then each word, a space and D floats."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import copy_rows, release, row_blocks
from .._errors import InputError
from .._storage.files import replacing

_HEADER = re.compile(rb"(\d{1,12}) (\d{1,12})\r?\n")
_NOT_BLANK = re.compile(rb"\S")
_UNWRITABLE = re.compile(r"^\Z|[ \n\ud800-\udfff]")


def check_writable(words: Sequence[str]) -> None:
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(
            f"word2vec files cannot hold the word {word!r}: it must be valid Unicode, "
            "not empty, and free of spaces and line feeds"
        )


def write_binary(path: Path, words: Sequence[str], vectors: "NDArray | RowsInFile") -> None:
    check_writable(words)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        for rows in row_blocks(vectors):
            names, block = words[rows], vectors[rows].astype("<f4", copy=False)
            if not (is_finite := np.isfinite(block).all(axis=1)).all():
                raise InputError(f"the vector of {names[int(is_finite.argmin())]!r} is not finite")
            for word, vector in zip(names, block, strict=True):
                file.write(b"%s %s\n" % (word.encode(), vector.tobytes()))


class RowsInFile:
    """Vectors that are read when they are indexed. The words between them rule out an array."""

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


def read_binary(path: Path) -> tuple[list[str], RowsInFile]:
    damaged = f"{str(path)!r} is cut short, or is not a word2vec binary file"
    try:
        with path.open("rb") as file:
            # A pipe cannot be mapped, and neither can an empty file.
            if os.fstat(file.fileno()).st_size and path.is_file():
                data: NDArray = np.memmap(file, np.uint8, "r")
            else:
                data = np.frombuffer(file.read(), np.uint8)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from error
    text: Any = data.base
    header = _HEADER.match(text or b"")
    if header is None or (1 + 4 * int(header[2])) * int(header[1]) > len(data):
        raise InputError(damaged)
    count, width = int(header[1]), int(header[2])
    words, offsets, position = [], np.empty(count, np.int64), header.end()
    for rows in row_blocks(np.broadcast_to(0, (count, width))):
        for row in range(rows.start, rows.stop):
            if (space := text.find(b" ", position)) < 0:
                raise InputError(damaged)
            try:
                words.append(text[position:space].lstrip(b"\n").decode())
            except UnicodeError as error:
                raise InputError(damaged) from error
            offsets[row], position = space + 1, space + 1 + 4 * width
        release(data)
    if position > len(data) or _NOT_BLANK.search(text, position):
        raise InputError(damaged)
    return words, RowsInFile(data, offsets, width)
