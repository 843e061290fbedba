"""fastText's `.bin` model: its options, its words, the input matrix and the output matrix.

The input matrix has a row for each word, and then one for each bucket of n-grams. A word's vector
is the mean of its own row and its n-grams' rows.
"""

import codecs
import re
import struct
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import row_slices
from .._io.errors import InputError, warn
from .contents import Contents, Subwords, as_bytes
from .word2vec_format import LoadOptions

MAGIC = struct.pack("<i", 793712314)
_VERSION, _SUPERVISED = 12, 3
_MAX_LENGTH = 100  # Of an n-gram. More is damage, and would ask for vast memory.
_MAX_SUMS_PER_BYTE = 100  # Adding up the n-grams of a real file takes about 4.
_LATIN_1_ENDING = re.compile(rb"[A-Za-z][\xe0-\xff]\Z")
_HEAD = struct.Struct("<4s13id3i2q")
_ENTRY = struct.Struct("<qb")  # After a word and a zero byte: its count, and 1 for a label.
_MATRIX = struct.Struct("<?2q")  # Whether it is quantized, and its shape.


class _Head(NamedTuple):
    """In the file's order. Those that only matter for training have fastText's defaults."""

    magic: bytes = MAGIC
    version: int = _VERSION
    width: int = 0
    window: int = 5
    epochs: int = 5
    min_count: int = 1
    negatives: int = 5
    word_ngrams: int = 1
    loss: int = 2  # Negative sampling.
    model: int = 2  # Skip-gram.
    buckets: int = 0
    shortest: int = 0
    longest: int = 0
    steps_between_rates: int = 100
    sample: float = 1e-4
    entries: int = 0
    words: int = 0
    labels: int = 0
    tokens: int = 0
    pruned: int = -1


def write_fasttext(file: IO[bytes], contents: Contents) -> None:
    """Gives each word the row that averages to its vector. The output matrix is zeros."""
    words, vectors, subwords = contents.words, contents.vectors, contents.subwords
    size, width = vectors.shape
    counts = np.maximum(contents.likely_counts(), 1)
    head = _Head(width=width, entries=size, words=size, tokens=int(counts.sum()))
    if subwords:
        shortest, longest = subwords.lengths
        head = head._replace(buckets=len(subwords.table), shortest=shortest, longest=longest)
    file.write(_HEAD.pack(*head))

    encoding = subwords.file_encoding if subwords else None
    for word, count in zip(words, counts.tolist(), strict=True):
        if "\0" in word:
            raise InputError(f"fastText's format cannot hold the zero byte in {word!r:.60}")
        file.write(as_bytes(word, encoding) + b"\0" + _ENTRY.pack(count, 0))

    file.write(_MATRIX.pack(False, size + head.buckets, width))
    for some_words, some_vectors in contents.pieces():
        own = some_vectors.astype(np.float64)
        if subwords:
            means, sizes = subwords.means(some_words)
            own += sizes[:, np.newaxis] * (own - means)
        file.write(own.astype("<f4").data)
    if subwords:
        for rows in row_slices(subwords.table):
            file.write(subwords.table[rows].astype("<f4").data)

    file.write(_MATRIX.pack(False, size, width))
    for rows in row_slices(vectors):
        file.write(bytes(4 * width * (rows.stop - rows.start)))

    if not subwords:
        warn(
            "the file has no subwords, so fastText gives zeros for unknown words; fit some first, "
            "with --subwords (with_subwords)"
        )
    if contents.phrases:
        warn(
            f"the file has the vectors of the {len(contents.phrases):,} phrases, but fastText does "
            "not join them in text; give it the words of vectors.tokenize"
        )


