"""`write_table`: builds a look-up table in bounded memory."""

import itertools
import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._reading.decoding import check_encoding
from ..._reading.id_lines import IdLines, read_id_lines
from ..._reading.npy import NpyWriter, map_npy
from ..._util.errors import InputError, check_choice
from ..._util.storage.files import PathLike, copy_access, replacing
from ..._util.storage.locks import try_lock
from ..._util.storage.paths import local_path, make_folders
from .table import IDS, VECTORS, IdIndex

_CHUNK_VALUES = 1 << 18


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
        chunks, unit = read_id_lines(file, encoding, of_ids=False), "line"
    elif isinstance(vectors, Iterable):
        chunks, unit = _chunks_of_pairs(vectors), "pair"
    else:
        raise InputError(f"vectors must be a path or an iterable of pairs, got {vectors!r:.60}")

    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output folder {str(folder)!r} is a file")
    make_folders(str(folder))
    with try_lock(folder) as is_free:
        if not is_free:
            raise InputError(f"another run is writing into {str(folder)!r}")
        if not overwrite and any((folder / name).exists() for name in (VECTORS, IDS)):
            raise InputError(f"{str(folder)!r} already holds a table; give overwrite=True")
        with replacing(folder / IDS) as ids_draft, replacing(folder / VECTORS) as vectors_draft:
            _write(chunks, unit, dtype, ids_draft, vectors_draft)
            if (folder / IDS).exists():
                copy_access(folder / IDS, ids_draft)
                (folder / IDS).unlink()  # Old ids must never stand beside new vectors.
    return str(folder)


def _write(
    chunks: Iterator[IdLines], unit: str, dtype: str, ids_path: Path, vectors_path: Path
) -> None:
    first = next(chunks, None)
    if first is None:
        raise InputError("there are no vectors to write")
    with (
        ids_path.open("wb") as ids_file,
        vectors_path.open("wb") as vectors_file,
        tempfile.TemporaryFile(dir=ids_path.parent) as numbers_file,
    ):
        ids, vectors = NpyWriter(ids_file), NpyWriter(vectors_file)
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
