"""Writes and verifies the files that a manifest lists: the TFRecord shards and the vocabulary.

The shards are written without TensorFlow, whose import takes longer than most shards do.
"""

import hashlib
import itertools
import math
import os
import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from .._corpus.vocabulary import Vocabulary, are_phrases, are_words
from .._io.arrays import narrowest_dtype
from .._io.errors import MAX_IDS, InputError
from .._io.files import PathLike
from .._io.folders import MANIFEST, PART, SHARD, VOCABULARY, shard_name
from .._io.paths import entries, folder_name, is_folder, join, opened, reading, size_of
from .._io.process import thread_count
from .._io.progress import progress_bar
from .manifest import File, Manifest, Matrix, Shard, read_json, read_manifest, write_json
from .plan import Layout

TILE_BYTES = 1 << 20  # TFRecordDataset is at full speed with records of this size.
_MIN_TILE_ROWS = 8  # A reader holds one row of tiles, so wide matrices get flat tiles.
_TILES_PER_SHARD = 16

Band = tuple[int, int]  # A range of columns, (start, stop). It never splits a word's columns.


def write_records(folder: str, name: str, records: Iterable[bytes]) -> File:
    """Writes each record after its length. Both are followed by their checksum."""
    digest, size = hashlib.sha256(), 0
    with opened(join(folder, name), "wb") as file:
        for record in records:
            length = struct.pack("<Q", len(record))
            for part in (length + _masked_crc(length), record, _masked_crc(record)):
                file.write(part)
                digest.update(part)
                size += len(part)
    return File(name, size, digest.hexdigest())


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class Tiling:
    """Cuts a matrix into bands, which can be written in any order and on any thread.

    `edges` lists, from 0 to the matrix's width, the columns at which a band may begin or end.
    """

    def __init__(self, name: str, rows: int, edges: NDArray[np.int64], context_size: int) -> None:
        self.name, self.rows = name, rows
        self.width = int(edges[-1])
        self.dtype = narrowest_dtype(context_size)
        tile_cells = TILE_BYTES // self.dtype.itemsize
        self._tile_rows = min(rows, max(_MIN_TILE_ROWS, tile_cells // self.width))
        count = math.ceil(self.width * self._tile_rows / tile_cells)
        cuts = np.unique(edges[np.searchsorted(edges, np.linspace(0, self.width, count + 1))])
        self.bands = {band: index for index, band in enumerate(itertools.pairwise(cuts.tolist()))}
        self.shards: list[Shard] = []  # Those that are written.

    def cells(self, band: Band) -> int:
        return self.rows * (band[1] - band[0])

    def write_band(self, folder: str, band: Band, cells: NDArray) -> list[Shard]:
        """Writes a shard for each group of rows, with a record for each tile, and returns them."""
        shards = []
        for group, rows in enumerate(_ranges(0, self.rows, self._tile_rows * _TILES_PER_SHARD)):
            tiles = (cells[start:stop] for start, stop in _ranges(*rows, self._tile_rows))
            records = (tile.astype(self.dtype, copy=False).tobytes() for tile in tiles)
            file = write_records(folder, shard_name(self.name, group, self.bands[band]), records)
            shards.append(Shard(**asdict(file), rows=rows, columns=band))
        self.shards.extend(shards)
        return shards

    def matrix(self) -> Matrix:
        shards = sorted(self.shards, key=lambda shard: (shard.rows, shard.columns))
        return Matrix((self.rows, self.width), self.dtype.name, self._tile_rows, shards)


def _ranges(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]


def is_staged_file(path: str) -> bool:
    """Whether this is one of the files of a staged folder or of a part."""
    folder, name = os.path.split(path)
    # Other programs use these two names too, so they only count beside a shard or a part.
    names = entries(folder) if name in (MANIFEST, VOCABULARY) else [name]
    return (PART in names or any(map(SHARD.fullmatch, names))) and not is_folder(path)


def describe_file(folder: str, name: str) -> File:
    digest, size = hashlib.sha256(), 0
    with opened(join(folder, name), "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            size += len(chunk)
    return File(name, size, digest.hexdigest())


def file_problems(
    folder: str, files: Sequence[File], progress: bool = False, listing: str = MANIFEST
) -> list[str]:
    """Verifies each file's size and SHA-256. TFRecord's checksums would miss a swapped shard."""
    problems = []
    with (
        progress_bar("checking", sum(file.size for file in files), "B", progress) as bar,
        ThreadPoolExecutor(thread_count(None)) as pool,
    ):
        found = pool.map(partial(file_problem, folder, listing=listing), files)
        for file, problem in zip(files, found, strict=True):
            bar.update(file.size)
            if problem:
                problems.append(problem)
    return problems


def check_files(folder: str, files: Sequence[File], listing: str = MANIFEST) -> None:
    """Refuses a folder in which any of these files is missing or damaged."""
    if problems := file_problems(folder, files, listing=listing):
        others = f", and {len(problems) - 1} more are not right" if len(problems) > 1 else ""
        raise InputError(f"{problems[0]}{others}; copy or stage the folder again")


def is_intact(folder: str) -> bool:
    try:
        manifest = read_manifest(folder)
    except InputError:
        return False
    return not file_problems(folder, [manifest.vocabulary, *manifest.shards])


def file_problem(folder: str, file: File, listing: str = MANIFEST) -> str | None:
    path = join(folder, file.name)
    try:
        with reading(path):
            if (size := size_of(path)) != file.size:
                return f"{path!r} has {size:,} bytes, and {listing} says {file.size:,}"
            if describe_file(folder, file.name).sha256 != file.sha256:
                return f"{path!r} does not match its checksum in {listing}"
    except InputError as error:
        return str(error)
    return None


def write_vocabulary(folder: str, vocabulary: Vocabulary, layout: Layout) -> File:
    content = {
        "words": vocabulary.words,
        "counts": vocabulary.counts.tolist(),
        "columns": layout.columns.tolist(),
    }
    if vocabulary.phrases:
        content["phrases"] = vocabulary.phrases
    write_json(folder, VOCABULARY, content, indent=None)
    return describe_file(folder, VOCABULARY)


def read_vocabulary(path: PathLike) -> Vocabulary:
    """Returns a staged folder's `words`, a list, and their `counts`, an array.

        vocabulary = read_vocabulary("staged")
        table = keras.layers.Embedding(len(vocabulary), 100)

    A word's id is its position in both. From `write_shards`, the counts are unknown, and 0.
    A validation set has the words of its training set, with their counts in its own corpus.

    Args:
        path: A folder written by `stage` or `write_shards`.
    """
    folder = folder_name(path)
    return read_vocabulary_file(folder, read_manifest(folder))[0]


def read_vocabulary_file(folder: str, manifest: Manifest) -> tuple[Vocabulary, Layout]:
    """Reads the vocabulary file, and refuses one that is damaged or does not fit the manifest."""
    if problem := file_problem(folder, manifest.vocabulary):
        raise InputError(problem)
    content = read_json(folder, VOCABULARY)
    misfit = InputError(f"{join(folder, VOCABULARY)!r} does not fit {MANIFEST}")
    try:
        words = list(content["words"])
        phrases = content.get("phrases", [])
        counts = np.array(content["counts"], np.int64)
        columns = np.array(content["columns"], np.int64)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise misfit from error
    fewest = 0 if manifest.is_for_validation else 1
    if (
        {(len(words),), counts.shape, columns.shape} != {(manifest.vocab_size,)}
        or not (are_words(words) and are_phrases(phrases))
        or len({*words}) < len(words)
        or counts.min() < fewest * manifest.is_from_corpus
        or not fewest <= columns.min() <= columns.max() <= MAX_IDS
    ):
        raise misfit

    layout = Layout(columns, manifest.cohort_size or 1)
    widths = (manifest.positive.shape[1], manifest.negative.shape[1])
    if widths != (layout.word_edges[-1], layout.cohort_edges[-1]):
        raise misfit
    return Vocabulary(words, counts, list(map(tuple, phrases))), layout