def read_fasttext(name: str, file: IO[bytes], options: LoadOptions) -> Contents:
    """Leaves the n-grams memory-mapped, so `file` must be a real file."""
    data: Any = np.memmap(file, np.uint8, "r")
    try:
        head = _Head(*_HEAD.unpack_from(data))
        if head.version > _VERSION:
            raise InputError(f"{name!r} has fastText's format {head.version}; {_VERSION} is known")
        spellings, counts, position = _read_entries(data.base, head)
        if data[position + 8 * max(0, head.pruned)] == 1:
            raise InputError(f"{name!r} is a quantized fastText model; give its .bin or .vec file")
        table, position = _read_matrix(data, position)
        _, position = _read_matrix(data, position)
        is_whole = position == len(data) and table.shape == (head.words + head.buckets, head.width)
        if not (is_whole and _is_plausible(head, spellings, counts, len(data))):
            raise ValueError
    except InputError:
        raise
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{name!r} is a fastText model that is cut short or damaged") from error

    spellings = spellings[: min(head.words, options.limit or head.words)]
    words = _decoded(name, spellings, options)
    vectors = np.array(table[: len(words)], np.float32)
    subwords = None
    is_old_classifier = head.version == 11 and head.model == _SUPERVISED  # It has no n-grams.
    if head.buckets and head.longest >= max(1, head.shortest) and not is_old_classifier:
        subwords = Subwords(table[head.words :], (head.shortest, head.longest), options.encoding)
        for rows in row_slices(vectors):
            means, sizes = subwords.means(spellings[rows])  # fastText has hashed those bytes.
            vectors[rows] = means + (vectors[rows] - means) / (1 + sizes[:, np.newaxis])
    return Contents(words, vectors, np.array(counts[: len(words)], np.int64), subwords)


def _is_plausible(head: _Head, spellings: Sequence[bytes], counts: list[int], size: int) -> bool:
    """Whether the numbers are in range, and the work fits the file's size."""
    lengths = max(0, head.longest - head.shortest + 1) if head.buckets else 0
    sums = sum(map(len, spellings)) * lengths * max(head.width, 32)  # Hashing costs about 32.
    return (
        0 <= head.words <= len(counts)
        and head.shortest >= 0
        and head.longest < _MAX_LENGTH
        and min(counts, default=0) >= 0
        and sums <= _MAX_SUMS_PER_BYTE * max(size, 1 << 20)
    )


def _decoded(name: str, spellings: Sequence[bytes], options: LoadOptions) -> list[str]:
    """Escapes the bytes of words that are cut in mid-character, which Facebook's own files have."""
    if options.unicode_errors != "strict" or codecs.lookup(options.encoding).name != "utf-8":
        return options.decoded(name, spellings)
    words = [each.decode(errors="backslashreplace") for each in spellings]
    accented = [pair for pair in zip(spellings, words, strict=True) if not pair[0].isascii()]
    broken = [spelling for spelling, word in accented if word.encode() != spelling]
    if 2 * len(broken) > len(accented) and not all(map(_is_cut, broken)):
        return options.decoded(name, spellings)  # It raises: the file has another encoding.
    return words


def _is_cut(spelling: bytes) -> bool:
    """Tells UTF-8 that ends in mid-character from Latin-1."""
    try:
        codecs.utf_8_decode(spelling, "strict", False)  # That allows an unfinished end.
    except UnicodeError:
        return False
    return not _LATIN_1_ENDING.search(spelling)


def _read_entries(data: Any, head: _Head) -> tuple[Sequence[bytes], list[int], int]:
    spellings, counts, position = [], [], _HEAD.size
    for _ in range(head.entries):
        if (end := data.find(b"\0", position)) < 0:
            raise ValueError
        spellings.append(data[position:end])
        counts.append(_ENTRY.unpack_from(data, end + 1)[0])
        position = end + 1 + _ENTRY.size
    return spellings, counts, position


def _read_matrix(data: NDArray, position: int) -> tuple[NDArray, int]:
    _, rows, width = _MATRIX.unpack_from(data.data, position)
    start = position + _MATRIX.size
    stop = start + 4 * rows * width
    return data[start:stop].view("<f4").reshape(rows, width), stop
