"""A look-up table on disk: `.npy` files of the vectors, and of each row's id."""

import itertools
import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._corpus.fields import IdLines, read_id_lines
from .._corpus.files import NpyWriter, check_encoding, map_npy
from .._io.compiling import compiled, stream
from .._io.errors import InputError, check_choice
from .._io.files import PathLike, array_on_disk, copy_access, replacing
from .._io.paths import local_path, make_folders, try_lock
from .cache import FileInfo

_VECTORS = "vectors.npy"
_IDS = "ids.npy"
_SLICE_IDS = 1 << 20
_CHUNK_VALUES = 1 << 18


class LookupTable:
    """A table's files, and the shape and dtype of its vectors."""

    def __init__(self, table: PathLike, ids: PathLike | None) -> None:
        table = local_path(table, "table")
        ids = None if ids is None else local_path(ids, "ids")
        if os.path.isdir(table):
            ids = ids or table / _IDS
            table = table / _VECTORS
        self.vectors_file = FileInfo.at(table)
        self.ids_file = None if ids is None else FileInfo.at(ids)

        vectors = map_npy(self.vectors_file.path)
        if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
            raise InputError(
                f"{self.vectors_file.path!r} must hold a matrix of numbers, a vector a row; "
                f"it holds {vectors.dtype} of shape {vectors.shape}"
            )
        self.rows, self.width = vectors.shape
        self.dtype = vectors.dtype.name

    def index_ids(self, scratch_dir: PathLike) -> "IdIndex | None":
        """Checks the ids and indexes them. Returns None if the ids are the row numbers."""
        if self.ids_file is None:
            return None
        name = self.ids_file.path
        ids = map_npy(name)
        if ids.shape not in ((self.rows,), (self.rows, 1)) or ids.dtype.kind not in "iu":
            raise InputError(
                f"{name!r} must hold an integer id for each of {self.rows:,} vectors; "
                f"it holds {ids.dtype} of shape {ids.shape}"
            )
        if not np.can_cast(ids.dtype, np.int64) and ids.max() > np.iinfo(np.int64).max:
            raise InputError(f"{name!r} has an id past int64: {ids.max()}")

        index = IdIndex(ids.reshape(-1), scratch_dir)
        if index.repeated:
            first, second = index.repeated
            raise InputError(f"{name!r} gives rows {first} and {second} one id, {ids.flat[first]}")
        return index


