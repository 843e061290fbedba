"""A look-up table on disk: a matrix of vectors, and the id of each row."""

import os
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..._util.errors import InputError
from ..._util.storage.files import PathLike
from ..cache import FileInfo
from ..npy import map_npy
from .id_index import UNKNOWN, IdIndex

VECTORS, IDS = "vectors.npy", "ids.npy"


class LookupTable:
    def __init__(self, table: PathLike, ids: PathLike | None) -> None:
        for name, value in {"table": table, "ids": "" if ids is None else ids}.items():
            if not isinstance(value, str | os.PathLike):
                raise InputError(f"{name} must be a path, got a {type(value).__name__}")
        if os.path.isdir(os.path.expanduser(table)):
            table, ids = os.path.join(table, VECTORS), ids or os.path.join(table, IDS)
        self.vectors_file = FileInfo.at(table)
        self.ids_file = None if ids is None else FileInfo.at(ids)
        vectors = map_npy(self.vectors_file.path)
        if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
            raise InputError(
                f"{self.vectors_file.path!r} must hold a matrix of numbers, a vector a row; "
                f"it holds {vectors.dtype} of shape {vectors.shape}"
            )
        (self.rows, self.width), self.dtype = vectors.shape, vectors.dtype.newbyteorder("=")

    def row_finder(self, scratch_dir: PathLike) -> Callable[[NDArray], NDArray[np.int64]]:
        """Returns a function from ids to rows, which are `UNKNOWN` where there is none."""
        if self.ids_file is None:
            return lambda ids: np.where((ids >= 0) & (ids < self.rows), ids, UNKNOWN)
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
        return index.rows
