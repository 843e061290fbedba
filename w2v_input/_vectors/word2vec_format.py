"""The binary format of the original word2vec: `V D`, then each word, a space and D floats."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._storage.files import replacing

_HEADER = re.compile(rb"(\d{1,12}) (\d{1,12})\r?\n")
_UNWRITABLE = re.compile(r"^\Z|[ \n\ud800-\udfff]")


def check_writable(words: Sequence[str]) -> None:
    for word in filter(_UNWRITABLE.search, words):
        raise InputError(
            f"word2vec files cannot hold the word {word!r}: it must be valid Unicode, "
            "not empty, and free of spaces and line feeds"
        )


def write_binary(path: Path, words: Sequence[str], vectors: NDArray[np.float32]) -> None:
    check_writable(words)
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(f"the vector of {words[int(is_finite.argmin())]!r} is not finite")
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            file.write(b"%s %s\n" % (word.encode(), vector.tobytes()))


def read_binary(path: Path) -> tuple[list[str], NDArray[np.float32]]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from error
    damaged = f"{str(path)!r} is cut short, or is not a word2vec binary file"
    header = _HEADER.match(data)
    if header is None or 4 * int(header[1]) * int(header[2]) > len(data):
        raise InputError(damaged)
    vectors = np.empty((int(header[1]), int(header[2])), np.float32)
    words, position = [], header.end()
    try:
        for vector in vectors:
            space = data.index(b" ", position)
            words.append(data[position:space].lstrip(b"\n").decode())
            vector[:] = np.frombuffer(data, "<f4", len(vector), space + 1)
            position = space + 1 + vector.nbytes
    except ValueError as error:
        raise InputError(damaged) from error
    if data[position:].strip():
        raise InputError(damaged)
    return words, vectors