class IdIndex:
    """Finds an id's row, through a hash table in a scratch file."""

    def __init__(self, ids: NDArray, scratch_dir: PathLike) -> None:
        # A slot holds an id and its row + 1, which is 0 while the slot is free.
        self._slots = array_on_disk(scratch_dir, (len(ids) * 3 // 2 + 1, 2), np.int64)
        self.repeated: tuple[int, int] | None = None  # The first two rows that share an id.
        for start in range(0, len(ids), _SLICE_IDS):
            part = ids[start : start + _SLICE_IDS].astype(np.int64)
            self.repeated = self.repeated or _insert(self._slots, part, start)

    def rows(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the row of each id, or -1 if it is unknown."""
        return _find(self._slots, ids)


@compiled
def _insert(slots: NDArray, ids: NDArray, first_row: int) -> tuple[int, int] | None:
    """Inserts ids. It stops at one that is there already, and returns both of its rows."""
    for row, wanted in enumerate(ids, first_row):
        slot = _slot_for(slots, wanted)
        if slots[slot, 1]:
            return slots[slot, 1] - 1, row
        slots[slot, 0] = wanted
        slots[slot, 1] = row + 1
    return None


@compiled
def _find(slots: NDArray, ids: NDArray) -> NDArray:
    rows = np.empty_like(ids)
    for i, wanted in enumerate(ids):
        rows[i] = slots[_slot_for(slots, wanted), 1] - 1
    return rows


@numba.njit
def _slot_for(slots: NDArray, wanted: int) -> int:
    """Returns the slot that holds an id, or else the free slot where it belongs."""
    slot = np.int64(stream(np.uint64(0), wanted) >> np.uint64(1)).item() % len(slots)
    while slots[slot, 1] and slots[slot, 0] != wanted:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


def write_table(
    vectors: PathLike | Iterable[tuple[int, Any]] | Mapping[int, Any],
    path: PathLike,
    *,
    dtype: DTypeLike = "float32",
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> str:
    """Writes a look-up table for `SampledLookups` (`vectors.npy`, `ids.npy`). Returns its folder.

        table = write_table("vectors.txt", "table")

    Args:
        vectors: A file of lines like `7 | 0.5, -1.25`, an iterable of `(id, vector)`, or a dict.
        path: The folder to write into.
        dtype: float16, float32 or float64.
        encoding: The encoding of a file with no byte-order mark.
        overwrite: Replace a look-up table at `path`, once the new one is complete.
    """
    with suppress(TypeError):
        dtype = np.dtype(dtype).name
    dtype = check_choice("dtype", dtype, ("float16", "float32", "float64"))
    check_encoding("encoding", encoding)
    folder = local_path(path, "path")

    if isinstance(vectors, str | os.PathLike):
        file = str(local_path(vectors, "vectors"))
        chunks = read_id_lines(file, encoding, of_ids=False)
        unit = "line"
    elif isinstance(vectors, Iterable):
        chunks = _chunks_of_pairs(vectors)
        unit = "pair"
    else:
        raise InputError(f"vectors must be a path or an iterable of pairs, got {vectors!r:.60}")

    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output folder {str(folder)!r} is a file")
    make_folders(str(folder))
    ids_path = folder / _IDS
    vectors_path = folder / _VECTORS

    with try_lock(folder) as is_free:
        if not is_free:
            raise InputError(f"another run is writing into {str(folder)!r}")
        if not overwrite and (ids_path.exists() or vectors_path.exists()):
            raise InputError(f"{str(folder)!r} already holds a table; give overwrite=True")
        with replacing(ids_path) as ids_draft, replacing(vectors_path) as vectors_draft:
            _write(chunks, unit, dtype, ids_draft, vectors_draft)
            if ids_path.exists():
                copy_access(ids_path, ids_draft)
                ids_path.unlink()  # Old ids must never stand beside new vectors.
    return str(folder)


def _write(
    chunks: Iterator[IdLines], unit: str, dtype: str, ids_path: Path, vectors_path: Path
) -> None:
    """Writes both files. `unit` is what an error counts: lines or pairs."""
    first = next(chunks, None)
    if first is None:
        raise InputError("there are no vectors to write")
    with (
        ids_path.open("wb") as ids_file,
        vectors_path.open("wb") as vectors_file,
        tempfile.TemporaryFile(dir=ids_path.parent) as numbers_file,
    ):
        ids = NpyWriter(ids_file)
        vectors = NpyWriter(vectors_file)
        for chunk in itertools.chain([first], chunks):
            vectors.write(_as_matrix(chunk, unit, int(first.lengths[0]), dtype))
            ids.write(chunk.ids)
            numbers_file.write(chunk.numbers.data)
        ids.finish()
        vectors.finish()

        written = map_npy(str(ids_path))
        if rows := IdIndex(written, ids_path.parent).repeated:
            one, other = np.memmap(numbers_file, np.int64, "r")[list(rows)]
            raise InputError(
                f"{unit}s {one} and {other} of {first.name!r} have one id, {written[rows[0]]}"
            )


def _as_matrix(chunk: IdLines, unit: str, width: int, dtype: str) -> NDArray:
    def refuse(index: np.intp, fault: str) -> InputError:
        return InputError(f"{unit} {chunk.numbers[index]} of {chunk.name!r} has {fault}")

    if (is_odd := chunk.lengths != width).any():
        raise refuse(is_odd.argmax(), f"{chunk.lengths[is_odd][0]} values, the first has {width}")
    with np.errstate(over="ignore"):
        matrix = chunk.items.astype(dtype).reshape(-1, width)
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise refuse(is_finite.argmin(), f"a value that is not a finite {dtype}")
    return matrix


def _chunks_of_pairs(pairs: Iterable[Any]) -> Iterator[IdLines]:
    """Groups pairs as `read_id_lines` groups lines."""
    pairs = pairs.items() if isinstance(pairs, Mapping) else pairs
    checked = itertools.starmap(_checked_pair, enumerate(pairs, 1))
    for first in checked:
        chunk = [first, *itertools.islice(checked, _CHUNK_VALUES // len(first[2]))]
        numbers, ids, vectors = zip(*chunk, strict=True)
        lengths = np.array([len(vector) for vector in vectors])
        yield IdLines("vectors", np.array(numbers), np.array(ids), lengths, np.concatenate(vectors))


def _checked_pair(number: int, pair: Any) -> tuple[int, np.int64, NDArray]:
    with suppress(TypeError, ValueError, OverflowError):
        identifier, values = pair
        vector = np.array(values, np.float64)  # A copy: a generator may reuse its buffer.
        if vector.ndim == 1 and vector.size:
            return number, np.int64(operator.index(identifier)), vector
    raise InputError(
        f"pair {number} of vectors must be an int64 id and a list of numbers, got {pair!r:.60}"
    )
