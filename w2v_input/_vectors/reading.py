"""Reads a vector file, and detects its format from its content."""

import io
import itertools
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

from .._reading.unpacking import naming_errors, unpack
from .._util.errors import InputError, warn
from .._util.storage.folders import finish_replacing
from .._util.storage.names import VECTORS
from .binary_format import HEADER, RowsInFile, read_binary
from .contents import Contents
from .fasttext_format import MAGIC, read_fasttext
from .folder import checked_model_in, completed_from
from .model_file import keras_class_in
from .options import LoadOptions
from .text_format import read_text

_ENDS_IN_NUMBER = re.compile(rb"[ \t][-+.,]?\d[-+.,\deE]*[ \t\r]*$")
_LINES_TO_JUDGE = 20
_OTHER_KINDS = {
    rb"(?s).{24}[\1-\3]\0{3}[\1-\3]\0{3}": "a fastText model from before 2017; give its .vec file",
    rb"\x80[\x02-\x05]": "a pickle, as from gensim's save; write it with save_word2vec_format",
    rb"\x93NUMPY": "a NumPy array, with no words; make Vectors(words, array) of it",
}


def read_vectors(path: Path, options: LoadOptions) -> Contents:
    if os.path.isdir(path):
        finish_replacing(str(path))
        return completed_from(path, checked_model_in(path), _read_file(path / VECTORS, options))
    return _without_repeats(str(path), _read_file(path, options))


def _read_file(path: Path, options: LoadOptions) -> Contents:
    if os.path.isfile(path) and keras_class_in(str(path)):
        raise InputError(f"{str(path)!r} is a Keras model; give {VECTORS}, or use Word2Vec.load")
    with naming_errors(str(path)), path.open("rb") as file:
        if path.is_file() and _is_binary(file.peek()):
            return _read_mapped(str(path), file, options)
        if file.seekable():
            names = [name for name, _ in itertools.islice(unpack(str(path), file), 5)]
            if len(names) != 1:
                raise InputError(f"{str(path)!r} must hold one file, got {names}; unpack it")
            file.seek(0)
        streams = unpack(str(path), file)
        return _read_stream(*next(streams), options)


def _read_stream(name: str, stream: io.BufferedReader, options: LoadOptions) -> Contents:
    head = stream.peek()
    if _is_binary(head):
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            return _read_mapped(name, copy, options)
    for mark, kind in _OTHER_KINDS.items():
        if re.match(mark, head):
            raise InputError(f"{name!r} is not a vector file, but {kind}")
    return Contents(*read_text(name, stream, options))


def _read_mapped(name: str, file: IO[bytes], options: LoadOptions) -> Contents:
    file.seek(0)
    if file.read(len(MAGIC)) == MAGIC:
        return read_fasttext(name, file, options)
    return Contents(*read_binary(name, file, options))


def _is_binary(head: bytes) -> bool:
    """Whether this is fastText's or word2vec's binary format, where few lines end in a number."""
    if not (header := HEADER.match(head)):
        return head.startswith(MAGIC)
    lines = [line for line in head[header.end() :].split(b"\n") if line.strip()][:_LINES_TO_JUDGE]
    # The head may end anywhere in a line, and a long line may be all that it holds.
    written = sum(bool(_ENDS_IN_NUMBER.search(line.rstrip(b" -+"))) for line in lines)
    return 2 * written <= len(lines)


def _without_repeats(name: str, found: Contents) -> Contents:
    """Drops repeated words and keeps the first of each, as gensim does."""
    words, vectors, counts = found.words, found.vectors, found.counts
    if len({*words}) == len(words):
        return found
    first: dict[str, int] = {}
    repeated = [word for row, word in enumerate(words) if first.setdefault(word, row) != row]
    example = f"{repeated[0]!r:.60}"
    warn(f"{name!r} repeats {len(repeated):,} words, such as {example}; the first is kept")
    rows = list(first.values())
    vectors = vectors.only(rows) if isinstance(vectors, RowsInFile) else vectors[rows]
    counts = None if counts is None else counts[rows]
    return found._replace(words=list(first), vectors=vectors, counts=counts)
