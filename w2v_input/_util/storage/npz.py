"""Writes and reads NumPy's `.npz` archives, a slice of rows at a time."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from ..arrays import row_slices


def write_npz(path: Path, arrays: Mapping[str, NDArray]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for rows in row_slices(lines := np.atleast_1d(array)):
                    file.write(lines[rows].tobytes())


class RowsInOrder:
    """Reads an array from a `.npy` stream. Each slice must begin where the last one ended."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        np.lib.format.read_magic(file)
        self.shape, _, self._dtype = np.lib.format.read_array_header_1_0(file)

    def __getitem__(self, rows: slice) -> NDArray:
        shape = (rows.stop - rows.start, *self.shape[1:])
        data = self._file.read(math.prod(shape) * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype).reshape(shape)
