"""Reads a vector file, and detects its format from its content."""

import io
import itertools
import os
import re
import shutil
import tempfile
from pathlib import Path

from numpy.typing import NDArray

from .._reading.unpacking import naming_errors, unpack
from .._util.errors import InputError, warn
from .._util.storage.keras_archive import VOCABULARY_MEMBER, read_member
from .._util.storage.names import MODEL, VECTORS
from .binary_format import HEADER, RowsInFile, read_binary
from .options import LoadOptions
from .text_format import read_text
from .writing import respellings

Found = tuple[list[str], NDArray | RowsInFile]

_ENDS_IN_NUMBER = re.compile(rb"[ \t][-+.,]?\d[-+.,\deE]*[ \t\r]*$")
_LINES_TO_JUDGE = 20
_OTHER_KINDS = {
    rb"\xba\x16\x4f\x2f": "a fastText model; give its .vec file",
    rb"\x80[\x02-\x05]": "a pickle, as from gensim's save; write it with save_word2vec_format",
    rb"\x93NUMPY": "a NumPy array, with no words; make Vectors(words, array) of it",
}


def read_vectors(path: Path, options: LoadOptions) -> Found:
    if not os.path.isdir(path):
        return _without_repeats(str(path), *_read_file(path, options))
    words, vectors = _read_file(path / VECTORS, options)
    saved = read_member(str(path / MODEL), VOCABULARY_MEMBER) or {"words": []}
    as_given = {spelled: word for word, spelled in respellings(saved["words"]).items()}
    return [as_given.get(word, word) for word in words], vectors


def _read_file(path: Path, options: LoadOptions) -> Found:
    if read_member(str(path), "config.json") if os.path.isfile(path) else None:
        raise InputError(f"{str(path)!r} is a Keras model; give {VECTORS}, or use Word2Vec.load")
    with naming_errors(str(path)), path.open("rb") as file:
        if path.is_file() and _is_binary(file.peek()):
            return read_binary(str(path), file, options)
        if file.seekable():
            names = [name for name, _ in itertools.islice(unpack(str(path), file), 5)]
            if len(names) != 1:
                raise InputError(f"{str(path)!r} must hold one file, got {names}; unpack it")
            file.seek(0)
        streams = unpack(str(path), file)
        return _read_stream(*next(streams), options)


def _read_stream(name: str, stream: io.BufferedReader, options: LoadOptions) -> Found:
    head = stream.peek()
    if _is_binary(head):
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            return read_binary(name, copy, options)
    for mark, kind in _OTHER_KINDS.items():
        if re.match(mark, head):
            raise InputError(f"{name!r} is not a vector file, but {kind}")
    return read_text(name, stream, options)


def _is_binary(head: bytes) -> bool:
    """Whether this is word2vec's binary format, where few lines happen to end in a text number."""
    if not (header := HEADER.match(head)):
        return False
    lines = [line for line in head[header.end() :].split(b"\n") if line.strip()][:_LINES_TO_JUDGE]
    # The head may end anywhere in a line, and a long line may be all that it holds.
    written = sum(bool(_ENDS_IN_NUMBER.search(line.rstrip(b" -+"))) for line in lines)
    return 2 * written <= len(lines)


def _without_repeats(name: str, words: list[str], vectors: NDArray | RowsInFile) -> Found:
    """Drops repeated words and keeps the first of each, as gensim does."""
    if len({*words}) == len(words):
        return words, vectors
    first: dict[str, int] = {}
    repeated = [word for row, word in enumerate(words) if first.setdefault(word, row) != row]
    example = f"{repeated[0]!r:.60}"
    warn(f"{name!r} repeats {len(repeated):,} words, such as {example}; the first is kept")
    rows = list(first.values())
    return list(first), vectors.only(rows) if isinstance(vectors, RowsInFile) else vectors[rows]
